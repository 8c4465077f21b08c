"""The one store writer: checksums, every chunk, and a completion mark written last."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype

from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage import integrity
from dxnv.storage.errors import attempting
from dxnv.storage.locations import child, exists, make_folder, remove, zarr_store
from dxnv.storage.readers import ArrayReader, Reader
from dxnv.storage.small_files import write_whole
from dxnv.storage.staging import PARTIAL, Destination
from dxnv.storage.stores import Store

CHUNK_BYTES = 2**23


def rows_per_chunk(row_bytes: int) -> int:
    return max(CHUNK_BYTES // max(row_bytes, 1), 1)


def _unseen(location: str) -> OSError:
    return OSError(f"A worker cannot see {location}. Write to storage that all workers share.")


@dataclass(frozen=True)
class ArrayWriter:
    """Writes whole chunks of one array, from any worker and safely more than once."""

    location: str
    name: str

    def _array(self) -> zarr.Array:
        try:
            return zarr.open_array(zarr_store(self.location), path=self.name, mode="r+")
        except FileNotFoundError as error:
            raise _unseen(self.location) from error

    def write(self, first: int, values: Array, *corner: int) -> None:
        """`corner` goes on from `first`, for an array that is chunked along further axes."""
        with attempting(f"write {self.location.rpartition(PARTIAL)[0]}"):
            array = self._array()
            stop, chunk_rows = first + len(values), array.chunks[0]
            # Two tasks that share a chunk would silently overwrite each other's rows.
            if first % chunk_rows or (stop % chunk_rows and stop != array.shape[0]):
                raise RuntimeError(f"Rows {first} to {stop} split a chunk of {chunk_rows} rows.")
            sides = zip((first, *corner), values.shape, strict=False)
            place = tuple(slice(start, start + size) for start, size in sides)
            array.with_config({"write_empty_chunks": True})[place] = values

    def holds(self, *corner: int) -> bool:
        """Whether the chunk at this corner has been written, and is undamaged."""
        try:
            ArrayReader(self._array())[tuple(slice(start, start + 1) for start in corner)]
        except OSError:
            return False
        return True


def _create(
    location: str,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    chunks: int | tuple[int, ...],
    attributes: Mapping[str, Any] | None = None,
    dims: tuple[str, ...] | None = None,
    *,
    resuming: bool = False,
) -> ArrayWriter:
    if not exists(child(location, "zarr.json")):
        raise _unseen(location)
    kind, store = np.dtype(dtype).kind, zarr_store(child(location, name))
    chunks = chunks if isinstance(chunks, tuple) else (chunks, *shape[1:])
    chunks = tuple(max(min(pair), 1) for pair in zip(chunks, shape, strict=True))
    if resuming:
        with suppress(OSError, ValueError):
            earlier = zarr.open_array(store, mode="r")
            if integrity.is_ours(earlier, name) and (earlier.shape, earlier.chunks) == (
                shape,
                chunks,
            ):
                return ArrayWriter(location, name)
        remove(child(location, name))
    array = zarr.create_array(
        {},
        zarr_format=3,
        shape=shape,
        dtype=str if kind == "O" else np.dtype(dtype),
        dimension_names=dims,
        chunks=chunks,
        compressors=[BloscCodec(cname="lz4", clevel=5), Crc32cCodec()],
        fill_value={"f": np.nan, "i": -1, "O": ""}.get(kind, 0),
        attributes=dict(attributes or {}),
    )
    array.attrs[integrity.KEY] = integrity.array_manifest(array)
    # One write and no deletion, so that a repeated task never disturbs another's chunks.
    make_folder(child(location, name))
    write_whole(child(location, f"{name}/zarr.json"), _metadata(array))
    return ArrayWriter(location, name)


def _metadata(node: zarr.Array | zarr.Group) -> bytes:
    return node.metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes()


def put_array(location: str, name: str, values: Array) -> None:
    """Write a whole array into a store that is being written. Safe to repeat."""
    chunk_rows = rows_per_chunk(values.itemsize * math.prod(values.shape[1:]))
    _create(location, name, values.shape, values.dtype, chunk_rows).write(0, values)


class StoreWriter:
    """If it is `resuming`, arrays that an earlier writer added keep their chunks."""

    def __init__(self, location: str, kind: str) -> None:
        self.location, self._kind = location, kind
        self._arrays: list[str] = []
        self.attributes: dict[str, Any] = {}
        self.resuming, self.is_consolidated = exists(location), False
        make_folder(location)
        self.write_manifest(complete=False)

    def write_manifest(self, *, complete: bool) -> None:
        manifest = integrity.Manifest(
            kind=self._kind,
            complete=complete,
            arrays=self._arrays,
            attributes=sorted(self.attributes),
            format_version=integrity.FORMAT_VERSIONS[self._kind],
        )
        group = zarr.create_group(
            {}, zarr_format=3, attributes=integrity.group_attributes(manifest, self.attributes)
        )
        write_whole(child(self.location, "zarr.json"), _metadata(group))

    def add(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunks: int | tuple[int, ...],
        attributes: Mapping[str, Any] | None = None,
        dims: tuple[str, ...] | None = None,
    ) -> ArrayWriter:
        """A new array, whose fill value means "missing" if any does. A number chunks the rows."""
        self.expect([name])
        return _create(
            self.location, name, shape, dtype, chunks, attributes, dims, resuming=self.resuming
        )

    def expect(self, names: Iterable[str]) -> None:
        """Count these among the store's arrays. Workers may write them, with `put_array`."""
        self._arrays += names

    def holds(self, name: str) -> bool:
        return any(one.partition("/")[0] == name for one in self._arrays)

    def reader(self, name: str) -> Reader:
        """Of what has been written so far."""
        group = zarr.open_group(zarr_store(self.location, read_only=True), mode="r")
        return Store(self.location, group, None).reader(name)

    def discard(self, name: str) -> None:
        self._arrays = [one for one in self._arrays if one != name]
        remove(child(self.location, name))

    def add_codes(self, name: str, n_rows: int, chunk_rows: int, classes: list[Any]) -> ArrayWriter:
        """A new array of class codes. Their names go on the array and on the group."""
        self.attributes["classes"] = classes
        return self.add(name, (n_rows,), np.int32, chunk_rows, {"classes": classes})

    def put(self, name: str, values: Array) -> None:
        self.expect([name])
        put_array(self.location, name, values)

    def put_labels(self, y: Array, classes: list[Any] | None) -> None:
        """Numbers, or the codes of `classes`."""
        if classes is None:
            self.put("y", y)
        else:
            self.add_codes("y", len(y), rows_per_chunk(4), classes).write(0, y.astype(np.int32))

    def finish(self) -> None:
        self.write_manifest(complete=True)
        if self.is_consolidated:  # xarray looks for this, and warns without it.
            with warnings.catch_warnings(action="ignore"):
                zarr.consolidate_metadata(zarr_store(self.location))


@contextmanager
def writing(output: Destination) -> Iterator[StoreWriter]:
    with output.staged() as location:
        writer = StoreWriter(location, output.kind)
        yield writer
        writer.finish()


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
        array.attrs[integrity.KEY] = integrity.array_manifest(array)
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
