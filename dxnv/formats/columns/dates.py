"""Parsing dates and times in their common formats, from Arrow text to days since 1970."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.numbers import TwoReadings, as_floats, as_mask
from dxnv.numerics.matrices import Array

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_WEEKDAY = "^(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*,? "

_IN_EITHER_ORDER = (
    r"^\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}\b"  # 25.3.2024
    r"|^\d{1,2}[-/]\d{1,2}[-/]\d\d\b"  # 3/25/24
    r"|^\d\d\.\d\d\.\d\d\b"  # 25.03.24
)
"""Spellings in which either the day or the month may come first."""

_IN_ONE_ORDER = (
    r"^\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"  # 2024/3/25
    r"|^(19|20)\d\d-(0\d|1[012])$"  # 2024-03
    rf"|^(\d{{1,2}}(st|nd|rd|th|\.)?[- ])?{_MONTH}\.?[- ]\d"  # 25th March 2024, or Mar 25, 2024
)
"""Spellings that start with the year or name the month, and so can be read in only one way."""

_NORMALISATIONS = (
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (rf"^(\d+|{_MONTH})[-/., ]+(\d+|{_MONTH})[-/., ]+(\d+)([T, ]+|$)", r"\1 \2 \3 "),
    (rf"^(\d+|{_MONTH})[-/., ]+(\d{{4}}|\d\d)$", r"\1 \2"),
    (r" ?(UTC|GMT|Z)$", "+00:00"),
    (r"(:\d\d(\.\d+)?) ([+-]\d)", r"\1\3"),  # No space before a zone's offset.
    (r" ?([AaPp][Mm])$", r" \1"),
    (r"(\.\d{6})\d+", r"\1"),  # %f takes at most six digits.
    (r" $", ""),
)
"""Patterns and replacements. Separators become single spaces, so few formats are left to try."""

_DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
_ONE_ORDER_FORMATS = (
    "%Y %m %d",
    "%Y %m",
    "%b %Y",
    "%B %Y",
    *(f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)
_TIME_FORMATS = (
    "",
    " %I:%M %p",
    " %I:%M:%S %p",
    *(f" {time}{zone}" for time in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f") for zone in ("", "%z")),
)

_IN_EITHER_CENTURY = rf"^(\d\d? \d\d?|\d\d? {_MONTH}|{_MONTH} \d\d?) ([3-5]\d|6[0-8])( |$)"
"""A normalised date whose year is 30 to 68. It is as likely a birth's as a loan's last payment's.

Earlier years of two digits are in this century, and later ones in the last.
"""

_FAR_YEAR = re.compile(r"\b(0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d\b")
"""A year that may be outside the range of pandas 2, which is 1677 to 2262."""

_MOST_MISSES = 20
"""Parsing gives up after this many texts that fit no format, since each tries every format."""

_TICKS_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def days_of(times: pa.Array) -> Array:
    """Arrow timestamps or dates as days since 1970. A time without a zone is taken as UTC."""
    if not pa.types.is_timestamp(times.type):
        times = times.cast(pa.timestamp("ms"))
    return as_floats(times.cast(pa.int64())) / _TICKS_PER_DAY[times.type.unit]


def _format_of(text: str, date_formats: tuple[str, ...]) -> str | None:
    """The first `strptime` format, of a date and perhaps a time, that fits `text`."""
    for date, time in product(date_formats, _TIME_FORMATS):
        with suppress(ValueError):
            datetime.strptime(text, date + time)
            return date + time
    return None


def _far_days(text: str, time_format: str) -> float:
    with suppress(ValueError):
        time = datetime.strptime(text, time_format)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / _TICKS_PER_DAY["s"]
    return np.nan


def _parse(texts: Array, chosen: Array, date_formats: tuple[str, ...]) -> Array:
    """The days of the texts in the mask `chosen`, and NaN for all others and for failures.

    The format of the first unparsed text is tried on all unparsed texts, until none is left.
    """
    days = np.full(len(texts), np.nan)
    pending = np.flatnonzero(chosen)
    n_misses = 0
    while pending.size and n_misses < _MOST_MISSES:
        first, rest = pending[0], pending[1:]
        if shown := _format_of(texts[first], date_formats):
            times = pd.to_datetime(texts[pending], format=shown, errors="coerce", utc=True)
            days[pending] = days_of(pa.array(times))
            for at in pending[np.isnan(days[pending])]:
                if _FAR_YEAR.search(texts[at]):
                    days[at] = _far_days(texts[at], shown)
        if np.isnan(days[first]):
            n_misses += 1
        pending = rest[np.isnan(days[rest])]
    return days


@dataclass(frozen=True)
class Dates(TwoReadings):
    """Texts parsed as days since 1970: `usual` with the month first, and `other` the day first.

    `alike` is a mask of the texts that look like dates, even if no such day exists.
    `lack_century` masks those whose year of two digits could be in this century or the last.
    """

    alike: Array
    lack_century: Array

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        """Parse trimmed texts."""
        with suppress(pa.ArrowInvalid):  # The fast path, for ISO 8601.
            days = days_of(texts.cast(pa.timestamp("us")))
            return cls(days, days, alike=~np.isnan(days), lack_century=np.zeros(len(days), bool))
        texts = pc.replace_substring_regex(texts, _WEEKDAY, "")
        in_either_order = as_mask(pc.match_substring_regex(texts, _IN_EITHER_ORDER))
        in_one_order = as_mask(pc.match_substring_regex(texts, _IN_ONE_ORDER))
        alike = in_either_order | in_one_order
        for pattern, replacement in _NORMALISATIONS if alike.any() else ():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        normalised = texts.to_numpy(zero_copy_only=False)
        days = _parse(normalised, in_one_order, _ONE_ORDER_FORMATS)
        month_first, day_first = (
            np.where(in_either_order, _parse(normalised, in_either_order, formats), days)
            for formats in (_MONTH_FIRST_FORMATS, _DAY_FIRST_FORMATS)
        )
        lack_century = alike & as_mask(pc.match_substring_regex(texts, _IN_EITHER_CENTURY))
        return cls(month_first, day_first, alike=alike, lack_century=lack_century)
