"""Shuffling rows into groups, in memory or out of core through scratch files.

Rows travel as records of a NumPy structured type. One pass splits every block into a piece for
each group, and then one task for each group joins its pieces.
"""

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
"""Maps a block to its records, sorted by group, and the number in each group, (n_groups,)."""
Arrange = Callable[[int, Array], tuple[Array, Any]]
"""Maps a group's number and records to the records that are to be kept, and a small summary."""


@dataclass(frozen=True)
class Groups:
    """The result of a shuffle. Calling it with a group's number gives that group's records.

    The records are in `scratch` if there is one, and otherwise `held` in memory. `record` is their
    dtype, and `summaries` has the summary that `Arrange` returned for each group.
    """

    record: np.dtype[Any]
    summaries: list[Any]
    held: list[Array]
    scratch: Scratch | None

    def __call__(self, number: int) -> Array:
        if self.scratch:
            return self.scratch.read(f"group-{number}", 0, self.record)
        return self.held[number]


@dataclass(frozen=True)
class _SplitPass:
    """The pass that splits blocks by group.

    Its result has an entry for each block with any records: the list of its pieces, or with
    `scratch` the name of the file that holds them.
    """

    sort: Sort
    scratch: Scratch | None

    def block(self, block: Block) -> list[Any]:
        records, counts = self.sort(block)
        if not records.size:
            return []
        if not self.scratch:
            return [np.split(records, np.cumsum(counts)[:-1])]
        name = f"block-{block.first}"
        self.scratch.write(name, records, counts)
        return [name]

    def merge(self, parts: Sequence[list[Any]]) -> list[Any]:
        return chained(parts)


@dataclass(frozen=True)
class _Gathered:
    """One finished group. `records` is None if they went to a scratch file."""

    records: Array | None
    summary: Any


@dataclass(frozen=True)
class _Gathering:
    """The task that joins and arranges one group. `entries` is the result of `_SplitPass`."""

    entries: list[Any]
    record: np.dtype[Any]
    arrange: Arrange
    scratch: Scratch | None

    def __call__(self, number: int) -> _Gathered:
        if self.scratch:
            pieces = [self.scratch.read(name, number, self.record) for name in self.entries]
        else:
            pieces = [block_pieces[number] for block_pieces in self.entries]
        joined = np.concatenate([piece.view(np.uint8) for piece in pieces]).view(self.record)
        records, summary = self.arrange(number, joined)
        if not self.scratch:
            return _Gathered(records, summary)
        self.scratch.write(f"group-{number}", records, np.array([len(records)]))
        return _Gathered(None, summary)


def shuffle(
    rows: Rows,
    sort: Sort,
    arrange: Arrange,
    record: np.dtype[Any],
    n_groups: int,
    scratch: Scratch | None,
) -> Groups:
    """Shuffle `rows` into `n_groups` groups of the type `record`, in one pass.

    Each group's records reach `arrange` in the order of their rows.
    """
    entries = rows.reduce(_SplitPass(sort, scratch), "Sorting rows")
    gathering = _Gathering(entries=entries, record=record, arrange=arrange, scratch=scratch)
    groups = collect(gathering, n_groups, "Gathering cells", in_process=scratch is None)
    if scratch:
        for name in entries:
            scratch.discard(name)
    return Groups(
        record=record,
        summaries=[group.summary for group in groups],
        held=[group.records for group in groups if group.records is not None],
        scratch=scratch,
    )
