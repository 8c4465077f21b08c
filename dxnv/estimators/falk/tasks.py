"""The tasks of a FaLK fit, as callables that workers can run without scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dxnv.estimators.falk.cover import CellIndex, Covered
from dxnv.estimators.falk.routing import Cell
from dxnv.estimators.falk.svm import LocalSVMs, SVMSettings
from dxnv.estimators.falk.trials import Candidate, Trial
from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class Probing:
    """Draws trials in each of a few cells. `probes` pairs a cell's number with points in it."""

    cell_index: CellIndex
    probes: list[tuple[int, Array]]
    sizes: Sequence[int]
    inner: int
    wanted: int
    classes: bool

    def __call__(self, at: int) -> list[Trial]:
        number, points = self.probes[at]
        examples, _ = self.cell_index.surroundings(number, max(self.sizes))
        return Trial.draw(
            examples, points, self.sizes, self.inner, self.wanted, classes=self.classes
        )


@dataclass(frozen=True)
class Trying:
    """Scores one trial's inner rows under each candidate."""

    trials: Sequence[Trial]
    settings: SVMSettings
    candidates: Sequence[Candidate]
    n_scores: int

    def __call__(self, at: int) -> list[Array]:
        return [
            self.trials[at].scores(one.applied_to(self.settings), one.n_neighbours, self.n_scores)
            for one in self.candidates
        ]


@dataclass(frozen=True)
class Outcome:
    """`cell` is None if it was stored. `unfinished` counts machines that stopped short."""

    cell: Cell | None
    n_models: int
    unfinished: int


@dataclass(frozen=True)
class Training:
    """Covers a cell, trains its models in batches, and assembles them."""

    cell_index: CellIndex
    settings: SVMSettings
    n_neighbours: int
    coverage: float
    routing: str
    store: Callable[[int, Cell], object] | None

    def prepare(self, number: int) -> Covered:
        return self.cell_index.covered(number, self.n_neighbours, self.coverage)

    def work(self, covered: Covered, batch: int, n_batches: int) -> tuple[LocalSVMs, int] | None:
        return covered.train(self.settings, batch, n_batches)

    def finish(
        self, number: int, covered: Covered, results: Sequence[tuple[LocalSVMs, int] | None]
    ) -> Outcome:
        batches, unfinished = zip(*filter(None, results), strict=True)
        cell = covered.cell(batches, self.routing)
        if self.store:
            self.store(number, cell)
        return Outcome(None if self.store else cell, len(cell.radii), int(np.sum(unfinished)))
