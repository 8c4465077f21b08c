"""Writing zarr stores.

Every chunk is written, with a checksum, even if it holds only the fill value. A reader can thus
take an absent chunk for damage. The manifest is marked complete last.
"""

import math
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype

from dxnv._messages import ignoring
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage import integrity
from dxnv.storage.errors import rewording_errors
from dxnv.storage.locations import child, exists, make_folder, remove
from dxnv.storage.readers import ArrayReader
from dxnv.storage.small_files import write_atomically
from dxnv.storage.staging import PARTIAL, Destination
from dxnv.storage.url_store import zarr_store

CHUNK_BYTES = 2**23
"""The target size of a chunk. Larger ones mean fewer files, but are read and written whole."""
_CHUNK_ROWS = 2**18
"""The most rows in a chunk of an `Appender`, which bounds the rows that it buffers."""
_FILL_VALUES = {"f": np.nan, "i": -1, "O": ""}
"""The value that means "missing", for each kind of type that has one."""


def rows_per_chunk(row_bytes: int) -> int:
    """How many rows of this size fill a chunk."""
    return max(CHUNK_BYTES // max(row_bytes, 1), 1)


def compressors() -> tuple[BloscCodec, Crc32cCodec]:
    """The codecs of every array that dxnv writes: LZ4 compression, and then a checksum."""
    return BloscCodec(cname="lz4", clevel=5), Crc32cCodec()


def _not_shared_error(location: str) -> OSError:
    return OSError(f"A worker cannot see {location}. Write to storage that all workers share.")


@dataclass(frozen=True)
class ArrayWriter:
    """Writes whole chunks of one array. Any worker may use it, and a write is safe to repeat."""

    location: str
    name: str

    def _array(self) -> zarr.Array:
        try:
            store = zarr_store(self.location)
            return zarr.open_array(store, path=self.name, mode="r+", zarr_format=3)
        except FileNotFoundError as error:
            raise _not_shared_error(self.location) from error

    def write(self, first: int, values: Array, *corner: int) -> None:
        """Write `values`, which must fill whole chunks, from row `first` on.

        For an array that is chunked along further axes, `corner` is where they start on those.
        """
        destination = self.location.rpartition(PARTIAL)[0]
        with rewording_errors(f"write {destination}"):
            array = self._array()
            stop = first + len(values)
            chunk_rows = array.chunks[0]
            # Two tasks that share a chunk would silently overwrite each other's rows.
            if first % chunk_rows or (stop % chunk_rows and stop != array.shape[0]):
                raise RuntimeError(f"Rows {first} to {stop} split a chunk of {chunk_rows} rows.")
            extents = zip((first, *corner), values.shape, strict=False)
            region = tuple(slice(start, start + size) for start, size in extents)
            array.with_config({"write_empty_chunks": True})[region] = values

    def holds(self, *corner: int) -> bool:
        """Whether the chunk that starts at the index `corner` is written, and undamaged."""
        try:
            reader = ArrayReader(self._array(), is_watched=False)
            reader[tuple(slice(start, start + 1) for start in corner)]
        except OSError:
            return False
        return True


def _create_array(
    location: str,
    name: str,
    *,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    chunks: int | tuple[int, ...],
    attributes: Mapping[str, Any] | None = None,
    dims: tuple[str, ...] | None = None,
    resuming: bool = False,
) -> ArrayWriter:
    """Write a new array's metadata. If `resuming`, a matching earlier array is kept instead."""
    if not exists(child(location, "zarr.json")):
        raise _not_shared_error(location)
    kind = np.dtype(dtype).kind
    if not isinstance(chunks, tuple):
        chunks = (chunks, *shape[1:])
    chunks = tuple(max(min(side, size), 1) for side, size in zip(chunks, shape, strict=True))
    if resuming:
        if _can_resume(child(location, name), shape, chunks):
            return ArrayWriter(location, name)
        remove(child(location, name))
    # This is made in memory, only for its metadata.
    array = zarr.create_array(
        {},
        zarr_format=3,
        shape=shape,
        dtype=str if kind == "O" else np.dtype(dtype),
        dimension_names=dims,
        chunks=chunks,
        compressors=compressors(),
        fill_value=_FILL_VALUES.get(kind, 0),
        attributes=dict(attributes or {}),
    )
    array.attrs[integrity.KEY] = integrity.array_manifest(array)
    # One write and no deletion, so that a repeated task never disturbs another's chunks.
    make_folder(child(location, name))
    write_atomically(child(location, f"{name}/zarr.json"), _metadata(array))
    return ArrayWriter(location, name)


def _can_resume(place: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> bool:
    """Whether dxnv has already begun an array of this shape and these chunks at `place`."""
    store = zarr_store(place)
    with suppress(OSError, ValueError):
        earlier = zarr.open_array(store, mode="r", zarr_format=3)
        is_ours = integrity.is_ours(earlier, place)
        return is_ours and earlier.shape == shape and earlier.chunks == chunks
    return False


def _metadata(node: zarr.Array | zarr.Group) -> bytes:
    """The content of the node's `zarr.json`."""
    return node.metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes()


def put_array(location: str, name: str, values: Array) -> None:
    """Write a whole array into a store that is being written. Safe to repeat."""
    chunk_rows = rows_per_chunk(values.itemsize * math.prod(values.shape[1:]))
    writer = _create_array(
        location, name, shape=values.shape, dtype=values.dtype, chunks=chunk_rows
    )
    writer.write(0, values)


class StoreWriter:
    """Writes a `kind` of store: its arrays, its `attributes` and its manifest. See `writing`.

    If a store is there already, the writer is `resuming`, and arrays that an earlier writer
    added keep their chunks. Set `is_consolidated` to have consolidated metadata written too.
    """

    def __init__(self, location: str, kind: str) -> None:
        self.location = location
        self._kind = kind
        self._arrays: list[str] = []
        self.attributes: dict[str, Any] = {}
        self._checksums: dict[str, str] = {}
        self._write_id = secrets.token_hex(8)
        self.resuming = exists(child(location, "zarr.json"))
        self.is_consolidated = False
        make_folder(location)
        self.write_manifest(complete=False)

    def write_manifest(self, *, complete: bool) -> None:
        """Write the group's metadata: its attributes, and the manifest of what it holds so far."""
        # A dataset has no checksums of its values, so that a user may add labels in place.
        attributes = self.attributes | (
            {integrity.CHECKSUMS: self._checksums}
            if self._kind == "model"
            else {integrity.WRITE_ID: self._write_id}
        )
        manifest = integrity.Manifest(
            kind=self._kind,
            complete=complete,
            arrays=self._arrays,
            attributes=sorted(attributes),
            format_version=integrity.FORMAT_VERSIONS[self._kind],
        )
        group = zarr.create_group(
            {}, zarr_format=3, attributes=integrity.group_attributes(manifest, attributes)
        )
        write_atomically(child(self.location, "zarr.json"), _metadata(group))

    def add(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunks: int | tuple[int, ...],
        attributes: Mapping[str, Any] | None = None,
        dims: tuple[str, ...] | None = None,
    ) -> ArrayWriter:
        """Add an empty array, and return its writer.

        `chunks` is a chunk's shape, or only its number of rows. `dims` names the axes. The fill
        value is the one that means "missing", if the type has one.
        """
        self.expect([name])
        return _create_array(
            self.location,
            name,
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            attributes=attributes,
            dims=dims,
            resuming=self.resuming,
        )

    def expect(self, names: Iterable[str]) -> None:
        """List these arrays in the manifest. Workers may write them, with `put_array`."""
        self._arrays += names

    def discard(self, name: str) -> None:
        """Remove an array from the store and from its manifest."""
        self._arrays = [path for path in self._arrays if path != name]
        remove(child(self.location, name))

    def add_codes(self, name: str, n_rows: int, chunk_rows: int, classes: list[Any]) -> ArrayWriter:
        """Add an empty array of class codes. Their names go on the array and on the group."""
        self.attributes["classes"] = classes
        return self.add(
            name, (n_rows,), np.int32, chunks=chunk_rows, attributes={"classes": classes}
        )

    def put(self, name: str, values: Array) -> None:
        """Add an array, and write all of it."""
        self.expect([name])
        put_array(self.location, name, values)
        if self._kind == "model":
            self._checksums[name] = integrity.values_checksum(values)

    def put_labels(self, y: Array, classes: list[Any] | None) -> None:
        """Write `y`, which holds real targets, or the codes of `classes` if those are given."""
        if classes is None:
            self.put("y", y)
        else:
            chunk_rows = rows_per_chunk(np.dtype(np.int32).itemsize)
            writer = self.add_codes("y", n_rows=len(y), chunk_rows=chunk_rows, classes=classes)
            writer.write(0, y.astype(np.int32))

    def finish(self) -> None:
        """Mark the store complete."""
        self.write_manifest(complete=True)
        if self.is_consolidated:  # xarray looks for this, and warns without it.
            with ignoring(Warning):  # zarr warns that its specification lacks this feature.
                zarr.consolidate_metadata(zarr_store(self.location))


@contextmanager
def writing(output: Destination) -> Iterator[StoreWriter]:
    """Yield a writer of a staged store, which goes to `output` if no error is raised."""
    with output.staged() as location:
        writer = StoreWriter(location, output.kind)
        yield writer
        writer.finish()


class Appender:
    """Writes an array of unknown length, by buffering rows until they fill whole chunks."""

    def __init__(
        self,
        store: StoreWriter,
        name: str,
        chunk_rows: int | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self._store = store
        self._attributes = attributes
        self._name = name
        self._chunk_rows = min(chunk_rows or _CHUNK_ROWS, _CHUNK_ROWS)
        self._buffer: list[Array] = []
        self._array: zarr.Array | None = None
        self._n_written = 0

    def append(self, values: Array) -> None:
        """Add rows to the end of the array."""
        self._buffer.append(values)
        n_buffered = sum(map(len, self._buffer))
        if n_buffered >= self._chunk_rows:
            self._flush(n_buffered - n_buffered % self._chunk_rows)

    def _flush(self, n_rows: int) -> zarr.Array:
        """Write the first `n_rows` of the buffer, and return the array. The first call adds it."""
        values = np.concatenate(self._buffer)
        row_shape = values.shape[1:]
        if self._array is None:
            shape = (n_rows, *row_shape)
            self._store.add(self._name, shape, values.dtype, self._chunk_rows, self._attributes)
            place = zarr_store(child(self._store.location, self._name))
            array = zarr.open_array(place, mode="r+", zarr_format=3)
            self._array = array.with_config({"write_empty_chunks": True})
        self._array.resize((self._n_written + n_rows, *row_shape))
        if n_rows:
            self._array[self._n_written :] = values[:n_rows]
        self._buffer = [values[n_rows:].copy()]  # A view would keep the written rows in memory.
        self._n_written += n_rows
        return self._array

    def finish(self) -> int:
        """Write the remaining rows and the final shape's manifest. Return the number of rows."""
        array = self._flush(sum(map(len, self._buffer)))
        array.attrs[integrity.KEY] = integrity.array_manifest(array)
        return self._n_written


class CsrAppender:
    """Writes a CSR matrix of `n_columns` columns as AnnData does, a block of rows at a time."""

    def __init__(self, store: StoreWriter, name: str, n_columns: int) -> None:
        self._place = zarr_store(child(store.location, name))
        self._n_columns = n_columns
        self._data = Appender(store, f"{name}/data")
        self._indices = Appender(store, f"{name}/indices")
        self._indptr = Appender(store, f"{name}/indptr")
        self._indptr.append(np.zeros(1, np.int64))
        self._n_entries = 0

    def append(self, rows: Matrix) -> None:
        """Add CSR rows to the end of the matrix."""
        index_type = np.int32 if self._n_columns < 2**31 else np.int64
        self._data.append(rows.data)
        self._indices.append(rows.indices.astype(index_type))
        self._indptr.append(self._n_entries + rows.indptr[1:].astype(np.int64))
        self._n_entries += rows.nnz

    def finish(self) -> None:
        """Write the remaining rows, and the group that makes the three arrays a matrix."""
        self._data.finish()
        self._indices.finish()
        n_rows = self._indptr.finish() - 1
        attributes: dict[str, Any] = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [n_rows, self._n_columns],
        }
        zarr.create_group(self._place, attributes=attributes)
