"""What a FaLK fit learns from its labelled sample, before any row is sorted into a cell."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxnv.estimators.falk.additive_stage import additive_stage
from dxnv.estimators.falk.partition import as_points
from dxnv.inference.uncertainty import HeldOut
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.additive import Additive
from dxnv.numerics.solvers.metric_descent import LocalKernel
from dxnv.numerics.solvers.metric_learning import (
    learn_kernel,
    learn_metric,
    metric_sample_rows,
)
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.survey.groups import are_representatives
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.survey.splits import has_few_groups, holdout, validation_size
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding

_MOST_FOLDED_ROWS = 2000
"""The most validation rows on which an SVM's prediction intervals are calibrated."""
_FEWEST_RELATED_ROWS = 1000
"""The fewest rows of a few groups that a metric is learned from. Fewer would overfit those."""


@dataclass(frozen=True)
class Groundwork:
    """The scaling or learned metric; for local ridge, also its kernel and any additive stage.

    The `additive` stage predicts `y`, or the ±1 code of two classes. `learn` holds out the last
    rows of the sample as `validation`, unless the labels are very few. Related labels are learned
    from by a few rows of each group.
    """

    scaling: Scaling | Warp
    validation: Sample
    kernel: LocalKernel | None = None
    additive: Additive | None = None

    @classmethod
    def euclidean(cls, labelled: Sample, scaling: Scaling) -> Self:
        """The groundwork of the paper's method, which learns nothing beforehand."""
        count = _MOST_FOLDED_ROWS if labelled.groups is None else validation_size(labelled)
        return cls(scaling, validation=labelled.take(holdout(labelled, count).test))

    @classmethod
    def learn(
        cls,
        labelled: Sample,
        coding: Coding,
        scaling: Scaling,
        *,
        learns_metric: bool,
        is_ridge: bool,
        scale: bool,
    ) -> Self:
        """Learn from a uniform `labelled` sample. `scaling` is used unless a metric is learned."""
        n_rows = metric_sample_rows(len(scaling.mean), len(coding))
        sample = weighty(labelled, coding).take(slice(n_rows))
        sample = sample.take(np.flatnonzero(are_representatives(sample)))
        n_held_back = validation_size(sample)
        split = holdout(sample, n_held_back, last=True)
        held_back = sample.take(split.test)
        training = Examples.of(sample.take(split.training), coding)
        validation = Examples.of(held_back, coding)

        # With few groups, all are used to calibrate, so little must have been learned from them.
        is_scarce = has_few_groups(held_back)
        if learns_metric and not (is_scarce and len(sample) < _FEWEST_RELATED_ROWS):
            metric = learn_metric(training, validation, scaling.mean, scale=scale, local=True)
            found = cls(metric.warp, held_back, metric.kernel if is_ridge else None)
        else:
            kernel = learn_kernel(as_points(training.X, scaling), training.targets)
            found = cls(scaling, held_back, kernel if is_ridge else None)
        has_many_classes = isinstance(coding, ClassCoding) and len(coding) > 1
        if not found.kernel or has_many_classes or not n_held_back or is_scarce:
            return found

        additive = additive_stage(
            training,
            validation,
            points=as_points(sample.X[np.concatenate(split)], found.scaling),
            kernel=found.kernel,
        )
        if isinstance(coding, RealCoding):
            additive = additive.times(coding.scale)
        return replace(found, additive=additive)

    def held_out(self, scores: Array, coding: Coding) -> HeldOut:
        """The validation rows' predictions, from the local models' `scores` for them."""
        validation = Examples.of(self.validation, coding)
        outputs = scores[:, -len(coding) :]
        if self.additive:
            outputs = outputs + self.additive(validation.X)
        if isinstance(coding, RealCoding):
            outputs = coding.encode(outputs, validation.targets.weights).values
        return HeldOut.of(validation, outputs)
