"""Mergeable summaries of predictions against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.numerics.bases import batches
from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.matrices import Array
from dxnv.numerics.predictors import Predictor, Regression
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.sampling import Sample, lowest
from dxnv.numerics.targets import ClassCounts, class_codes

RANKED_VALUES = 2_000_000
"""Ranking scores need all their rows at once, so they use a sample of this many probabilities."""


@dataclass(frozen=True)
class Errors:
    """Weighted sums for each target. `variation` is about the targets' own mean."""

    weight: float
    mean: Array
    variation: Array
    squared: Array
    absolute: Array

    @classmethod
    def of(cls, labels: Labels, predictions: Array) -> "Errors":
        y, weights = labels.values.reshape(len(labels), -1), labels.weights
        predictions = predictions.reshape(len(labels), -1)
        if y.shape != predictions.shape:
            raise ValueError(
                f"y has {y.shape[1]} targets, but the model predicts {predictions.shape[1]}."
            )
        mean, errors = y[0] + np.average(y - y[0], axis=0, weights=weights), y - predictions
        variation = weights @ (y - mean) ** 2
        return cls(weights.sum(), mean, variation, weights @ errors**2, weights @ np.abs(errors))

    @classmethod
    def merge(cls, parts: Sequence["Errors"]) -> "Errors":
        weights = np.array([part.weight for part in parts])
        means = np.array([part.mean for part in parts])
        mean = means[0] + np.average(means - means[0], axis=0, weights=weights)
        return cls(
            weights.sum(),
            mean,
            weights @ (means - mean) ** 2 + np.sum([part.variation for part in parts], axis=0),
            np.sum([part.squared for part in parts], axis=0),
            np.sum([part.absolute for part in parts], axis=0),
        )


@dataclass(frozen=True)
class Hits:
    """The weight of each true class, and of its rows that were predicted correctly.

    `ranked` samples the rows: its `X` holds their probabilities, and its `y` their true codes.
    """

    classes: ClassCounts
    correct: ClassCounts
    ranked: Sample

    @classmethod
    def of(cls, labels: Labels, classes: Array, probabilities: Array, first: int = 0) -> "Hits":
        codes = class_codes(classes, labels.values)
        hit_weights = labels.weights * (codes == probabilities.argmax(axis=1))
        keys = row_keys(first + labels.positions, 0)
        ranked = Sample(keys, probabilities, codes, labels.weights)
        return cls(
            ClassCounts.of(labels),
            ClassCounts.of(Labels(labels.positions, labels.values, hit_weights)),
            ranked.take(lowest(keys, RANKED_VALUES // len(classes))),
        )

    @classmethod
    def merge(cls, parts: Sequence["Hits"]) -> "Hits":
        size = RANKED_VALUES // parts[0].ranked.X.shape[1]
        return cls(
            ClassCounts.merge([part.classes for part in parts]),
            ClassCounts.merge([part.correct for part in parts]),
            Sample.merge([part.ranked for part in parts], size),
        )


@dataclass(frozen=True)
class Tally:
    """`n_recognised` counts the rows that match a fingerprint of the model's training rows."""

    n_rows: int
    n_recognised: int
    outcome: Errors | Hits | None


@dataclass(frozen=True)
class ScorePass:
    """The block and merge steps of scoring. Only labelled rows are predicted."""

    predictor: Predictor
    dtype: Any
    known: Array | None = None

    def block(self, block: Block) -> Tally:
        tally = Tally(0, 0, None)
        width = block.X.shape[1] if isinstance(block.X, np.ndarray) else 1
        for span in batches(len(block.labels), width + self.predictor.expansion.n_outputs):
            labels = block.labels
            labels = Labels(labels.positions[span], labels.values[span], labels.weights[span])
            X = block.X[labels.positions]
            outcome: Errors | Hits
            if isinstance(self.predictor, Regression):
                outcome = Errors.of(labels, self.predictor.predict(X, self.dtype))
            else:
                probabilities = self.predictor.probabilities(X, self.dtype)
                outcome = Hits.of(labels, self.predictor.classes, probabilities, block.first)
            recognised = 0 if self.known is None else np.isin(fingerprints(X), self.known).sum()
            tally = self.merge([tally, Tally(len(labels), int(recognised), outcome)])
        return tally

    def merge(self, parts: Sequence[Tally]) -> Tally:
        outcomes: list[Any] = [part.outcome for part in parts if part.outcome]
        return Tally(
            sum(part.n_rows for part in parts),
            sum(part.n_recognised for part in parts),
            type(outcomes[0]).merge(outcomes) if outcomes else None,
        )
