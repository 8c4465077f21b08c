"""Columns that are stored beside the features: ids, groups, and those named by `--keep`."""

import re
import tempfile
import weakref
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dxnv.storage.writers import Appender, StoreWriter

_HELD_BYTES = 2**24
"""A spool stays in memory up to this size, so that a small import needs no temporary file."""

_ID_NAME = re.compile(
    r"(?i:\W*(.*[\W_])?(id|uid|idx|key)|id[\W_].*|#|index|level_0|nr|no\.?|row|serial|[of]id"
    r"|(row|object|record|sample|case|obs|item|line|serial|s|sl|sr|lfd)[\W_]*"
    r"(id|index|names?|num|number|no|nr)\.?)|.*[a-z]I[dD]"
)


def is_id_name(name: str) -> bool:
    """Whether a column is named as ids and row counters are: `id`, `PassengerId` or `row_no`."""
    return bool(_ID_NAME.fullmatch(name))


def spool_for(owner: object) -> IO[bytes]:
    """A spooled temporary file, which is closed at the latest when `owner` is collected."""
    file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def id_texts(array: pa.Array) -> pa.Array:
    """Any ids as trimmed text, which is empty for a null."""
    return pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null(""))


def as_ids(array: pa.Array, *, keeps_floats: bool = False) -> pa.Array:
    """The values as int64 if that loses nothing, and else as text; or floats as float64."""
    if keeps_floats and pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    if pa.types.is_integer(array.type) and not array.null_count and array.type != pa.uint64():
        return array.cast(pa.int64())
    texts = id_texts(array)
    with suppress(pa.ArrowInvalid):
        integers = texts.cast(pa.int64())
        if integers.cast(pa.string()).equals(texts):
            return integers
    return texts


class IdColumn:
    """Collects a column of ids or groups, batch by batch, and then writes it to a store.

    Values are stored as integers if that loses nothing, and else as text: 007 stays 007. They are
    spooled to a temporary file, since the type is known only after the last row. With
    `keeps_floats`, a column of a floating-point type stays floating-point.
    """

    def __init__(self, *, keeps_floats: bool = False) -> None:
        self._keeps_floats = keeps_floats
        self._file = spool_for(self)
        self._batches: list[tuple[pa.Schema, int]] = []

    def add(self, array: pa.Array) -> None:
        """Append the next rows' values."""
        batch = pa.record_batch([as_ids(array, keeps_floats=self._keeps_floats)], ["id"])
        n_bytes = self._file.write(batch.serialize())
        self._batches.append((batch.schema, n_bytes))

    def write(self, store: StoreWriter, name: str) -> None:
        """Write all the values as the array `name`. This can be done only once."""
        is_mixed = len({schema[0].type for schema, _ in self._batches}) > 1
        array = Appender(store, name)
        with self._file as file:
            file.seek(0)
            for schema, n_bytes in self._batches:
                ids = pa.ipc.read_record_batch(file.read(n_bytes), schema)[0]
                if is_mixed:
                    ids = ids.cast(pa.string()).fill_null("")
                array.append(ids.to_numpy(zero_copy_only=False))
        array.finish()
