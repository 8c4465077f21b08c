"""The result of a learner's fit, and scikit-learn pipelines as models."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if

from dxnv._messages import UserError
from dxnv.data.graphs import valid_rows
from dxnv.engine.labels import LabelFormat
from dxnv.estimators.base import Estimator
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Predictor
from dxnv.inference.shortlist import LEARN, Goal
from dxnv.inference.uncertainty import MOST_KNOWN_ROWS, HeldOut, PosteriorVariance
from dxnv.numerics.matrices import Array

FittedModel: TypeAlias = Estimator | Pipeline
"""What a model store holds: a dxnv estimator, or a scikit-learn `Pipeline` of them."""

EMPTY_STEPS = (None, "passthrough")
"""scikit-learn's two ways to leave out a step of a `Pipeline`."""
_USUAL_NOISE = 0.1
"""The noise-to-signal variance ratio that `suggest` assumes if the method fitted none."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """The result of a learner's fit, which `fit` publishes as `fitted_`.

    Attributes
    ----------
    novelty
        Gives a row's distance from the labels. None for a model from dxnv 0.1.0.
    variance
        The posterior variance that active learning reduces, if the method fits one.
    fingerprints
        Hashes of the `n_labelled` training rows, or of a uniform sample of them.
    class_sizes
        The number of labels of each class. None for a regressor, and for a loaded model.
    held_out
        Any predictions for validation rows. They hold those rows, so `fitted_` has none.
    attributes
        The public fitted attributes, such as `alpha_`, by name.
    seed
        For work after the fit.
    """

    predictor: Predictor
    novelty: Coverage | None
    variance: PosteriorVariance | None
    fingerprints: Array
    n_labelled: int
    class_sizes: Array | None = None
    held_out: HeldOut | None = None
    attributes: dict[str, Any]
    label_format: LabelFormat
    seed: int

    def checked_novelty(self) -> Coverage:
        """`novelty`, with a clear error for a model that lacks it."""
        if self.novelty is None:
            raise UserError(
                "This model was fitted by an earlier dxnv, which did not record what its labels "
                "cover. Fit it again."
            )
        return self.novelty

    def posterior(self) -> PosteriorVariance:
        """`variance`, or else one on the labelled rows that `novelty` knows."""
        if self.variance is not None:
            return self.variance
        known = self.checked_novelty().known
        return PosteriorVariance(known.take(slice(MOST_KNOWN_ROWS)), _USUAL_NOISE)


class GraphPipeline(Pipeline):
    """A `Pipeline` from graphs to a learner, which also has the learner's own methods."""

    def novelty(self, X: Any) -> Any:
        """The learner's `novelty`, for graphs."""
        learner, rows = final_learner(self, X)
        return learner.novelty(rows)

    def suggest(
        self, X: Any, n: int = 50, *, y: Any = None, goal: str = LEARN, label: Any = None
    ) -> Array:
        """The learner's `suggest`, for graphs. Invalid graphs are skipped."""
        learner, rows = final_learner(self, X)
        sought = Goal.of(learner.predictor_, goal, label)
        return np.asarray(learner._suggest(rows, n, sought, y=y, valid=valid_rows(X)).numbers)

    @available_if(lambda pipeline: hasattr(pipeline[-1], "predict_interval"))
    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """The regressor's `predict_interval`, for graphs."""
        learner, rows = final_learner(self, X)
        return learner.predict_interval(rows, level)


def pipeline_of(steps: list[tuple[str, Any]], **parameters: Any) -> Pipeline:
    """A `GraphPipeline` if these steps lead from graphs to a learner, and else a plain one."""
    (_, first), (_, last) = steps[0], steps[-1]
    is_for_graphs = getattr(first, "_takes_graphs", False) and is_learner(last)
    return (GraphPipeline if is_for_graphs else Pipeline)(steps, **parameters)


def is_learner(model: Any) -> bool:
    """Whether `model` is one of dxnv's regressors or classifiers, fitted or not."""
    return isinstance(model, Estimator) and hasattr(model, "predict")


def steps_of(model: Any) -> list[Any]:
    """The estimators in any nested `Pipeline`, in order and without empty steps; else `[model]`."""
    if not isinstance(model, Pipeline):
        return [model]
    return [inner for _, step in model.steps if step not in EMPTY_STEPS for inner in steps_of(step)]


def final_learner(model: FittedModel, X: Any) -> tuple[Any, Any]:
    """The last step of `model`, which must be a learner, and `X` transformed for that step."""
    *earlier, model = steps_of(model) or [model]
    if earlier:
        # A data frame, which the user may have set as the output, would hold every row.
        X = make_pipeline(*deepcopy(earlier)).set_output(transform="default").transform(X)
    if not hasattr(model, "predict"):
        raise UserError(f"The model is a {type(model).__name__}, which does not predict.")
    if not is_learner(model):
        raise UserError(f"The model is a {type(model).__name__}, and not one of dxnv's learners.")
    return model, model._new_rows(X)


def check_refittable(model: Any) -> None:
    """Refuse to cross-validate a `Pipeline` whose earlier steps could leak the labels."""
    if not isinstance(model, Pipeline):
        return
    # Graph features do not depend on the labels, so the folds can share them.
    if len(model) != 2 or not getattr(model[0], "_takes_graphs", False):
        raise UserError("Only a single estimator can be cross-validated, and this is a Pipeline.")
