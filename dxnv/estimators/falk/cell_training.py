"""The last step of a FaLK fit: training every cell's local models, into memory or a store."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from dxnv.engine.execution import in_batches
from dxnv.estimators.falk.cell_store import StoredCells
from dxnv.estimators.falk.cover import CellIndex, CoveredCell
from dxnv.estimators.falk.held_out import ValidationRows
from dxnv.estimators.falk.partition import points_of
from dxnv.estimators.falk.routing import Cell, Cells, HeldCells
from dxnv.estimators.falk.svm_training import Questions, SVMSettings, TrainedBatch
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing


@dataclass(frozen=True)
class TrainedCell:
    """The result of training one cell."""

    cell: Cell | None  # None if it went to a store
    n_models: int
    n_unconverged: int  # machines that stopped short of the optimum
    held_out: Array | None  # (n_rows, n_scores), for any validation rows in the cell


class _Prepared(NamedTuple):
    """A covered cell, with the questions and routing weights of any validation rows in it."""

    covered: CoveredCell
    questions: Questions | None = None
    weights: Array | None = None  # (n_rows, n_asked)


def _discard(number: int, cell: Cell) -> None:
    pass


@dataclass(frozen=True)
class CellTraining:
    """A job for each cell, for `in_batches`: cover it, train its models, and assemble them."""

    cell_index: CellIndex
    settings: SVMSettings
    n_neighbours: int
    coverage: float
    routing: str
    validation: ValidationRows | None
    write: Callable[[int, Cell], object] | None = None  # stores a cell in place of sending it back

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

    def held_out(self, *, in_process: bool) -> list[Array | None]:
        """Each cell's scores for its validation rows, from models that are not kept."""
        job = replace(self, write=_discard)
        trained = in_batches(job, len(self.cell_index), "Choosing settings", in_process=in_process)
        return [one.held_out for one in trained]

    def run(self, folder: str | None, *, in_process: bool) -> tuple[Cells, list[TrainedCell]]:
        """Train every cell, into a new store inside `folder`, or without one into memory."""
        n_cells = len(self.cell_index)

        def train(job: CellTraining) -> list[TrainedCell]:
            return in_batches(job, n_cells, "Training local models", in_process=in_process)

        if not folder:
            trained = train(self)
            return HeldCells(tuple(one.cell for one in trained if one.cell is not None)), trained

        token = secrets.token_hex(8)
        output = Destination.claim(child(folder, f"cells-{token}.zarr"), "cells", overwrite=False)
        with writing(output) as writer:
            staged = StoredCells(writer.location, "cell", n_cells, token)
            writer.expect(staged.names)
            trained = train(replace(self, write=staged.write))
        return replace(staged, location=output.location), trained
