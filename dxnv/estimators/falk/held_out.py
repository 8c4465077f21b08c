"""Training local models of either kind, and their held-out scores for the validation rows.

The fitted model keeps those rows. Ridge regression has their leave-one-out scores in closed form,
and SVMs are trained once more without them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.estimators.falk.local_ridge import train_ridges
from dxnv.estimators.falk.partition import CellPlan, as_bytes, points_of, take_examples
from dxnv.estimators.falk.svm import LocalSVMs, Routes
from dxnv.estimators.falk.svm_training import (
    Questions,
    SVMSettings,
    TrainedBatch,
    UntrainedModels,
    train,
)
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.splits import dealt_folds

_LEAST_FOLDS = 5
"""A fold holds out at most `1 / _LEAST_FOLDS` of all the labelled rows."""
_NO_WEIGHT = np.finfo(np.float32).tiny
"""A held-out row's weight. It is not 0, as the solver needs weight even if all are held out."""


@dataclass(frozen=True)
class ValidationRows:
    """A uniform sample of the examples, with each one's cell and fold.

    SVMs are trained without one fold at a time.
    """

    examples: Array
    cells: Array
    folds: Array
    n_scores: int

    @classmethod
    def of(cls, sample: Sample, plan: CellPlan) -> Self:
        assert sample.y is not None
        assert sample.weights is not None
        examples = plan.examples(sample.X, sample.y, sample.weights)
        cells = plan.partition.cells_of(points_of(examples))
        n_folds = math.ceil(_LEAST_FOLDS * len(sample) / plan.n_rows)
        return cls(examples, cells, dealt_folds(sample, n_folds), plan.n_scores)

    def in_order(self, by_cell: Sequence[Array | None]) -> Array:
        """Gather the scores from each cell into the order of these rows, (n_rows, n_scores)."""
        scores = np.empty((len(self.cells), self.n_scores))
        for number in np.unique(self.cells):
            scores[self.cells == number] = by_cell[number]
        return scores

    def in_cell(self, number: int) -> Self:
        rows = np.flatnonzero(self.cells == number)
        examples = take_examples(self.examples, rows)
        return type(self)(examples, self.cells[rows], self.folds[rows], self.n_scores)

    def questions(self, own: Array, routes: Routes) -> Questions:
        """Pair each row with every model that it is routed to. `own` has its cell's examples."""
        n_asked = routes.models.shape[1]
        return Questions(
            points=points_of(self.examples).repeat(n_asked, axis=0),
            rows=_positions(self.examples, own).repeat(n_asked),
            folds=self.folds.repeat(n_asked),
            models=routes.models.ravel(),
            n_scores=self.n_scores,
        )


def _positions(wanted: Array, examples: Array) -> Array:
    """The position of each `wanted` example in `examples`, or -1 if it was dropped as a copy."""

    def keys(records: Array) -> Array:
        return as_bytes(np.hstack([records["point"], records["targets"]], dtype=np.float32))

    distinct, numbers = np.unique(keys(wanted), return_inverse=True)
    offered = keys(examples)
    at = np.minimum(np.searchsorted(distinct, offered), len(distinct) - 1)
    found = np.flatnonzero(distinct[at] == offered)
    positions = np.full(len(distinct), -1)
    positions[at[found]] = found
    return positions[numbers]


def train_models(
    settings: SVMSettings,
    examples: Array,
    *,
    centres: Array,
    neighbourhoods: Array,
    questions: Questions | None = None,
) -> TrainedBatch:
    """Train a local model on each neighbourhood, and answer the `questions` for those models.

    `examples` are records of `CellPlan.record`. `centres` is (n_models, n_columns), and
    `neighbourhoods` is (n_models, size), of positions in `examples`.
    """
    models = UntrainedModels.of(settings, examples, centres, neighbourhoods)
    if settings.is_ridge:
        batch = train_ridges(settings, examples, models, questions)
    else:
        batch = train(settings, examples, models)
    if questions is None:
        return batch

    is_asked = (questions.models >= 0) & (questions.models < len(centres))
    held_out = np.full((len(is_asked), questions.n_scores), np.nan)

    def answer(svms: LocalSVMs, asked: Array, by: Array) -> None:
        routes = Routes(by[:, None], np.ones((len(asked), 1)))
        held_out[asked] = svms.scores(
            questions.points[asked], routes, points_of(examples), settings, questions.n_scores
        )

    if batch.held_out is not None:
        # For a row outside its neighbourhood, a model's ordinary score is already held out.
        answer(batch.svms, np.flatnonzero(is_asked), by=questions.models[is_asked])
        return batch._replace(held_out=np.where(np.isnan(batch.held_out), held_out, batch.held_out))
    for fold in np.unique(questions.folds[is_asked]):
        in_fold = questions.folds == fold
        others = examples.copy()
        others["weight"][questions.rows[in_fold & (questions.rows >= 0)]] = _NO_WEIGHT
        asked = np.flatnonzero(in_fold & is_asked)
        needed, numbers = np.unique(questions.models[asked], return_inverse=True)
        answer(train(settings, others, models.take(needed)).svms, asked, by=numbers)
    return batch._replace(held_out=held_out)
