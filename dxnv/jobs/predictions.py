"""Writing a prediction for every row: to a store from the workers, or to a file in order."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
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
from dxnv.formats.tables.table_export import (
    TABLE_SUFFIXES,
    check_table_size,
    encoded,
    write_encoded,
)
from dxnv.inference.block_prediction import IS_NOVEL, Answered, BlockPredictor, Placed
from dxnv.inference.coverage import FALSE_ALARMS
from dxnv.inference.predictors import Classification, Predictor
from dxnv.jobs.maps import MapBands, is_map, write_map
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import class_names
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


def counts_of(placed: Placed) -> Array:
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
        """Write a block's predictions, and return its `counts_of`."""
        first = answered.block.first
        stop = first + len(answered.block)
        placed = answered.placed()
        counts, arrays = counts_of(placed), placed.answers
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


def kept_names(
    names: Iterable[str], id_name: str | None, outputs: BlockPredictor, others: Sequence[str] = ()
) -> list[str]:
    """The `--keep` columns to write. A name that an output or `others` has is refused."""
    no_rows = {name: np.empty(0, row_type) for name, row_type in outputs.row_types.items()}
    taken = {*no_rows, *table_columns(no_rows, classes_of(outputs.predictor)), *others}
    kept = [name for name in names if not name == id_name == "id"]  # The id is written anyway.
    if clashes := taken.union(["id"] if id_name else []).intersection(kept):
        raise UserError(
            f"{option('keep')} cannot carry {min(clashes)!r}, since the output has a column of "
            "that name already. Rename it in the data."
        )
    return kept


def kept_columns(
    source: Dataset, outputs: BlockPredictor, others: Sequence[str] = ()
) -> dict[str, Reader]:
    """The readers of the `kept_names`."""
    id_name = source.options.get("id", "id") if source.ids else None
    return {name: source.kept[name] for name in kept_names(source.kept, id_name, outputs, others)}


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
    warn_of_counts(write(outputs, rows, output, source), source.name)


def warn_of_counts(counts: Array, name: str) -> None:
    """Warn of missing values and of mostly novel rows, given the sum of the blocks' `counts_of`."""
    n_missing, n_tested, n_novel = counts
    warn_of_imputed(int(n_missing), name)
    if n_tested >= _FEWEST_TESTED_ROWS and 2 * n_novel > n_tested:
        warn(
            f"Most rows of {name} are unlike any labelled row: {n_novel / n_tested:.0%} of "
            f"a sample are novel, where {FALSE_ALARMS:.0%} is usual. Check their units and source, "
            "or label some of them. --novelty (predict.novelty) shows which they are."
        )


def check_array_names(kept: Iterable[str]) -> None:
    for name in kept:
        if not _ARRAY_NAME.fullmatch(name):
            raise UserError(
                f"{option('keep')} cannot carry {name!r} to a store, where no array may have that "
                "name. Rename it in the data, or write .parquet or .csv."
            )


def _write_store(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset
) -> Array:
    """Have the tasks write their own chunks. Returns the sum of their `counts_of`."""
    cube, carried = source.gridded, kept_columns(source, outputs)
    check_array_names(carried)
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
        counts = np.zeros(3, int)  # If every block is skipped, their sum is a plain 0.
        counts += RowMap(outputs, task).reduce(rows, sum, "Predicting", skipped=skipped)
        return counts


def array_attributes(store: StoreWriter, outputs: BlockPredictor, name: str) -> dict[str, Any]:
    """The attributes of an output's array. Any class names are put on the `store` too."""
    if name == "prediction" and (classes := classes_of(outputs.predictor)):
        store.attributes["classes"] = classes
        return {"classes": classes}
    return {"level": outputs.level} if outputs.level and name in ("lower", "upper") else {}


def _add_arrays(
    store: StoreWriter, outputs: BlockPredictor, grid: GridIndex, cube: GriddedSource | None
) -> dict[str, ArrayWriter]:
    """Create an array for each output. With a grid, xarray can open them on its coordinates."""
    coordinate_attributes = cube.write_coordinates(store) if cube else {}
    classes = classes_of(outputs.predictor)
    last_dim = "class" if classes else "target"
    writers = {}
    for name, row_type in outputs.row_types.items():
        attributes = {**coordinate_attributes, **array_attributes(store, outputs, name)}
        row_shape = row_type.shape
        if cube and "classes" in attributes:
            attributes["_FillValue"] = -1  # xarray masks by this, and not by zarr's own fill value.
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


class CountedParts(Iterator[Any]):
    """The parts of an output, from `pairs` of a block's `counts_of` and its part.

    Only the sum of the `counts` is kept. An array from a worker shares its memory with the rest of
    its message, so keeping a block's counts would keep its part too.
    """

    def __init__(self, pairs: Iterator[tuple[Array, Any]]) -> None:
        self._pairs = pairs
        self.counts = np.zeros(3, int)

    def __next__(self) -> Any:
        counts, part = next(self._pairs)
        self.counts += counts
        return part


def _in_order(outputs: BlockPredictor, step: Callable[[Answered], Any], rows: Rows) -> CountedParts:
    return CountedParts(RowMap(outputs, step).stream(rows, "Predicting", 2 * outputs.row_bytes))


def _map_part(answered: Answered) -> tuple[Array, tuple[int, dict[str, Array]]]:
    placed = answered.placed()
    return counts_of(placed), (placed.first, placed.answers)


def _write_map(outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset) -> Array:
    """Stream the blocks' results to a GeoTIFF. Returns the sum of their `counts_of`."""
    assert source.gridded
    classes = classes_of(outputs.predictor)
    bands = MapBands(
        {name: one.shape for name, one in outputs.row_types.items()}, classes, outputs.level
    )
    parts = _in_order(outputs, _map_part, rows)
    write_map(source.gridded, bands, parts, output)
    return parts.counts


@dataclass(frozen=True)
class TablePart:
    """The step that makes a block's part of the table at `location`, ready to be appended.

    Before the outputs come any grid's `coordinates_at`, and the columns of the `readers`.
    """

    location: str
    outputs: BlockPredictor
    readers: dict[str, Reader] = field(default_factory=dict)
    coordinates_at: Callable[[Array], dict[str, Array]] | None = None

    def __call__(
        self, answered: Answered, carried: dict[str, Array] | None = None
    ) -> tuple[Array, Any]:
        """The block's `counts_of`, and its part. Columns that were read already are `carried`."""
        placed = answered.placed()
        counts, first, stop = counts_of(placed), placed.first, placed.first + len(answered.block)
        columns = self.coordinates_at(np.arange(first, stop)) if self.coordinates_at else {}
        columns |= carried or {name: reader[first:stop] for name, reader in self.readers.items()}
        columns |= table_columns(placed.answers, classes_of(self.outputs.predictor))
        return counts, encoded(self.location, columns, is_first=not first)


def _write_table(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Dataset
) -> Array:
    """Append the parts that the tasks make to one table. Returns the sum of their `counts_of`."""
    check_table_size(output, len(rows))
    grid = source.gridded
    readers = ({"id": source.ids} if source.ids and not grid else {}) | kept_columns(
        source, outputs
    )
    step = TablePart(output.location, outputs, readers, grid.coordinates_at if grid else None)
    parts = _in_order(outputs, step, rows)
    write_encoded(output, parts)
    return parts.counts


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
