"""Synthetic datasets of any size. Each task generates and writes one chunk.

The seed changes the rows but not the problem, so two seeds give a training set and a test set.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dxnv._messages import UserError, unknown
from dxnv.engine.execution import collect
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import stratified_rows
from dxnv.storage.limits import MOST_ROWS
from dxnv.storage.staging import Destination
from dxnv.storage.writers import ArrayWriter, rows_per_chunk, writing

_FACTORS = 4
"""The hidden factors of the regression problem: one for each variable in its target's formula."""
_SENSOR_WEIGHT_STD = 0.4
"""The spread of the factors' weights in a column, which sets how far its tanh saturates."""
_SENSOR_NOISE = 0.02
"""The standard deviation of each column's own noise. The `noise` option is the target's."""
_MOST_CHUNK_ROWS = 2**18
"""Gives narrow data enough chunks for all workers. Changing it changes the rows of a seed."""
_MOST_COLUMNS = 1_000_000
"""Bounds a task's memory, since a chunk holds at least one whole row."""
_LARGEST_SEED = 2**62
"""Keeps a seed within a 64-bit integer."""


def _regression(n_rows: int, n_columns: int, noise: float, rng: np.random.Generator) -> Array:
    """Columns are noisy, saturating sensors of a few hidden factors, which decide the target."""
    n_factors = min(_FACTORS, n_columns)
    factors = rng.standard_normal((n_rows, n_factors), dtype=np.float32)
    sensors = np.random.default_rng(n_columns).normal(0, _SENSOR_WEIGHT_STD, (n_factors, n_columns))
    X = np.tanh(factors @ sensors.astype(np.float32))
    X += _SENSOR_NOISE * rng.standard_normal(X.shape, dtype=np.float32)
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
    """A kind of synthetic data. `classes` is None for a regression.

    `draw(n_rows, n_columns, noise, rng)` gives float32 of shape (n_rows, n_columns + 1), whose last
    column is the target.
    """

    draw: Callable[[int, int, float, np.random.Generator], Array]
    default_columns: int
    least_columns: int
    classes: tuple[int, ...] | None


PROBLEMS = {
    "regression": Problem(_regression, default_columns=16, least_columns=1, classes=None),
    "checkerboard": Problem(_checkerboard, default_columns=2, least_columns=2, classes=(0, 1)),
    "spirals": Problem(_spirals, default_columns=2, least_columns=2, classes=(0, 1)),
}


def _check_range(name: str, value: int, *, least: int, most: int) -> None:
    if not least <= value <= most:
        raise UserError(f"{name} must be from {least:,} to {most:,}, not {value:,}.")


@dataclass(frozen=True)
class Synthetic:
    """A synthetic dataset, which these values alone determine.

    `labels` is the number of labelled rows. With None, every row has a label.
    """

    kind: str
    rows: int
    columns: int | None = None
    labels: int | None = None
    noise: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in PROBLEMS:
            raise UserError(unknown("kind of data", self.kind, PROBLEMS))
        least_columns = PROBLEMS[self.kind].least_columns
        _check_range("rows", self.rows, least=1, most=MOST_ROWS)
        _check_range("columns", self.n_columns, least=least_columns, most=_MOST_COLUMNS)
        _check_range("labels", self.n_labels, least=0, most=self.rows)
        _check_range("seed", self.seed, least=0, most=_LARGEST_SEED)
        if not 0 <= self.noise < math.inf:
            raise UserError(f"noise must be a number of at least 0, not {self.noise}.")

    @property
    def n_columns(self) -> int:
        return PROBLEMS[self.kind].default_columns if self.columns is None else self.columns

    @property
    def n_labels(self) -> int:
        return self.rows if self.labels is None else self.labels

    @property
    def row_bytes(self) -> int:
        return np.dtype(np.float32).itemsize * self.n_columns

    @property
    def n_bytes(self) -> int:
        return self.rows * self.row_bytes

    @property
    def chunk_rows(self) -> int:
        return min(rows_per_chunk(self.row_bytes), _MOST_CHUNK_ROWS, self.rows)

    def write(self, output: Destination) -> None:
        """Generate the dataset at `output`, on the active cluster if there is one."""
        classes = PROBLEMS[self.kind].classes
        with writing(output) as store:
            X = store.add("X", (self.rows, self.n_columns), np.float32, self.chunk_rows)
            if classes:
                y = store.add_codes("y", self.rows, self.chunk_rows, list(classes))
            else:
                y = store.add("y", (self.rows,), np.float32, self.chunk_rows)
            n_chunks = (self.rows + self.chunk_rows - 1) // self.chunk_rows
            collect(_ChunkGenerator(self, X, y), n_chunks, "Generating")


@dataclass(frozen=True)
class _ChunkGenerator:
    """The task that draws one chunk, given its number, and writes it to `X` and `y`."""

    data: Synthetic
    X: ArrayWriter
    y: ArrayWriter

    def __call__(self, number: int) -> None:
        data = self.data
        problem = PROBLEMS[data.kind]
        first = number * data.chunk_rows
        stop = min(first + data.chunk_rows, data.rows)
        rng = np.random.default_rng([data.seed, number])
        table = problem.draw(stop - first, data.n_columns, data.noise, rng)
        chosen = stratified_rows(
            first, stop, n_rows=data.rows, n_chosen=data.n_labels, seed=data.seed
        )
        labelled = chosen - first
        y = np.full(len(table), -1 if problem.classes else np.nan, np.float32)
        y[labelled] = table[labelled, -1]
        self.X.write(first, table[:, :-1])
        self.y.write(first, y.astype(np.int32) if problem.classes else y)
