"""Lazy inputs as dask arrays, cut into blocks of whole rows."""

import math
import sys
import uuid
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from scipy import sparse

from dxnv.storage.readers import ArrayReader, CsrReader, Reader, is_zarr_array

BLOCK_BYTES = 2**25
_MOST_BLOCK_ROWS = 2**19
_FEWEST_BLOCK_ROWS = 2**14
_BLOCKS_WANTED = max(2 * CPU_COUNT, 8)


def is_dask_frame(X: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(X, frames.DataFrame | frames.Series)


def is_lazy(X: Any) -> bool:
    return isinstance(X, da.Array) or is_zarr_array(X) or is_dask_frame(X)


def empty_like(X: Any) -> Any:
    """An in-memory stand-in without rows, with lazy `X`'s columns, type and sparsity."""
    if is_dask_frame(X):
        return X._meta
    if is_sparse(X):
        return sparse.csr_array((0, X.shape[1]), dtype=X.dtype)
    return np.empty((0, *X.shape[1:]), X.dtype)


def is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X._meta if isinstance(X, da.Array) else X))


def block_rows(n_rows: int, row_bytes: int) -> int:
    """Rows for a task: enough to outweigh its overhead, in blocks enough to share out."""
    shared_out = max(-(-n_rows // _BLOCKS_WANTED), _FEWEST_BLOCK_ROWS)
    return max(min(BLOCK_BYTES // max(row_bytes, 1), _MOST_BLOCK_ROWS, shared_out), 1)


def from_reader(reader: Reader, beside: da.Array | None = None, sizes: Any = None) -> da.Array:
    """Blocks of these `sizes`, or of whole stored chunks; or as `beside`, if that wastes little."""
    n_rows = reader.shape[0]
    wanted = block_rows(n_rows, reader.row_bytes)
    rows: Any = max(wanted // reader.chunk_rows, 1) * reader.chunk_rows
    if beside is not None and beside.shape[0] == n_rows:
        rows = beside.chunks[0] if reader.chunk_rows <= 4 * beside.chunksize[0] else rows
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    return da.from_array(
        reader,
        chunks=(tuple(sizes) if sizes else rows, *reader.shape[1:]),
        name=f"read-{uuid.uuid4().hex}",
        asarray=False,
        fancy=False,
        meta=sparse.csr_array(meta) if isinstance(reader, CsrReader) else meta,
    )


def in_square_blocks(reader: Reader, side: int) -> da.Array:
    """A stored float64 matrix as a dask array that is chunked along both axes."""
    return da.from_array(reader, side, name=False, fancy=False, meta=np.empty((0, 0)))


def from_sparse_blocks(tasks: list[Any], sizes: list[int], width: int) -> da.Array:
    """Delayed CSR blocks of these numbers of rows, end to end."""
    name = f"blocks-{uuid.uuid4().hex}"
    layer = {(name, number, 0): task.key for number, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=tasks)
    return da.Array(graph, name, (tuple(sizes), (width,)), meta=sparse.csr_array((0, 0)))


def as_dask(X: Any, beside: da.Array | None = None) -> da.Array:
    """Any lazy input as a dask array with unchunked columns."""
    if is_zarr_array(X):
        reader = ArrayReader(X)
        reader.warn_of_absent_chunks()
        return from_reader(reader, beside)
    if is_dask_frame(X):
        return _from_frame(X)
    return X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X


def as_objects(values: Any) -> Any:
    """A pandas frame's or series' own values, with None for the missing.

    pandas would turn nullable integers into floats, and so change large class names.
    """
    return np.where(values.isna(), np.array(None), np.asarray(values.astype(object)))


def _frame_values(frame: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "biu":
        return frame.to_numpy(dtype)
    return as_objects(frame) if dtype.kind == "O" else frame.to_numpy(dtype, na_value=np.nan)


def _from_frame(frame: Any) -> da.Array:
    """dask's own `to_dask_array` turns nullable numbers into objects."""
    types = list(frame.dtypes) if frame.ndim == 2 else [frame.dtype]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
        dtype = np.result_type(*types)
    else:
        # A series may hold class names, which must not become floats.
        kinds = "biuf" if frame.ndim == 2 else "f"
        dtype = np.dtype(np.float64 if all(dtype.kind in kinds for dtype in types) else object)
    tasks = [dask.delayed(_frame_values)(partition, dtype) for partition in frame.to_delayed()]
    return from_unsized_blocks(tasks, (len(types),) * (frame.ndim - 1), dtype)


def from_unsized_blocks(tasks: list[Any], row_shape: tuple[int, ...], dtype: Any) -> da.Array:
    """Delayed dense blocks whose numbers of rows are unknown, end to end."""
    meta = np.empty((0,) * (1 + len(row_shape)), dtype)
    blocks = [da.from_delayed(task, (np.nan, *row_shape), meta=meta) for task in tasks]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def _count_rows(block: Any) -> int:
    return int(block.shape[0])


def with_known_sizes(arrays: dict[str, Any]) -> dict[str, Any]:
    """The same arrays, with one pass over those whose chunk sizes are unknown."""
    unknown = {
        name: array
        for name, array in arrays.items()
        if isinstance(array, da.Array) and math.isnan(array.shape[0])
    }
    if not unknown:
        return arrays
    counts = {
        name: [dask.delayed(_count_rows)(b) for b in array.to_delayed(optimize_graph=False).flat]
        for name, array in unknown.items()
    }
    known = {
        name: da.Array(array.dask, array.name, (tuple(sizes), *array.chunks[1:]), meta=array._meta)
        for (name, array), sizes in zip(
            unknown.items(), dask.compute(counts)[0].values(), strict=True
        )
    }
    return arrays | known


def row_bytes(X: Any) -> int:
    """For sparse lazy rows, whose size nothing states, this is a lower bound."""
    if sparse.issparse(X):
        return int(8 + 16 * X.nnz // max(X.shape[0], 1))
    return 8 if is_sparse(X) else int(max(X.dtype.itemsize, 4) * X.shape[1])


def coalesced(X: da.Array) -> da.Array:
    """Join neighbouring chunks that are far too small for a task."""
    wanted = block_rows(X.shape[0], row_bytes(X))
    if is_sparse(X) or 4 * X.shape[0] >= wanted * X.numblocks[0]:
        return X
    sizes = [0]
    for size in X.chunks[0]:
        if sizes[-1] and sizes[-1] + size > wanted:
            sizes.append(0)
        sizes[-1] += size
    return X.rechunk({0: tuple(sizes)})
