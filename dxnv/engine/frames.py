"""Encoding data frames, in memory or in dask, and matching stored features to a model's by name."""

from functools import partial
from typing import Any

import dask
import dask.array as da
from dask.delayed import Delayed

from dxnv.engine.arrays import (
    BLOCK_BYTES,
    from_unsized_blocks,
    in_stored_chunks,
    is_dask_frame,
    with_stored_chunks,
)
from dxnv.engine.execution import apply, constant
from dxnv.engine.streaming import stream
from dxnv.formats.columns.feature_encoding import Alignment, Encoding
from dxnv.formats.tables.dataframes import (
    FrameEncoder,
    FrameSummary,
    as_frame,
    learn_encoding,
    needs_values,
)
from dxnv.numerics.matrices import Array, float_type


def encoding_of(frame: Any, name: str) -> Encoding:
    """Learn how the columns of a frame become features. `name` is for errors.

    A dask frame costs one pass, to find its categories, unless it has only numbers and no ids.
    """
    if is_dask_frame(frame):
        form = as_frame(frame._meta)
        if form is not None and needs_values(form):
            tasks = [dask.delayed(FrameSummary)(one, name) for one in frame.to_delayed()]
            return learn_encoding(stream(tasks, "Finding categories"), name)
        frame = frame._meta
    return learn_encoding([FrameSummary(frame, name)], name)


def encoded_frame(frame: Any, encoding: Encoding, name: str) -> Array | da.Array:
    """The frame's features, (n_rows, encoding.n_features). Those of a dask frame are lazy."""
    if not is_dask_frame(frame):
        return FrameEncoder.of(frame, encoding, name)(frame)
    encoder = FrameEncoder.of(as_frame(frame._meta), encoding, name)
    shared = constant(encoder)
    tasks = [dask.delayed(apply)(shared, partition) for partition in frame.to_delayed()]
    return from_unsized_blocks(tasks, (encoding.n_features,), encoder.dtype)


def realigned(X: da.Array, given: Encoding, wanted: Encoding, name: str) -> da.Array:
    """Convert `X` from the encoding `given` to `wanted`, matching the features by name."""
    if given.has_features_of(wanted):
        return X
    align = partial(_aligned, constant(Alignment.of(given, wanted, name)), given, wanted)
    return with_stored_chunks(align(X), lambda: align(in_stored_chunks(X)))


def _aligned(alignment: Delayed, given: Encoding, wanted: Encoding, X: da.Array) -> da.Array:
    dtype = float_type(X.dtype)
    most_rows = max(BLOCK_BYTES // (dtype.itemsize * wanted.n_features), 1)
    if wanted.n_features > given.n_features and max(X.chunks[0]) > 2 * most_rows:
        X = X.rechunk({0: most_rows})  # Categories can make the rows far wider.
    chunks = (X.chunks[0], (wanted.n_features,))
    return da.map_blocks(apply, alignment, X, chunks=chunks, meta=X._meta.astype(dtype))
