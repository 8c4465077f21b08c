"""Encoding pandas and dask frames, and matching stored features to a model's by name."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from dxnv.engine.arrays import BLOCK_BYTES, from_unsized_blocks, is_dask_frame
from dxnv.engine.execution import Sealed, apply, constant, stream
from dxnv.formats.columns.feature_encoding import Alignment, Encoding
from dxnv.formats.tables.dataframes import FrameEncoder, distinct_values, is_numeric, learn_encoding
from dxnv.numerics.matrices import Array, float_type

_MOST_WIDENING = 2
"""If realigning makes rows over this many times as wide, blocks are first cut to `BLOCK_BYTES`."""


@dataclass(frozen=True)
class Encoded:
    """Lazy features `X`, with the encoding that made them from the columns of the input `name`."""

    X: Any
    encoding: Encoding
    name: str


def encoding_of(frame: Any, name: str) -> Encoding:
    """Learn how the columns of a pandas or dask frame become features. `name` is for errors.

    A dask frame costs one pass, to find its categories, unless all its columns are numbers.
    """
    if not is_dask_frame(frame):
        return learn_encoding(frame, [distinct_values(frame)], name)
    empty = frame._meta
    if all(map(is_numeric, empty.dtypes)):
        return learn_encoding(empty, [distinct_values(empty)], name)
    tasks = [dask.delayed(distinct_values)(partition) for partition in frame.to_delayed()]
    return learn_encoding(empty, stream(tasks, "Finding categories"), name)


def encoded_frame(frame: Any, encoding: Encoding, name: str) -> Array | da.Array:
    """The frame's features, (n_rows, encoding.n_features). Those of a dask frame are lazy."""
    if not is_dask_frame(frame):
        return FrameEncoder.of(frame, encoding, name)(frame)
    encoder = FrameEncoder.of(frame._meta, encoding, name)
    shared = constant(encoder)
    tasks = [dask.delayed(apply)(shared, partition) for partition in frame.to_delayed()]
    return from_unsized_blocks(tasks, (encoding.n_features,), encoder.dtype)


def _realign(alignment: Sealed[Alignment], X: Array) -> Array:
    return alignment.value(X.astype(float_type(X.dtype), copy=False))


def realigned(X: da.Array, given: Encoding, wanted: Encoding, name: str) -> da.Array:
    """`X`, whose features follow the encoding `given`, with those of `wanted`, matched by name."""
    given_features = [column.features for column in given.columns]
    wanted_features = [column.features for column in wanted.columns]
    if given_features == wanted_features:
        return X
    shared = constant(Alignment.of(given, wanted, name))
    dtype = float_type(X.dtype)
    most_rows = max(BLOCK_BYTES // (dtype.itemsize * wanted.n_features), 1)
    if wanted.n_features > _MOST_WIDENING * given.n_features and max(X.chunks[0]) > most_rows:
        X = X.rechunk({0: most_rows})
    return da.map_blocks(
        _realign,
        shared,
        X,
        chunks=(X.chunks[0], (wanted.n_features,)),
        meta=np.empty((0, 0), dtype),
    )
