"""Arrays whose length is known only once they are written."""

import numpy as np
import zarr

from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage import marks
from dxnv.storage.locations import child, zarr_store
from dxnv.storage.writers import StoreWriter

_CHUNK_ROWS = 2**18


class Appender:
    """Writes an array's rows in order, a whole number of chunks at a time."""

    def __init__(self, store: StoreWriter, name: str, chunk_rows: int | None = None) -> None:
        self._store, self._name = store, name
        self._chunk_rows = min(chunk_rows or _CHUNK_ROWS, _CHUNK_ROWS)
        self._waiting: list[Array] = []
        self._array: zarr.Array | None = None
        self._length = 0

    def append(self, values: Array) -> None:
        self._waiting.append(values)
        if (count := sum(map(len, self._waiting))) >= self._chunk_rows:
            self._write(count - count % self._chunk_rows)

    def _write(self, count: int) -> zarr.Array:
        values = np.concatenate(self._waiting)
        if self._array is None:
            self._store.add(self._name, (count, *values.shape[1:]), values.dtype, self._chunk_rows)
            place = zarr_store(child(self._store.location, self._name))
            self._array = zarr.open_array(place, mode="r+").with_config(
                {"write_empty_chunks": True}
            )
        self._array.resize((self._length + count, *values.shape[1:]))
        if count:
            self._array[self._length :] = values[:count]
        self._waiting, self._length = [values[count:].copy()], self._length + count
        return self._array

    def finish(self) -> int:
        """Returns the length."""
        array = self._write(sum(map(len, self._waiting)))
        array.attrs[marks.KEY] = marks.array_mark(array)
        return self._length


class CsrAppender:
    """Writes a sparse matrix as AnnData does, a block of rows at a time."""

    def __init__(self, store: StoreWriter, name: str, width: int) -> None:
        self._place, self._width = zarr_store(child(store.location, name)), width
        self._parts = [Appender(store, f"{name}/{part}") for part in ("data", "indices", "indptr")]
        self._parts[2].append(np.zeros(1, np.int64))
        self._entries = 0

    def append(self, rows: Matrix) -> None:
        indptr = self._entries + rows.indptr[1:].astype(np.int64)
        indices = rows.indices.astype(np.int32 if self._width < 2**31 else np.int64)
        for part, values in zip(self._parts, (rows.data, indices, indptr), strict=True):
            part.append(values)
        self._entries += rows.nnz

    def finish(self) -> None:
        *_, n_pointers = (part.finish() for part in self._parts)
        attributes = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        shape = [n_pointers - 1, self._width]
        zarr.create_group(self._place, attributes=attributes | {"shape": shape})
