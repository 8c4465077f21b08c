"""The scoring pass, and the mergeable sums that metrics are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.inference.block_prediction import Answered
from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.survey.sampling import Sample, smallest_keys
from dxnv.numerics.targets import ClassCounts, class_codes

RANKED_VALUES = 2_000_000
"""The most probabilities sampled for ROC AUC and average precision, which need all at once."""


@dataclass(frozen=True)
class Errors:
    """A regressor's weighted error sums. Each array has a value for each target.

    `weight` is the rows' total weight, `mean` that of `y`, and `variation` the total sum of squares
    about it. `squared` and `absolute` sum the errors.
    """

    weight: float
    mean: Array
    variation: Array
    squared: Array
    absolute: Array

    @classmethod
    def of(cls, labels: Labels, predictions: Array) -> "Errors":
        """The sums for `predictions`, which have a row for each of the `labels`."""
        y = labels.values.reshape(len(labels), -1)
        weights = labels.weights
        predictions = predictions.reshape(len(labels), -1)
        if y.shape != predictions.shape:
            raise UserError(
                f"y has {y.shape[1]} targets, but the model predicts {predictions.shape[1]}."
            )
        # Averaging about the first value keeps a constant target's variation exactly 0.
        mean = y[0] + np.average(y - y[0], axis=0, weights=weights)
        errors = y - predictions
        return cls(
            weight=weights.sum(),
            mean=mean,
            variation=weights @ (y - mean) ** 2,
            squared=weights @ errors**2,
            absolute=weights @ np.abs(errors),
        )

    @classmethod
    def merge(cls, parts: Sequence["Errors"]) -> "Errors":
        weights = np.array([part.weight for part in parts])
        means = np.array([part.mean for part in parts])
        mean = means[0] + np.average(means - means[0], axis=0, weights=weights)
        between = weights @ (means - mean) ** 2
        return cls(
            weight=weights.sum(),
            mean=mean,
            variation=between + np.sum([part.variation for part in parts], axis=0),
            squared=np.sum([part.squared for part in parts], axis=0),
            absolute=np.sum([part.absolute for part in parts], axis=0),
        )


@dataclass(frozen=True)
class Hits:
    """A classifier's weighted counts: of each true class, and of its correctly predicted rows.

    `ranked` samples the rows for ranking metrics: its `X` holds their probabilities, and its `y`
    their true codes.
    """

    classes: ClassCounts
    correct: ClassCounts
    ranked: Sample

    @classmethod
    def of(cls, labels: Labels, classes: Array, probabilities: Array, first: int = 0) -> "Hits":
        """The counts for `probabilities` (labels x classes), in a block that starts at `first`."""
        codes = class_codes(classes, labels.values)
        hit_weights = np.where(codes == probabilities.argmax(axis=1), labels.weights, 0)
        keys = row_keys(first + labels.positions, 0)
        all_rows = Sample(keys, X=probabilities, y=codes, weights=labels.weights)
        return cls(
            classes=ClassCounts.of(labels),
            correct=ClassCounts.of(replace(labels, weights=hit_weights)),
            ranked=all_rows.take(smallest_keys(keys, RANKED_VALUES // len(classes))),
        )

    @classmethod
    def merge(cls, parts: Sequence["Hits"]) -> "Hits":
        size = RANKED_VALUES // parts[0].ranked.X.shape[1]
        return cls(
            classes=ClassCounts.merge([part.classes for part in parts]),
            correct=ClassCounts.merge([part.correct for part in parts]),
            ranked=Sample.merge([part.ranked for part in parts], size),
        )


@dataclass(frozen=True)
class Tally:
    """The result of the scoring pass over `n_rows` labelled rows. Without any, `outcome` is None.

    `n_missing` counts the NaN in them.
    """

    n_rows: int
    n_missing: int
    outcome: Errors | Hits | None


@dataclass(frozen=True)
class ScorePass:
    """The steps that sum the errors, or the correct predictions, of each block's labelled rows.

    A regressor has no `classes`. Rows whose fingerprints are in `skipped` are left out.
    """

    classes: Array | None
    skipped: Array | None = None

    @property
    def output(self) -> str:
        """The name of the model's output that is scored."""
        return "prediction" if self.classes is None else "probability"

    def select(self, block: Block) -> Array:
        positions = block.labels.positions
        if self.skipped is None:
            return positions
        return positions[~np.isin(fingerprints(block.X[positions]), self.skipped)]

    def block(self, answered: Answered) -> Tally:
        block, outputs = answered.block, answered.answers[self.output]
        labels = block.labels
        if answered.positions is not None:
            labels = labels.take(np.searchsorted(labels.positions, answered.positions))
        tally = Tally(len(labels), answered.n_missing, outcome=None)
        if not len(labels):
            return tally
        if self.classes is None:
            return replace(tally, outcome=Errors.of(labels, outputs))
        return replace(tally, outcome=Hits.of(labels, self.classes, outputs, first=block.first))

    def merge(self, parts: Sequence[Tally]) -> Tally:
        # They are all `Errors` or all `Hits`.
        outcomes: list[Any] = [part.outcome for part in parts if part.outcome]
        return Tally(
            n_rows=sum(part.n_rows for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            outcome=type(outcomes[0]).merge(outcomes) if outcomes else None,
        )
