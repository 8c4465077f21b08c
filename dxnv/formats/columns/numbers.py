"""Parsing numbers from Arrow text, with decimal commas, thousands separators and currency signs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.numerics.matrices import Array

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"

_THOUSANDS_SEPARATORS = f"{_SPACES}'\N{RIGHT SINGLE QUOTATION MARK}"
"""Besides whichever of the point and the comma is not the decimal separator."""

_FULL_WIDTH_DIGIT = "[\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]"
"""As East Asian keyboards type them. Other text is not normalised, or 10² would become 102."""

_NORMALISATIONS = (
    ("\N{MINUS SIGN}", "-"),
    (f"[{_SPACES}]*[$€£¥][{_SPACES}]*|[{_SPACES}]*%$", ""),  # Currency and percent signs.
    (r"^\((\d.*)\)$", r"-\1"),  # An accountant's negative number: (3.5).
)


def is_among(texts: pa.Array, words: Iterable[str]) -> Array:
    """A mask of the `texts` that are one of the `words`, in any letter case."""
    lowered = pa.array([word.strip().lower() for word in words], pa.string())
    return as_mask(pc.is_in(pc.utf8_lower(texts), lowered))


def as_mask(booleans: pa.Array) -> Array:
    """Arrow booleans in NumPy, with False for null."""
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))


def as_floats(numbers: pa.Array) -> Array:
    """Arrow numbers as NumPy float64, with NaN for null."""
    return np.asarray(numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse(texts: pa.Array, decimal: str) -> Array:
    """The number in each text, given the decimal separator, or NaN."""
    thousands = _THOUSANDS_SEPARATORS + ("," if decimal == "." else ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
    finite = rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
    infinite = r"^[+-]?(?i:inf|infinity)$"
    texts = pc.if_else(pc.match_substring_regex(texts, f"{finite}|{infinite}"), texts, None)
    texts = pc.replace_substring_regex(texts, f"[{thousands}+]", "")
    return as_floats(pc.replace_substring(texts, decimal, "."))


@dataclass(frozen=True)
class TwoReadings:
    """Texts parsed by two conventions: the `usual` one, and the `other` that some locales use.

    Each array is (n_texts,), with NaN where a text is invalid by that convention.
    """

    usual: Array
    other: Array

    @property
    def found(self) -> Array:
        """A mask of the texts that are valid by at least one convention."""
        return ~(np.isnan(self.usual) & np.isnan(self.other))

    @property
    def ambiguous(self) -> Array:
        """A mask of the texts that have two different values, such as 1,234 or 01/02/2024."""
        return (self.usual < self.other) | (self.usual > self.other)  # Unlike `!=`, False for NaN.

    def votes(self) -> tuple[int, int]:
        """How many texts are valid only by the usual convention, and only by the other."""
        found = self.found
        return int(np.isnan(self.other[found]).sum()), int(np.isnan(self.usual[found]).sum())

    def read(self, is_other: bool | None) -> Array:
        return self.other if is_other else self.usual


class Numbers(TwoReadings):
    """Texts parsed as numbers: `usual` with a decimal point, and `other` with a decimal comma."""

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        """Parse trimmed texts."""
        # Trying the cast would be slow where it fails, and it accepts hexadecimal such as 0x1F.
        if pc.all(pc.match_substring_regex(texts, r"^-?\d{1,18}$")).as_py():
            integers = as_floats(texts.cast(pa.int64()))
            return cls(integers, integers)
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            is_wide = pc.match_substring_regex(texts, _FULL_WIDTH_DIGIT)
            texts = pc.if_else(is_wide, pc.utf8_normalize(texts, "NFKC"), texts)
        scale = np.where(as_mask(pc.ends_with(texts, "%")), 100.0, 1.0)
        for pattern, replacement in _NORMALISATIONS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        return cls(_parse(texts, ".") / scale, _parse(texts, ",") / scale)


@dataclass(frozen=True)
class PlainNumbers:
    """A column's `values` (n_rows,), NaN where missing, and whether any has a decimal separator.

    Such columns are parsed many at once. Type inference takes dozens of calls to Arrow for each
    column, which would dominate the import of a wide table that comes as many small files.
    """

    values: Array
    has_mark: bool


def plain_numbers(
    columns: Mapping[int, pa.Array], decimal: str, missing: Iterable[str]
) -> dict[int, PlainNumbers]:
    """Parse those of the equally long `columns` that hold only missing values and simple numbers.

    A simple number is like -1.5e3. `missing` has further words that mean missing.
    """
    if not columns:
        return {}
    texts = pc.utf8_trim_whitespace(pa.concat_arrays(list(columns.values())).fill_null(""))
    is_missing = is_among(texts, missing)
    pattern = rf"^-?\d+([{decimal}]\d+)?([eE][+-]?\d+)?$"
    is_number = as_mask(pc.match_substring_regex(texts, pattern)) & ~is_missing
    has_mark = as_mask(pc.match_substring(texts, decimal)) & is_number
    numbers = texts.filter(is_number)
    values = np.full(len(texts), np.nan)
    values[is_number] = as_floats(pc.replace_substring(numbers, decimal, "."))

    shape = len(columns), len(texts) // len(columns)
    is_plain = is_number | is_missing
    by_column = (one.reshape(shape) for one in (values, is_plain, has_mark))
    return {
        at: PlainNumbers(parsed, has_mark=bool(marked.any()))
        for at, parsed, plain, marked in zip(columns, *by_column, strict=True)
        if plain.all()
    }
