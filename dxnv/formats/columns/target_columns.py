"""Collecting a table's labels, which are numbers or classes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError, listed, warn
from dxnv.formats.columns.column_reader import BOOLEAN_WORDS, ColumnReader
from dxnv.formats.columns.feature_encoding import CATEGORY
from dxnv.formats.columns.id_columns import spool_for
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.numbers import Numbers
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.description import Place, Table
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import spelling_key, usual_spellings, warn_of_spellings
from dxnv.numerics.targets import MOST_CLASSES
from dxnv.storage.writers import StoreWriter, rows_per_chunk

_CLASS_LIKE = ("NA", "na", "NAT", "nat")
"""The words for a missing value that are also names of classes, such as North America's."""

_LEAST_PLAIN_MARK = 999
"""A mark of this size, such as -9999, is plainly no label, and so needs no warning."""

_TWO_CAPITALS = re.compile("[A-Z]{2}")


class TargetColumns:
    """Collects one column of classes, or any number of numeric targets, batch by batch.

    Labels are spooled to a temporary file, since their kind and classes are known only after the
    last row. Call `conclude`, and then either `values` or `write`, once. With `is_text`, even
    numbers are classes. For a table that is read in place, labels are only counted, and read
    later by the `parser`.
    """

    def __init__(
        self, names: Sequence[str], reading: ReadOptions, *, is_text: bool = False
    ) -> None:
        self._marks = [LabelMarks.of(name, reading) for name in names]
        self.readers = [
            ColumnReader(
                one.name, one.reading, is_text=is_text, is_target=True, undecided=_CLASS_LIKE
            )
            for one in self._marks
        ]
        self._file = spool_for(self)
        self._row_shape = (len(names),) if len(names) > 1 else ()
        self._row_bytes = np.dtype(np.float64).itemsize * len(names)
        self._codes: dict[str, int] = {}
        self._counts: Counter[str] = Counter()
        self._usual: dict[str, str] = {}
        self._n_rows = 0
        self._n_zeros = np.zeros(len(names), int)
        self._removes_zero = np.zeros(len(names), bool)
        self._n_labels = np.zeros(len(names), int)
        self._are_booleans = False
        self._is_typed = True

    def begin(self, table: Table) -> None:
        """Start on a new table."""
        self._is_typed &= table.is_typed
        for reader in self.readers:
            reader.begin(table)

    def add(self, arrays: Sequence[pa.Array], place: Place) -> list[Array]:
        """Append the next rows, given as one array for each target. Returns them as numbers."""
        columns = [self.count(at, array, place) for at, array in enumerate(arrays)]
        if columns:
            self._file.write(np.column_stack(columns).tobytes())
        return columns

    def count(self, at: int, array: pa.Array, place: Place, counts: Array | None = None) -> Array:
        """Note one target's next values, which with `counts` each stand for that many rows."""
        reader = self.readers[at]
        values = reader.read(array, place, counts)
        self._are_booleans |= pa.types.is_boolean(array.type)
        if not at:
            self._n_rows += len(array) if counts is None else int(counts.sum())
        if isinstance(values, Texts):
            return self._coded(values, reader.name, place, counts)
        self._n_zeros[at] += np.sum(values == 0 if counts is None else counts[values == 0])
        return values

    def _coded(self, texts: Texts, name: str, place: Place, counts: Array | None) -> Array:
        """Each row's provisional code. Those count the spellings in order of appearance."""
        if len(self.readers) > 1:
            raise UserError(f"Several targets must all be numbers, and {name!r} is not.")
        tally = np.bincount(texts.indices, counts, len(texts.values)).astype(int)[texts.present]
        for text, count in zip(texts.values.drop_null().to_pylist(), tally.tolist(), strict=True):
            self._codes.setdefault(text, len(self._codes))
            self._counts[text] += count
        if len(self._codes) > MOST_CLASSES:
            raise UserError(
                f"The target {name!r} has over {MOST_CLASSES:,} classes, which is the limit, by "
                f"{place(len(texts.indices) - 1)}."
            )
        return texts.mapped(lambda names: np.array([self._codes[one] for one in names], float))

    def conclude(self, *, features_have_zeros: bool = False, is_label_file: bool = False) -> None:
        """After the last row, settle which values are labels, and each class's spelling."""
        if self._counts and not self._is_typed:
            self._settle_words()
        zeros = [text for text in self._counts if spelling_key(text) == "0"]
        self._n_zeros += sum(self._counts[text] for text in zeros)
        for at, (reader, marks) in enumerate(zip(self.readers, self._marks, strict=True)):
            if marks.zeros and self._n_zeros[at]:
                self._removes_zero[at] = marks.removes_zero(
                    is_for_features=features_have_zeros,
                    has_other_mark=is_label_file or reader.n_present < self._n_rows,
                )
            self._n_labels[at] = reader.n_present - self._removes_zero[at] * self._n_zeros[at]
            _warn_of_marks(reader, marks)
        if self._counts:
            for text in zeros if self._removes_zero[0] else ():
                del self._counts[text]
            self._n_labels[0] = self._counts.total()
            self._usual = usual_spellings(self._counts)
            warn_of_spellings(self._usual, f"the target {self.readers[0].name!r}")

    def _settle_words(self) -> None:
        """Decide whether a word such as NA is a class: it is if empty cells mean no label."""
        (reader,), (marks,) = self.readers, self._marks
        words = [word for word in _CLASS_LIKE if word in (*self._counts, *reader.marks_found)]
        words = [word for word in words if word not in marks.reading.not_missing]
        words = [
            word for word in words if word.upper() not in map(str.upper, marks.reading.missing)
        ]
        others = [text for text in self._counts if text not in words]
        are_names = any(
            any(map(str.isalpha, text)) and text.casefold() not in BOOLEAN_WORDS for text in others
        )
        for word in words:
            is_class = are_names and reader.has_empty_cells
            if is_class and word not in reader.marks_found:
                warn(
                    f"In the target {reader.name!r}, {word!r} was read as a class, since empty "
                    "cells mark the unlabelled rows. If it means no label, pass "
                    f"{option('missing')} {word}."
                )
            elif is_class or (word == "NA" and any(map(_TWO_CAPITALS.fullmatch, others))):
                raise UserError(
                    f"In the target {reader.name!r}, {word!r} could be a class or mean no label. "
                    f"Pass {option('not_missing')} {word} for a class, or else --missing {word}."
                )
            else:
                del self._counts[word]
                reader.marks_found.add(word)

    @property
    def has_labels(self) -> bool:
        return bool(self._n_labels.any())

    @property
    def classes(self) -> list[str] | list[bool] | None:
        """The sorted classes, or None if the targets are numbers."""
        if not self.readers or self.readers[0].kind != CATEGORY:
            return None
        names = sorted(set(self._usual.values()))
        return [name.casefold() == "true" for name in names] if self._are_booleans else names

    @property
    def _final_codes(self) -> dict[str, int]:
        """The position in `classes` of each spelling that is a label."""
        ranks = {name: at for at, name in enumerate(sorted(set(self._usual.values())))}
        return {text: ranks[usual] for text, usual in self._usual.items()}

    def parser(self) -> "LabelParser":
        readers = [reader.settled() for reader in self.readers]
        return LabelParser(readers, self.classes, self._final_codes, self._removes_zero)

    def _chunks(self, chunk_rows: int) -> Iterator[Array]:
        """The labels: numbers, with NaN if missing; or positions in `classes`, with -1."""
        final = self._final_codes
        final_codes = [final.get(text, -1) for text in self._codes]
        self._file.seek(0)
        while content := self._file.read(chunk_rows * self._row_bytes):
            values: Array = np.frombuffer(content).reshape(-1, *self._row_shape)
            if self._codes:
                codes = np.nan_to_num(values, nan=-1).astype(np.intp)
                values = np.array([*final_codes, -1], np.int32)[codes]  # The index -1 finds -1.
            elif self._removes_zero.any():
                values = np.where((values == 0) & self._removes_zero, np.nan, values)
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
        """`reading` with what was settled here, so that later files' labels are read alike."""
        settled: dict[str, list[str]] = {"missing": [], "not_missing": []}
        for marks, n_zeros, removes in zip(
            self._marks, self._n_zeros, self._removes_zero, strict=True
        ):
            if n_zeros:
                marked = [f"{marks.name}={zero}" for zero in marks.zeros]
                settled["missing" if removes else "not_missing"] += marked
        reading = reading.inheriting(settled)
        text = sorted({*reading.text, *reading.target})
        return replace(reading, text=text) if self.classes else reading

    def describe(self) -> dict[str, str]:
        """What each target was found to hold, in words, by its name."""
        kind = f"{len(self.classes):,} classes" if self.classes else "number"
        pairs = zip(self.readers, self._n_labels, strict=True)
        return {reader.name: f"target: {kind}, {count:,} labels" for reader, count in pairs}


