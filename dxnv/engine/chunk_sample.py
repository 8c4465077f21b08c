"""Chunk sampling: a `Rows` of the chunks that hold labels and a stratified sample of the others.

One row costs its whole chunk to read, so only a sample of whole chunks saves any reading. Such a
sample depends on the chunks and the seed, but never on the blocks that the chunks are joined into.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.engine.parts import Part
from dxnv.engine.rows import Rows
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import row_keys, stratified_rows

_MOST_SMALL_ROWS = 100_000
"""Up to this many rows are always read whole, so their results do not depend on the chunks."""
_DRAWN_SHARE = 1 / 24
"""The share of a part's chunks that is drawn, between `_FEWEST_DRAWN` and `_MOST_DRAWN`."""
_FEWEST_DRAWN = 64
"""The rows of one chunk may all be alike, so fewer chunks would show too little of sorted data."""
_MOST_DRAWN = 1024
"""More would add little to a sample of a few thousand rows."""
_MOST_WANTED_SHARE = 1 / 8
"""The largest share of a part's chunks that `wanted_chunks` can ask for."""
_DRAWN_ROWS_PER_KEPT_ROW = 0.5
"""The fewest rows that are drawn for each row of the labelled chunks.

The labels may all be in one region, which then has at most two thirds of the sample's rows.
"""
_MOST_READ_SHARE = 0.75
"""Above this share of the rows, reading all of them in whole blocks costs about the same."""


@dataclass(frozen=True)
class _Choice:
    """A part's chunks, split into those that are always `kept` and the `others` to draw from.

    Both hold chunk numbers. `sizes` has the number of rows in every chunk.
    """

    part: Part
    sizes: Array
    kept: Array
    others: Array

    @classmethod
    def whole(cls, part: Part) -> Self:
        return cls(part, np.array([part.n_rows]), kept=np.arange(1), others=np.arange(0))

    @classmethod
    def of(cls, part: Part) -> Self:
        """Keep the chunks that hold labels. A part that cannot be sampled is kept whole."""
        if not part.lazy or _MOST_READ_SHARE * len(part.chunk_sizes) < _FEWEST_DRAWN:
            return cls.whole(part)
        part = part.with_labels_read()
        if part.row_arrays:
            return cls.whole(part)
        sizes = part.chunk_sizes
        kept = np.unique(np.searchsorted(np.cumsum(sizes), part.labels.positions, "right"))
        return cls(part, sizes, kept, others=np.setdiff1d(np.flatnonzero(sizes), kept))

    @property
    def n_kept_rows(self) -> int:
        return int(self.sizes[self.kept].sum())

    def drawn(self, count: int, seed: int) -> Array:
        """One chunk at random from each of `count` equal runs of the others."""
        n_others = len(self.others)
        if not n_others:
            return self.others
        return self.others[stratified_rows(0, n_others, n_rows=n_others, n_chosen=count, seed=seed)]

    def cut(self, drawn: Array) -> "_Choice | None":
        """The choice for the part that has only the kept and `drawn` chunks. None if empty."""
        if len(drawn) == len(self.others):
            return self
        numbers = np.union1d(self.kept, drawn)
        return _Choice.of(self.part.only(numbers)) if len(numbers) else None


@dataclass(frozen=True)
class ChunkSampler:
    """Draws samples of a data set's chunks. Each is a `Rows` that has every labelled row."""

    choices: tuple[_Choice, ...]

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Find the chunks that hold labels. That reads a lazy `y`, if the chunks are many."""
        choice = _Choice.whole if len(rows) <= _MOST_SMALL_ROWS else _Choice.of
        return cls(tuple(map(choice, rows.parts)))

    @property
    def rows(self) -> Rows:
        """All the rows. Labels that have been read are not read again."""
        return Rows(tuple(choice.part for choice in self.choices))

    def sample(
        self, fewest_rows: int, seed: int, *, wanted_chunks: int = 0, most_chunks: int | None = None
    ) -> Rows:
        """The labelled chunks and a sample of the others, or all rows if that saves little reading.

        The sampled chunks hold about `fewest_rows` rows or more. Each part gives at least
        `wanted_chunks`, up to `_MOST_WANTED_SHARE` of its chunks, and never more than
        `most_chunks`.
        """
        n_rows = max(fewest_rows, _DRAWN_ROWS_PER_KEPT_ROW * self._n_kept_rows)
        share = n_rows / max(self._n_other_rows, 1)
        draws = []
        for choice in self.choices:
            usual = min(max(_DRAWN_SHARE * len(choice.sizes), _FEWEST_DRAWN), _MOST_DRAWN)
            wanted = min(wanted_chunks, _MOST_WANTED_SHARE * len(choice.sizes))
            count = math.ceil(max(usual, wanted, share * len(choice.others)))
            count = count if most_chunks is None else min(count, most_chunks)
            draws.append(choice.drawn(count, seed))
        sample = self._cut(draws).rows
        return sample if len(sample) <= _MOST_READ_SHARE * len(self.rows) else self.rows

    def at_most(self, n_rows: int, seed: int) -> "ChunkSampler":
        """A sampler of the labelled chunks, and of as many others as make at most `n_rows` rows."""
        share = (n_rows - self._n_kept_rows) / self._n_other_rows
        draws = []
        for choice in self.choices:
            drawn = choice.drawn(math.ceil(share * len(choice.others)), seed)
            # Any excess is dropped at random, and not from one end of the data.
            drawn = drawn[np.argsort(row_keys(drawn, seed + 1))]
            most_rows = share * choice.sizes[choice.others].sum()
            draws.append(drawn[np.cumsum(choice.sizes[drawn]) <= most_rows])
        return self._cut(draws)

    @property
    def _n_kept_rows(self) -> int:
        return sum(choice.n_kept_rows for choice in self.choices)

    @property
    def _n_other_rows(self) -> int:
        return len(self.rows) - self._n_kept_rows

    def _cut(self, draws: list[Array]) -> "ChunkSampler":
        """The sampler of the kept and the drawn chunks, or of all if that would leave none."""
        cuts = [choice.cut(drawn) for choice, drawn in zip(self.choices, draws, strict=True)]
        return ChunkSampler(tuple(cut for cut in cuts if cut) or self.choices)
