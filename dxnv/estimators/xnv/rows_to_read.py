"""The rows that XNV reads in its two passes: the survey and the moments pass."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from dxnv.engine.chunk_sample import ChunkSampler
from dxnv.engine.rows import Rows
from dxnv.estimators.surveying import cleaned, warn_of_missing
from dxnv.estimators.xnv.fences import FencedPass, Fences
from dxnv.estimators.xnv.views import MomentPass, ViewMoments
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

    def cleaned(self, survey: Survey) -> tuple[Survey, Fences | None]:
        """The first look's cleaned `survey`, and fences for any dense rows that it did not see."""
        clean = cleaned(survey, self.rows, is_whole=self.looks_at_all)
        if self.looks_at_all:
            return clean, None
        fences = Fences.of(survey.columns) if survey.columns else None
        return replace(clean, used=Counter({0: len(self.rows)})), fences

    def moments(
        self, steps: MomentPass, survey: Survey, fences: Fences | None
    ) -> tuple[ViewMoments, Survey]:
        """Run the moments pass. The survey that it returns counts all missing and wild values."""
        rows, title = self.rows, "Correlating views"
        # Thinned rows are numbered by the survey's blocks and labels, so both must stay.
        if not self.thinning:
            rows = (rows.without_labels() if survey.has_all_labels else rows).one_block_per_core()
        if self.looks_at_all:
            rows = rows.without_outliers(survey.outliers)
            return rows.reduce(steps, title, steps.result_bytes), survey

        fenced = rows.reduce(FencedPass(steps, fences), title, steps.result_bytes)
        census = fenced.census
        outliers = fences.replaced(census, rows.parts[0].names) if fences else census.blanked
        warn_of_missing(census.n_missing, is_sparse=rows.is_sparse)
        return fenced.moments, replace(survey, n_missing=census.n_missing, outliers=outliers)
