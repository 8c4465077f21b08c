"""Replacing a classifier of wide rows by a small student, where that predicts nearly alike."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from dxnv.inference.predictors import Classification, Expansion
from dxnv.inference.probabilities import per_class, rescaled
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp, WarpedLandmarks
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.distillation import distilled
from dxnv.numerics.survey.extremes import compressed
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.survey.scaling import Scaling

DISTILLED_COLUMNS = range(100, 2049)
"""Narrower rows are predicted fast as they are. Of wider ones, the sample has too few."""
MOST_DISTILLED_CLASSES = 200
"""Bounds the time and the memory of training, which holds each sampled row's probabilities."""
_FEWEST_DIMENSIONS = 16
_MOST_DIMENSIONS = 56
"""Between these, each class adds two dimensions."""
_FEWEST_LANDMARKS = 96
"""With many classes, there are five landmarks for every four."""
_MOST_LABELLED_ROWS = 2000
_LABELLED_SHARE = 1 / 16
"""The share of training draws that are labelled rows, so that a small cluster's label counts."""
_VALIDATION_SHARE = 0.15
_SMALLEST_SPREAD = 0.1
"""A column is scaled as if its deviation were at least this share of the median one."""
_MOST_REGRET = 0.08
"""The share by which the teacher may expect the student to raise the error rate.

The real rise is far less, since much of what the student leaves out is the teacher's noise.
"""
_MOST_DIVERGENCE = 0.1
"""The same for the log loss."""
_NEGLIGIBLE_LOSS = 0.002
"""A log loss that is allowed besides, since a teacher that is always sure expects none."""


def student_of(teacher: Classification, X: Array, survey: Survey, seed: int) -> Expansion | None:
    """A scorer of log probabilities like the `teacher`'s, or None if none agrees well enough.

    `X` is a sample of raw rows, in random order. Its last rows judge the student.
    """
    assert survey.columns
    labelled = survey.labelled.X[:_MOST_LABELLED_ROWS]
    n_trained = len(labelled) + int((1 - _VALIDATION_SHARE) * len(X))
    parts = [labelled, *(X[span] for span in batches(len(X), 4 * X.shape[1]))]
    deviations = np.sqrt(survey.columns.squares / survey.n_rows)
    floor = _SMALLEST_SPREAD * np.median(deviations) or 1.0
    warp = Warp(survey.columns.mean, 1 / np.maximum(deviations, floor))
    points = np.empty((len(labelled) + len(X), labelled.shape[1]), np.float32)
    scores = np.empty((len(points), len(teacher.classes)))
    start = 0
    for part in parts:
        rows = part if part is labelled else compressed(part, teacher.extremes)
        outputs = per_class(rescaled(teacher.expansion(rows, np.float32), teacher.rescaling))
        span, start = slice(start, start + len(rows)), start + len(rows)
        points[span] = warp(rows, np.float32)
        scores[span] = log_softmax(teacher.inverse_temperature * outputs, axis=1)

    n_classes, n_others = scores.shape[1], n_trained - len(labelled)
    chances = np.repeat(
        [_LABELLED_SHARE / len(labelled), (1 - _LABELLED_SHARE) / n_others],
        [len(labelled), n_others],
    )
    student = distilled(
        points[:n_trained],
        scores[:n_trained],
        chances=chances,
        n_dimensions=min(_FEWEST_DIMENSIONS + 2 * n_classes, _MOST_DIMENSIONS),
        n_landmarks=max(_FEWEST_LANDMARKS, 5 * n_classes // 4),
        seed=seed,
    )
    values = student.features(points @ student.mixing)
    own = log_softmax(values @ student.weights + student.intercept, axis=1)
    first = slice(len(labelled))
    if not (_agrees(scores[n_trained:], own[n_trained:]) and _has_all(scores[first], own[first])):
        return None

    mixing, landmarks, weights, intercept = (one.astype(float) for one in student)
    if n_classes == 2:  # Two classes share one score.
        weights, intercept = np.diff(weights) / 2, np.diff(intercept) / 2
    scaling, warp = Scaling.identity(mixing.shape[1]), replace(warp, mixing=mixing)
    basis = WarpedLandmarks(scaling, Kernel("rbf"), points=landmarks, warp=warp)
    return Expansion.of(basis, weights, intercept, values)


def _agrees(teacher: Array, student: Array) -> bool:
    """Whether the `student` loses little, if the `teacher`'s log probabilities are the truth."""
    probabilities = np.exp(teacher)
    error = 1 - probabilities.max(axis=1).mean()
    own_error = 1 - probabilities[np.arange(len(student)), student.argmax(axis=1)].mean()
    entropy, loss = (-(probabilities * one).sum(axis=1).mean() for one in (teacher, student))
    return bool(
        own_error <= (1 + _MOST_REGRET) * error
        and loss <= (1 + _MOST_DIVERGENCE) * entropy + _NEGLIGIBLE_LOSS
    )


def _has_all(teacher: Array, student: Array) -> bool:
    """Whether in each class, the `student` keeps half of the rows that the `teacher` is sure of."""
    is_sure = teacher.max(axis=1) > np.log(0.5)
    classes, own = (one[is_sure].argmax(axis=1) for one in (teacher, student))
    return bool((2 * np.bincount(classes, classes == own) >= np.bincount(classes)).all())
