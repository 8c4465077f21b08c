"""Readers of row ranges, whose errors name the array and the rows."""

import math
import re
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
import zarr
from scipy import sparse
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dxnv._messages import warn
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.errors import StorageError, failure, is_remote_failure
from dxnv.storage.integrity import is_ours

_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")


class Reader(Protocol):
    """An array-like that can be pickled to workers. `chunk_rows` is the cheapest unit to read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def ndim(self) -> int: ...

    @property
    def chunk_rows(self) -> int: ...

    @property
    def row_bytes(self) -> int: ...

    def __getitem__(self, key: Any) -> Matrix: ...


class SpanReader(ABC):
    """A `Reader` that supplies runs of whole rows, and is indexed as an array is."""

    shape: Any
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_bytes(self) -> int:
        return int(self.dtype.itemsize * math.prod(self.shape[1:]))

    @abstractmethod
    def _rows(self, start: int, stop: int) -> Matrix: ...

    def __getitem__(self, key: Any) -> Matrix:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(rows, slice):
            return self[rows : rows + 1][0, *rest]
        start, stop, step = rows.indices(self.shape[0])
        block = self._rows(start, max(start, stop))
        # Indexing would copy sparse rows.
        whole = step == 1 and rest in ([], [slice(None)], [slice(0, self.shape[-1])])
        return block if whole else block[::step, *rest]


def is_zarr_array(value: object) -> bool:
    return isinstance(value, zarr.Array)


class _StrictStore(WrapperStore[Any]):
    """Fails on an absent chunk, which zarr would silently read as the fill value."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return _present(key, await self._store.get(key, *args, **kwargs))

    def get_sync(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return _present(key, self._store.get_sync(key, *args, **kwargs))


def _present(key: str, value: Any) -> Any:
    if value is None:
        raise OSError(f"the chunk {key} is missing")
    return value


def _location(store: Any) -> str:
    if isinstance(store, FsspecStore):
        return str(store.fs.unstrip_protocol(store.path))
    return str(store).removeprefix("file://")


def _mask_of(array: zarr.Array) -> Any:
    """The stored number that xarray reads as missing."""
    return array.fill_value if array.metadata.zarr_format == 2 else array.attrs.get("_FillValue")


def _count_chunks(array: zarr.Array) -> int:
    """zarr's own `nchunks_initialized` takes quadratic time."""
    prefix = f"{array.path}/" if array.path else ""

    async def count() -> int:
        keys = [key async for key in array.store.list_prefix(prefix)]
        return sum(bool(_CHUNK_KEY.fullmatch(key.removeprefix(prefix))) for key in keys)

    return sync(count())


class ArrayReader:
    """A zarr array. Those that dxnv wrote are read strictly; text is read as objects.

    Numbers that xarray has packed are refused, unless the caller knows that they are `packed`.
    """

    def __init__(self, array: zarr.Array, *, packed: bool = False) -> None:
        store = array.store
        if type(store) is LocalStore:
            store = LocalStore(store.root.resolve(), read_only=True)
        self.place = f"{_location(store)}/{array.path}".rstrip("/")
        self._ours = is_ours(array, self.place)
        self._masked = _mask_of(array) if packed else None
        if not packed and not self._ours:
            self._refuse_packed(array)
        if self._ours or store is not array.store:
            store = _StrictStore(store) if self._ours else store
            path = zarr.storage.StorePath(store, array.path)
            array = zarr.Array(zarr.AsyncArray(array.metadata, path))
        self._array = array
        self.shape, self.ndim = array.shape, array.ndim
        self.dtype = np.dtype(object) if array.dtype.kind in "OSTU" else array.dtype
        self.chunk_rows = array.chunks[0] if array.ndim else 1
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])

    def _refuse_packed(self, array: zarr.Array) -> None:
        names = ["scale_factor", "add_offset", "missing_value"]
        fill = array.attrs.get("_FillValue")
        if isinstance(fill, int | float) and not math.isnan(fill):
            names.append("_FillValue")
        if found := [name for name in names if name in array.attrs]:
            raise ValueError(
                f"{self.place} has the attribute {found[0]}, so its stored numbers are not its "
                "values. Open the store that holds it as a cube, or decode it with xarray."
            )

    def _means_missing(self, value: Any) -> bool:
        is_blank = isinstance(value, str) and not value
        return bool(value != value or is_blank or (value is not None and value == self._masked))

    def warn_of_absent_chunks(self) -> None:
        """Other writers leave out chunks that hold only the fill value, so absence is no error."""
        array = self._array
        if self._ours or not array.store.supports_listing or self._means_missing(array.fill_value):
            return
        units = array.shards or array.chunks
        expected = math.prod(-(-size // unit) for size, unit in zip(self.shape, units, strict=True))
        if (absent := expected - _count_chunks(array)) > 0:
            warn(
                f"{absent} of {expected} {'shards' if array.shards else 'chunks'} of {self.place} "
                f"are absent, and read as {array.fill_value or 0}. If that is not their real "
                "value, the store is incomplete."
            )

    def __getitem__(self, key: Any) -> Array:
        try:
            values = np.asarray(self._array[key])
        except MemoryError:
            raise
        except Exception as error:  # Each codec and store has exceptions of its own.
            if is_remote_failure(error):
                raise failure(f"read {self.place}", error) from error
            rows = key[0] if isinstance(key, tuple) else key
            rows = range(self.shape[0])[rows] if isinstance(rows, slice) else range(rows, rows + 1)
            rows, cause = self._first_unreadable(rows) or (rows, error)
            raise StorageError(
                f"Cannot read rows {rows.start} to {rows.stop - 1} of {self.place}: "
                f"{str(cause).rstrip('.')}. "
                "Restore the store, or write it again."
            ) from error
        if values.dtype.kind == "S":
            values = np.char.decode(values)
        return values.astype(self.dtype, copy=False)

    def _first_unreadable(self, rows: range) -> tuple[range, Exception] | None:
        """zarr does not say which chunk failed, so read them one at a time."""
        for top in range(rows.start - rows.start % self.chunk_rows, rows.stop, self.chunk_rows):
            chunk = range(top, min(top + self.chunk_rows, self.shape[0]))
            try:
                self._array[chunk.start : chunk.stop]
            except Exception as error:
                return chunk, error
        return None


class ClassReader(ArrayReader):
    """Class codes, read as the classes' names. An unlabelled row is NaN, or None among text."""

    def __init__(self, array: zarr.Array, classes: Any) -> None:
        super().__init__(array)
        if not isinstance(classes, list) or not all(
            isinstance(name, str | int | float) for name in classes
        ):
            raise ValueError(f"The attribute 'classes' of {self.place} must be a list of names.")
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.place} has 'classes', so it must hold their integer codes.")
        numeric = all(type(name) in (int, float) and abs(name) < 2**53 for name in classes)
        self._names = np.array([*classes, None], dtype=float if numeric else object)
        self.dtype = self._names.dtype

    def _means_missing(self, value: Any) -> bool:
        return bool(value != value or value == -1)

    def __getitem__(self, key: Any) -> Array:
        codes = super().__getitem__(key).astype(np.float64)
        codes[np.isnan(codes)] = -1
        if (wrong := (codes < -1) | (codes >= len(self._names) - 1) | (codes % 1 != 0)).any():
            raise ValueError(
                f"{self.place} holds the code {codes[wrong][0]:g}, but its attribute 'classes' "
                f"names only codes 0 to {len(self._names) - 2}. Use -1 for an unlabelled row."
            )
        return self._names[codes.astype(np.intp)]


class CsrReader(SpanReader):
    """A CSR group as AnnData stores it: `data`, `indices`, `indptr` and the attribute `shape`."""

    chunk_rows = 1

    def __init__(self, group: zarr.Group, place: str) -> None:
        self.place = place
        attributes: dict[str, Any] = group.attrs.asdict()
        encoding = attributes.get("encoding-type", "csr_matrix")
        parts = [group.get(name) for name in ("data", "indices", "indptr")]
        arrays = [part for part in parts if isinstance(part, zarr.Array)]
        if encoding != "csr_matrix" or len(arrays) < 3 or len(attributes.get("shape", ())) != 2:
            raise ValueError(
                f"{place} is a group, but not a CSR matrix. That needs the arrays data, indices "
                "and indptr and the attribute shape; convert a CSC matrix with .tocsr()."
            )
        self._data, self._indices, self._indptr = map(ArrayReader, arrays)
        self.shape, self.dtype = tuple(attributes["shape"]), self._data.dtype
        if self._indptr.shape != (self.shape[0] + 1,) or self._data.shape != self._indices.shape:
            raise ValueError(f"The arrays of {place} do not fit its shape, {self.shape}.")

    @property
    def row_bytes(self) -> int:
        return int(8 + 16 * self._data.shape[0] // max(self.shape[0], 1))

    def warn_of_absent_chunks(self) -> None:
        for reader in (self._data, self._indices, self._indptr):
            reader.warn_of_absent_chunks()

    def _rows(self, start: int, stop: int) -> Matrix:
        pointers = self._indptr[start : stop + 1]
        span = slice(int(pointers[0]), int(pointers[-1]))
        try:
            parts = self._data[span], self._indices[span], pointers - pointers[0]
            block = sparse.csr_array(parts, shape=(len(pointers) - 1, self.shape[1]))
            block.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(
                f"Rows {start} to {stop - 1} of {self.place} are not valid CSR: {error}."
            ) from error
        return block
