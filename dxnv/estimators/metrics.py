"""Regression and classification scores, from the sums that a scoring pass makes."""

from collections.abc import Callable

import numpy as np

from dxnv.inference.scoring import Errors, Hits
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.targets import class_codes


def r2(errors: Errors) -> float:
    """The coefficient of determination, R², averaged over targets.

    As in scikit-learn, a constant target scores 1 if it is matched exactly, and else 0.
    """
    varies = errors.variation > 0
    explained = 1 - errors.squared / np.where(varies, errors.variation, 1)
    return float(np.where(varies, explained, errors.squared == 0).mean())


def accuracy(hits: Hits) -> float:
    """The weighted share of rows whose class was predicted correctly."""
    return float(hits.correct.weights.sum() / hits.classes.weights.sum())


def rarer_code(sample: Sample, classes: Array | None) -> int | None:
    """Of exactly two `classes`, the code of that with fewer labels, or of the second in a tie."""
    if classes is None or len(classes) != 2:
        return None
    assert sample.y is not None
    codes = class_codes(classes, sample.y)
    return int(np.sum(codes == 1) <= np.sum(codes == 0))


def all_scores(outcome: Errors | Hits, rare_code: int | None) -> dict[str, float | None]:
    """Every score of a regressor or of a classifier, by name. None means undefined.

    Several targets, or classes, are averaged with equal weight. With a `rare_code`, ROC AUC and
    average precision are that class's alone.
    """
    if isinstance(outcome, Errors):
        return {
            "r2": r2(outcome),
            "rmse": float(np.sqrt(outcome.squared / outcome.weight).mean()),
            "mae": float((outcome.absolute / outcome.weight).mean()),
        }
    from sklearn.metrics import average_precision_score, roc_auc_score  # It is slow to import.

    return {
        "accuracy": accuracy(outcome),
        "balanced_accuracy": float((outcome.correct.weights / outcome.classes.weights).mean()),
        "roc_auc": _one_versus_rest(roc_auc_score, outcome.ranked, rare_code),
        "average_precision": _one_versus_rest(average_precision_score, outcome.ranked, rare_code),
    }


def _one_versus_rest(
    metric: Callable[..., float], sample: Sample, only: int | None
) -> float | None:
    """A one-versus-rest ranking metric, averaged over the classes for which it is defined.

    `sample.X` holds probabilities, (n_rows, n_classes), and `sample.y` the true class codes.
    """
    assert sample.y is not None
    codes = range(sample.X.shape[1]) if only is None else [only]
    scores = []
    for code in codes:
        in_class = sample.y == code
        if in_class.any() and not in_class.all():
            scores.append(metric(in_class, sample.X[:, code], sample_weight=sample.weights))
    return float(np.mean(scores)) if scores else None
