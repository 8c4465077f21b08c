"""Warnings about likely mistakes in a table: rows of totals, and misspelt or numeric categories."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import plain_spelling
from dxnv.formats.columns.numbers import Numbers
from dxnv.formats.description import Batch
from dxnv.formats.read_options import option
from dxnv.numerics.matrices import Array

_MOST_SHEET_ROWS = 2**20
"""Excel's row limit. A longer table is not from a spreadsheet, and is not searched for totals."""

_FEWEST_SUMMED_ROWS = 3
"""With fewer, a row may well be the sum of the others by chance."""

_SUM_TOLERANCE = 1e-3
"""Allows for cells that were rounded after they were summed."""

_TOTAL = r"(?i)^\s*((grand |sub.?)?total(s|e)?|summe?|sum|gesamt|totaal)\W*$"

_FEWEST_MEASUREMENTS = 10
"""With this many distinct non-integers among its categories, a column is probably numeric."""


class TotalsFinder:
    """Finds a row of totals: one with a cell such as "Total", or a last row that sums the rest."""

    def __init__(self) -> None:
        self._n_rows = 0
        self._sums: dict[int, float] = defaultdict(float)
        self._named: str | None = None
        self._summing: Batch | None = None

    def add(self, batch: Batch, numbers: Mapping[int, Array]) -> None:
        """Look at the next batch. `numbers` are its numeric columns, parsed."""
        self._n_rows += batch.n_rows
        self._summing = None
        if self._named or self._n_rows > _MOST_SHEET_ROWS:
            return
        self._look_for_name(batch, numbers)
        if not numbers:
            return
        # All columns at once, since a wide table's batches may have few rows.
        values = np.nan_to_num(np.stack(list(numbers.values())), copy=False)
        for at, added in zip(numbers, values.sum(axis=1).tolist(), strict=True):
            self._sums[at] += added
        lasts = zip(numbers, values[:, -1].tolist(), strict=True)
        is_sum = [abs(self._sums[at] / last - 2) < _SUM_TOLERANCE for at, last in lasts if last]
        if self._n_rows > _FEWEST_SUMMED_ROWS and sum(is_sum) >= max(2, len(is_sum) / 2):
            self._summing = batch

    def _look_for_name(self, batch: Batch, numbers: Mapping[int, Array]) -> None:
        others = (column for at, column in batch.columns.items() if at not in numbers)
        texts = pa.chunked_array(
            [one for one in others if one.type == pa.string()], pa.string()
        ).combine_chunks()
        if (at := pc.index(pc.match_substring_regex(texts, _TOTAL), True).as_py()) >= 0:
            self._named = f"{batch.place(at % batch.n_rows)}, {texts[at].as_py()!r},"

    def doubts(self) -> Iterator[str]:
        place = self._named or (self._summing and self._summing.place(self._summing.n_rows - 1))
        if place:
            yield f"The row on {place} looks like a total. It was read as data: delete it if it is."


def category_doubts(name: str, counts: Mapping[str, int], *, is_text: bool) -> Iterator[str]:
    """Warnings for a column of these categories: typing errors, and numbers among them."""
    spellings = defaultdict(list)
    for category in counts:
        spellings[plain_spelling(category)].append(category)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        yield (
            f"In the column {name!r}, {alike[0]!r} and {alike[1]!r} are two categories. If they "
            "are one, spell it in one way."
        )
    numbers = Numbers.of(pa.array(list(counts), pa.string()))
    n_fractions = (np.floor(numbers.usual) < numbers.usual).sum()
    if n_fractions >= _FEWEST_MEASUREMENTS and not is_text:
        yield (
            f"The column {name!r} was read as categories, since it has text such as "
            f"{list(counts)[numbers.found.argmin()]!r} among its numbers. If that means missing, "
            f"pass {option('missing')}."
        )
