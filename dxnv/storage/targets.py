"""A column of targets that arrives as text, and turns out to be numbers or classes."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxnv.numerics.matrices import Array
from dxnv.storage.text import NUMBER

_MISSING = {"", "?", "#n/a", "n/a", "na", "nan", "null"}
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MOST_NUMBERED_CLASSES = 20


@dataclass
class TargetColumn:
    """Holds a code for each row, and each distinct text with the place where it first stood."""

    _codes: list[Array] = field(default_factory=list)
    _texts: dict[str, int] = field(default_factory=dict)
    _places: list[tuple[int, str]] = field(default_factory=list)
    _vectors: Array | None = None

    def add(self, texts: Sequence[str], lines: Iterable[int], place: str) -> None:
        codes = np.full(len(texts), -1, np.int32)
        for at, (text, line) in enumerate(zip(texts, lines, strict=True)):
            if (text := text.strip()).lower() not in _MISSING:
                codes[at] = self._texts.setdefault(text, len(self._texts))
                if len(self._places) < len(self._texts):
                    self._places.append((line, place))
        self._codes.append(codes)

    def add_vectors(self, texts: Sequence[str], place: str) -> None:
        """Several numbers on each line, separated by commas."""
        rows = [text.replace(" ", "").split(",") for text in texts]
        for line, row in enumerate(rows, start=1):
            if len(row) != len(rows[0]) or not all(map(NUMBER.fullmatch, row)):
                raise ValueError(f"Line {line} of {place} should be {len(rows[0])} numbers.")
        earlier = [] if self._vectors is None else [self._vectors]
        self._vectors = np.concatenate([*earlier, np.array(rows, dtype=float)])

    def values(self) -> tuple[Array | None, list[str] | None]:
        """Numbers with NaN, or codes with -1 and their classes. None if no row has a target."""
        if self._vectors is not None:
            if self._codes:
                raise ValueError("Only some of the files have several targets for each graph.")
            return self._vectors, None
        if not self._texts:
            return None, None
        codes, texts = np.concatenate(self._codes), list(self._texts)
        numbers = np.array(self._numbers(texts))
        if not (words := np.isnan(numbers)).any():
            return np.append(numbers, np.nan)[codes], None
        if (~words).sum() > min(_MOST_NUMBERED_CLASSES, 2 * words.sum()):
            line, place = self._places[words.argmax()]
            raise ValueError(
                f"The target on line {line} of {place} is {texts[words.argmax()]!r}, but the "
                "others are numbers. Correct it, or leave it empty to mark the row as unlabelled."
            )
        classes = sorted(texts)
        return np.append(np.searchsorted(classes, texts), -1).astype(np.int32)[codes], classes

    def _numbers(self, texts: list[str]) -> list[float]:
        commas = [text for text in texts if _DECIMAL_COMMA.fullmatch(text)]
        if commas and (
            any("." in text for text in texts) or all(map(_THOUSANDS.fullmatch, commas))
        ):
            line, place = self._places[texts.index(commas[0])]
            raise ValueError(
                f"The comma in the target {commas[0]!r}, on line {line} of {place}, could mark "
                "decimals or thousands. Write the numbers with a decimal point alone."
            )
        plain = (text.replace(",", ".").replace("\N{MINUS SIGN}", "-") for text in texts)
        return [float(text) if NUMBER.fullmatch(text) else math.nan for text in plain]
