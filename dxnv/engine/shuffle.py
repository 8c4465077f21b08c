"""Regrouping rows by key: in memory, or through storage so that nobody holds them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.engine.execution import chained, collect
from dxnv.engine.rows import Rows
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array
from dxnv.storage.scratch import Scratch

Sort = Callable[[Block], tuple[Array, Array]]
"""Gives a block's records in the order of their groups, and the number in each group."""
Arrange = Callable[[int, Array], tuple[Array, Any]]
"""Gives a whole group's records as they are to be kept, and a small summary of them."""


@dataclass(frozen=True)
class Groups:
    """Calling it with a group's number gives that group's records."""

    record: np.dtype[Any]
    summaries: list[Any]
    held: list[Array]
    scratch: Scratch | None

    def __call__(self, number: int) -> Array:
        if self.scratch:
            return self.scratch.read(f"group-{number}", 0, self.record)
        return self.held[number]


@dataclass(frozen=True)
class _Scattering:
    """A pass whose result has an entry for each block: its pieces, or their file's name."""

    sort: Sort
    scratch: Scratch | None

    def block(self, block: Block) -> list[Any]:
        records, counts = self.sort(block)
        if not records.size:
            return []
        if not self.scratch:
            return [np.split(records, np.cumsum(counts)[:-1])]
        self.scratch.write(name := f"block-{block.first}", records, counts)
        return [name]

    def merge(self, parts: Sequence[list[Any]]) -> list[Any]:
        return chained(parts)


@dataclass(frozen=True)
class _Gathering:
    entries: list[Any]
    record: np.dtype[Any]
    arrange: Arrange
    scratch: Scratch | None

    def __call__(self, number: int) -> tuple[Array | None, Any]:
        scratch = self.scratch
        pieces = [
            scratch.read(entry, number, self.record) if scratch else entry[number]
            for entry in self.entries
        ]
        joined = np.concatenate([piece.view(np.uint8) for piece in pieces]).view(self.record)
        records, summary = self.arrange(number, joined)
        if scratch:
            scratch.write(f"group-{number}", records, np.array([len(records)]))
        return None if scratch else records, summary


def shuffle(
    rows: Rows,
    sort: Sort,
    arrange: Arrange,
    record: np.dtype[Any],
    n_groups: int,
    scratch: Scratch | None,
) -> Groups:
    """One pass. Each group's records reach `arrange` in the order of their rows."""
    entries = rows.reduce(_Scattering(sort, scratch), "Sorting rows")
    gathering = _Gathering(entries, record, arrange, scratch)
    results = collect(gathering, n_groups, "Gathering cells", local=scratch is None)
    if scratch:
        for name in entries:
            scratch.discard(name)
    held = [records for records, _ in results if records is not None]
    return Groups(record, [summary for _, summary in results], held, scratch)
