"""Dates and times, in the spellings that people use, as days since 1970."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.numbers import flags, floats
from dxnv.numerics.matrices import Array

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_IN_EITHER_ORDER = (
    r"^\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}\b|^\d{1,2}[-/]\d{1,2}[-/]\d\d\b|^\d\d\.\d\d\.\d\d\b"
)
_IN_ONE_ORDER = (
    rf"^\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|^(19|20)\d\d-(0\d|1[012])$"
    rf"|^(\d{{1,2}}(st|nd|rd|th|\.)?[- ])?{_MONTH}\.?[- ]\d"
)
_WEEKDAY = "^(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*,? "
# Separators become single spaces, so that few formats are left to try.
_PLAINER = (
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (rf"^(\d+|{_MONTH})[-/., ]+(\d+|{_MONTH})[-/., ]+(\d+)([T, ]+|$)", r"\1 \2 \3 "),
    (rf"^(\d+|{_MONTH})[-/., ]+(\d{{4}}|\d\d)$", r"\1 \2"),
    (r" ?(UTC|GMT|Z)$", "+00:00"),
    (r"(:\d\d(\.\d+)?) ([+-]\d)", r"\1\3"),
    (r" ?([AaPp][Mm])$", r" \1"),
    (r"(\.\d{6})\d+", r"\1"),
    (r" $", ""),
)
_WITH_MONTHS = product(("%d %b", "%d %B", "%b %d", "%B %d"), (" %Y", " %y"))
_NAMED = ("%Y %m %d", "%Y %m", "%b %Y", "%B %Y", *map("".join, _WITH_MONTHS))
_WITH_ZONES = product((" %H:%M", " %H:%M:%S", " %H:%M:%S.%f"), ("", "%z"))
_TIMES = ("", " %I:%M %p", " %I:%M:%S %p", *map("".join, _WITH_ZONES))
_MOST_MISSES = 20
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def days_of(times: Any) -> Array:
    """Of Arrow timestamps or dates. A time zone counts; a time without one is taken as UTC."""
    if not pa.types.is_timestamp(times.type):
        times = times.cast(pa.timestamp("ms"))
    return floats(times.cast(pa.int64())) / _PER_DAY[times.type.unit]


def _format_of(text: str, dates: tuple[str, ...]) -> str | None:
    for form in map("".join, product(dates, _TIMES)):
        with suppress(ValueError):
            datetime.strptime(text, form)
            return form
    return None


def _parse(texts: Array, chosen: Array, dates: tuple[str, ...]) -> Array:
    """The first text that is left shows a format, which is then tried on all that are left."""
    days, left, misses = np.full(len(texts), np.nan), np.flatnonzero(chosen), 0
    while left.size and misses < _MOST_MISSES:
        if form := _format_of(texts[left[0]], dates):
            times = pd.to_datetime(texts[left], format=form, errors="coerce", utc=True)
            days[left] = days_of(pa.array(times))
        misses += bool(np.isnan(days[left[0]]))
        left = left[1:][np.isnan(days[left[1:]])]
    return days


@dataclass(frozen=True)
class Dates:
    """Trimmed texts, read day first and month first. `found` marks those that look like dates."""

    day_first: Array
    month_first: Array
    found: Array

    @classmethod
    def of(cls, texts: Any) -> Self:
        with suppress(pa.ArrowInvalid):
            days = days_of(texts.cast(pa.timestamp("us")))
            return cls(days, days, ~np.isnan(days))
        texts = pc.replace_substring_regex(texts, _WEEKDAY, "")
        either, one = (
            flags(pc.match_substring_regex(texts, form))
            for form in (_IN_EITHER_ORDER, _IN_ONE_ORDER)
        )
        if not (found := either | one).any():
            return cls(none := np.full(len(texts), np.nan), none, found)
        for pattern, replacement in _PLAINER:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        plain = texts.to_numpy(zero_copy_only=False)
        days = _parse(plain, one, _NAMED)
        first, second = (
            np.where(either, _parse(plain, either, (f"{order} %Y", f"{order} %y")), days)
            for order in ("%d %m", "%m %d")
        )
        return cls(first, second, found)

    @property
    def ambiguous(self) -> Array:
        return (self.day_first < self.month_first) | (self.day_first > self.month_first)

    def shown_order(self) -> bool | None:
        """Whether the day comes first, if some date can be read in only one way."""
        not_day, not_month = np.isnan(self.day_first), np.isnan(self.month_first)
        votes = (not_month & ~not_day).sum(), (not_day & ~not_month).sum()
        return bool(votes[0] >= votes[1]) if any(votes) else None

    def read(self, day_first: bool | None) -> Array:
        return self.day_first if day_first else self.month_first
