"""The rows that XNV reads in its two passes: the survey and the moments pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from dxnv.engine.chunk_sample import ChunkSampler
from dxnv.engine.rows import Rows
from dxnv.estimators.surveying import cleaned, warn_of_missing
from dxnv.estimators.xnv.views import MomentPass, ViewMoments
from dxnv.numerics.blocks import Block
from dxnv.numerics.survey.sampling import Survey, Thinning

_FEWEST_ROWS = 10_000
"""The fewest rows that the survey reads, which give the columns' scales to about 1%."""


@dataclass(frozen=True)
class RowsToRead:
    """The `rows` that a fit uses, and the subset of them that its `first_look` reads.

    `thinning` subsamples the rows within blocks, for `max_unlabeled`. It is set only if
    `first_look` and `rows` are the same.
    """

    rows: Rows
    first_look: Rows
    thinning: Thinning | None = None

    @classmethod
    def plan(
        cls, rows: Rows, *, sample_size: int, n_anchors: int, max_unlabeled: int | None, seed: int
    ) -> Self:
        """Choose the chunks to read, for a sample of `sample_size` rows. This may read `y`.

        A chunk of sorted rows covers one region, so each anchor gets one, to connect the graph.
        """
        # The survey's two samples use `seed` and `seed + 1`.
        thinning_seed, look_seed, cap_seed = seed + 2, seed + 3, seed + 4
        fewest_rows = max(sample_size, _FEWEST_ROWS)
        chunks = ChunkSampler.of(rows)
        if max_unlabeled is not None and max_unlabeled < len(rows):
            cap = int(max_unlabeled)
            sample = chunks.sample(
                min(fewest_rows, cap), look_seed, wanted_chunks=n_anchors, most_chunks=cap
            )
            if cap < len(sample):
                return cls(sample, sample, Thinning(len(sample), cap, thinning_seed))
            # The cap allows more rows than the sample has, so it is filled with whole chunks.
            chunks = chunks.at_most(cap, cap_seed)
        return cls(chunks.rows, chunks.sample(fewest_rows, look_seed, wanted_chunks=n_anchors))

    @property
    def looks_at_all(self) -> bool:
        """Whether the survey sees every row that the moments pass will."""
        return len(self.first_look) == len(self.rows)

    def cleaned(self, survey: Survey) -> Survey:
        """The first look's cleaned `survey`, which counts the rows that it did not see too."""
        survey = cleaned(survey, self.rows, is_whole=self.looks_at_all)
        return survey if self.looks_at_all else replace(survey, used=Counter({0: len(self.rows)}))

    def moments(self, steps: MomentPass, survey: Survey) -> tuple[ViewMoments, Survey]:
        """Run the moments pass. The survey that it returns counts all the missing values."""
        rows, title = self.rows.cleaned(survey), "Correlating views"
        # Thinned rows are numbered by the survey's blocks and labels, so both must stay.
        if not self.thinning:
            rows = (rows.without_labels() if survey.has_all_labels else rows).one_block_per_core()
        if self.looks_at_all:
            return rows.reduce(steps, title, steps.result_bytes), survey
        moments, n_missing = rows.reduce(_CountingMissing(steps), title, steps.result_bytes)
        warn_of_missing(n_missing, survey.marks, rows.parts[0].names, is_sparse=rows.is_sparse)
        return moments, replace(survey, n_missing=n_missing)


@dataclass(frozen=True)
class _CountingMissing:
    """The moments pass, which also gives the number of missing values."""

    inner: MomentPass

    def block(self, block: Block) -> tuple[ViewMoments, int]:
        return self.inner.block(block), block.n_missing

    def merge(self, parts: Sequence[tuple[ViewMoments, int]]) -> tuple[ViewMoments, int]:
        moments, counts = zip(*parts, strict=True)
        return self.inner.merge(moments), sum(counts)
