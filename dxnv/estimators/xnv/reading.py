"""The rows that XNV reads in its two passes: the survey and the moments pass."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from dxnv.engine.chunk_sample import ChunkSampler
from dxnv.engine.rows import Rows
from dxnv.numerics.survey.sampling import Survey, Thinning

_FEWEST_ROWS = 10_000
"""The fewest rows that the survey reads, which give the columns' scales to about 1%."""


@dataclass(frozen=True)
class Reading:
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
        """Choose the chunks to read, for a sample of `sample_size` rows. This may read `y`."""
        # The survey's two samples use `seed` and `seed + 1`.
        thinning_seed, look_seed, cap_seed = seed + 2, seed + 3, seed + 4
        fewest_rows = max(sample_size, _FEWEST_ROWS)
        # A chunk of sorted rows covers one region, so ask for one per anchor to connect the graph.
        wanted = 0 if rows.is_sparse else n_anchors
        chunks = ChunkSampler.of(rows)
        if max_unlabeled is not None and max_unlabeled < len(rows):
            cap = int(max_unlabeled)
            sample = chunks.sample(
                min(fewest_rows, cap), look_seed, wanted_chunks=wanted, most_chunks=cap
            )
            if cap < len(sample):
                return cls(sample, sample, Thinning(len(sample), cap, thinning_seed))
            # The cap allows more rows than the sample has, so it is filled with whole chunks.
            chunks = chunks.at_most(cap, cap_seed)
        return cls(chunks.rows, chunks.sample(fewest_rows, look_seed, wanted_chunks=wanted))

    @property
    def looks_at_all(self) -> bool:
        """Whether the survey sees every row that the moments pass will."""
        return len(self.first_look) == len(self.rows)

    def standing_for_all(self, survey: Survey) -> Survey:
        """A `survey` of the sampled chunks, with its row count replaced by that of all `rows`."""
        return replace(survey, used=Counter({0: len(self.rows)}))

    def moment_rows(self, survey: Survey) -> Rows:
        """The rows for the moments pass, reblocked, and without `y` if that is fully read."""
        # If the survey saw only a sample, the pass's fences find the wild values instead.
        rows = self.rows.without_outliers(survey.outliers) if self.looks_at_all else self.rows
        if self.thinning:
            # Thinned rows are numbered by the survey's blocks and labels, so both must stay.
            return rows
        if survey.has_all_labels:
            rows = rows.without_labels()
        return rows.one_block_per_core()
