"""What is typed into the page: whether labels are classes or numbers, and which are refused.

An entry is accepted only if the other commands would read it back from the label file.
"""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.columns.column_reader import infer_kind
from dxnv.formats.columns.feature_encoding import CATEGORY
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.missing import MISSING, Marks
from dxnv.formats.columns.numbers import Numbers, is_among
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.label_files import CANNOT_TELL, CANNOT_TELL_WORDS
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.spellings import spelling_key
from dxnv.numerics.survey.marks import look_like_marks

CLASSES = "classes"
NUMBERS = "numbers"
_LONGEST_CLASS = 200
"""Longer text was pasted by mistake."""


def as_text(label: Any) -> str:
    """A label or a value as the page shows and saves it."""
    return repr(label).removesuffix(".0") if isinstance(label, float) else str(label)


def is_label(text: str) -> bool:
    return text not in ("", CANNOT_TELL)


def kind_of_labels(labels: Collection[str]) -> str | None:
    """CLASSES if any label is a word, NUMBERS if any is a fraction, and else None."""
    values = Numbers.of(pa.array(labels, pa.string())).usual
    if np.isnan(values).any():
        return CLASSES
    return NUMBERS if (values % 1).any() else None


@dataclass(frozen=True)
class EntryRules:
    """The rules for the column `target`. With `is_text`, numbers are read as names too."""

    target: str
    reading: ReadOptions
    is_text: bool

    def checked(
        self, entry: str, kind: str | None, classes: Collection[str], beside: Collection[str]
    ) -> str:
        """The label that an `entry` stands for, in a file that has the labels `beside` it."""
        text = " ".join(entry.split())
        if text.lower() in CANNOT_TELL_WORDS:
            return CANNOT_TELL
        if not text:
            raise UserError("Type a label first.")
        if len(text) > _LONGEST_CLASS or any(
            unicodedata.category(one) in ("Cc", "Cs") for one in text
        ):
            raise UserError(f"A label is one line of up to {_LONGEST_CLASS} ordinary characters.")
        if not self.is_text and (kind != CLASSES or kind_of_labels(classes) is None):
            text = _as_number(text, is_required=kind == NUMBERS)
        if kind != NUMBERS:
            text = next((one for one in classes if spelling_key(one) == spelling_key(text)), text)
        self._refuse_marks(text, is_known=text in classes)
        if not (self.is_text or kind == NUMBERS):
            self._refuse_mixture([*beside, text], are_classes=kind == CLASSES)
        return text

    def _refuse_marks(self, text: str, *, is_known: bool) -> None:
        reading = LabelMarks.of(self.target, self.reading).reading
        value = Numbers.of(pa.array([text])).usual
        is_mark = text in MISSING or is_among(pa.array([text]), reading.missing)[0]
        is_mark = is_mark or Marks.of(reading).found_in(value)[0]
        if not (self.is_text or is_known):
            is_mark = is_mark or (value[0] < 0 and look_like_marks(value)[0])
        if is_mark and text not in reading.not_missing:
            raise UserError(
                f"{text!r} would be read back as a missing value. Choose another label, or press "
                f"{CANNOT_TELL} if you cannot tell."
            )

    def _refuse_mixture(self, labels: list[str], *, are_classes: bool) -> None:
        texts = Texts.of(pa.array(labels, pa.string()))
        if infer_kind(texts, self.reading.not_missing, is_target=True) == CATEGORY:
            return
        kind = kind_of_labels(texts.values.to_pylist())
        if kind == CLASSES or (are_classes and kind == NUMBERS):
            raise UserError(
                f"With {labels[-1]!r}, these labels would not be read back as classes. Choose "
                f"another name, or start again with --text {self.target}, and give that to the "
                "other commands too."
            )


def _as_number(text: str, *, is_required: bool) -> str:
    """A number in its plain spelling. Other text stays as it is, unless a number `is_required`."""
    numbers = Numbers.of(pa.array([text]))
    if numbers.ambiguous[0] and "," in text:
        raise UserError(
            f"The comma in {text} could be for decimals or thousands. Use a point, or leave it out."
        )
    value = float(numbers.usual[0] if np.isfinite(numbers.usual[0]) else numbers.other[0])
    if abs(value) < np.finfo(np.float32).max:
        return as_text(value)
    if is_required or numbers.found[0]:
        raise UserError(f"{text!r} is not a number that can be fitted. Type one such as 12.5.")
    return text
