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

from dxnv.numerics.matrices import Array
from dxnv.storage import marks
from dxnv.storage.failures import attempting
from dxnv.storage.locations import child, exists, make_folder, remove, zarr_store
from dxnv.storage.outputs import PARTIAL, Output
from dxnv.storage.readers import ArrayReader, Reader
from dxnv.storage.records import write_whole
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
            if marks.is_ours(earlier, name) and (earlier.shape, earlier.chunks) == (shape, chunks):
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
    array.attrs[marks.KEY] = marks.array_mark(array)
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
        self.mark(complete=False)

    def mark(self, *, complete: bool) -> None:
        mark = marks.Mark(self._kind, complete, self._arrays, sorted(self.attributes))
        group = zarr.create_group(
            {}, zarr_format=3, attributes=marks.group_attributes(mark, self.attributes)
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
        self.mark(complete=True)
        if self.is_consolidated:  # xarray looks for this, and warns without it.
            with warnings.catch_warnings(action="ignore"):
                zarr.consolidate_metadata(zarr_store(self.location))


@contextmanager
def writing(output: Output) -> Iterator[StoreWriter]:
    with output.staged() as location:
        writer = StoreWriter(location, output.kind)
        yield writer
        writer.finish()
