"""What a spreadsheet makes of an id or a class, when it opens a CSV file and saves it again."""

import math
import re
from calendar import month_abbr
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import plain_spelling
from dxnv.formats.columns.numbers import Numbers, as_floats
from dxnv.numerics.matrices import Array

DIGITS = 15
"""The digits of a number that a spreadsheet keeps."""

FRAGILE = re.compile(rf"0\d+|\d+\.\d*0|\d{{{DIGITS}}}0*[1-9]\d*")
"""A number that a spreadsheet would change, and so shows that none has saved the file."""

ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d+)")
"""A long number as a spreadsheet saves it, with only its first few digits."""

_MONTH = r"[^\W\d_]{3,9}\.?"
DATED = re.compile(
    rf"\d+[-/.:]\d+[-/.:]\d+([ T].*)?|\d\d?[-/. ]+{_MONTH}([-/. ]+\d+)?|{_MONTH}[-/ ]\d\d(\d\d)?"
)
"""A date or a time as a spreadsheet saves it, in any language."""

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
"""A number whose point separates thousands, in many languages."""
_MONTHS = {name.lower(): number for number, name in enumerate(month_abbr) if name}
_DATE_LIKE = re.compile(
    rf"(?i)\d+([-/.: ]\d+){{1,2}}|(\d+[- ]?)?({'|'.join(_MONTHS)})[a-z]*[- ]?\d*"
)
_EPOCH = np.datetime64("1899-12-30")
"""Day 0 of a spreadsheet's serial numbers for dates."""


def numeric_keys(texts: pa.Array) -> Array:
    """For each text that is a plain number, a float that saving would not change; else NaN."""
    texts = pc.if_else(pc.match_substring_regex(texts, f"^{_NUMBER}$"), texts, None)
    return as_floats(pc.replace_substring_regex(texts, rf"^(\d{{{DIGITS}}})\d+$", r"\1e99"))


def is_same_number(original: str, saved: str) -> bool:
    """Whether `saved` is the number `original`, in another format or with fewer digits."""
    if not re.fullmatch(_NUMBER, original) or _GROUPED.fullmatch(original):
        return _share_a_reading(original, saved)
    if re.fullmatch(r"\d+", saved):
        lost = max(len(saved.lstrip("0")) - DIGITS, 0)
        is_cut = lost > 0 and saved.endswith("0" * lost)
        return abs(Decimal(original) - int(saved)) < (10**lost if is_cut else Decimal("1e-300"))
    if ROUNDED.fullmatch(saved):
        shown = Decimal(saved.replace(",", "."))
        last_digit = min(int(shown.as_tuple().exponent), shown.adjusted() - 2)
        return abs(Decimal(original) - shown) <= Decimal(10) ** last_digit
    if re.fullmatch(_NUMBER, saved) and math.isclose(float(original), float(saved), rel_tol=1e-10):
        return True
    return _share_a_reading(original, saved)


def _share_a_reading(original: str, saved: str) -> bool:
    """Whether two texts such as (12) and -12 are one number, with a decimal point or comma."""
    if any(map(str.isalpha, original)) and not re.fullmatch(_NUMBER, original):
        return False
    numbers = Numbers.of(pa.array([original, saved]))
    first, second = np.c_[numbers.usual, numbers.other]
    return bool(np.isin(first, second).any())


def _date_parts(text: str) -> list[int]:
    """The numbers in a date, a year by its last two digits. A foreign month's name gives -1."""
    parts = re.findall(r"\d+|[^\W\d_]{3,}", text.lower())
    return [int(one) % 100 if one.isdigit() else _MONTHS.get(one[:3], -1) for one in parts]


def is_same_date(original: str, saved: str) -> bool:
    """Whether `saved` is the date that a spreadsheet sees in a text such as 1-5 or SEPT2."""
    if not _DATE_LIKE.fullmatch(original):
        return False
    if re.fullmatch(r"\d{5}", saved):
        saved = str(_EPOCH + int(saved))
    if not DATED.fullmatch(saved):
        return False
    lacking, parts = [], _date_parts(saved)
    for part in _date_parts(original):
        parts.remove(part) if part in parts else lacking.append(part)
    return not lacking or (len(lacking) == 1 and lacking[0] <= len(_MONTHS) and -1 in parts)


def is_same_text(original: str, saved: str) -> bool:
    """Whether `saved` is `original` but for case, garbled letters, or being run as a formula."""
    if saved.startswith("#") and original.startswith(tuple("=+-@")):
        return True
    if original.isascii():
        return plain_spelling(original) == plain_spelling(saved)
    return re.sub(r"[^!->@-~]", "", original) == re.sub(r"[^!->@-~]", "", saved)