@dataclass(frozen=True)
class LabelParser:
    """Reads any rows' labels as concluded `TargetColumns` would. `codes` are those of `classes`."""

    readers: list[ColumnReader]
    classes: list[Any] | None
    codes: dict[str, int]
    removes_zero: Array

    def __call__(self, arrays: Sequence[pa.Array], place: Place) -> Array:
        """Numbers, with NaN for no label; or the names of classes, with None."""
        pairs = zip(self.readers, arrays, strict=True)
        columns: list[Any] = [reader.settled().read(array, place) for reader, array in pairs]
        if self.classes is not None:
            (texts,) = columns
            codes = texts.mapped(self._codes_of) if isinstance(texts, Texts) else texts
            return np.array([*self.classes, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]
        values = np.column_stack(columns)
        if self.removes_zero.any():
            values[(values == 0) & self.removes_zero] = np.nan
        return values if columns[1:] else values[:, 0]

    def _codes_of(self, texts: list[str]) -> Array:
        return np.array([self.codes.get(text, -1) for text in texts])


def _warn_of_marks(reader: ColumnReader, marks: LabelMarks) -> None:
    """Name the values that were read as no label, and that might have been real ones."""
    found = sorted({str(one).removesuffix(".0") for one in reader.marks_found} - {*marks.own})
    if not found:
        return
    numbers = Numbers.of(pa.array(found)).usual
    may_be_real = np.where(
        np.isnan(numbers), reader.kind == CATEGORY, abs(numbers) < _LEAST_PLAIN_MARK
    )
    if texts := list(compress(found, may_be_real)):
        warn(
            f"In the target {reader.name!r}, {listed(list(map(repr, texts)))} was read as no "
            f"label. If it is a real one, pass {option('not_missing')} {reader.name}={texts[0]}."
        )
