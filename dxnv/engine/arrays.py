"""Lazy inputs (zarr arrays, dask arrays and dask frames) as dask arrays in blocks of whole rows."""

import math
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv._messages import UserError
from dxnv.engine.memory import check_this_process
from dxnv.engine.streaming import computed
from dxnv.formats.columns.missing import Marks
from dxnv.numerics.matrices import SPARSE_ENTRY_BYTES, Array, Matrix, as_dense
from dxnv.storage.readers import ArrayReader, MappedReader, Reader, is_zarr_array

BLOCK_BYTES = 2**25
"""The target size of a block. It bounds a task's memory, however many rows there are."""
_MOST_BLOCK_ROWS = 2**19
"""Bounds the arrays that a task keeps for each row, which for narrow rows outweigh the block."""
_FEWEST_BLOCK_ROWS = 2**14
"""Blocks are not cut smaller than this to fill the cores, as each task has an overhead."""
_BLOCKS_WANTED = max(2 * CPU_COUNT, 8)
"""Smaller data is cut into this many blocks, so that every core gets some."""
_MOST_REREADS = 4
"""An array is read in another's blocks only if its chunks are at most this many times as long.

Every block that overlaps a stored chunk decodes all of it.
"""
_COALESCE_RATIO = 4
"""Chunks are joined if a block would hold more than this many. Joining costs a copy."""


def is_dask_frame(X: Any) -> bool:
    """Whether `X` is a dask frame or series, found without importing `dask.dataframe`."""
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(X, frames.DataFrame | frames.Series)


def is_lazy(X: Any) -> bool:
    """Whether `X` is read block by block, rather than held in memory."""
    return isinstance(X, da.Array) or is_zarr_array(X) or is_dask_frame(X)


def is_sparse(X: Any) -> bool:
    """Whether `X` is a SciPy sparse matrix, or a dask array of those."""
    return bool(sparse.issparse(X._meta if isinstance(X, da.Array) else X))


def share_tasks(first: da.Array, second: da.Array) -> bool:
    """Whether two dask arrays have a task in common, as the columns of one table do."""
    return not first.dask.get_all_external_keys().isdisjoint(second.dask.get_all_external_keys())


def empty_like(X: Any) -> Any:
    """An in-memory stand-in without rows, with lazy `X`'s columns, type and sparsity."""
    if is_dask_frame(X):
        return X._meta
    if is_sparse(X):
        return sparse.csr_array((0, X.shape[1]), dtype=X.dtype)
    return np.empty((0, *X.shape[1:]), X.dtype)


