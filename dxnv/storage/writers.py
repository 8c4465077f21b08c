"""The one store writer: checksums, every chunk, and a completion mark written last."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec

from dxnv.numerics.matrices import Array
from dxnv.storage import marks
from dxnv.storage.locations import child, exists, zarr_store
from dxnv.storage.outputs import Output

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

    def write(self, first: int, values: Array, left: int = 0) -> None:
        """`left` is the first column, for an array that is chunked both ways."""
        try:
            array = zarr.open_array(zarr_store(self.location), path=self.name, mode="r+")
        except FileNotFoundError as error:
            raise _unseen(self.location) from error
        stop, chunk_rows = first + len(values), array.chunks[0]
        # Two tasks that share a chunk would silently overwrite each other's rows.
        if first % chunk_rows or (stop % chunk_rows and stop != array.shape[0]):
            raise RuntimeError(f"Rows {first} to {stop} split a chunk of {chunk_rows} rows.")
        place = slice(first, stop), *(slice(left, left + size) for size in values.shape[1:2])
        array.with_config({"write_empty_chunks": True})[place] = values


def _create(
    location: str,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    chunks: int | tuple[int, ...],
    attributes: Mapping[str, Any] | None = None,
) -> ArrayWriter:
    if not exists(child(location, "zarr.json")):
        raise _unseen(location)
    kind = np.dtype(dtype).kind
    chunks = chunks if isinstance(chunks, tuple) else (chunks, *shape[1:])
    array = zarr.create_array(
        zarr_store(child(location, name)),
        shape=shape,
        dtype=np.dtype(dtype),
        chunks=tuple(max(min(pair), 1) for pair in zip(chunks, shape, strict=True)),
        compressors=[BloscCodec(cname="lz4", clevel=5), Crc32cCodec()],
        fill_value=np.nan if kind == "f" else -1 if kind == "i" else 0,
        attributes=dict(attributes or {}),
        overwrite=True,
    )
    array.attrs[marks.KEY] = marks.array_mark(array)
    return ArrayWriter(location, name)


def put_array(location: str, name: str, values: Array) -> None:
    """Write a whole array into a store that is being written. Safe to repeat."""
    chunk_rows = rows_per_chunk(values.itemsize * math.prod(values.shape[1:]))
    _create(location, name, values.shape, values.dtype, chunk_rows).write(0, values)


class StoreWriter:
    def __init__(self, location: str, kind: str) -> None:
        self.location, self._kind = location, kind
        self._arrays: list[str] = []
        self.attributes: dict[str, Any] = {}
        self._group = zarr.create_group(
            zarr_store(location), zarr_format=3, attributes=self._marked(complete=False)
        )

    def _marked(self, *, complete: bool) -> dict[str, Any]:
        mark = marks.Mark(self._kind, complete, self._arrays, sorted(self.attributes))
        return marks.group_attributes(mark, self.attributes)

    def add(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunks: int | tuple[int, ...],
        attributes: Mapping[str, Any] | None = None,
    ) -> ArrayWriter:
        """A new array, whose fill value means "missing" if any does. A number chunks the rows."""
        self.expect([name])
        return _create(self.location, name, shape, dtype, chunks, attributes)

    def expect(self, names: Iterable[str]) -> None:
        """Count these among the store's arrays. Workers may write them, with `put_array`."""
        self._arrays += names

    def add_codes(self, name: str, n_rows: int, chunk_rows: int, classes: list[Any]) -> ArrayWriter:
        """A new array of class codes. Their names go on the array and on the group."""
        self.attributes["classes"] = classes
        return self.add(name, (n_rows,), np.int32, chunk_rows, {"classes": classes})

    def put(self, name: str, values: Array) -> None:
        self.expect([name])
        put_array(self.location, name, values)

    def put_labels(self, y: Array, classes: list[Any] | None) -> None:
        if classes is None:
            self.put("y", y)
        else:
            self.add_codes("y", len(y), rows_per_chunk(y.itemsize), classes).write(0, y)

    def finish(self) -> None:
        self._group.update_attributes(self._marked(complete=True))


@contextmanager
def writing(output: Output) -> Iterator[StoreWriter]:
    with output.staged() as location:
        writer = StoreWriter(location, output.kind)
        yield writer
        writer.finish()
