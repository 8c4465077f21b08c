"""Encoding pandas and dask frames, and matching stored features to a model's by name."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from dxnv.engine.arrays import BLOCK_BYTES, from_unsized_blocks, is_dask_frame
from dxnv.engine.execution import apply, constant, stream
from dxnv.formats.columns.feature_encoding import Alignment, Encoding
from dxnv.formats.tables.dataframes import FrameEncoder, distinct_values, is_numeric, learn_encoding
from dxnv.numerics.matrices import float_type


@dataclass(frozen=True)
class Encoded:
    """Lazy features, with the encoding that made them from the columns of `name`."""

    X: Any
    encoding: Encoding
    name: str


def encoding_of(frame: Any, name: str) -> Encoding:
    """A dask frame costs one pass, unless all its columns are numbers."""
    form = frame._meta if is_dask_frame(frame) else frame
    if form is frame or all(map(is_numeric, form.dtypes)):
        return learn_encoding(form, [distinct_values(form)], name)
    tasks = [dask.delayed(distinct_values)(partition) for partition in frame.to_delayed()]
    return learn_encoding(form, stream(tasks, "Finding categories"), name)


def encoded_frame(frame: Any, encoding: Encoding, name: str) -> Any:
    if not is_dask_frame(frame):
        return FrameEncoder.of(frame, encoding, name)(frame)
    encoder = FrameEncoder.of(frame._meta, encoding, name)
    shared = constant(encoder)
    tasks = [dask.delayed(apply)(shared, partition) for partition in frame.to_delayed()]
    return from_unsized_blocks(tasks, (encoding.width,), encoder.dtype)


def _realign(alignment: Any, X: Any) -> Any:
    return alignment.value(X.astype(float_type(X.dtype), copy=False))


def realigned(X: da.Array, given: Encoding, wanted: Encoding, name: str) -> da.Array:
    if [one.features for one in given.columns] == [one.features for one in wanted.columns]:
        return X
    shared, dtype = constant(Alignment.of(given, wanted, name)), float_type(X.dtype)
    most = max(BLOCK_BYTES // (dtype.itemsize * wanted.width), 1)
    if wanted.width > 2 * given.width and max(X.chunks[0]) > most:
        X = X.rechunk({0: most})
    return da.map_blocks(
        _realign, shared, X, chunks=(X.chunks[0], (wanted.width,)), meta=np.empty((0, 0), dtype)
    )
