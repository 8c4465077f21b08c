"""Writing a prediction for every row: to a store from the workers, or to a file in order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.engine.execution import collect
from dxnv.engine.mapping import RowMap, warn_of_imputed
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.formats.geo_files import GEOTIFF_SUFFIXES
from dxnv.formats.grids.grid import GridIndex
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import TABLE_SUFFIXES, check_table_size, write_table
from dxnv.inference.block_prediction import IS_NOVEL, Answered, BlockPredictor, Placed
from dxnv.inference.coverage import FALSE_ALARMS
from dxnv.inference.predictors import Classification, Predictor
from dxnv.jobs.maps import MapBands, is_map, write_map
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import class_names
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import Reader
from dxnv.storage.staging import TABLE, Destination
from dxnv.storage.writers import ArrayWriter, StoreWriter, writing

_OUTPUT_COPIES = 4
"""The copies of a block's outputs that a task's projected memory allows for."""
_FEWEST_TESTED_ROWS = 8
"""Most of fewer rows may well be novel by chance."""
_ARRAY_NAME = re.compile(r"(?!zarr\.json$|__|\.)[^/\\:*?\"<>|\[\]\x00-\x1f]{1,100}")
"""Names that are valid both for a zarr array and for a folder in any file system."""


def claim_predictions(
    path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike]
) -> Destination:
    """The destination for predictions: a store or a single file, as the suffix of `path` says."""
    name = absolute(path).lower()
    if not name.endswith((".zarr", *TABLE_SUFFIXES, *GEOTIFF_SUFFIXES)):
        raise UserError(f"The output {path} must end in .zarr, .parquet, .csv, .xlsx or .tif.")
    kind = "predictions" if name.endswith(".zarr") else TABLE
    return Destination.claim(path, kind, overwrite=overwrite, inputs=inputs)


def _counts(placed: Placed) -> Array:
    """A block's NaN, its rows tested for novelty, and its novel ones. Only its outputs are left."""
    marks = placed.answers.pop(IS_NOVEL, np.empty(0))
    return np.array([placed.n_missing, np.count_nonzero(marks >= 0), np.count_nonzero(marks > 0)])


@dataclass(frozen=True)
class _PredictionWriter:
    """The step that writes a block's predictions to a store.

    Each tile of `grid` is one chunk of every array, and each block is whole tiles.
    `block_starts` (n_blocks + 1,) has each block's first row, and then the number of rows. The
    columns that are `carried` are copied beside the predictions.
    """

    writers: dict[str, ArrayWriter]
    grid: GridIndex
    carried: dict[str, Reader]
    block_starts: Array

    def __call__(self, answered: Answered) -> Array:
        """Write a block's predictions, and return its `_counts`."""
        first = answered.block.first
        stop = first + len(answered.block)
        placed = answered.placed()
        counts, arrays = _counts(placed), placed.answers
        arrays |= {name: reader[first:stop] for name, reader in self.carried.items()}
        for rows, region in self.grid.covering(first, stop):
            corner = [span.start for span in region]
            tile_shape = tuple(span.stop - span.start for span in region)
            in_block = slice(rows.start - first, rows.stop - first)
            for name, values in arrays.items():
                tile = values[in_block].reshape(tile_shape + values.shape[1:])
                self.writers[name].write(corner[0], tile, *corner[1:])
        return counts

    def is_written(self, number: int) -> bool:
        """Whether an earlier attempt left every chunk of block `number` intact."""
        first, stop = self.block_starts[number : number + 2]
        for _, region in self.grid.covering(first, stop):
            corner = [span.start for span in region]
            if not all(writer.holds(*corner) for writer in self.writers.values()):
                return False
        return True


def kept_columns(
    source: Dataset, outputs: BlockPredictor, others: Sequence[str] = ()
) -> dict[str, Reader]:
    """Readers of the `--keep` columns. A name that an output or `others` has is refused."""
    no_rows = {name: np.empty(0, row_type) for name, row_type in outputs.row_types.items()}
    taken = {*no_rows, *table_columns(no_rows, classes_of(outputs.predictor)), *others}
    kept = dict(source.kept)
    if source.ids and source.options.get("id", "id") == "id":
        kept.pop("id", None)  # It is written anyway.
    elif source.ids:
        taken.add("id")
    if clashes := taken & kept.keys():
        raise UserError(
            f"{option('keep')} cannot carry {min(clashes)!r}, since the output has a column of "
            "that name already. Rename it in the data."
        )
    return kept


def write_predictions(
    outputs: BlockPredictor, source: Dataset, rows: Rows, output: Destination
) -> None:
    """Write the `outputs` for the `rows` of `source`, in one pass."""
    row_bytes = outputs.row_bytes
    write = _write_map if is_map(output) else _write_table if output.kind == TABLE else _write_store
    if write is _write_table and isinstance(outputs.predictor, Classification):
        row_bytes += outputs.predictor.classes.itemsize  # A table spells out each row's class.
    # A block must be whole chunks of the output. A grid's blocks already are.
    if not source.gridded:
        rows = rows.in_equal_blocks(row_bytes)
    rows.check_memory(MemoryEstimate(working=_OUTPUT_COPIES * row_bytes * rows.block_rows))
    n_missing, n_tested, n_novel = sum(write(outputs, rows, output, source), np.zeros(3, int))
    warn_of_imputed(int(n_missing), source.name)
    if n_tested >= _FEWEST_TESTED_ROWS and 2 * n_novel > n_tested:
        warn(
            f"Most rows of {source.name} are unlike any labelled row: {n_novel / n_tested:.0%} of "
            f"a sample are novel, where {FALSE_ALARMS:.0%} is usual. Check their units and source, "
            "or label some of them. --novelty (predict.novelty) shows which they are."
        )


