"""Readers of stored arrays (dense, class codes and CSR), whose errors name the array and rows."""

import base64
import math
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from zarr.abc.store import Store as ZarrStore
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dxnv._messages import UserError, warn
from dxnv.numerics.matrices import SPARSE_ENTRY_BYTES, Array, Matrix
from dxnv.storage.credentials import without_secrets
from dxnv.storage.errors import StorageError, failure, is_refusal, is_remote_failure
from dxnv.storage.integrity import is_ours
from dxnv.storage.limits import MOST_ROW_VALUES, check_chunks, check_shape, n_tiles
from dxnv.storage.listings import checked_afterwards
from dxnv.storage.locations import child
from dxnv.storage.url_store import UrlStore
from dxnv.storage.urls import is_on_web
from dxnv.storage.versions import ArrayVersion, StoreVersion

_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
"""The name of a chunk within its array, in zarr 2 (`0.1`) or zarr 3 (`c/0/1`)."""
_CF_ENCODING = {"scale_factor", "add_offset", "_Unsigned", "valid_range", "valid_min", "valid_max"}
"""The CF attributes that change what an array's numbers mean."""


class Reader:
    """A stored array that is read by indexing, and can be pickled to workers.

    `chunk_rows` is the number of rows in a stored chunk, and `row_bytes` a row's size in memory.
    `missing` has the array's declared no-data values, which the reader does not mask. `classes` has
    the class names, if the values are stored as codes.

    A reader that has `starts` can begin only at those rows, and decodes its way to any other. It
    carries on from where an earlier read ended, so its rows are best read in order.
    """

    starts: Array | None = None

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows = 1
    missing: Sequence[float] = ()
    classes: list[Any] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_bytes(self) -> int:
        return int(self.dtype.itemsize * math.prod(self.shape[1:]))

    def _rows(self, start: int, stop: int) -> Matrix:
        """The rows from `start` up to `stop`, with all their columns."""
        raise NotImplementedError

    def take(self, rows: Array) -> Array:
        """These rows, with one read for each stored chunk that holds any."""
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for _, chunk in pd.Series(rows).groupby(rows // self.chunk_rows):
            values[chunk.index] = self[chunk.min() : chunk.max() + 1][chunk - chunk.min()]
        return values

    def __getitem__(self, key: Any) -> Matrix:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        if not isinstance(rows, slice):
            return self[rows : rows + 1][0, *columns]
        start, stop, step = rows.indices(self.shape[0])
        block = self._rows(start, max(start, stop))
        if step == 1 and columns in ([], [slice(None)], [slice(0, self.shape[-1])]):
            return block  # Indexing would select everything, but copy sparse rows.
        return block[::step, *columns]


def is_zarr_array(value: object) -> bool:
    return isinstance(value, zarr.Array)


class _StrictStore(WrapperStore[Any]):
    """A store that fails on an absent chunk, which zarr would silently read as the fill value."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return _require_chunk(key, await self._store.get(key, *args, **kwargs))

    def get_sync(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return _require_chunk(key, self._store.get_sync(key, *args, **kwargs))


def _require_chunk(key: str, value: Any) -> Any:
    if value is None:
        raise OSError(f"the chunk {key} is missing")
    return value


def _location_of(store: ZarrStore) -> str:
    if isinstance(store, UrlStore):
        return store.location
    if isinstance(store, FsspecStore):
        return without_secrets(store.fs.unstrip_protocol(store.path))
    return str(store).removeprefix("file://")


def dimensions_of(array: zarr.Array) -> Any:
    """The names that xarray or GDAL gave an array's dimensions, in zarr v3 or v2; or None."""
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def declared_marks(attributes: Mapping[str, Any], *others: Any) -> list[float]:
    """The numbers among an array's no-data `attributes`, and among any `others`."""
    marks = [*map(attributes.get, ("_FillValue", "missing_value", "nodata")), *others]
    numbers = pd.to_numeric(np.hstack([np.array(mark, object) for mark in marks]), errors="coerce")
    return [float(number) for number in numbers if number == number]


def _declared_missing(array: zarr.Array) -> list[float]:
    """An array's no-data values, by the conventions of xarray, CF and GDAL."""
    if array.dtype.kind not in "iuf":
        return []
    attributes = dict(array.attrs)
    fill = attributes.get("_FillValue")
    if isinstance(fill, str) and fill.endswith("="):  # xarray's base64 float, in v3.
        (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))
    # In v3 every array has a fill value, and 0 is only the default.
    if dimensions_of(array) and (array.metadata.zarr_format == 2 or array.fill_value):
        return declared_marks(attributes, array.fill_value)
    return declared_marks(attributes)


