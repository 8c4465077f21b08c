"""Choosing rows in one pass: a first batch to label, active learning, or the top predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.engine.blas import blas_threads_for, one_blas_thread
from dxnv.engine.mapping import RowMap, warn_of_imputed
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.fitted import Fitted
from dxnv.inference.active_learning import (
    MOST_SUGGESTED,
    greedy_variance_reduction,
    pool_size,
    spread_rows,
    working_bytes,
)
from dxnv.inference.coverage import Coverage, neutral_space
from dxnv.inference.predictors import Classification
from dxnv.inference.shortlist import Goal, Shortlist, ShortlistPass
from dxnv.inference.uncertainty import MOST_KNOWN_ROWS, PosteriorVariance
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.randomness import fingerprints
from dxnv.numerics.survey.extremes import Extremes, compressed
from dxnv.numerics.survey.sampling import Gathered, GatherPass, Sample
from dxnv.storage.limits import check_count

_SAMPLE_ROWS = 20_000
"""The sample that a batch is drawn from. It nearly always hits a cluster of 1 row in 5,000."""
_SAMPLE_BYTES = 2**24
"""Wide rows get a smaller sample, of about this size."""
_SAMPLE_COPIES = 6
"""Copies of the sample that the driver makes, such as float64 points from float32 rows."""
_MOST_COVERED_ROWS = 2000
"""The most labelled rows that are sampled, so that a batch can keep away from them."""
_EXPLORING_SHARE = 1 / 3
"""The share of a classifier's batch that is chosen far from all labels, to find new classes."""
_USUAL_NOISE = 0.1
"""The noise-to-signal variance ratio that `suggest` assumes if the method fitted none."""


class NoneLeftError(UserError):
    """No row is left to suggest."""


def _none_left(n_labelled: int) -> UserError:
    if n_labelled:
        return NoneLeftError("Every row already has a label, so there is none to suggest.")
    return UserError("No row has any data.")


