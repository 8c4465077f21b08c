"""The score that the page shows, with its 95% interval."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from dxnv.jobs.cross_validation import Scored
from dxnv.jobs.evaluation import Evaluation
from dxnv.report.error_bars import Jackknife

_Z = float(ndtri(0.975))


def score_record(evaluation: Evaluation) -> dict[str, Any] | None:
    """A classifier's accuracy or a regressor's R², as JSON. None if that is undefined."""
    scored, scores = evaluation.scored, evaluation.scores
    assert scored
    name = "r2" if scored.classes is None else "accuracy"
    if (value := scores[name]) is None:
        return None
    if name == "accuracy":
        size, most = _effective_labels(scored), min(value + _untestable_share(scored), 1)
        lower, upper = _wilson(value, size)[0], _wilson(most, size)[1]
    elif margin := Jackknife.of(scored).margins().get(name):
        lower, upper = value - margin, min(value + margin, 1)
    else:
        return None
    return {
        "labels": scored.gathered.n_labelled,
        "name": name,
        "value": value,
        "lower": lower,
        "upper": upper,
        "mae": scores.get("mae"),
        "groups": evaluation.groups,
    }


def _untestable_share(scored: Scored) -> float:
    """The weight of the labels whose whole class was held out with them.

    Those count as errors, but the model itself has seen the class, and may get it right.
    """
    y, weights = scored.sample.y, scored.sample.weights
    assert y is not None
    assert weights is not None
    lone = [test[~np.isin(y[test], np.delete(y, test))] for test in scored.test_sets or ()]
    return float(weights[np.concatenate(lone)].sum() / weights.sum())


def _effective_labels(scored: Scored) -> float:
    """Kish's effective sample size, in which a group of related labels counts as one."""
    weights, groups = scored.sample.weights, scored.sample.groups
    assert weights is not None
    totals = weights if groups is None else np.bincount(groups, weights)
    return float(totals.sum() ** 2 / (totals @ totals))


def _wilson(share: float, size: float) -> tuple[float, float]:
    """Wilson's interval. Unlike the jackknife's, it does not vanish when a few labels all agree."""
    pull = _Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    margin = float(np.sqrt(pull * share * (1 - share) + pull**2 / 4)) / (1 + pull)
    return max(centre - margin, 0), min(centre + margin, 1)
