"""Writing a prediction for every row: to a store from the workers, or to a table in order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv._messages import warn
from dxnv.engine.execution import collect
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.formats.cubes.coordinates import write_frame
from dxnv.formats.cubes.grid import GridIndex
from dxnv.formats.tables.table_export import TABLE_SUFFIXES, write_table
from dxnv.io.datasets import Source
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array
from dxnv.numerics.predictors import BlockPredictor, Classification, Predictor, RequestedOutputs
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import Reader
from dxnv.storage.staging import TABLE, Destination
from dxnv.storage.writers import ArrayWriter, StoreWriter, writing


def claim_predictions(
    path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike]
) -> Destination:
    """The suffix of `path` decides between a store and a table."""
    name = absolute(path).lower()
    if not name.endswith((".zarr", *TABLE_SUFFIXES)):
        raise ValueError(f"The output {path} must end in .zarr, .parquet or .csv.")
    kind = "predictions" if name.endswith(".zarr") else TABLE
    return Destination.claim(path, kind, overwrite=overwrite, inputs=inputs)


def class_names(classes: Array) -> list[Any]:
    """Classes as the user knows them: numbers are whole, and were floats only to allow NaN."""
    return [int(name) if isinstance(name, float) else name for name in classes.tolist()]


@dataclass(frozen=True)
class _Storing:
    """Writes a block's predictions, and returns the number of values that it imputed.

    Each tile of `grid` is one chunk of every array, and each block is whole tiles.
    """

    outputs: BlockPredictor
    writers: dict[str, ArrayWriter]
    grid: GridIndex
    ids: Reader | None
    starts: Array

    def __call__(self, block: Block) -> int:
        predicted, first = self.outputs(block), block.first
        arrays = predicted.arrays | (
            {"id": self.ids[first : first + len(block)]} if self.ids else {}
        )
        for rows, region in self.grid.covering(first, first + len(block)):
            for name, values in arrays.items():
                shape = *(span.stop - span.start for span in region), *values.shape[1:]
                tile = values[rows.start - first : rows.stop - first].reshape(shape)
                self.writers[name].write(
                    region[0].start, tile, *(span.start for span in region[1:])
                )
        return predicted.n_missing

    def is_written(self, number: int) -> bool:
        return all(
            writer.holds(*(span.start for span in region))
            for _, region in self.grid.covering(*self.starts[number : number + 2])
            for writer in self.writers.values()
        )


def write_predictions(
    predictor: Predictor,
    X: Any,
    output: Destination,
    requested: RequestedOutputs | None = None,
    source: Source | None = None,
) -> int:
    """Predict in one pass, and return the number of rows. `source` is where `X` came from."""
    rows = Rows.of(X, valid=source.valid if source else None)
    outputs = BlockPredictor(predictor, requested or RequestedOutputs(), rows.tile_type)
    row_bytes = 8 * sum(map(math.prod, outputs.row_shapes.values()))
    rows = rows if source and source.cube else rows.evenly(row_bytes)
    rows.check(MemoryEstimate(working=4 * row_bytes * rows.block_rows))
    write = _write_table if output.kind == TABLE else _write_store
    if n_missing := write(outputs, rows, output, source):
        warn(f"{n_missing:,} missing values (NaN) were imputed as in fit.")
    return len(rows)


def _write_store(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Source | None
) -> int:
    cube, ids = (source.cube, source.ids) if source else (None, None)
    grid = cube.grid if cube else GridIndex((len(rows),), (rows.block_rows,))
    with writing(output) as store:
        frame = write_frame(cube, store) if cube else {}
        writers = _add_arrays(store, outputs, grid, cube.dims if cube else None, frame)
        if ids:
            writers["id"] = store.add("id", grid.shape, ids.dtype, grid.tile)
        starts = np.cumsum([0, *rows.parts[0].sizes])
        storing, n_blocks = _Storing(outputs, writers, grid, ids, starts), len(starts) - 1
        written = collect(storing.is_written, n_blocks * store.resuming, "Finding finished chunks")
        return sum(rows.each(storing, "Predicting", set(np.flatnonzero(written).tolist())))


def _add_arrays(
    store: StoreWriter,
    outputs: BlockPredictor,
    grid: GridIndex,
    dims: tuple[str, ...] | None,
    frame: dict[str, Any],
) -> dict[str, ArrayWriter]:
    writers, predictor = {}, outputs.predictor
    names = class_names(predictor.classes) if isinstance(predictor, Classification) else None
    last = "class" if names else "target"
    for name, shape in outputs.row_shapes.items():
        attributes, dtype = dict(frame), "f8"
        if name == "prediction" and names:
            store.attributes["classes"], dtype = names, "i4"
            # xarray masks by this attribute, and not by zarr's own fill value.
            attributes |= {"classes": names} | ({"_FillValue": -1} if dims else {})
        if name in ("lower", "upper"):
            attributes["level"] = outputs.requested.level
        axes = dims and (*dims, *[last] * len(shape))
        writers[name] = store.add(
            name, grid.shape + shape, dtype, grid.tile + shape, attributes, axes
        )
    if dims and names and "probability" in writers:
        labels: Array = np.array(names, object if isinstance(names[0], str) else None)
        store.add(last, labels.shape, labels.dtype, len(labels), None, (last,)).write(0, labels)
    return writers


def _write_table(
    outputs: BlockPredictor, rows: Rows, output: Destination, source: Source | None
) -> int:
    predictor, missing = outputs.predictor, []
    names = class_names(predictor.classes) if isinstance(predictor, Classification) else []

    def batches() -> Iterator[dict[str, Array]]:
        first = 0
        for predicted in rows.stream(outputs, "Predicting"):
            missing.append(predicted.n_missing)
            stop = first + len(predicted.arrays["prediction"])
            columns, first = source.keys(np.arange(first, stop)) if source else {}, stop
            for name, values in predicted.arrays.items():
                if values.ndim == 2:
                    suffixes = names or range(values.shape[1])
                    columns |= {f"{name}_{end}": values[:, at] for at, end in enumerate(suffixes)}
                else:
                    columns[name] = (
                        np.ma.masked_array(np.array(names)[values], values < 0) if names else values
                    )
            yield columns

    write_table(output, batches())
    return sum(missing)
