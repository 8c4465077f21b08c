"""Columns that are carried beside the features: ids, and the groups of a cross-validation."""

import tempfile
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dxnv.storage.writers import Appender, StoreWriter

_HELD_BYTES = 2**24


def _as_keys(array: Any) -> Any:
    if pa.types.is_integer(array.type) and not array.null_count and array.type != pa.uint64():
        return array.cast(pa.int64())
    texts = pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null(""))
    with suppress(pa.ArrowInvalid):
        if (numbers := texts.cast(pa.int64())).cast(pa.string()).equals(texts):
            return numbers
    return texts


class IdColumn:
    """Stored as whole numbers if that loses nothing, and else as text: 007 stays 007.

    They wait in a temporary file, since the last row may be the one that decides.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._parts: list[tuple[Any, int]] = []

    def add(self, array: Any) -> None:
        batch = pa.record_batch([_as_keys(array)], ["key"])
        self._parts.append((batch.schema, self._file.write(batch.serialize())))

    def write(self, store: StoreWriter, name: str) -> None:
        is_text = any(schema[0].type == pa.string() for schema, _ in self._parts)
        array = Appender(store, name)
        with self._file as file:
            file.seek(0)
            for schema, size in self._parts:
                keys = pa.ipc.read_record_batch(file.read(size), schema)[0]
                array.append(
                    (keys.cast(pa.string()) if is_text else keys).to_numpy(zero_copy_only=False)
                )
        array.finish()
