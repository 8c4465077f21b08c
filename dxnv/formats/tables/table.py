"""The `Table` protocol, which every table format implements, and looking up columns by name."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.numerics.matrices import Array

MOST_COLUMNS = 100_000
"""The documented limit. Each column costs a reader, and an entry in a store's metadata."""

Place = Callable[[int], str]
"""Says where the row with this number is, for a message: "line 7 of shops.csv"."""


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table, as Arrow arrays by their columns' positions.

    With `counts`, it is a summary instead: each of a column's values stands for that many rows.
    """

    columns: dict[int, Any]
    n_rows: int
    place: Place
    counts: dict[int, Array] = field(default_factory=dict)

    def parts(self, size: int) -> Iterator["Batch"]:
        """Split it into batches of at most `size` rows."""
        for start in range(0, self.n_rows, size):
            columns = {at: column[start : start + size] for at, column in self.columns.items()}
            yield Batch(columns, min(size, self.n_rows - start), partial(self._place_from, start))

    def _place_from(self, start: int, row: int) -> str:
        return self.place(start + row)


class Table(Protocol):
    """Named columns that are read a batch of rows at a time.

    Attributes
    ----------
    has_header
        Whether `names` are the table's own, and not `column_1` and so on.
    decimal
        The decimal separator that the table's numbers show, if they agree on one.
    may_group_by_points
        Whether 1.200 might mean 1200, as it does in many files delimited by semicolons.
    """

    location: str
    names: list[str]
    has_header: bool
    decimal: str | None
    may_group_by_points: bool

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        """The columns at the positions `wanted`, batch by batch.

        A text format may parse the columns in `numeric` straight to numbers. The caller updates
        that set between batches, as it learns the columns' kinds.
        """


def refuse_wide(count: int, place: str) -> None:
    """Raise if `count` columns are more than the limit."""
    if count > MOST_COLUMNS:
        raise UserError(f"{place} has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


def default_names(count: int) -> list[str]:
    """The names of `count` columns that have no header."""
    return [f"column_{at + 1}" for at in range(count)]


def find(name: str, names: Sequence[str], place: str, *, required: bool = True) -> int | None:
    """The position of a column, given its name; or its number from 1, or from -1 for the last."""
    (found,) = matches([name], names)
    if len(found) > 1:
        raise UserError(f"{place} has several columns named {name!r}. Rename one.")
    if found:
        return found[0]
    # A name that may be absent, such as 2024, is never taken for a position.
    number_pattern = r"-?\d+" if required else r"-\d+"
    if re.fullmatch(number_pattern, name):
        number = int(name)
        if 0 < abs(number) <= len(names):
            return number - 1 if number > 0 else len(names) + number
    if required:
        raise UserError(missing_column_message(place, name, names))
    return None


def find_columns(
    wanted: Sequence[str | None], names: Sequence[str], place: str, *, required: bool
) -> list[int]:
    """The positions of the `wanted` columns. The name of a list column stands for all its items."""
    positions = []
    for name in filter(None, wanted):
        if name not in names and f"{name}[0]" in names:
            positions += [at for at, one in enumerate(names) if one.startswith(f"{name}[")]
            continue
        position = find(name, names, place, required=required)
        if position is not None:
            positions.append(position)
    return positions
