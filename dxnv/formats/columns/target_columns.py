"""Collecting a table's labels, which are numbers or classes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.feature_encoding import CATEGORY
from dxnv.formats.columns.id_columns import spool_for
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.description import Place
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import MOST_CLASSES
from dxnv.storage.writers import StoreWriter, rows_per_chunk


class TargetColumns:
    """Collects one column of classes, or any number of numeric targets, batch by batch.

    Labels are spooled to a temporary file, since their kind and classes are known only after the
    last row. Call either `values` or `write`, once. With `is_text`, even numbers are classes.
    """

    def __init__(
        self, names: Sequence[str], reading: ReadOptions, *, is_text: bool = False
    ) -> None:
        self.readers = [
            ColumnReader(name, reading, is_text=is_text, is_target=True) for name in names
        ]
        self._file = spool_for(self)
        self._row_shape = (len(names),) if len(names) > 1 else ()
        self._row_bytes = np.dtype(np.float64).itemsize * len(names)
        self._class_codes: dict[str, int] = {}
        self._n_rows = 0
        self._are_booleans = False

    def add(self, arrays: Sequence[pa.Array], place: Place) -> list[Array]:
        """Append the next rows, given as one array for each target. Returns them as numbers."""
        columns = []
        for reader, array in zip(self.readers, arrays, strict=True):
            values = reader.read(array, place)
            self._are_booleans |= pa.types.is_boolean(array.type)
            if isinstance(values, Texts):
                if len(self.readers) > 1:
                    raise UserError(
                        f"Several targets must all be numbers, and {reader.name!r} is not."
                    )
                values = values.mapped(self._assign_codes)
                if len(self._class_codes) > MOST_CLASSES:
                    raise UserError(
                        f"The target {reader.name!r} has over {MOST_CLASSES:,} classes, which is "
                        f"the limit, by {place(len(array) - 1)}."
                    )
            columns.append(values)
        if columns:
            self._file.write(np.column_stack(columns).tobytes())
            self._n_rows += len(arrays[0])
        return columns

    def _assign_codes(self, names: list[str]) -> Array:
        """The classes' provisional codes, which count them in order of appearance."""
        codes = self._class_codes
        return np.array([codes.setdefault(name, len(codes)) for name in names], float)

    @property
    def has_labels(self) -> bool:
        return any(reader.n_present for reader in self.readers)

    @property
    def classes(self) -> list[str] | list[bool] | None:
        """The sorted classes, or None if the targets are numbers."""
        if not self.readers or self.readers[0].kind != CATEGORY:
            return None
        names = sorted(self._class_codes)
        return [name == "true" for name in names] if self._are_booleans else names

    def _chunks(self, chunk_rows: int) -> Iterator[Array]:
        """The labels: numbers, with NaN if missing; or positions in `classes`, with -1."""
        ranks = np.argsort(np.argsort(np.array(list(self._class_codes), object)))
        final_codes = np.append(ranks, -1)  # The index -1 finds the code -1.
        self._file.seek(0)
        while content := self._file.read(chunk_rows * self._row_bytes):
            values = np.frombuffer(content).reshape(-1, *self._row_shape)
            if self._class_codes:
                values = final_codes[np.nan_to_num(values, nan=-1).astype(np.intp)].astype(np.int32)
            yield values
        self._file.close()

    def values(self) -> Array | None:
        """All the labels in memory, with NaN or None for a missing one; None if there is none."""
        if not self.has_labels:
            return None
        (values,) = self._chunks(self._n_rows)
        if self.classes is None:
            return values.copy()
        return np.array([*self.classes, None], object)[values]

    def write(self, store: StoreWriter) -> None:
        """Write the labels as `y`, unless there is none."""
        if not self.has_labels:
            return
        chunk_rows = rows_per_chunk(self._row_bytes)
        if self.classes is None:
            writer = store.add("y", (self._n_rows, *self._row_shape), float, chunk_rows)
        else:
            writer = store.add_codes("y", self._n_rows, chunk_rows, self.classes)
        for number, values in enumerate(self._chunks(chunk_rows)):
            writer.write(number * chunk_rows, values)

    def remembering(self, reading: ReadOptions) -> ReadOptions:
        """`reading` with a target of classes added to `text`, so that later files give classes."""
        text = sorted({*reading.text, *reading.target})
        return replace(reading, text=text) if self.classes else reading

    def describe(self) -> dict[str, str]:
        """What each target was found to hold, in words, by its name."""
        kind = f"{len(self._class_codes):,} classes" if self._class_codes else "number"
        return {
            reader.name: f"target: {kind}, {reader.n_present:,} labels" for reader in self.readers
        }
