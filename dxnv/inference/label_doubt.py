"""Finding likely label errors, by comparing each label with a held-out prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv.inference.cross_fitting import FoldModel
from dxnv.numerics.blocks import Block
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.survey.sampling import smallest_keys
from dxnv.numerics.targets import class_codes

MOST_REVIEWED = 10**6
"""The most rows in a review, since they are sorted in memory. The most doubtful are kept."""


@dataclass(frozen=True)
class Review:
    """Labelled rows with their held-out `predictions` and `doubts`, by global row `numbers`.

    A classifier's predictions are class codes.
    """

    numbers: Array
    labels: Array
    predictions: Array
    doubts: Array

    @classmethod
    def merge(cls, parts: Sequence["Review"]) -> Self:
        """The rows of all `parts`, the most doubtful first."""
        order = smallest_keys(-stack([part.doubts for part in parts]), MOST_REVIEWED)
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(stack(column)[order] for column in columns))


@dataclass(frozen=True)
class Doubter:
    """Scores how doubtful each label is, given a held-out prediction.

    For a class, the doubt is 1 minus its predicted probability. For a real value, it is the
    absolute error over `typical_errors`, and with several targets the largest such ratio.
    """

    classes: Array | None
    typical_errors: Array | None

    @classmethod
    def of(cls, labels: Array, predictions: Array, classes: Array | None) -> Self:
        """The doubter whose typical errors are the mean absolute errors of `predictions`."""
        if classes is not None:
            return cls(classes, None)
        errors = np.abs(labels - predictions.reshape(labels.shape)).mean(axis=0)
        return cls(None, np.where(errors > 0, errors, 1.0))

    def __call__(self, numbers: Array, labels: Array, predictions: Array) -> Review:
        """The review of some rows, from their predicted values or probabilities."""
        if self.classes is None:
            errors = np.abs(labels - predictions.reshape(labels.shape)) / self.typical_errors
            doubts = errors if errors.ndim == 1 else errors.max(axis=1)
            return Review(numbers, labels, predictions, doubts)
        codes = class_codes(self.classes, labels)
        of_given = np.where(codes < 0, 0, predictions[np.arange(len(codes)), codes])
        return Review(numbers, labels, predictions.argmax(axis=1), 1 - of_given)


@dataclass(frozen=True)
class ReviewPass:
    """The pass that reviews the labelled rows outside the sample that `model` was fitted to.

    That sample had the rows whose keys under `seed` are at most `last_key`.
    """

    model: FoldModel
    doubter: Doubter
    seed: int
    last_key: float
    dtype: DTypeLike

    def block(self, block: Block) -> list[Review]:
        labels = block.with_valid_labels().labels
        labels = labels.take(row_keys(block.first + labels.positions, self.seed) > self.last_key)
        n_outputs = 1 if self.doubter.classes is None else len(self.doubter.classes)
        reviews = []
        for span in batches(len(labels), n_outputs):
            rows = labels.positions[span]
            predictions = self.model(block.X[rows], self.dtype)
            reviews.append(self.doubter(block.first + rows, labels.values[span], predictions))
        return reviews

    def merge(self, parts: Sequence[list[Review]]) -> list[Review]:
        reviews = [review for part in parts for review in part]
        return [Review.merge(reviews)] if reviews else []