def _in_store(array: zarr.Array, store: ZarrStore) -> zarr.Array:
    """The same array, read through another `store`."""
    return zarr.Array(zarr.AsyncArray(array.metadata, zarr.storage.StorePath(store, array.path)))


def _count_chunks(array: zarr.Array) -> int | None:
    """How many chunks, or shards, are stored; or None if they cannot be listed.

    zarr's `nchunks_initialized` takes quadratic time.
    """
    if not array.store.supports_listing or is_on_web(_location_of(array.store)):
        return None
    prefix = f"{array.path}/" if array.path else ""

    async def count() -> int:
        keys = [key async for key in array.store.list_prefix(prefix)]
        return sum(bool(_CHUNK_KEY.fullmatch(key.removeprefix(prefix))) for key in keys)

    try:
        return sync(count())
    except OSError as error:
        if is_refusal(error):
            return None
        raise


class ArrayReader(Reader):
    """A `Reader` of a zarr array. Text is read as objects. `place` is the array's location.

    In an array that dxnv wrote, an absent chunk is an error. Numbers that CF would decode are
    refused. Neither rule applies with `in_cube`: xarray decodes a cube's arrays, and a manifest on
    one is only a copy, from predictions that xarray saved again.

    With `is_watched`, a read fails if the array has changed since the reader was made, or its group
    since `version` was taken.
    """

    def __init__(
        self,
        array: zarr.Array,
        version: StoreVersion | None = None,
        *,
        in_cube: bool = False,
        is_watched: bool = True,
    ) -> None:
        if type(array.store) is LocalStore:
            # A relative path would mean something else in a worker's working folder.
            array = _in_store(array, LocalStore(array.store.root.resolve(), read_only=True))
        location = _location_of(array.store)
        self.place = child(location, array.path) if array.path else location
        check_chunks(array, self.place)
        self._version = ArrayVersion.of(array, self.place, version) if is_watched else None
        self._ours = not in_cube and is_ours(array, self.place)
        try:
            self.missing = self._blanks = [] if self._ours else _declared_missing(array)
        except (ValueError, OverflowError, struct.error) as error:
            raise UserError(f"The no-data value of {self.place} is damaged: {error}.") from error
        if not in_cube and (found := _CF_ENCODING & set(array.attrs)):
            raise UserError(
                f"{self.place} has the attribute {max(found)}, so its stored numbers may not be "
                "its values. Open the store that holds it as a cube, or decode it with xarray. If "
                "they are its values, delete the attribute."
            )
        self._array = _in_store(array, _StrictStore(array.store)) if self._ours else array
        self.shape = array.shape
        is_text = array.dtype.kind in "OSTU"
        self.dtype = np.dtype(object) if is_text else array.dtype.newbyteorder("=")
        self.chunk_rows = max(array.chunks[0], 1) if array.ndim else 1

    def warn_of_absent_chunks(self) -> None:
        """Warn if an array that dxnv did not write lacks chunks, whose fill value looks like data.

        This is not an error, because other writers omit chunks that hold only the fill value.
        """
        array = self._array
        is_missing = pd.isna(array.fill_value) or array.fill_value in ("", *self._blanks)
        if self._ours or is_missing or (n_stored := _count_chunks(array)) is None:
            return
        expected = n_tiles(array, array.shards or array.chunks)
        absent = expected - n_stored
        if absent > 0:
            warn(
                f"{absent} of {expected} {'shards' if array.shards else 'chunks'} of {self.place} "
                f"are absent, and read as {array.fill_value or 0}. If that is not their real "
                "value, the store is incomplete."
            )

    def unchanged(self, key: Any) -> AbstractContextManager[None]:
        """A context for reading `key`, which raises afterwards if the array has changed."""
        if self._version is None:
            return nullcontext()
        return checked_afterwards(partial(self._version.check, key))

    def __getitem__(self, key: Any) -> Array:
        with self.unchanged(key):
            try:
                values = np.asarray(self._array[key])
            except MemoryError as error:
                raise MemoryError(
                    f"There is too little memory to read {self.place}, whose chunks have the shape "
                    f"{self._array.chunks}. Write it in smaller ones, or allow more memory."
                ) from error
            except Exception as error:  # Each codec and store has exceptions of its own.
                if is_remote_failure(error):
                    raise failure(f"read {self.place}", error) from error
                raise self._read_error(key, error) from error
        if values.dtype.kind == "S":
            values = np.char.decode(values)
        return values.astype(self.dtype, copy=False)

    def _read_error(self, key: Any, error: Exception) -> StorageError:
        """The error for a failed read of `key`, which names the damaged rows."""
        index = key[0] if isinstance(key, tuple) else key
        rows = range(self.shape[0])[index] if isinstance(index, slice) else range(index, index + 1)
        # zarr does not tell which chunk failed, so each is read again.
        for start in range(rows.start - rows.start % self.chunk_rows, rows.stop, self.chunk_rows):
            try:
                self._array[start : start + self.chunk_rows]
            except Exception as cause:
                rows, error = range(start, min(start + self.chunk_rows, self.shape[0])), cause
                break
        return StorageError(
            f"Cannot read rows {rows.start} to {rows.stop - 1} of {self.place}: "
            f"{str(error).rstrip('.')}. Restore the store, or write it again."
        )


