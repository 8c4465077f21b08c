"""Columns of labels, which turn out to be numbers or classes."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv.formats.columns.feature_encoding import CATEGORY
from dxnv.formats.columns.type_inference import ColumnReader, Place, Texts
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import MOST_CLASSES
from dxnv.storage.writers import StoreWriter, rows_per_chunk

_HELD_BYTES = 2**24


class TargetColumns:
    """Labels wait in a temporary file, since the last row may be the first to show their kind."""

    def __init__(
        self, names: Sequence[str], reading: ReadOptions, *, is_text: bool = False
    ) -> None:
        self.readers = [ColumnReader(name, reading, is_text=is_text, strict=True) for name in names]
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._codes: dict[str, int] = {}
        self._n_rows, self._are_flags = 0, False

    def add(self, arrays: Sequence[Any], place: Place) -> None:
        columns = []
        for reader, array in zip(self.readers, arrays, strict=True):
            cells = reader.read(array, place)
            self._are_flags |= pa.types.is_boolean(array.type)
            if isinstance(cells, Texts):
                if len(self.readers) > 1:
                    raise ValueError(
                        f"Several targets must all be numbers, and {reader.name!r} is not."
                    )
                cells = cells.mapped(self._number)
                if len(self._codes) > MOST_CLASSES:
                    raise ValueError(
                        f"The target {reader.name!r} has over {MOST_CLASSES:,} classes, which is "
                        f"the limit, by {place(len(array) - 1)}."
                    )
            columns.append(cells)
        self._file.write(np.column_stack(columns).tobytes())
        self._n_rows += len(arrays[0])

    def _number(self, names: list[str]) -> Array:
        return np.array([self._codes.setdefault(name, len(self._codes)) for name in names], float)

    @property
    def has_labels(self) -> bool:
        return any(reader.n_present for reader in self.readers)

    @property
    def classes(self) -> list[Any] | None:
        if self.readers[0].kind != CATEGORY:
            return None
        return [name == "true" if self._are_flags else name for name in sorted(self._codes)]

    def _chunks(self, n_rows: int) -> Iterator[Array]:
        """Numbers with NaN, or codes with -1."""
        ranks = np.append(np.argsort(np.argsort(np.array(list(self._codes), object))), -1)
        self._file.seek(0)
        while content := self._file.read(8 * n_rows * len(self.readers)):
            values = np.frombuffer(content).reshape(
                -1, *[len(self.readers)] * (len(self.readers) > 1)
            )
            if self._codes:
                values = ranks[np.nan_to_num(values, nan=-1).astype(np.intp)].astype(np.int32)
            yield values
        self._file.close()

    def values(self) -> Array | None:
        """The labels themselves, with NaN or None for a missing one; None if there is none."""
        if not self.has_labels:
            return None
        (values,) = self._chunks(self._n_rows)
        return (
            values.copy()
            if self.classes is None
            else np.array([*self.classes, None], object)[values]
        )

    def write(self, store: StoreWriter) -> None:
        if not self.has_labels:
            return
        size, several = rows_per_chunk(8 * len(self.readers)), len(self.readers) > 1
        if self.classes is None:
            writer = store.add("y", (self._n_rows, *[len(self.readers)] * several), float, size)
        else:
            writer = store.add_codes("y", self._n_rows, size, self.classes)
        for number, values in enumerate(self._chunks(size)):
            writer.write(number * size, values)

    def describe(self) -> dict[str, str]:
        kind = f"{len(self._codes):,} classes" if self._codes else "number"
        return {one.name: f"target: {kind}, {one.n_present:,} labels" for one in self.readers}
