"""Cross-fitting: predicting each row by a model fitted without it, and summing the predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dxnv.inference.predictors import Classification, Predictor
from dxnv.numerics.blocks import Block, count_beyond
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.splits import random_folds
from dxnv.numerics.targets import class_codes


@dataclass(frozen=True)
class FoldModel:
    """One fold's model, which predicts values or class probabilities.

    A classifier gives a probability for every class, and `has_class` marks the classes that it was
    trained on. If that was only one, `predictor` is None.
    """

    predictor: Predictor | None
    has_class: Array | None = None

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        if self.has_class is None:
            assert self.predictor is not None
            return self.predictor.predict(X, dtype)
        probabilities = np.zeros((X.shape[0], len(self.has_class)))
        if isinstance(self.predictor, Classification):
            probabilities[:, self.has_class] = self.predictor.probabilities(X, dtype)
        else:
            probabilities[:, self.has_class] = 1
        return probabilities


@dataclass(frozen=True)
class CrossFitted:
    """A model for each of the `random_folds` of `seed`, fitted without that fold's labels."""

    models: list[FoldModel]
    n_outputs: int
    seed: int
    dtype: DTypeLike

    def __call__(self, X: Matrix, numbers: Array) -> Array:
        """The predictions, (n_rows, n_outputs), for rows with these global `numbers`."""
        folds = random_folds(numbers, len(self.models), self.seed)
        predictions = np.empty((len(numbers), self.n_outputs))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            predictions[rows] = self.models[fold](X[rows], self.dtype).reshape(len(rows), -1)
        return predictions

    def variance(self, X: Matrix) -> Array:
        """The jackknife variance of the centred predictions, averaged over `X`, (n_outputs,)."""
        if not X.shape[0]:
            return np.zeros(self.n_outputs)
        outputs = np.array([model(X, self.dtype).reshape(X.shape[0], -1) for model in self.models])
        outputs -= outputs.mean(axis=1, keepdims=True)
        return np.asarray((len(self.models) - 1) * outputs.var(axis=0).mean(axis=0))


@dataclass(frozen=True)
class Sums:
    """The totals that prediction-powered inference needs. Each array is (n_outputs,).

    `all_predictions` sums over all rows, and `predictions` and `labels` over the labelled ones.
    Classes are one-hot. `n_unknown` counts labels of classes that the model does not know.
    """

    n_rows: int
    n_labelled: int
    n_unknown: int
    all_predictions: Array
    predictions: Array
    labels: Array
    n_missing: int


@dataclass(frozen=True)
class SumPass:
    """The pass that gives the `Sums` of the valid rows. A regressor has no `classes`."""

    cross_fitted: CrossFitted
    classes: Array | None

    def block(self, block: Block) -> Sums:
        block = block.with_valid_labels()
        labels, others = block.labels, block.unlabelled_positions()
        n_outputs, n_unknown = self.cross_fitted.n_outputs, 0
        if self.classes is None:
            label_sums = labels.values.reshape(len(labels), n_outputs).sum(axis=0)
        else:
            counts = np.bincount(class_codes(self.classes, labels.values) + 1, None, n_outputs + 1)
            n_unknown, label_sums = int(counts[0]), counts[1:]
        of_labelled = self._predicted_sums(block, labels.positions)
        return Sums(
            n_rows=len(labels) + len(others),
            n_labelled=len(labels),
            n_unknown=n_unknown,
            all_predictions=of_labelled + self._predicted_sums(block, others),
            predictions=of_labelled,
            labels=label_sums,
            n_missing=count_beyond(
                block.X if block.valid is None else block.X[block.valid], np.inf
            ),
        )

    def _predicted_sums(self, block: Block, positions: Array) -> Array:
        sums = np.zeros(self.cross_fitted.n_outputs)
        for span in batches(len(positions), len(sums)):
            rows = positions[span]
            sums += self.cross_fitted(block.X[rows], block.first + rows).sum(axis=0)
        return sums

    def merge(self, parts: Sequence[Sums]) -> Sums:
        return Sums(
            n_rows=sum(part.n_rows for part in parts),
            n_labelled=sum(part.n_labelled for part in parts),
            n_unknown=sum(part.n_unknown for part in parts),
            all_predictions=np.sum([part.all_predictions for part in parts], axis=0),
            predictions=np.sum([part.predictions for part in parts], axis=0),
            labels=np.sum([part.labels for part in parts], axis=0),
            n_missing=sum(part.n_missing for part in parts),
        )
