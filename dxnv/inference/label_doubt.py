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
from dxnv.numerics.survey.sampling import Sample, smallest_keys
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


def class_evidence(sample: Sample, classes: Array) -> Array:
    """For each class, from 0 to 1, how much it means that a fold's model rejects one of its labels.

    A class's only label, or only plot, is rejected whether it is right or not. Each further one
    halves the chance that the model fails to know the class.
    """
    assert sample.y is not None
    units = np.arange(len(sample)) if sample.groups is None else sample.groups
    pairs = np.unique(np.c_[class_codes(classes, sample.y), units], axis=0)
    return np.asarray(1 - 0.5 ** (np.bincount(pairs[:, 0], minlength=len(classes)) - 1.0))


@dataclass(frozen=True)
class Doubter:
    """Scores how doubtful each label is, given a held-out prediction.

    For a class, the doubt is 1 minus its predicted probability, times the `evidence` that the model
    has of that class. For a real value, it is the absolute error over `typical_errors`, and with
    several targets the largest such ratio.
    """

    classes: Array | None
    typical_errors: Array | None = None
    evidence: Array | None = None

    @classmethod
    def of(
        cls, labels: Array, predictions: Array, classes: Array | None, evidence: Array | None
    ) -> Self:
        """The doubter whose typical errors are the mean absolute errors of `predictions`."""
        if classes is not None:
            return cls(classes, evidence=np.ones(len(classes)) if evidence is None else evidence)
        errors = np.abs(labels - predictions.reshape(labels.shape)).mean(axis=0)
        return cls(None, np.where(errors > 0, errors, 1.0))

    def __call__(self, numbers: Array, labels: Array, predictions: Array) -> Review:
        """The review of some rows, from their predicted values or probabilities."""
        if self.classes is None:
            errors = np.abs(labels - predictions.reshape(labels.shape)) / self.typical_errors
            doubts = errors if errors.ndim == 1 else errors.max(axis=1)
            return Review(numbers, labels, predictions, doubts)
        codes = class_codes(self.classes, labels)
        assert self.evidence is not None
        doubts = (1 - predictions[np.arange(len(codes)), codes]) * self.evidence[codes]
        # Of a class that it was never given, a model knows nothing.
        return Review(numbers, labels, predictions.argmax(axis=1), np.where(codes < 0, 0, doubts))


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
