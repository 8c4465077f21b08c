"""Cross-fitting: predicting each row by a model fitted without it, and summing the predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dxnv.inference.prediction_powered import Sums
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
class Summed:
    """The `Sums` of the labelled rows and of the others.

    Classes are one-hot. `n_unknown` counts labels of classes that the model does not know, and
    `n_missing` the features' missing values.
    """

    labelled: Sums
    unlabelled: Sums
    n_unknown: int
    n_missing: int


@dataclass(frozen=True)
class SumPass:
    """The pass that sums the valid rows, whose `areas` follow from their global numbers.

    A regressor has no `classes`.
    """

    cross_fitted: CrossFitted
    classes: Array | None
    areas: Callable[[Array], Array]

    def block(self, block: Block) -> Summed:
        block = block.with_valid_labels()
        values, n_unknown = block.labels.values, 0
        if self.classes is not None:
            values = class_codes(self.classes, values)
            n_unknown = int(np.sum(values < 0))
        valid_rows = block.X if block.valid is None else block.X[block.valid]
        return Summed(
            labelled=self._sums(block, block.labels.positions, values),
            unlabelled=self._sums(block, block.unlabelled_positions()),
            n_unknown=n_unknown,
            n_missing=count_beyond(valid_rows, np.inf),
        )

    def _sums(self, block: Block, positions: Array, values: Array | None = None) -> Sums:
        """The sums of some rows, whose labels are any `values`, or classes with those codes."""
        n_outputs = self.cross_fitted.n_outputs
        sums = Sums.zero(n_outputs)
        for span in batches(len(positions), n_outputs):
            rows = positions[span]
            labels = None if values is None else values[span].reshape(len(rows), -1)
            if labels is not None and self.classes is not None:
                labels = labels == np.arange(n_outputs)
            predictions = self.cross_fitted(block.X[rows], block.first + rows)
            sums += Sums.of(self.areas(block.first + rows), predictions, labels)
        return sums

    def merge(self, parts: Sequence[Summed]) -> Summed:
        zero = Sums.zero(self.cross_fitted.n_outputs)
        return Summed(
            labelled=sum((part.labelled for part in parts), zero),
            unlabelled=sum((part.unlabelled for part in parts), zero),
            n_unknown=sum(part.n_unknown for part in parts),
            n_missing=sum(part.n_missing for part in parts),
        )