def row_bytes(X: Matrix | da.Array) -> int:
    """The mean size of a row in a task's memory. For lazy sparse rows, only a lower bound."""
    if sparse.issparse(X):
        # A row has an 8-byte pointer, besides its entries.
        return int(8 + SPARSE_ENTRY_BYTES * X.nnz // max(X.shape[0], 1))
    if is_sparse(X):
        return 8  # Nothing states the number of entries.
    return int(max(X.dtype.itemsize, 4) * X.shape[1])  # Narrower types become float32.


def block_rows(n_rows: int, row_bytes: int) -> int:
    """The rows in one block: enough to outweigh a task's overhead, and few enough to fill cores."""
    rows_that_fit = BLOCK_BYTES // max(row_bytes, 1)
    rows_to_fill_cores = max(math.ceil(n_rows / _BLOCKS_WANTED), _FEWEST_BLOCK_ROWS)
    return max(min(rows_that_fit, _MOST_BLOCK_ROWS, rows_to_fill_cores), 1)


def coalesced(X: da.Array) -> da.Array:
    """`X` with neighbouring chunks joined, if they are far too small for a task."""
    wanted = block_rows(X.shape[0], row_bytes(X))
    if is_sparse(X) or _COALESCE_RATIO * X.shape[0] >= wanted * X.numblocks[0]:
        return X
    sizes = [0]
    for size in X.chunks[0]:
        if sizes[-1] and sizes[-1] + size > wanted:
            sizes.append(0)
        sizes[-1] += size
    return rechunked(X, tuple(sizes))


def split_chunks(X: da.Array, most_rows: int) -> da.Array:
    """`X` in chunks of at most `most_rows` rows, none of which spans two of the old chunks."""
    return rechunked(X, split_sizes(X.chunks[0], most_rows))


def split_sizes(sizes: Iterable[int], most_rows: int) -> tuple[int, ...]:
    """Each of `sizes`, cut into runs of `most_rows` and a shorter last one."""
    return tuple(
        min(most_rows, size - start) for size in sizes for start in range(0, size or 1, most_rows)
    )


def rechunked(X: da.Array, sizes: tuple[int, ...]) -> da.Array:
    """`X` in blocks of these `sizes`. A stored array is read so, unless that cuts its chunks."""
    if sizes == X.chunks[0]:
        return X
    if reader := reader_of(X):
        cuts = np.setdiff1d(np.cumsum(sizes), np.cumsum(X.chunks[0]))
        are_whole = reader.chunk_rows > 1 and not (cuts % reader.chunk_rows).any()
        if reader.starts is not None or are_whole or not cuts.size:
            return _read_in(reader, sizes)
    return X.rechunk({0: sizes})


def alongside(array: Any, X: da.Array) -> da.Array:
    """An array with an entry for each row of `X`, as a dask array in the same blocks."""
    chunks = (X.chunks[0], *array.shape[1:])
    if is_lazy(array):
        array = da.asanyarray(array)
        return rechunked(array, X.chunks[0]) if reader_of(array) else array.rechunk(chunks)
    return da.from_array(array, chunks, name=False)


def as_one_column(array: da.Array) -> da.Array:
    """A 1d array as a column. `map_blocks` would otherwise align it with a matrix's columns."""
    return array.map_blocks(_as_column, new_axis=1, meta=np.empty((0, 0), array.dtype))


def _as_column(chunk: Array) -> Array:
    return chunk[:, None]


def joined(parts: Sequence[Any]) -> Any:
    """Concatenate lazy arrays of rows or labels. A single one, or None, is returned as it is."""
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    if len({(part.shape[1:], is_sparse(part)) for part in parts}) > 1:
        raise UserError("The data and the unlabelled rows differ in their columns, or in sparsity.")
    return with_stored_chunks(
        da.concatenate(parts), lambda: da.concatenate([*map(in_stored_chunks, parts)])
    )


def dense_rows(X: Any) -> Array | da.Array:
    """Sparse rows as dense ones. Lazy rows stay lazy, in chunks that fit a block once dense."""
    dense_bytes = 8 * X.shape[1]
    if not isinstance(X, da.Array):
        check_this_process(X.shape[0] * dense_bytes, "pass the rows as a dask array")
        return as_dense(X)
    X = as_dask(with_known_sizes({"X": X})["X"])
    X = split_chunks(X, most_rows=max(BLOCK_BYTES // dense_bytes, 1))
    return X.map_blocks(as_dense, meta=np.empty((0, 0), X.dtype))


def as_dask(X: Any, beside: da.Array | None = None) -> da.Array:
    """Any lazy input as a dask array with unchunked columns. For `beside`, see `from_reader`."""
    if is_zarr_array(X):
        reader = ArrayReader(X)
        reader.warn_of_absent_chunks()
        marks = Marks([], reader.missing)
        return from_reader(MappedReader(marks.applied_to, reader) if marks else reader, beside)
    if is_dask_frame(X):
        return _from_frame(X)
    return X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X


def from_reader(
    reader: Reader, beside: da.Array | None = None, sizes: Sequence[int] | None = None
) -> da.Array:
    """A stored array as a dask array.

    Its blocks have `sizes` rows, if those are given. Otherwise they match the blocks of `beside`,
    an array of the same rows, if that wastes little reading. Otherwise they are whole chunks.
    """
    if sizes:
        return _read_in(reader, tuple(sizes))
    X = _read_in(reader, _row_chunks(reader, beside))
    chunks: int | tuple[int, ...] = reader.chunk_rows
    if is_sparse(X) or reader.starts is not None:
        # Such rows have no chunks of their own. A full block is the same on any machine.
        chunks = _between_starts(reader, max(BLOCK_BYTES // reader.row_bytes, 1))
    return with_stored_chunks(X, partial(_read_in, reader, chunks))


def _between_starts(reader: Reader, most_rows: int) -> tuple[int, ...]:
    """The sizes of blocks of at most `most_rows` rows, one of which begins at each of `starts`."""
    starts = [0] if reader.starts is None else reader.starts
    return split_sizes(np.diff(starts, append=reader.shape[0]).tolist(), most_rows)


def reader_of(X: Any) -> Reader | None:
    """The reader that `X` came from, if nothing has been done to its values since."""
    name, reader = vars(X).get("reader", (None, None)) if isinstance(X, da.Array) else (None, None)
    return reader if reader and name == X.name else None


def with_stored_chunks(X: da.Array, finer: Callable[[], da.Array]) -> da.Array:
    """Tag `X` with `finer`, a function that gives the same rows in their stored chunks.

    `in_stored_chunks` reads the tag. Arrays that are derived from `X` do not inherit it.
    """
    X.stored_chunks = (X.name, finer)
    return X


def in_stored_chunks(X: da.Array) -> da.Array:
    """`X` in its stored chunks, the smallest units of reading, or unchanged if they are unknown."""
    name, finer = vars(X).get("stored_chunks", (None, None))
    return finer() if name == X.name else X


def _read_in(reader: Reader, row_chunks: int | tuple[int, ...]) -> da.Array:
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    X = da.from_array(
        reader,
        chunks=(row_chunks, *reader.shape[1:]),
        name=f"read-{uuid.uuid4().hex}",
        asarray=False,
        fancy=False,
        meta=sparse.csr_array(meta) if sparse.issparse(reader[0:0]) else meta,
    )
    X.reader = (X.name, reader)
    return X


def _row_chunks(reader: Reader, beside: da.Array | None) -> int | tuple[int, ...]:
    n_rows = reader.shape[0]
    if (
        beside is not None
        and beside.shape[0] == n_rows
        and (reader.starts is not None or reader.chunk_rows <= _MOST_REREADS * beside.chunksize[0])
    ):
        return beside.chunks[0]
    if reader.starts is not None:
        return _between_starts(reader, block_rows(n_rows, reader.row_bytes))
    chunks_per_block = max(block_rows(n_rows, reader.row_bytes) // reader.chunk_rows, 1)
    return chunks_per_block * reader.chunk_rows


def in_square_blocks(reader: Reader, side: int) -> da.Array:
    """A stored float64 matrix as a dask array that is chunked along both axes."""
    return da.from_array(reader, side, name=False, fancy=False, meta=np.empty((0, 0)))


def from_blocks(tasks: list[Delayed], chunks: Any, meta: Matrix) -> da.Array:
    """Delayed blocks of whole rows, stacked as a dask matrix with these `chunks`."""
    name = f"blocks-{uuid.uuid4().hex}"
    layer = {(name, number, 0): task.key for number, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=tasks)
    return da.Array(graph, name, chunks, meta=meta)


def from_sparse_blocks(tasks: list[Delayed], sizes: list[int], n_columns: int) -> da.Array:
    """Delayed CSR blocks, stacked as a dask array. Block i is (sizes[i], n_columns)."""
    return from_blocks(tasks, (tuple(sizes), (n_columns,)), sparse.csr_array((0, 0)))


def from_unsized_blocks(
    tasks: list[Delayed], row_shape: tuple[int, ...], dtype: DTypeLike
) -> da.Array:
    """Delayed dense blocks, stacked as a dask array. Their numbers of rows are unknown."""
    meta = np.empty((0,) * (1 + len(row_shape)), dtype)
    blocks = [da.from_delayed(task, (np.nan, *row_shape), meta=meta) for task in tasks]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def with_known_sizes(arrays: dict[str, Any]) -> dict[str, Any]:
    """The same arrays with all chunk sizes known. Finding unknown ones costs one shared pass."""
    counting = {}
    for name, array in arrays.items():
        if isinstance(array, da.Array) and math.isnan(array.shape[0]):
            blocks = array.to_delayed(optimize_graph=False).flat
            counting[name] = [dask.delayed(_count_rows)(block) for block in blocks]
    if not counting:
        return arrays
    counts = computed(counting)
    known = dict(arrays)
    for name, sizes in counts.items():
        array = arrays[name]
        chunks = (tuple(sizes), *array.chunks[1:])
        known[name] = da.Array(array.dask, array.name, chunks, meta=array._meta)
    return known


def _count_rows(block: Matrix) -> int:
    return int(block.shape[0])


def _from_frame(frame: Any) -> da.Array:
    """A dask frame or series as a dask array.

    dask's own `to_dask_array` turns nullable numbers into objects.
    """
    types = [frame.dtype] if frame.ndim == 1 else list(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
        dtype = np.result_type(*types)
    else:
        # A series may hold class names, which must not become floats.
        float_kinds = "f" if frame.ndim == 1 else "biuf"
        dtype = np.dtype(float if all(one.kind in float_kinds for one in types) else object)
    tasks = [dask.delayed(_frame_values)(partition, dtype) for partition in frame.to_delayed()]
    return from_unsized_blocks(tasks, frame._meta.shape[1:], dtype)


def _frame_values(frame: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "O":
        return as_objects(frame)
    return frame.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else frame.to_numpy(dtype)


def as_objects(values: Any) -> Array:
    """A pandas frame or series as an object array, with None for missing values.

    pandas would turn nullable integers into floats, and so change large class names.
    """
    return np.where(values.isna(), np.array(None), np.asarray(values.astype(object)))
