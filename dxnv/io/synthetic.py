"""Writing synthetic datasets of any size, a chunk to a task."""

import math
from dataclasses import dataclass

import numpy as np

from dxnv._spelling import unknown
from dxnv.engine.execution import collect
from dxnv.numerics.randomness import spread_rows
from dxnv.numerics.synthetic import PROBLEMS
from dxnv.storage.outputs import Output
from dxnv.storage.writers import ArrayWriter, rows_per_chunk, writing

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

    def write(self, output: Output) -> None:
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