def _gathering(rows: Rows, count: int, seed: int) -> tuple[GatherPass, MemoryEstimate]:
    """The pass that samples candidates for a batch of `count`, and the memory to choose them."""
    size = int(np.clip(_SAMPLE_BYTES // rows.row_bytes, pool_size(count), _SAMPLE_ROWS))
    # Blocks can drop rows by their random keys only if the number of candidates is known.
    is_known = not any(part.row_arrays for part in rows.parts)
    gathering = GatherPass(
        _MOST_COVERED_ROWS,
        size,
        most_bytes=2 * _SAMPLE_BYTES,
        fewest=pool_size(count),
        seed=seed,
        n_unlabelled=len(rows) - rows.shape.n_labelled if is_known else 0,
    )
    n_bytes = min(size + _MOST_COVERED_ROWS, len(rows)) * rows.row_bytes
    here = _SAMPLE_COPIES * n_bytes + working_bytes(count) // 2
    return gathering, MemoryEstimate(result=n_bytes, here=here, hint="lower n")


def _spread(
    gathered: Gathered,
    count: int,
    seed: int,
    *,
    coverage: Coverage | None,
    taken: Matrix,
    skipped: Array,
) -> Sample:
    """Up to `count` unlabelled rows, spread over the regions that are not yet covered.

    The labelled sample, the rows `taken` and any `coverage` count as covered. Copies of the
    first two are skipped, as are rows whose fingerprints are in `skipped`.
    """
    covered = stack([gathered.labelled.X, taken])
    skipped = np.r_[skipped, fingerprints(covered)]
    sample = gathered.unlabelled
    sample = sample.take(np.flatnonzero(~np.isin(fingerprints(sample.X), skipped)))
    if not len(sample):
        return sample
    extremes = (coverage and coverage.extremes) or Extremes.of(sample.X, covered)
    X = extremes(sample.X)
    space = (coverage.known if coverage else neutral_space(X)).with_landmarks(extremes(covered))
    if coverage:
        space = replace(space, points=stack([coverage.known.points, space.points]))
    with one_blas_thread(), blas_threads_for(len(sample)):
        return sample.take(spread_rows(X, space, count, seed))


def first_batch(rows: Rows, n: Any, seed: int) -> Sample:
    """`n` rows spread over the unlabelled data. It needs no model."""
    count, rows = check_count(n, most=MOST_SUGGESTED), rows.with_labels_read()
    gathering, memory = _gathering(rows, count, seed)
    rows.check_memory(memory)
    gathered = rows.reduce(gathering, "Sampling rows", memory.result)  # the one pass
    if not len(gathered.unlabelled):
        raise _none_left(gathered.n_labelled)
    nothing = gathered.unlabelled.X[:0]
    skipped = fingerprints(nothing)
    batch = _spread(gathered, count, seed, coverage=None, taken=nothing, skipped=skipped)
    if not len(batch):
        # All are copies of labelled rows, as among a few categories. Their labels may still differ.
        gathered = replace(gathered, labelled=gathered.labelled.take(np.arange(0)))
        batch = _spread(gathered, count, seed, coverage=None, taken=nothing, skipped=skipped)
    return batch


def random_batch(rows: Rows, n: Any, seed: int) -> Sample:
    """A uniform random sample of `n` rows. A larger `n` starts with the same rows."""
    count = check_count(n)
    n_bytes = min(count, len(rows)) * rows.row_bytes
    rows.check_memory(MemoryEstimate(result=n_bytes, here=2 * n_bytes, hint="lower n"))
    # Another seed than `first_batch`'s, or these would be the rows that it chose from.
    drawing = GatherPass(0, count, most_bytes=0, fewest=count, seed=seed + 1)
    return rows.without_labels().reduce(drawing, "Sampling rows", n_bytes).unlabelled


def shortlist(
    rows: Rows, steps: ShortlistPass, title: str, besides: MemoryEstimate, name: str = "X"
) -> Shortlist:
    """Run a shortlist pass, after checking that it fits in memory along with `besides`.

    `name` is what warnings call the rows.
    """
    n_bytes = min(steps.size, len(rows)) * rows.row_bytes + besides.result
    rows.check_memory(replace(besides, result=n_bytes, here=besides.here + 2 * n_bytes))
    ranking = RowMap(steps, steps.block, Block.unlabelled_positions, keeps_rows=True)
    found: Shortlist = ranking.reduce(rows, steps.merge, title, result_bytes=n_bytes)
    if steps.goal:
        warn_of_imputed(found.n_missing, name)
    return found


def suggested(fitted: Fitted, data: Dataset, n: int, goal: Goal | None) -> Sample:
    """The `n` unlabelled rows of checked `data` that best meet a `goal`, or that teach most."""
    rows = data.rows(None if data.labels is None else fitted.label_format)
    return _likeliest_hits(fitted, rows, n, goal) if goal else _most_informative(fitted, rows, n)


def _likeliest_hits(fitted: Fitted, rows: Rows, n: Any, goal: Goal) -> Sample:
    """The `n` distinct rows without a label that best meet `goal`, the best first."""
    steps = ShortlistPass(
        fitted.predictor,
        goal,
        size=check_count(n),
        dtype=rows.tile_type,
        skipped=fitted.fingerprints,
        is_distinct=True,
    )
    found = _unlabelled(fitted, rows, steps, "Ranking rows", MemoryEstimate(hint="lower n"))
    # Labelled hits rank highest, so any whose hashes were not kept would be suggested again.
    n_known = len(fitted.fingerprints)
    if max(n_known, found.n_labelled) < fitted.n_labelled:
        warn(
            f"The model knows only {n_known:,} of its {fitted.n_labelled:,} labelled rows "
            "by their values, so others may be suggested again. If they are among these rows, "
            "give their labels as y= or --labels."
        )
    return found.rows


def _most_informative(fitted: Fitted, rows: Rows, n: Any) -> Sample:
    """Active learning: `n` uncertain rows whose labels would reduce the posterior variance most.

    The end of a classifier's batch explores instead, with rows far from all the labels.
    """
    variance, coverage = fitted.variance, fitted.novelty
    if variance is None:
        known = fitted.checked_novelty().known.take(slice(MOST_KNOWN_ROWS))
        variance = PosteriorVariance(known, _USUAL_NOISE)
    count = check_count(n, most=MOST_SUGGESTED)
    explores = coverage and isinstance(fitted.predictor, Classification)
    n_exploring = int(_EXPLORING_SHARE * count) if explores else 0
    rows = rows.with_labels_read() if n_exploring else rows
    gathering, memory = _gathering(rows, count, fitted.seed + 1)
    steps = ShortlistPass(
        fitted.predictor,
        goal=None,
        size=pool_size(count),
        dtype=rows.tile_type,
        seed=fitted.seed,
        skipped=fitted.fingerprints,
        gathering=gathering if n_exploring else None,
    )
    besides = MemoryEstimate(here=working_bytes(count), hint="lower n")
    besides = besides | memory if n_exploring else besides
    found = _unlabelled(fitted, rows, steps, "Looking for rows to label", besides)
    pool = replace(found.rows, X=compressed(found.rows.X, fitted.predictor.extremes))
    if found.gathered:
        variance = _given_later_labels(variance, found.gathered.labelled.X, fitted)
    positions = greedy_variance_reduction(pool, variance, count - n_exploring)
    doubtful = replace(found.rows.take(positions), weights=None)
    if not (coverage and found.gathered):
        return doubtful
    far = _spread(
        found.gathered,
        n_exploring,
        fitted.seed,
        coverage=coverage,
        taken=doubtful.X,
        skipped=fitted.fingerprints,
    )
    return Sample(
        keys=np.arange(len(doubtful) + len(far)),
        X=stack([doubtful.X, far.X]),
        numbers=stack([doubtful.numbers, far.numbers]),
    )


def _given_later_labels(
    variance: PosteriorVariance, labelled: Matrix, fitted: Fitted
) -> PosteriorVariance:
    """`variance`, given too the `labelled` rows that the model was not fitted to."""
    later = np.flatnonzero(~np.isin(fingerprints(labelled), fitted.fingerprints))
    later = later[: max(MOST_KNOWN_ROWS - len(variance.known), 0)]
    if not later.size:
        return variance
    added = variance.known.with_landmarks(compressed(labelled[later], fitted.predictor.extremes))
    points = stack([variance.known.points, added.points])
    return PosteriorVariance(replace(added, points=points), variance.noise)


def _unlabelled(
    fitted: Fitted, rows: Rows, steps: ShortlistPass, title: str, besides: MemoryEstimate
) -> Shortlist:
    """`shortlist`, with an error if no unlabelled row is left.

    Among a few categories, every row may be a copy of a labelled one. Another label still
    averages out noise, so a second pass takes copies, if the labelled rows are known by `y`.
    """
    found = shortlist(rows, steps, title, besides)  # the one pass
    if len(found.rows):
        return found
    if not found.n_unlabelled:
        raise _none_left(found.n_labelled)
    if found.n_labelled < fitted.n_labelled:
        raise NoneLeftError(
            "Every row has a label, or the same features as a labelled row that the model was "
            "fitted to. To have such copies suggested, give all the labels, as y= or --labels."
        )
    return shortlist(rows, replace(steps, skipped=fitted.fingerprints[:0]), title, besides)
