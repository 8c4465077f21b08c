"""Stacking Auto's methods, and the members that it fits beside them, into one calibrated model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from dxnv.engine.memory import DataShape, MemoryEstimate, release_free_memory
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.auto.members import (
    MOST_INPUTS,
    MOST_KERNEL_VALUES,
    Member,
    column_members,
    isotropic_member,
)
from dxnv.estimators.calibration import (
    akaike_optimism,
    calibrated,
    class_softmax,
    classification,
    regression,
)
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.xnv import pruning
from dxnv.inference.predictors import Classification, Expansion, Predictor, Regression, Scorer
from dxnv.inference.probabilities import Softmax
from dxnv.inference.stacking import OnInputs, Stack, stack_weights
from dxnv.inference.uncertainty import HeldOut
from dxnv.numerics.matrices import Array, rows_holding
from dxnv.numerics.solvers.bandwidth import TUNING_ROWS, tuning_rows
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.solvers.penalised import loss_and_gradient
from dxnv.numerics.solvers.target_encoding import CodeSumPass, Encoder, find_encoders
from dxnv.numerics.survey.groups import count_groups
from dxnv.numerics.survey.sampling import Sample, Survey
from dxnv.numerics.survey.splits import Split, folds, has_few_groups, holdout, validation_size
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding

_FEWEST_LABELS = 20
"""With fewer labels, held-out errors say too little to stack by."""
_FEWEST_GROUPS = 5
"""Likewise with fewer groups, of which each fold needs one."""
_N_FOLDS = 5
_MOST_FOLDED_ROWS = 700
"""With more labels, one validation set replaces cross-validation."""
_MOST_VALUES = 2**21
"""Bounds the sampled rows times their stored values, inputs and outputs, and so the memory."""
_MOST_COLUMN_OUTPUTS = 32
"""The additive model and the Laplacian kernel take too long with more classes or targets."""
_MANY_COLUMNS = 100
"""Dense rows with this many continuous columns get the isotropic kernel."""
_MANY_OUTPUTS = 10
"""So do those with this many classes or targets."""
_FEWEST_WIDE_ROWS = 1300
"""The floor on its rows, however wide they are."""
_TOLERANCE_BESIDE_FALK = 0.03
"""FaLK takes most of a prediction's time, so pruning the others is worth less accuracy."""
_TITLE = "Stacking"


