"""Holding rows out: a single split, folds, and out-of-fold predictions.

A `Sample` is in random order, so a split takes its rows by position. Related rows, which share a
code in `groups`, are always on the same side.
"""

from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from typing import Any, NamedTuple

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.survey.groups import count_groups
from dxnv.numerics.survey.sampling import Sample

_FEWEST_LABELS = 20
"""With fewer labels, none are held back for validation."""
_VALIDATION_SHARE = 0.2
"""The share of a labelled sample that is held back."""
_MOST_VALIDATION_ROWS = 2000
"""Enough validation rows to choose among candidates and to calibrate intervals."""
_FEWEST_TEST_GROUPS = 30
"""Fewer groups cannot show a 90% interval's two tails."""


class Split(NamedTuple):
    """The positions in a sample of the rows to fit to, and of those that are held out."""

    training: Array
    test: Array


def validation_size(sample: Sample, most: int = _MOST_VALIDATION_ROWS) -> int:
    """The usual number of a labelled sample's rows to hold out. It is 0 if they are very few."""
    return min(int(_VALIDATION_SHARE * len(sample)), most) if len(sample) >= _FEWEST_LABELS else 0


def holdout(sample: Sample, count: int, *, last: bool = False) -> Split:
    """Hold out the sample's first `count` rows, or its `last`. For 0, both sides have every row.

    If the sample has groups, that share of them is held out whole.
    """
    rows = np.arange(len(sample))
    if not count or count >= len(sample):
        return Split(training=rows, test=rows)
    if sample.groups is None:
        is_test = rows >= len(sample) - count if last else rows < count
    else:
        # The order in which they appear would favour large groups.
        codes = np.unique(sample.groups)
        codes = codes[np.argsort(row_keys(codes, seed=0))]
        n_held_out = min(max(len(codes) * count // len(sample), 1), len(codes) - 1)
        is_test = np.isin(sample.groups, codes[:n_held_out])
    return Split(training=rows[~is_test], test=rows[is_test])


def forward(times: Array, share: float) -> Split:
    """Hold out all rows after a cut in time: about `share` of those whose time is known.

    Rows of one time stay together, so the test set is empty if all have the same.
    """
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 2:
        return Split(training=np.arange(len(times)), test=np.arange(0))
    later_shares = 1 - np.cumsum(counts)[:-1] / counts.sum()
    cut = distinct[np.abs(later_shares - share).argmin()]
    return Split(training=np.flatnonzero(times <= cut), test=np.flatnonzero(times > cut))


def folds(sample: Sample, n_folds: int, *, stratify: bool = False) -> list[Array]:
    """The positions that each of up to `n_folds` folds holds out.

    If the sample has groups, each is held out whole. Otherwise `stratify` spreads every class
    evenly over the folds.
    """
    if sample.groups is not None:
        return _grouped_folds(sample.groups.tolist(), n_folds)
    assert sample.y is not None
    order = np.argsort(sample.y, kind="stable") if stratify else np.arange(len(sample))
    return [order[fold::n_folds] for fold in range(min(n_folds, len(sample)))]


def _grouped_folds(groups: list[Any], n_folds: int) -> list[Array]:
    """As in scikit-learn's `GroupKFold`: the largest group left goes to the smallest fold."""
    code_of = {name: code for code, name in enumerate(dict.fromkeys(groups))}
    if len(code_of) < 2:
        raise UserError("The labelled rows are all in one group, so none can be held out.")
    codes = np.array([code_of[name] for name in groups])
    group_sizes = np.bincount(codes)
    fold_sizes = np.zeros(min(n_folds, len(code_of)))
    fold_of = np.empty(len(code_of), np.intp)
    for code in np.argsort(group_sizes, kind="stable")[::-1]:
        fold_of[code] = fold_sizes.argmin()
        fold_sizes[fold_of[code]] += group_sizes[code]
    return [np.flatnonzero(fold_of[codes] == fold) for fold in range(len(fold_sizes))]


def has_few_groups(test: Sample) -> bool:
    """Whether held-out rows are of too few groups to calibrate on, so that folds are needed."""
    return test.groups is not None and count_groups(test) < _FEWEST_TEST_GROUPS


def dealt_folds(rows: Sized, n_folds: int) -> Array:
    """The fold of each of `rows`, dealt in turn, so that any run of them is divided evenly."""
    return np.arange(len(rows)) % n_folds


def random_folds(numbers: Array, n_folds: int, seed: int) -> Array:
    """The fold of each of the rows with these global `numbers`, whether sampled or not."""
    return (row_keys(numbers, seed) * n_folds).astype(np.intp)


def out_of_fold(
    test_sets: Sequence[Array],
    predict: Callable[[Array, Array], Array],
    row_shape: tuple[int, ...],
    progress: Callable[[int], None],
    n_threads: int = 1,
) -> Array:
    """Each row's prediction by a model fitted without its fold, (n_rows, *row_shape).

    `predict(training, test)` fits to the first positions, and predicts at the second. `progress` is
    called with the number of folds done. With several threads, folds are fitted side by side.
    """
    rows = np.arange(sum(map(len, test_sets)))
    predictions = np.empty((len(rows), *row_shape))

    def fill(context: Context, test: Array) -> None:
        predictions[test] = context.run(predict, np.delete(rows, test), test)

    progress(0)
    with ThreadPoolExecutor(n_threads) as pool:
        mapped: Any = pool.map if n_threads > 1 else map
        for number, _ in enumerate(mapped(fill, [copy_context() for _ in test_sets], test_sets)):
            progress(number + 1)
    return predictions
