"""Synthetic problems of any size.

The seed draws the rows, never the problem, so two seeds give a training set and a test set.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dxnv.numerics.matrices import Array

_FACTORS = 4


def _regression(n_rows: int, n_columns: int, noise: float, rng: np.random.Generator) -> Array:
    """Columns are noisy, saturating sensors of a few hidden factors, which decide the target."""
    n_factors = min(_FACTORS, n_columns)
    factors = rng.standard_normal((n_rows, n_factors), dtype=np.float32)
    sensors = np.random.default_rng(n_columns).normal(0, 0.4, (n_factors, n_columns))
    X = np.tanh(factors @ sensors.astype(np.float32))
    X += 0.02 * rng.standard_normal(X.shape, dtype=np.float32)
    a, b, c, d = (factors[:, i % n_factors] for i in range(_FACTORS))
    y = np.sin(1.5 * a) + 0.5 * b * c + 0.5 * d
    return np.column_stack([X, y + noise * rng.standard_normal(n_rows, dtype=np.float32)])


def _checkerboard(n_rows: int, n_columns: int, noise: float, rng: np.random.Generator) -> Array:
    """An 8 x 8 board of unit squares. Noise moves a point after it has taken its square's class."""
    X = 8 * rng.random((n_rows, n_columns), dtype=np.float32)
    y = np.floor(X[:, :2]).sum(axis=1) % 2
    X[:, :2] += noise * rng.standard_normal((n_rows, 2), dtype=np.float32)
    return np.column_stack([X, y])


def _spirals(n_rows: int, n_columns: int, noise: float, rng: np.random.Generator) -> Array:
    """Two arms of two turns each, one unit apart."""
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    y = rng.integers(2, size=n_rows).astype(np.float32)
    radius = 0.5 + 4 * np.sqrt(rng.random(n_rows, dtype=np.float32))
    angle = np.pi * (radius + y)
    X[:, :2] = noise * X[:, :2] + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.column_stack([X, y])


@dataclass(frozen=True)
class Problem:
    """`draw` gives float32 rows whose last column is the target."""

    draw: Callable[[int, int, float, np.random.Generator], Array]
    default_columns: int
    least_columns: int
    classes: tuple[int, ...] | None


PROBLEMS = {
    "regression": Problem(_regression, default_columns=16, least_columns=1, classes=None),
    "checkerboard": Problem(_checkerboard, default_columns=2, least_columns=2, classes=(0, 1)),
    "spirals": Problem(_spirals, default_columns=2, least_columns=2, classes=(0, 1)),
}
