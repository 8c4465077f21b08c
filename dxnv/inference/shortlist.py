"""The pass that shortlists rows by a model: those predicted highest or lowest, or least sure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError, matches, unknown
from dxnv.inference.block_prediction import Answered, Answers
from dxnv.inference.predictors import Classification, Predictor, Router, router_of
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.randomness import fingerprints, first_copies, row_keys
from dxnv.numerics.spellings import class_names
from dxnv.numerics.survey.sampling import Gathered, GatherPass, Sample, smallest_keys

LEARN = "learn"
_GOALS = (LEARN, "max", "min")
_LEAST_UNCERTAINTY = 1e-12
"""Keeps every row's chance of being drawn above zero."""


def check_goal(goal: Any, label: Any, *, is_classifier: bool) -> None:
    """Refuse a `goal`, with any class `label`, that such a model cannot seek."""
    if goal not in _GOALS:
        raise UserError(unknown("goal", str(goal), _GOALS))
    if label is not None and not is_classifier:
        raise UserError(
            f"Seeking the class {label!r} needs a classifier, and this model is a regressor. Its "
            "goal may be 'max' or 'min'."
        )
    if label is None and is_classifier and goal != LEARN:
        raise UserError(
            "A classifier ranks rows by the probability of one class. Name that with --class "
            "(label=, or in a pipeline the key class)."
        )


@dataclass(frozen=True)
class Goal:
    """The ranking of a shortlist: the highest values first, or the lowest.

    The value is the prediction, or the probability of the class with this `code`.
    """

    is_highest: bool
    code: int | None = None

    @classmethod
    def of(cls, predictor: Predictor, goal: Any, label: Any) -> Self | None:
        """Parse a user's `goal` and class `label`. None is "learn"; a class alone is "max"."""
        check_goal(goal, label, is_classifier=isinstance(predictor, Classification))
        if goal == LEARN and label is None:
            return None
        if isinstance(predictor, Classification):
            return cls(goal != "min", _class_code(predictor.classes, label))
        if (n_targets := predictor.expansion.n_outputs) > 1:
            raise UserError(
                f"The goal {goal!r} needs one target, and this model has {n_targets}. Fit a model "
                "to the one that matters, or to a score that combines them."
            )
        return cls(goal == "max")

    def values(self, predictor: Predictor, X: Matrix, dtype: DTypeLike) -> Array:
        """Each row's value, (n_rows,). It may pass a target's limit, where predictions tie."""
        if not isinstance(predictor, Classification):
            return predictor.outputs(X, dtype)[1][:, 0]
        values = np.empty(X.shape[0])
        for span in batches(X.shape[0], len(predictor.classes)):
            values[span] = predictor.probabilities(X[span], dtype)[:, self.code]
        return values

    def keys(self, values: Array) -> Array:
        """Sort keys for these `values`, with the best smallest."""
        return -values if self.is_highest else values


def _class_code(classes: Array, label: Any) -> int:
    """The position of `label` among `classes`. It may be given as text, as on a command line."""
    names = class_names(classes)
    if label in names:
        return names.index(label)
    texts = [str(name) for name in names]
    (found,) = matches([str(label)], texts)
    if len(found) != 1:
        raise UserError(unknown("class", str(label), texts))
    return found[0]


def margin_uncertainty(predictor: Predictor, X: Matrix, dtype: DTypeLike) -> Array:
    """Each row's second-highest class probability over its highest. For a regressor, all ones."""
    uncertainties = np.ones(X.shape[0])
    if isinstance(predictor, Classification):
        for span in batches(X.shape[0], len(predictor.classes)):
            uncertainties[span] = np.exp(-predictor.margins(X[span], dtype))
    return np.maximum(uncertainties, _LEAST_UNCERTAINTY)


@dataclass(frozen=True)
class Shortlist:
    """The result of `ShortlistPass`: the chosen `rows`, best first, with counts and samples.

    Rows that were drawn by their uncertainties have those as their weights.
    """

    rows: Sample
    n_labelled: int
    n_unlabelled: int
    n_missing: int
    gathered: Gathered | None


@dataclass(frozen=True)
class ShortlistPass:
    """The pass that finds the `size` valid, unlabelled rows that best meet a `goal`.

    Without a goal, it draws them at random in proportion to their margin uncertainty. It skips rows
    whose fingerprints are in `skipped`, and with `is_distinct` any later copies of a row. A
    `gathering` pass, if given, runs on the same blocks.
    """

    predictor: Predictor
    goal: Goal | None
    size: int
    dtype: DTypeLike
    seed: int = 0
    skipped: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    is_distinct: bool = False
    gathering: GatherPass | None = None

    @property
    def router(self) -> Router | None:
        return router_of(self.predictor)

    def __call__(self, X: Matrix) -> Answers:
        """The values that rank the rows."""
        measure = self.goal.values if self.goal else margin_uncertainty
        return {"values": measure(self.predictor, X, self.dtype)}

    def block(self, answered: Answered) -> Shortlist:
        block, positions, values = answered.block, answered.positions, answered.answers["values"]
        positions = np.arange(len(block)) if positions is None else positions
        numbers = block.first + positions
        # Only the best rows are copied, and until then their positions stand for them.
        if self.goal:
            rows = Sample(self.goal.keys(values), positions, numbers=numbers)
        else:
            # Weighted sampling without replacement, by the keys of Efraimidis and Spirakis (2006).
            keys = -np.log1p(-row_keys(numbers, self.seed)) / values
            rows = Sample(keys, positions, weights=values, numbers=numbers)
        return Shortlist(
            rows=self._best(rows, block.X),
            n_labelled=len(block.labels),
            n_unlabelled=len(values),
            n_missing=answered.n_missing,
            gathered=self.gathering.block(block) if self.gathering else None,
        )

    def merge(self, parts: Sequence[Shortlist]) -> Shortlist:
        n_rows = sum(len(part.rows) for part in parts) if self.is_distinct else self.size
        gathered = [part.gathered for part in parts if part.gathered]
        rows = Sample.merge([part.rows for part in parts], n_rows)
        if self.is_distinct:
            rows = rows.take(first_copies(rows.X)[: self.size])
        return Shortlist(
            rows=rows,
            n_labelled=sum(part.n_labelled for part in parts),
            n_unlabelled=sum(part.n_unlabelled for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            gathered=self.gathering.merge(gathered) if self.gathering else None,
        )

    def _best(self, rows: Sample, X: Matrix) -> Sample:
        """The best `size` rows of `X` that are not skipped. Only the first few are hashed."""
        count = self.size
        while True:
            best = rows.take(smallest_keys(rows.keys, count))
            best = replace(best, X=X[best.X])
            if self.is_distinct:
                best = best.take(first_copies(best.X))
            if self.skipped.size:
                best = best.take(np.flatnonzero(~np.isin(fingerprints(best.X), self.skipped)))
            if len(best) >= self.size or count >= len(rows):
                return best.take(np.arange(min(len(best), self.size)))
            count *= 2
