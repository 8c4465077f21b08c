"""Writing a prediction for every row: to a store from the workers, or to a table in order."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.engine.budget import Need
from dxnv.engine.execution import collect
from dxnv.engine.rows import Rows
from dxnv.numerics.blocks import Block
from dxnv.numerics.expansion import Classification, Predictor, Regression
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.outputs import TABLE, Output
from dxnv.storage.tables import TABLE_SUFFIXES, as_written, write_table
from dxnv.storage.writers import ArrayWriter, writing


def claim_predictions(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike]) -> Output:
    """The suffix of `path` decides between a store and a table."""
    name = absolute(path).lower()
    if not name.endswith((".zarr", *TABLE_SUFFIXES)):
        raise ValueError(f"The output {path} must end in .zarr, .parquet or .csv.")
    kind = "predictions" if name.endswith(".zarr") else TABLE
    return Output.claim(path, kind, overwrite=overwrite, inputs=inputs)


def class_names(classes: Array) -> list[Any]:
    """Classes as the user knows them: numbers are whole, and were floats only to allow NaN."""
    return [int(name) if isinstance(name, float) else name for name in classes.tolist()]


@dataclass(frozen=True)
class _Predicted:
    arrays: dict[str, Array]
    n_missing: int


@dataclass(frozen=True)
class _Predicting:
    predictor: Predictor
    probability: bool
    dtype: Any

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        if isinstance(self.predictor, Regression):
            return {"prediction": self.predictor.row_shape}
        shapes = {"probability": self.predictor.classes.shape} if self.probability else {}
        return {"prediction": (), **shapes}

    def __call__(self, block: Block) -> _Predicted:
        if isinstance(self.predictor, Regression):
            arrays = {"prediction": self.predictor.predict(block.X, self.dtype)}
        elif self.probability:
            probabilities = self.predictor.probabilities(block.X, self.dtype)
            arrays = {"prediction": probabilities.argmax(axis=1), "probability": probabilities}
        else:
            arrays = {"prediction": self.predictor.codes(block.X, self.dtype)}
        if block.companion is not None:
            for values in arrays.values():
                values[~block.companion] = np.nan if values.dtype.kind == "f" else -1
        return _Predicted(arrays, block.n_missing)


@dataclass(frozen=True)
class _Storing:
    """Writes a block's predictions, and returns the number of values that it imputed."""

    predicting: _Predicting
    writers: dict[str, ArrayWriter]
    block_rows: int

    def __call__(self, block: Block) -> int:
        for name, values in self.predicting(block).arrays.items():
            self.writers[name].write(block.first, values)
        return block.n_missing

    def is_written(self, number: int) -> bool:
        return all(writer.holds(number * self.block_rows) for writer in self.writers.values())


def write_predictions(
    predictor: Predictor, X: Any, output: Output, *, probability: bool = False, valid: Any = None
) -> int:
    """Predict in one pass, and return the number of rows. Rows not `valid` get no prediction."""
    if probability and isinstance(predictor, Regression):
        raise ValueError("Probabilities need a classifier, and this model is a regressor.")
    rows = Rows.of(X, companion=valid)
    predicting = _Predicting(predictor, probability, rows.tile_type)
    row_bytes = 8 * sum(map(math.prod, predicting.row_shapes.values()))
    rows = rows.evenly(row_bytes)
    rows.check(Need(working=4 * row_bytes * rows.block_rows))
    write = _write_table if output.kind == TABLE else _write_store
    if n_missing := write(predicting, rows, output):
        warnings.warn(f"{n_missing:,} missing values (NaN) were imputed as in fit.", stacklevel=2)
    return len(rows)


def _write_store(predicting: _Predicting, rows: Rows, output: Output) -> int:
    with writing(output) as store:
        writers = {}
        for name, shape in predicting.row_shapes.items():
            if name == "prediction" and isinstance(predicting.predictor, Classification):
                names = class_names(predicting.predictor.classes)
                writers[name] = store.add_codes(name, len(rows), rows.block_rows, names)
            else:
                writers[name] = store.add(name, (len(rows), *shape), np.float64, rows.block_rows)
        storing, n_blocks = _Storing(predicting, writers, rows.block_rows), len(rows.parts[0].sizes)
        written = collect(storing.is_written, n_blocks * store.resuming, "Finding finished chunks")
        return sum(rows.each(storing, "Predicting", set(np.flatnonzero(written).tolist())))


def _write_table(predicting: _Predicting, rows: Rows, output: Output) -> int:
    predictor, missing = predicting.predictor, []
    names = class_names(predictor.classes) if isinstance(predictor, Classification) else []
    labels = np.array([as_written(output, name) for name in names])
    # A missing class alone on a line of CSV would be a blank line, which readers skip.
    blank = output.location.lower().endswith(".csv") and "other" in rows.parts[0].columns

    def named(codes: Array) -> Array:
        if blank:
            return np.append(labels.astype(str), "")[codes]
        return np.ma.masked_array(labels[codes], codes < 0)

    def batches() -> Iterator[dict[str, Array]]:
        for predicted in rows.stream(predicting, "Predicting"):
            missing.append(predicted.n_missing)
            columns = {}
            for name, values in predicted.arrays.items():
                if values.ndim == 1:
                    columns[name] = named(values) if names else values
                else:
                    suffixes = names or range(values.shape[1])
                    columns |= {f"{name}_{end}": values[:, at] for at, end in enumerate(suffixes)}
            yield columns

    write_table(output, batches())
    return sum(missing)
