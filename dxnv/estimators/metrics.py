"""Scores from tallies."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from dxnv.numerics.scoring import Errors, Hits


def r2(errors: Errors) -> float:
    """As in scikit-learn, a constant target scores 1 if it is matched exactly, and else 0."""
    varies = errors.variation > 0
    explained = 1 - errors.squared / np.where(varies, errors.variation, 1)
    return float(np.where(varies, explained, errors.squared == 0).mean())


def accuracy(hits: Hits) -> float:
    return float(hits.correct.weights.sum() / hits.classes.weights.sum())


def all_scores(outcome: Errors | Hits) -> dict[str, float | None]:
    """Several targets, or classes, are averaged with equal weight. None means undefined."""
    if isinstance(outcome, Errors):
        return {
            "r2": r2(outcome),
            "rmse": float(np.sqrt(outcome.squared / outcome.weight).mean()),
            "mae": float((outcome.absolute / outcome.weight).mean()),
        }
    ranked = outcome.ranked
    n_classes = ranked.X.shape[1]
    assert ranked.y is not None
    truths = {code: ranked.y == code for code in ([1] if n_classes == 2 else range(n_classes))}
    truths = {code: truth for code, truth in truths.items() if 0 < truth.sum() < len(truth)}
    scores: dict[str, float | None] = {
        "accuracy": accuracy(outcome),
        "balanced_accuracy": float((outcome.correct.weights / outcome.classes.weights).mean()),
    }
    for name, metric in ("roc_auc", roc_auc_score), ("average_precision", average_precision_score):
        values = [
            metric(truth, ranked.X[:, code], sample_weight=ranked.weights)
            for code, truth in truths.items()
        ]
        scores[name] = float(np.mean(values)) if values else None
    return scores
