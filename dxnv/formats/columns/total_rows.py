"""Leaving out a table's rows of totals, which are known by their sums and mostly by their names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import listed, warn
from dxnv.formats.columns.arrow_types import kind_of, numbers_of
from dxnv.formats.columns.feature_encoding import NUMBER
from dxnv.formats.columns.numbers import Numbers, as_mask
from dxnv.formats.description import Batch, Table
from dxnv.numerics.matrices import Array

MOST_SHEET_ROWS = 2**20
"""Excel's row limit. A longer table is not from a spreadsheet, and is not searched for totals."""

NAME_COLUMNS = 3
"""A total's name is looked for in this many first columns, even if a job has no use for them."""

_MOST_COLUMNS = 16
"""Only this many columns are compared at each end of a wide table."""

_GLANCED_ROWS = 30
"""An unnamed last row is looked into only if it is larger than this many others."""

_FEWEST_SUMMED_ROWS = 3
"""With fewer values other than 0, an unnamed row may well be their sum by chance."""

_TOLERANCE = 1e-3
"""Allows for cells that were rounded after they were summed."""

_LARGEST = 1e290
"""Larger values are ignored, so that no sum overflows."""

_NAME = (
    r"(?i)^\s*(.*\s)?((sub.?)?tota+l[se]?|summe?|sum|gesamt\w*|ergebnis|average|mean)\W*$"
    r"|^\s*(totals?\s|all\s*$)"
)


def _agree(values: Array, sums: Array) -> Array:
    return np.abs(values - sums) <= _TOLERANCE * np.abs(sums)


def sums_the_rest(values: Array, earlier: Array | float = 0.0) -> bool:
    """Whether the last row of `values` (n_rows, n_columns) is mostly the sums of the others.

    `earlier` has the sums of any rows before these.
    """
    last, rest = values[-1], np.nan_to_num(values[:-1])
    is_telling = (np.count_nonzero(rest, axis=0) >= _FEWEST_SUMMED_ROWS) | (earlier != 0)
    is_telling &= np.abs(last) > 0
    is_largest = np.abs(last) > np.abs(rest).max(axis=0, initial=0)
    n_sums = np.sum(is_telling & is_largest & _agree(last, earlier + rest.sum(axis=0)))
    return bool(n_sums >= max(2, is_telling.sum() / 2))


def compared_columns(positions: Iterable[int]) -> list[int]:
    """Those of a table's columns that totals are looked for in."""
    ascending = sorted(positions)
    return sorted({*ascending[:_MOST_COLUMNS], *ascending[-_MOST_COLUMNS:]})


