"""What a FaLK fit learns from its labelled sample, before any row is sorted into a cell."""

from dataclasses import dataclass, replace
from typing import Self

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
    steady_mean,
)
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.survey.splits import holdout, validation_size
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding

_MOST_FOLDED_ROWS = 2000
"""The most validation rows on which an SVM's prediction intervals are calibrated."""


@dataclass(frozen=True)
class Groundwork:
    """The scaling or learned metric; for local ridge, also its kernel and any additive stage.

    The `additive` stage predicts `y`, or the ±1 code of two classes. `learn` holds out the last
    rows of the sample as `validation`, unless the labels are very few.
    """

    scaling: Scaling | Warp
    validation: Sample
    kernel: LocalKernel | None = None
    additive: Additive | None = None

    @classmethod
    def euclidean(cls, labelled: Sample, scaling: Scaling) -> Self:
        """The groundwork of the paper's method, which learns nothing beforehand."""
        return cls(scaling, validation=labelled.take(holdout(labelled, _MOST_FOLDED_ROWS).test))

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
        n_held_back = validation_size(sample)
        split = holdout(sample, n_held_back, last=True)
        held_back = sample.take(split.test)
        training = Examples.of(sample.take(split.training), coding)
        validation = Examples.of(held_back, coding)

        if learns_metric:
            metric = learn_metric(training, validation, scaling.mean, scale=scale, local=True)
            found = cls(metric.warp, held_back, metric.kernel if is_ridge else None)
        else:
            kernel = learn_kernel(as_points(training.X, scaling), training.targets)
            found = cls(scaling, held_back, kernel)
        has_many_classes = isinstance(coding, ClassCoding) and len(coding) > 1
        if not found.kernel or has_many_classes or not n_held_back:
            return found

        additive = additive_stage(
            training,
            validation,
            points=as_points(sample.X, found.scaling),
            kernel=found.kernel,
            mean=steady_mean(scaling.mean, training.X),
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
