"""The limits of a regressor's targets, such as zero for a count, as its labels show them."""

import numpy as np

from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.scaling import ColumnStats
from dxnv.numerics.targets import group_shares

_FEWEST_LABELS = 10
"""Fewer labels may well have one sign by chance."""
_FAR_FROM_ZERO = 3
"""Measurements that all lie this many standard deviations from zero say nothing of a limit."""
_WHOLES = (1, 100)
"""The upper limits of a share and of a percentage."""
_NEAR_WHOLE = 0.95
"""A target is a share or a percentage only if a few labels are above this part of the whole."""
_FEWEST_NEAR_WHOLE = 3
"""One or two labels may be there by chance."""
_FEWEST_TIED = 10
"""An extreme value is the end of a scale if this many unrelated labels have it."""
_LEAST_TIED_SHARE = 0.03
"""They must be this share of the labels too, since rounding gives a few ties among many."""
_SLOWED = 0.7
"""A fall levels off if its later half is under this share of its earlier half."""


def target_limits(y: Array, groups: Array | None, all_labels: ColumnStats) -> Array:
    """Each target's lowest and highest possible value, (2, n_targets). Either may be infinite.

    `y`, (n_rows, n_targets), is a sample of the labels, and `groups` are its rows'.
    """
    weights = group_shares(groups, len(y))
    limits = np.tile([[-np.inf], [np.inf]], y.shape[1])
    for target, labels in enumerate(y.T):
        low, high = all_labels.low[target], all_labels.high[target]
        if len(labels) < _FEWEST_LABELS or low == high:
            continue
        limits[:, target] = _lowest(labels, weights, low), 0 - _lowest(-labels, weights, -high)
        for whole in _WHOLES:
            n_near = np.count_nonzero(labels > _NEAR_WHOLE * whole)
            if limits[0, target] >= 0 and high <= whole and n_near >= _FEWEST_NEAR_WHOLE:
                limits[1, target] = min(limits[1, target], whole)
    return limits


def _lowest(labels: Array, weights: Array, least: float) -> float:
    """The lower limit of one target, whose `least` label may be outside the sample."""
    n_tied = weights[labels == least].sum()
    is_scale = len(np.unique(labels)) > 2
    if is_scale and n_tied >= max(_FEWEST_TIED, _LEAST_TIED_SHARE * weights.sum()):
        return least
    is_near_zero = least <= _FAR_FROM_ZERO * labels.std()
    return 0.0 if least >= 0 and (is_near_zero or _are_counts(labels)) else -np.inf


def _are_counts(labels: Array) -> bool:
    return bool((labels >= 0).all() and np.allclose(labels, labels.round(), rtol=0, atol=1e-6))


def without_passing_limits(limits: Array, y: Array, times: Array) -> Array:
    """`limits`, less any that a target has merely not crossed yet, such as a falling balance's 0.

    `y`, (n_rows, n_targets), are labels, and `times` are their dates.
    """
    limits = limits.copy()
    for target, labels in enumerate(y.T):
        for end, sign in enumerate([1, -1]):
            limit = limits[end, target]
            is_firm = np.isclose(labels, limit).sum() > 1 or (limit == 0 and _are_counts(labels))
            if (
                np.isfinite(limit)
                and not is_firm
                and _falls_to_zero(sign * (labels - limit), times)
            ):
                limits[end, target] = -sign * np.inf
    return limits


def _falls_to_zero(values: Array, times: Array) -> bool:
    """Whether positive `values` fall steadily, at a pace that would soon take them below zero."""
    thirds = np.digitize(times, np.linspace(times.min(), times.max(), 4)[1:-1])
    if np.bincount(thirds, minlength=3).min() < _FEWEST_LABELS // 2:
        return False
    first, middle, last = (values[thirds == third].mean() for third in range(3))
    is_steady = first > middle and middle - last > _SLOWED * (first - middle)
    return bool(is_steady and first - last > last)