class ClassReader(ArrayReader):
    """A `Reader` of integer class codes, which returns the classes' names.

    The code -1 is an unlabelled row. It is read as NaN, or as None if the names are not numbers.
    """

    def __init__(self, array: zarr.Array, classes: Any, version: StoreVersion | None) -> None:
        super().__init__(array, version)
        if not isinstance(classes, list) or not all(
            isinstance(name, str | int | float) for name in classes
        ):
            raise UserError(f"The attribute 'classes' of {self.place} must be a list of names.")
        if array.dtype.kind not in "biuf":
            raise UserError(f"{self.place} has 'classes', so it must hold their integer codes.")
        # float64 holds integers exactly up to 2**53.
        numeric = all(type(name) in (int, float) and abs(name) < 2**53 for name in classes)
        # The code -1 indexes the last entry.
        self._names = np.array([*classes, None], dtype=float if numeric else object)
        self.dtype = self._names.dtype
        self.classes = classes
        self._blanks = [-1, *self.missing]
        self.missing = ()  # The no-data values are codes, which are never returned.

    def __getitem__(self, key: Any) -> Array:
        codes = super().__getitem__(key).astype(np.float64)
        codes[np.isnan(codes) | np.isin(codes, self._blanks)] = -1
        n_classes = len(self._names) - 1
        wrong = (codes < -1) | (codes >= n_classes) | (codes % 1 != 0)
        if wrong.any():
            raise UserError(
                f"{self.place} holds the code {codes[wrong][0]:g}, but its attribute 'classes' "
                f"names only codes 0 to {n_classes - 1}. Use -1 for an unlabelled row."
            )
        return self._names[codes.astype(np.intp)]