class Totals:
    """Takes the totals out of one table, batch by batch. A name alone does not make a total."""

    def __init__(self, table: Table) -> None:
        self._is_active = table.may_have_totals and not table.has_block
        self._has_comma = table.decimal == ","
        self._n_rows = 0
        self._sums: dict[int, float] = defaultdict(float)
        self._sums_at_total: dict[int, float] = {}
        self.places: list[str] = []

    def without(self, batch: Batch) -> Batch:
        """The next batch, less its totals. Pass its parsed columns to `add` before the next."""
        if batch.counts:  # It is a summary.
            return batch
        self._n_rows += batch.n_rows
        self._is_active &= self._n_rows <= MOST_SHEET_ROWS
        if not self._is_active:
            return batch
        positions = compared_columns(batch.columns)
        rows = self._named_totals(batch, positions) or self._last_total(batch, positions)
        if not rows:
            return batch
        self.places += [batch.place(row) for row in rows[:5]] + [""] * len(rows[5:])
        kept = np.delete(np.arange(batch.n_rows), rows)
        columns = {at: column.take(kept) for at, column in batch.columns.items()}
        return replace(
            batch, columns=columns, n_rows=len(kept), place=lambda row: batch.place(int(kept[row]))
        )

    def add(self, numbers: Mapping[int, Array]) -> None:
        """Count the last batch's numeric columns, by position, towards later totals."""
        if self._is_active:
            for at in compared_columns(numbers):
                self._sums[at] += float(np.sum(numbers[at], where=np.abs(numbers[at]) < _LARGEST))

    def report(self) -> None:
        if self.places:
            warn(f"Left out, since they are totals of other rows: {listed(self.places)}.")

    def _values(self, batch: Batch, positions: list[int], rows: slice = slice(None)) -> Array:
        """The numbers (n_rows, n_positions) in some `rows`, and NaN for any other value."""
        columns = [batch.columns[at][rows] for at in positions]
        values = np.full((len(columns), len(columns[0])), np.nan)
        is_text = [pa.types.is_string(column.type) for column in columns]
        if any(is_text):
            texts = pa.concat_arrays([one for one in columns if pa.types.is_string(one.type)])
            numbers = Numbers.of(pc.utf8_trim_whitespace(texts.fill_null("")))
            values[is_text] = numbers.read(self._has_comma).reshape(sum(is_text), -1)
        for at, column in enumerate(columns):
            if kind_of(column.type) == NUMBER:
                values[at] = numbers_of(column)
        return np.where(np.abs(values) < _LARGEST, values, np.nan).T

    def _last_total(self, batch: Batch, positions: list[int]) -> list[int]:
        """The last row, if it sums the others, whatever its name."""
        if not positions:
            return []
        glance = np.abs(self._values(batch, positions, slice(-_GLANCED_ROWS, None)))
        is_largest = glance[-1] > np.nan_to_num(glance[:-1]).max(axis=0, initial=0)
        if is_largest.sum() < max(2, np.sum(glance[-1] > 0) / 3):
            return []
        earlier = np.array([self._sums[at] for at in positions])
        return [batch.n_rows - 1] if sums_the_rest(self._values(batch, positions), earlier) else []

    def _named_totals(self, batch: Batch, positions: list[int]) -> list[int]:
        """The rows with a name such as Total, if in some column they all hold a sum or a mean."""
        named = _named_rows(batch, positions)
        if not named.size:
            return []
        values = self._values(batch, positions)
        # Total may also be a category, and then only the last such row can be a total.
        for rows in (named, named[-1:]) if len(named) > 1 else (named,):
            if self._are_sums(values, rows, positions):
                return list(rows.tolist())
        # A total that was typed, or whose table was edited since, is only far too large.
        last, rest = np.abs(values[-1]), np.abs(np.nan_to_num(values[:-1]))
        is_large = last > _FEWEST_SUMMED_ROWS * rest.max(axis=0, initial=0)
        is_stale = named.tolist() == [batch.n_rows - 1] and len(rest) >= _FEWEST_SUMMED_ROWS
        return [batch.n_rows - 1] if is_stale and 2 * is_large.sum() > np.sum(last > 0) else []

    def _are_sums(self, values: Array, rows: Array, positions: list[int]) -> bool:
        """Whether in some column, each of these `rows` sums up the whole table or its own part."""
        data = np.nan_to_num(values)
        data[rows] = 0
        earlier = np.array([self._sums[at] for at in positions])
        running = earlier + data.cumsum(axis=0)
        above, whole = running[rows], running[-1]
        before = [self._sums_at_total.get(at, 0.0) for at in positions]
        n_data = max(self._n_rows - len(self.places) - len(rows), 1)
        parts = above - np.vstack([before, above[:-1]]), np.vstack([above[1:], whole]) - above
        own = values[rows]
        is_sum = np.any([_agree(own, one) for one in (above, whole, *parts)], axis=0)
        is_telling = is_sum & (np.abs(own) > np.abs(data).max(axis=0))
        # Only below a table can a mean be told from an ordinary row.
        is_below = (rows >= len(values) - len(rows))[:, None]
        is_mean = (
            is_below & _agree(own, whole / n_data) & (np.ptp(data, axis=0) > 0) & (own % 1 > 0)
        )
        if not ((is_sum | is_mean).all(axis=0) & (is_telling | is_mean).any(axis=0)).any():
            return False
        self._sums_at_total = dict(zip(positions, above[-1].tolist(), strict=True))
        return True


def _named_rows(batch: Batch, positions: list[int]) -> Array:
    """The rows that have a total's name in one of these columns."""
    columns = [batch.columns[at] for at in positions]
    texts = [
        one.cast(pa.string()) for one in columns if one.type in (pa.string(), pa.large_string())
    ]
    is_named = as_mask(pc.match_substring_regex(pa.chunked_array(texts, pa.string()), _NAME))
    return np.flatnonzero(is_named.reshape(len(texts), batch.n_rows).any(axis=0))