@dataclass(frozen=True)
class Stacking:
    """The labelled `sample` of a `survey`, and the positions in it that all methods held out."""

    survey: Survey
    sample: Sample
    held: Array
    coding: Coding

    @classmethod
    def of(cls, fits: Mapping[str, Fitted], survey: Survey, coding: Coding) -> Self | None:
        """None if the labels are too few to stack by."""
        sample = weighty(survey.labelled, coding)
        is_held = [
            np.isin(sample.numbers, one.held_out.numbers) for one in fits.values() if one.held_out
        ]
        held = np.flatnonzero(np.all(is_held, axis=0))
        if len(sample) < _FEWEST_LABELS or count_groups(sample) < _FEWEST_GROUPS or len(held) < 2:
            return None
        return cls(survey, sample, held, coding)

    def stacked(self, fits: Mapping[str, Fitted], rows: Rows) -> tuple[Fitted, dict[str, float]]:
        """The stacked model, with its leading method's attributes, and each member's weight."""
        report(_TITLE, 0, 1)
        members = [self._as_member(name, fitted) for name, fitted in fits.items()]
        for fit in partial(self._column_members, rows), self._isotropic_members:
            release_free_memory()
            members += fit()
        is_known = ~np.isnan([member.held_out[:, 0] for member in members]).any(axis=0)
        held = np.flatnonzero(is_known)
        examples = Examples.of(self.sample.take(held), self.coding)
        outputs = [member.held_out[held] for member in members]
        found = stack_weights(outputs, examples.targets, is_logistic=self._has_classes)
        weights = {member.name: float(one) for member, one in zip(members, found, strict=True)}
        fitted = fits[max(fits, key=weights.__getitem__)]

        kept = [member for member in members if weights[member.name]]
        if len(kept) > 1 or (kept and kept[0].name not in fits):
            held_out = HeldOut.of(examples, np.tensordot(found, outputs, 1))
            scorer = self._scorer(kept, found[found > 0], held_out)
            predictor = self._calibrated(scorer, held_out, held, fitted)
            fitted = replace(fitted, predictor=replace(predictor, extremes=self.survey.extremes))
        report(_TITLE, 1, 1)
        return fitted, weights

    @property
    def _has_classes(self) -> bool:
        return isinstance(self.coding, ClassCoding)

    def _as_member(self, name: str, fitted: Fitted) -> Member:
        """A method's model, as calibrated by itself."""
        predictor, held_out = fitted.predictor, fitted.held_out
        assert held_out
        outputs = np.full((len(self.sample), len(self.coding)), np.nan)
        places = pd.Index(held_out.numbers).get_indexer(self.sample.numbers[self.held])
        outputs[self.held] = held_out.outputs[places]
        member = Member(name, predictor.expansion, outputs, is_method=True)
        if isinstance(predictor, Classification):
            return _in_log_odds(member, Softmax(predictor.inverse_temperature, predictor.rescaling))
        assert isinstance(self.coding, RealCoding)
        scale = self.coding.scale
        return replace(member, slopes=1 / scale, intercept=-self.coding.mean / scale)

    def _others(self, test: Array) -> Array:
        """The positions of the rows that are neither in `test` nor related to one that is."""
        groups = np.arange(len(self.sample)) if self.sample.groups is None else self.sample.groups
        return np.flatnonzero(~np.isin(groups, groups[test]))

    def _column_members(self, rows: Rows) -> list[Member]:
        """They are cross-validated if the rows or groups are few, and else validated once."""
        sample, n_outputs = self.sample, len(self.coding)
        if n_outputs > _MOST_COLUMN_OUTPUTS:
            return []
        width = min(sample.X.shape[1], MOST_INPUTS) + 4 * n_outputs
        most = max(min(rows_holding(sample.X, _MOST_VALUES), _MOST_VALUES // width), TUNING_ROWS)
        test = self.held[holdout(sample.take(self.held), validation_size(sample)).test]
        splits = [Split(self._others(test)[: most - len(test) // 2], test)]
        if len(sample) <= _MOST_FOLDED_ROWS or has_few_groups(sample.take(test)):
            used = np.union1d(np.arange(min(len(sample), TUNING_ROWS)), self.held[:TUNING_ROWS])
            tests = [used[at] for at in folds(sample.take(used), _N_FOLDS)]
            splits = [Split(np.setdiff1d(used, test), test) for test in tests]
        return column_members(sample, splits, self.coding, self._encoders(rows))

    def _encoders(self, rows: Rows) -> list[Encoder]:
        """Target encoders. A pass adds the labels outside the sample, if they are unrelated."""
        survey, examples = self.survey, Examples.of(self.sample, self.coding)
        encoders = find_encoders(examples.X, examples.targets)
        if not encoders or survey.has_all_labels or self.sample.groups is not None:
            return encoders
        labelled = rows.cleaned(survey).without_X_unlabeled()
        totals = labelled.reduce(CodeSumPass(encoders, self.coding), "Encoding categories")
        return [
            replace(
                one, others=total.without(one.sums(examples.X[:, one.column], examples.targets))
            )
            for one, total in zip(encoders, totals, strict=True)
        ]

    def _isotropic_members(self) -> list[Member]:
        columns, sample, coding = self.survey.columns, self.sample, self.coding
        if not columns or (
            (~columns.are_binary()).sum() < _MANY_COLUMNS and len(coding) < _MANY_OUTPUTS
        ):
            return []
        most = _isotropic_rows(sample.X.shape[1], len(coding))
        rows = pd.unique(np.r_[self.held[: most // 2], : len(sample)])[:most]
        member = isotropic_member(sample, rows, coding)
        if not isinstance(coding, ClassCoding):
            return [member]
        targets = Examples.of(sample.take(rows), coding).targets
        softmax = class_softmax(member.held_out[rows], targets, self.survey, coding)
        return [_in_log_odds(member, softmax)]

    def _scorer(self, members: list[Member], weights: Array, held_out: HeldOut) -> Stack:
        """The weighted sum of the `members`, pruned, and for a regressor in the units of `y`."""
        ones = np.ones(len(self.coding))
        slopes = weights[:, None] * [member.slopes * ones for member in members]
        intercept = weights @ [member.intercept * ones for member in members]
        errors = self._tolerance(held_out) / slopes**2
        if any(member.name == "falk" for member in members):
            errors *= _TOLERANCE_BESIDE_FALK
        scorers = list(map(self._pruned, members, errors))
        if isinstance(self.coding, RealCoding):
            slopes, intercept = slopes * self.coding.scale, self.coding.decode(intercept)
        return Stack(scorers, slopes, intercept)

    def _tolerance(self, held_out: HeldOut) -> Array:
        """For each output, the mean squared change that would about double the held-out loss."""
        targets = held_out.targets
        shares = targets.validation_weights / targets.validation_weights.sum()
        loss, slopes = loss_and_gradient(
            held_out.outputs, targets.values, shares, is_logistic=self._has_classes
        )
        squares = (1 / shares) @ slopes**2
        if not self._has_classes:
            return np.asarray(squares)
        # The log loss's mean curvature is about the mean square of its slope.
        return np.full(len(squares), 2 * loss / max(squares.sum(), 1e-6))

    def _pruned(self, member: Member, errors: Array) -> Scorer:
        """A kernel member's scorer on fewer landmarks, as XNV prunes its own."""
        pool = max(self.survey.sample, self.sample, key=len)
        if member.is_method or len(pool) < pruning.FEWEST_SAMPLE_ROWS:
            return member.scorer
        prune = partial(pruning.pruned, errors=errors, pooled=self._has_classes, count=None)
        labelled, others = self.sample.X[: pruning.FEWEST_SAMPLE_ROWS], pool.X[-TUNING_ROWS:]
        match member.scorer:
            case OnInputs(inputs, Expansion() as kernel):
                small = prune(kernel, labelled=inputs(labelled), sample=inputs(others))
                return OnInputs(inputs, small.model)
            case Expansion() as kernel:
                return prune(kernel, labelled=labelled, sample=others).model
        return member.scorer

    def _calibrated(self, scorer: Stack, held_out: HeldOut, held: Array, lead: Fitted) -> Predictor:
        """The stack's probabilities, or its intervals, on any learned kernel of the `lead`."""
        survey, coding = self.survey, self.coding
        if isinstance(coding, ClassCoding):  # The stack's weights have calibrated it already.
            return classification(scorer, Softmax(1.0, None), held_out.X, survey, coding)
        if not lead.variance:
            kernel_name = lead.attributes["kernel_"]
            return calibrated(scorer, held_out, survey, coding, kernel_name=kernel_name)
        assert isinstance(lead.predictor, Regression)
        assert lead.predictor.error_model
        variance = lead.predictor.error_model.variance
        variances = variance.held_out(self.sample.X, self.sample.groups)[held]
        optimism = akaike_optimism(held_out.targets)
        return regression(
            scorer,
            held_out,
            survey,
            coding,
            variance=variance,
            variances=variances,
            optimism=optimism,
        )


def _isotropic_rows(n_columns: int, n_outputs: int) -> int:
    """The most rows of the isotropic kernel. The methods leave less memory if rows are wide."""
    return min(max(_MOST_VALUES // (2 * n_columns), _FEWEST_WIDE_ROWS), tuning_rows(n_outputs))


def _in_log_odds(member: Member, softmax: Softmax) -> Member:
    """A classifier's `member`, with its scores calibrated by `softmax`."""
    sharpness, rescaling = softmax
    slopes = sharpness * (rescaling.slopes if rescaling else 1.0)
    intercept = sharpness * (rescaling.intercepts if rescaling else 0.0)
    return replace(
        member,
        held_out=member.held_out * slopes + intercept,
        slopes=member.slopes * slopes,
        intercept=member.intercept * slopes + intercept,
    )


def stacking_memory(shape: DataShape) -> MemoryEstimate:
    """The driver's memory for the members that it fits to the labelled sample."""
    n_rows = min(shape.n_labelled, _isotropic_rows(shape.n_columns, shape.n_outputs))
    # A float32 kernel design, and a few float64 copies of the inputs.
    by_columns = 4 * min(shape.n_labelled * TUNING_ROWS, MOST_KERNEL_VALUES)
    by_columns += 8 * 6 * min(shape.n_labelled * shape.row_bytes // 4, _MOST_VALUES)
    isotropic = 8 * n_rows * (5 * n_rows + 8 * shape.n_outputs)
    return MemoryEstimate(here=max(by_columns, isotropic))