class CsrReader(Reader):
    """A `Reader` of a CSR matrix as AnnData stores it.

    That is a group with the arrays `data`, `indices` and `indptr`, and the attribute `shape`.
    """

    def __init__(self, group: zarr.Group, place: str, version: StoreVersion | None) -> None:
        self.place = place
        attributes: dict[str, Any] = group.attrs.asdict()
        encoding = attributes.get("encoding-type", "csr_matrix")
        parts = [group.get(name) for name in ("data", "indices", "indptr")]
        arrays = [part for part in parts if isinstance(part, zarr.Array)]
        if encoding != "csr_matrix" or len(arrays) < 3 or len(attributes.get("shape", ())) != 2:
            raise UserError(
                f"{place} is a group, but not a CSR matrix. That needs the arrays data, indices "
                "and indptr and the attribute shape; convert a CSC matrix with .tocsr()."
            )
        self._data, self._indices, self._indptr = (ArrayReader(one, version) for one in arrays)
        self.shape = tuple(attributes["shape"])
        check_shape(self.shape, place, is_sparse=True)
        self.dtype = self._data.dtype
        if self._indptr.shape != (self.shape[0] + 1,) or self._data.shape != self._indices.shape:
            raise UserError(f"The arrays of {place} do not fit its shape, {self.shape}.")

    @property
    def row_bytes(self) -> int:
        # A row has an 8-byte pointer, besides its entries.
        return int(8 + SPARSE_ENTRY_BYTES * self._data.shape[0] // max(self.shape[0], 1))

    def warn_of_absent_chunks(self) -> None:
        """`ArrayReader.warn_of_absent_chunks`, for each of the three arrays."""
        for reader in (self._data, self._indices, self._indptr):
            reader.warn_of_absent_chunks()

    def _rows(self, start: int, stop: int) -> Matrix:
        pointers = self._indptr[start : stop + 1]
        place = f"Rows {start} to {stop - 1} of {self.place}"
        check_pointers(pointers, place)
        span = slice(int(pointers[0]), int(pointers[-1]))
        parts = self._data[span], self._indices[span], pointers - pointers[0]
        return checked_csr(parts, self.shape[1], place)


def check_pointers(pointers: Array, place: str) -> None:
    """Refuse part of a CSR matrix's `indptr`, before the entries that it declares are read."""
    if pointers.dtype.kind not in "iu" or pointers[0] < 0 or (pointers[1:] < pointers[:-1]).any():
        raise UserError(f"{place} are not valid CSR: indptr must be integers that never fall.")
    if np.diff(pointers).max(initial=0) > MOST_ROW_VALUES:
        raise UserError(f"{place} exceed the limit of {MOST_ROW_VALUES:,} entries in a row.")


def checked_csr(parts: tuple[Array, Array, Array], n_columns: int, place: str) -> Matrix:
    """A CSR matrix from a file's `(data, indices, indptr)`, validated in full.

    Compiled loops do not check bounds, so a wrong index must be caught here.
    """
    try:
        rows = sparse.csr_array(parts, shape=(len(parts[2]) - 1, n_columns))
        rows.check_format(full_check=True)
    except ValueError as error:
        raise UserError(f"{place} are not valid CSR: {error}.") from error
    return rows


class MappedReader(Reader):
    """A `Reader` that applies `function` to the same rows of each of its `readers`."""

    def __init__(self, function: Callable[..., Matrix], *readers: Reader) -> None:
        self._function = function
        self._readers = readers
        no_rows = self._rows(0, 0)
        self.shape = (readers[0].shape[0], *no_rows.shape[1:])
        self.dtype = no_rows.dtype
        self.chunk_rows, self.classes = readers[0].chunk_rows, readers[0].classes
        self.starts = readers[0].starts

    @property
    def row_bytes(self) -> int:
        return self._readers[0].row_bytes

    def _rows(self, start: int, stop: int) -> Matrix:
        return self._function(*(reader[start:stop] for reader in self._readers))
