"""Synthetic datasets of any size, written a chunk to a task.

The seed draws the rows, never the problem, so two seeds give a training set and a test set.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dxnv._messages import unknown
from dxnv.engine.execution import collect
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import spread_rows
from dxnv.storage.staging import Destination
from dxnv.storage.writers import ArrayWriter, rows_per_chunk, writing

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


_MOST_CHUNK_ROWS = 2**18
_MOST_COLUMNS = 1_000_000


@dataclass(frozen=True)
class Synthetic:
    """A dataset that these values alone determine. Without `labels`, every row has one."""

    kind: str
    rows: int
    columns: int | None = None
    labels: int | None = None
    noise: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in PROBLEMS:
            raise ValueError(unknown("kind of data", self.kind, PROBLEMS))
        limits = {
            "rows": (self.rows, 1, 10**13),
            "columns": (self.n_columns, PROBLEMS[self.kind].least_columns, _MOST_COLUMNS),
            "labels": (self.n_labels, 0, self.rows),
            "seed": (self.seed, 0, 2**62),
        }
        for name, (value, least, most) in limits.items():
            if not least <= value <= most:
                raise ValueError(f"{name} must be from {least:,} to {most:,}, not {value:,}.")
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise must be a number of at least 0, not {self.noise}.")

    @property
    def n_columns(self) -> int:
        return PROBLEMS[self.kind].default_columns if self.columns is None else self.columns

    @property
    def n_labels(self) -> int:
        return self.rows if self.labels is None else self.labels

    @property
    def n_bytes(self) -> int:
        return 4 * self.rows * self.n_columns

    @property
    def chunk_rows(self) -> int:
        return min(rows_per_chunk(4 * self.n_columns), _MOST_CHUNK_ROWS, self.rows)

    def write(self, output: Destination) -> None:
        classes = PROBLEMS[self.kind].classes
        with writing(output) as store:
            X = store.add("X", (self.rows, self.n_columns), np.float32, self.chunk_rows)
            if classes:
                y = store.add_codes("y", self.rows, self.chunk_rows, list(classes))
            else:
                y = store.add("y", (self.rows,), np.float32, self.chunk_rows)
            collect(_Chunks(self, X, y), -(-self.rows // self.chunk_rows), "Generating")


@dataclass(frozen=True)
class _Chunks:
    data: Synthetic
    X: ArrayWriter
    y: ArrayWriter

    def __call__(self, number: int) -> None:
        data, problem = self.data, PROBLEMS[self.data.kind]
        first = number * data.chunk_rows
        stop = min(first + data.chunk_rows, data.rows)
        rng = np.random.default_rng([data.seed, number])
        table = problem.draw(stop - first, data.n_columns, data.noise, rng)
        labelled = spread_rows(first, stop, data.rows, data.n_labels, data.seed) - first
        y = np.full(len(table), -1 if problem.classes else np.nan, np.float32)
        y[labelled] = table[labelled, -1]
        self.X.write(first, table[:, :-1])
        self.y.write(first, y.astype(np.int32) if problem.classes else y)
