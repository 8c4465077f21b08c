"""What every kind of table offers: named columns, a batch of rows at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from dxnv._messages import absent, matches

MOST_COLUMNS = 100_000


@dataclass(frozen=True)
class Batch:
    """Arrow arrays by their columns' positions. `place` says where a row stands, for messages.

    With `counts`, each of a column's values stands for that many rows.
    """

    columns: dict[int, Any]
    n_rows: int
    place: Callable[[int], str]
    counts: dict[int, Any] = field(default_factory=dict)

    def parts(self, size: int) -> Iterator["Batch"]:
        for top in range(0, self.n_rows, size):
            columns = {at: column[top : top + size] for at, column in self.columns.items()}
            yield Batch(columns, min(size, self.n_rows - top), partial(self._place_from, top))

    def _place_from(self, top: int, row: int) -> str:
        return self.place(top + row)


class Table(Protocol):
    """`decimal` is the mark that the table's numbers show, if they agree on one."""

    location: str
    names: list[str]
    has_header: bool
    decimal: str | None
    doubts_points: bool

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        """The caller keeps `numeric` up to date with the columns that may come as numbers."""


def refuse_wide(count: int, place: str) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(f"{place} has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


def numbered(count: int) -> list[str]:
    return [f"column_{at + 1}" for at in range(count)]


def find(name: str, names: Sequence[str], place: str, *, required: bool = True) -> int | None:
    """A column by its name; or by its number from 1, or from -1 for the last."""
    (found,) = matches([name], names)
    if len(found) > 1:
        raise ValueError(f"{place} has several columns named {name!r}. Rename one.")
    if found:
        return found[0]
    # A name that may be absent, such as 2024, is never taken for a position.
    number = int(name) if re.fullmatch(r"-?\d+" if required else r"-\d+", name) else 0
    if 0 < abs(number) <= len(names):
        return number - 1 if number > 0 else len(names) + number
    if required:
        raise ValueError(absent(place, name, names))
    return None


def find_all(
    wanted: Sequence[str | None], names: Sequence[str], place: str, *, required: bool
) -> list[int]:
    """The name of a column of lists stands for all its items."""
    positions = []
    for name in filter(None, wanted):
        if name not in names and f"{name}[0]" in names:
            positions += [at for at, one in enumerate(names) if one.startswith(f"{name}[")]
        elif (at := find(name, names, place, required=required)) is not None:
            positions.append(at)
    return positions
