"""The tasks of a FaLK fit, as callables that workers can run without scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from dxnv.estimators.falk.cover import CellIndex, CoveredCell
from dxnv.estimators.falk.held_out import ValidationRows
from dxnv.estimators.falk.partition import points_of
from dxnv.estimators.falk.routing import Cell
from dxnv.estimators.falk.svm_training import Questions, SVMSettings, TrainedBatch
from dxnv.estimators.falk.trials import Candidate, Trial, Validated, draw_trials
from dxnv.numerics.matrices import Array


class Probes(NamedTuple):
    """Sampled points of one cell, (n_probes, n_columns), around which trials may be drawn."""

    cell_number: int
    points: Array


@dataclass(frozen=True)
class TrialDrawing:
    """A task for each entry of `probes`, which draws the trials in that cell."""

    cell_index: CellIndex
    probes: Sequence[Probes]
    sizes: Sequence[int]
    n_inner: int
    n_wanted_per_cell: int
    classification: bool

    def __call__(self, at: int) -> list[Trial]:
        probes = self.probes[at]
        return draw_trials(
            self.cell_index.with_halo(probes.cell_number, max(self.sizes)).examples,
            probes.points,
            sizes=self.sizes,
            n_inner=self.n_inner,
            n_wanted=self.n_wanted_per_cell,
            classification=self.classification,
        )


@dataclass(frozen=True)
class TrialScoring:
    """A task for each trial, which gives its held-out scores under each candidate."""

    trials: Sequence[Trial]
    first_settings: SVMSettings
    candidates: Sequence[Candidate]
    n_scores: int

    def __call__(self, at: int) -> list[Validated]:
        return [
            self.trials[at].validate(
                candidate.applied_to(self.first_settings), candidate.n_neighbours, self.n_scores
            )
            for candidate in self.candidates
        ]


@dataclass(frozen=True)
class TrainedCell:
    """What training one cell sends back."""

    cell: Cell | None  # None if it went to a store
    n_models: int
    n_unconverged: int  # machines that stopped short of the optimum
    held_out: Array | None  # (n_rows, n_scores), for any validation rows in the cell


class _Prepared(NamedTuple):
    """A covered cell; and for any validation rows in it, their routes as questions and weights."""

    covered: CoveredCell
    questions: Questions | None = None
    weights: Array | None = None  # (n_rows, n_asked)


@dataclass(frozen=True)
class CellTraining:
    """A job for each cell, for `in_batches`: cover it, train its models, and assemble them."""

    cell_index: CellIndex
    settings: SVMSettings
    n_neighbours: int
    coverage: float
    routing: str
    validation: ValidationRows | None
    write: Callable[[int, Cell], object] | None  # stores a cell, which is then not sent back

    def prepare(self, number: int) -> _Prepared:
        covered = self.cell_index.covered(number, self.n_neighbours, self.coverage)
        if self.validation is None or number not in self.validation.cells:
            return _Prepared(covered)
        validation = self.validation.in_cell(number)
        routes = covered.route(points_of(validation.examples), self.routing)
        questions = validation.questions(covered.examples[: covered.n_own], routes)
        return _Prepared(covered, questions, routes.weights)

    def work(self, prepared: _Prepared, batch: int, n_batches: int) -> TrainedBatch | None:
        return prepared.covered.train(self.settings, batch, n_batches, prepared.questions)

    def finish(
        self, number: int, prepared: _Prepared, results: Sequence[TrainedBatch | None]
    ) -> TrainedCell:
        batches = [batch for batch in results if batch is not None]
        cell = prepared.covered.assemble([batch.svms for batch in batches], self.routing)
        if self.write:
            self.write(number, cell)
        held_out = None
        if prepared.weights is not None:
            # One batch answers each question, and the others have NaN for it.
            answers = reduce(np.fmax, [one.held_out for one in batches if one.held_out is not None])
            by_row = answers.reshape(*prepared.weights.shape, -1)
            held_out = np.einsum("ij,ijk->ik", prepared.weights, by_row)
        return TrainedCell(
            cell=None if self.write else cell,
            n_models=len(cell.centres),
            n_unconverged=sum(batch.n_unconverged for batch in batches),
            held_out=held_out,
        )