def _write_store(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset
) -> list[Array]:
    """Have the tasks write their own chunks. Returns the blocks' `_counts`."""
    cube, carried = source.gridded, kept_columns(source, outputs)
    for name in carried:
        if not _ARRAY_NAME.fullmatch(name):
            raise UserError(
                f"{option('keep')} cannot carry {name!r} to a store, where no array may have that "
                "name. Rename it in the data, or write .parquet or .csv."
            )
    if source.ids:
        carried["id"] = source.ids
    grid = cube.grid if cube else GridIndex((len(rows),), (rows.block_rows,))
    with writing(output) as store:
        writers = _add_arrays(store, outputs, grid, cube)
        for name, reader in carried.items():
            writers[name] = store.add(name, grid.shape, reader.dtype, chunks=grid.tile)
        block_sizes = rows.parts[0].sizes
        task = _PredictionWriter(writers, grid, carried, np.cumsum([0, *block_sizes]))
        n_to_check = len(block_sizes) if store.resuming else 0
        is_written = collect(task.is_written, n_to_check, "Finding finished chunks")
        skipped = set(np.flatnonzero(is_written).tolist())
        return [RowMap(outputs, task).reduce(rows, sum, "Predicting", skipped=skipped)]


def _add_arrays(
    store: StoreWriter, outputs: BlockPredictor, grid: GridIndex, cube: GriddedSource | None
) -> dict[str, ArrayWriter]:
    """Create an array for each output. With a grid, xarray can open them on its coordinates."""
    coordinate_attributes = cube.write_coordinates(store) if cube else {}
    classes = classes_of(outputs.predictor)
    last_dim = "class" if classes else "target"
    writers = {}
    for name, row_type in outputs.row_types.items():
        attributes, row_shape = dict(coordinate_attributes), row_type.shape
        if name == "prediction" and classes:
            store.attributes["classes"] = attributes["classes"] = classes
            if cube:
                # xarray masks by this attribute, and not by zarr's own fill value.
                attributes["_FillValue"] = -1
        if name in ("lower", "upper"):
            attributes["level"] = outputs.level
        writers[name] = store.add(
            name,
            grid.shape + row_shape,
            row_type.base,
            chunks=grid.tile + row_shape,
            attributes=attributes,
            dims=(*cube.dims, *[last_dim] * len(row_shape)) if cube else None,
        )
    if cube and classes and "probability" in writers:
        names: Array = np.array(classes, object if isinstance(classes[0], str) else None)
        coordinate = store.add("class", names.shape, names.dtype, len(names), dims=("class",))
        coordinate.write(0, names)
    return writers


def classes_of(predictor: Predictor) -> list[Any]:
    """A classifier's class names. A regressor has none."""
    return class_names(predictor.classes) if isinstance(predictor, Classification) else []


def _in_order(
    outputs: BlockPredictor, rows: Rows, counts: list[Array]
) -> Iterator[tuple[int, dict[str, Array]]]:
    """Yield each block's first row and outputs, and append its `_counts` to `counts`."""
    for placed in RowMap(outputs, Answered.placed).stream(rows, "Predicting"):
        counts.append(_counts(placed))
        yield placed.first, placed.answers


def _write_map(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset
) -> list[Array]:
    """Stream the blocks' results to a GeoTIFF. Returns their `_counts`."""
    assert source.gridded
    counts: list[Array] = []
    classes = classes_of(outputs.predictor)
    bands = MapBands(
        {name: one.shape for name, one in outputs.row_types.items()}, classes, outputs.level
    )
    write_map(source.gridded, bands, _in_order(outputs, rows, counts), output)
    return counts


def _write_table(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset
) -> list[Array]:
    """Stream the blocks' results to one table. Returns their `_counts`."""
    check_table_size(output, len(rows))
    classes = classes_of(outputs.predictor)
    kept = kept_columns(source, outputs)
    counts: list[Array] = []

    def batches() -> Iterator[dict[str, Array]]:
        for first, arrays in _in_order(outputs, rows, counts):
            stop = first + len(arrays["prediction"])
            identifiers = source.identifiers(np.arange(first, stop))
            carried = {name: reader[first:stop] for name, reader in kept.items()}
            yield identifiers | carried | table_columns(arrays, classes)

    write_table(output, batches())
    return counts


def table_columns(arrays: dict[str, Array], classes: list[Any]) -> dict[str, Array]:
    """A block's outputs as columns: one for each class or target, and names for class codes."""
    columns = {}
    for name, values in arrays.items():
        if values.ndim == 2:
            for position, suffix in enumerate(classes or range(values.shape[1])):
                columns[f"{name}_{suffix}"] = values[:, position]
        elif classes and name == "prediction":
            columns[name] = np.ma.masked_array(np.array(classes)[values], mask=values < 0)
        else:
            columns[name] = values
    return columns
