"""Distillation: fitting a small kernel model to a larger classifier's probabilities.

See Hinton, Vinyals and Dean, "Distilling the knowledge in a neural network", 2015. The *student*
projects a row to a few dimensions, and is an RBF expansion there. Its projection, landmarks and
weights start from least squares, and are then all trained by Adam on the cross-entropy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array

_N_STEPS = 1500
_BATCH_ROWS = 256
_RATE = 0.04
"""Adam's largest step, as a share of each array's typical value."""
_WARM_UP_STEPS = 30
_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.99
_VARIANCE_SHARE = 0.3
"""How much the rows' own variance counts in the first projection, beside that of the scores."""
_SPREAD_POWER = 0.35
"""A direction's first spread is this power of its variance, so that weak ones can be learned."""
_WIDTH_DIMENSIONS = 96
"""This over the dimensions is the first mean squared distance between projected rows."""
_RIDGE = 1e-3
"""The ridge of both least-squares problems, as a share of the mean variance."""


class Student(NamedTuple):
    """The scores `exp(-|x @ mixing - landmarks| ** 2) @ weights + intercept` of a row `x`."""

    mixing: Array
    landmarks: Array
    weights: Array
    intercept: Array

    def features(self, points: Array) -> Array:
        """The kernel between projected rows and the landmarks, (n_rows, n_landmarks)."""
        values = points @ (2 * self.landmarks.T)
        values -= (points**2).sum(axis=1, keepdims=True)
        values -= (self.landmarks**2).sum(axis=1)
        return np.asarray(np.exp(values, out=values))

    def gradients(self, X: Array, probabilities: Array) -> "Student":
        """Those of the cross-entropy, up to a factor for each array.

        The weights' is projected so that they keep a sum of 0. A wide kernel's constant part then
        cannot stand in for the intercept, which is what rows far from all landmarks get.
        """
        points = X @ self.mixing
        values = self.features(points)
        errors = softmax(values @ self.weights + self.intercept, axis=1) - probabilities
        pulls = (errors @ self.weights.T) * values
        return Student(
            mixing=X.T @ (pulls @ self.landmarks - pulls.sum(axis=1)[:, None] * points),
            landmarks=pulls.T @ points - pulls.sum(axis=0)[:, None] * self.landmarks,
            weights=(values - values.mean(axis=1, keepdims=True)).T @ errors,
            intercept=errors.sum(axis=0),
        )


def distilled(
    X: Array, scores: Array, *, chances: Array, n_dimensions: int, n_landmarks: int, seed: int
) -> Student:
    """The student of these `scores`, (n_rows, n_classes), which are log probabilities.

    `X` is standardised float32 rows. Training draws each with its entry in `chances`.
    """
    rng = np.random.default_rng(seed)
    probabilities = softmax(scores, axis=1).astype(np.float32)
    drawn = rng.choice(len(X), n_landmarks, replace=False, p=chances)
    student = _least_squares(X, scores - scores.mean(axis=1, keepdims=True), n_dimensions, drawn)
    sizes = [*(np.sqrt((one**2).mean()) for one in student[:-1]), 1.0]
    means, squares = ([np.zeros_like(one) for one in student] for _ in range(2))
    draws = rng.choice(len(X), (_N_STEPS, _BATCH_ROWS), p=chances)
    for rows, rate in zip(draws, _rates(), strict=True):
        gradients = student.gradients(X[rows], probabilities[rows])
        for values, gradient, mean, square, size in zip(
            student, gradients, means, squares, sizes, strict=True
        ):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _SQUARES_MOMENTUM) * (gradient**2 - square)
            values -= np.float32(rate * size) * mean / (np.sqrt(square) + 1e-6)
        student.weights[:] -= student.weights.mean(axis=0)
    return student


def _rates() -> Iterator[float]:
    """Adam's step sizes, which rise briefly and then fall to 0, with its bias correction."""
    for step in range(1, _N_STEPS + 1):
        correction = np.sqrt(1 - _SQUARES_MOMENTUM**step) / (1 - _MOMENTUM**step)
        yield _RATE * min(step / _WARM_UP_STEPS, 1) * (1 - step / _N_STEPS) * correction


def _least_squares(X: Array, scores: Array, n_dimensions: int, drawn: Array) -> Student:
    """The student to start from, whose landmarks are the rows at the positions `drawn`."""
    intercept = scores.mean(axis=0)
    centred = (scores - intercept).astype(np.float32)
    covariance, slopes = _regression(X, centred)
    variances, axes = np.linalg.eigh(covariance)
    deviations = np.sqrt(variances.clip(_RIDGE * variances.mean()))
    # In whitened rows, these are the directions in which the scores and the rows vary most.
    whitened = deviations[:, None] * (axes.T @ slopes)
    products = whitened @ whitened.T / ((whitened**2).sum() or 1.0)
    products += np.diag(_VARIANCE_SHARE * deviations**2 / (deviations**2).sum())
    strengths, directions = (one[..., -n_dimensions:] for one in np.linalg.eigh(products))
    mixing = ((axes / deviations) @ (directions * strengths**_SPREAD_POWER)).astype(np.float32)
    spread = 2 * (X @ mixing).var(axis=0).sum() or 1.0
    mixing *= np.sqrt(_WIDTH_DIMENSIONS / n_dimensions / spread)

    points = X @ mixing
    student = Student(mixing, points[drawn], centred[:0], intercept.astype(np.float32))
    values = student.features(points)
    values -= values.mean(axis=1, keepdims=True)
    return student._replace(weights=_regression(values, centred)[1].astype(np.float32))


def _regression(X: Array, targets: Array) -> tuple[Array, Array]:
    """The second moments of `X`, and the coefficients of ridge regression without an intercept."""
    moments = np.zeros((X.shape[1], X.shape[1]))
    for span in batches(len(X), X.shape[1]):
        moments += X[span].T @ X[span] / len(X)
    ridged = moments + (_RIDGE * np.diag(moments).mean() or 1.0) * np.eye(len(moments))
    return moments, np.linalg.solve(ridged, X.T @ targets / len(X))
