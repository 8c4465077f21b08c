"""Numbers and missing values, in the spellings that people use."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.numerics.matrices import Array

MISSING = ("", "?", "#n/a", "<na>", "\\n", "n/a", "na", "nan", "nat", "null")
NO_NUMBER = ("-", "--", ".", "none", "n.a.", "missing", "\N{EN DASH}", "\N{EM DASH}")
"""These are missing too among numbers and dates, though among text they could be categories."""

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GAPS = f"{_SPACES}'\N{RIGHT SINGLE QUOTATION MARK}"


def is_among(texts: Any, words: Iterable[str]) -> Array:
    lowered = pa.array([word.strip().lower() for word in words], pa.string())
    return flags(pc.is_in(pc.utf8_lower(texts), lowered))


def flags(booleans: Any) -> Array:
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))


def floats(numbers: Any) -> Array:
    return np.asarray(numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _read(texts: Any, decimal: str) -> Array:
    marks = _GAPS + {".": ",", ",": "."}[decimal]
    whole = rf"(\d+|[1-9]\d{{0,2}}([{marks}]\d{{3}})+)"
    pattern = (
        rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$|^[+-]?(?i:inf|infinity)$"
    )
    texts = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
    texts = pc.replace_substring_regex(texts, f"[{marks}+]", "")
    return floats(pc.replace_substring(texts, decimal, "."))


@dataclass(frozen=True)
class Numbers:
    """Trimmed texts, read with a decimal point and with a decimal comma. NaN is no number."""

    point: Array
    comma: Array

    @classmethod
    def of(cls, texts: Any) -> Self:
        with suppress(pa.ArrowInvalid):
            whole = floats(texts.cast(pa.int64()))
            if not flags(pc.match_substring(texts, "x", ignore_case=True)).any():
                return cls(whole, whole)
        scale = np.where(flags(pc.ends_with(texts, "%")), 100.0, 1.0)
        for pattern, replacement in (
            ("\N{MINUS SIGN}", "-"),
            (f"[{_SPACES}]*[$€£¥][{_SPACES}]*|[{_SPACES}]*%$", ""),
            (r"^\((\d.*)\)$", r"-\1"),
        ):
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        return cls(_read(texts, ".") / scale, _read(texts, ",") / scale)

    @property
    def found(self) -> Array:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def ambiguous(self) -> Array:
        """Such as 1,234 and 1.234."""
        return (self.point < self.comma) | (self.point > self.comma)

    def votes(self) -> dict[str, int]:
        """How many can be read with only one of the two decimal marks."""
        no_point, no_comma = np.isnan(self.point), np.isnan(self.comma)
        return {".": int((no_comma & ~no_point).sum()), ",": int((no_point & ~no_comma).sum())}

    def read(self, decimal: str | None) -> Array:
        return self.comma if decimal == "," else self.point
