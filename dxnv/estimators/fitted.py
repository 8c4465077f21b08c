"""The result of a learner's fit, and scikit-learn pipelines as models."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.opening import as_dataset
from dxnv.data.references import steps_of
from dxnv.data.unanswered import skipped_as_labelled
from dxnv.engine.labels import LabelFormat
from dxnv.engine.mapping import RowMap
from dxnv.estimators.base import Estimator
from dxnv.estimators.calibration import dated
from dxnv.estimators.wl.scaffolds import with_scaffolds
from dxnv.inference.block_prediction import BlockPredictor
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Predictor
from dxnv.inference.scoring import ScorePass, Tally
from dxnv.inference.shortlist import LEARN
from dxnv.inference.uncertainty import HeldOut, PosteriorVariance
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.survey.trace import Trace

FittedModel: TypeAlias = Estimator | Pipeline
"""What a model store holds: a dxnv estimator, or a scikit-learn `Pipeline` of them."""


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
    trace
        Their groups and dates. None for a model from before dxnv kept those.
    class_sizes
        The number of labels of each class. None for a regressor, and for a loaded model.
    held_out, survey
        Any predictions for validation rows, and the first pass's samples. They hold rows, so
        `fitted_` has neither.
    attributes
        The public fitted attributes, such as `alpha_`, by name.
    seed
        For work after the fit.
    """

    predictor: Predictor
    novelty: Coverage | None
    variance: PosteriorVariance | None
    fingerprints: Array
    trace: Trace | None = None
    n_labelled: int
    class_sizes: Array | None = None
    held_out: HeldOut | None = None
    survey: Survey | None = None
    attributes: dict[str, Any]
    label_format: LabelFormat
    seed: int

    def with_dates(self, column: int | None) -> "Fitted":
        """The model with intervals that allow for later dates, if a feature `column` has dates."""
        if column is None or self.survey is None:
            return self
        labelled = self.survey.labelled
        predictor = dated(self.predictor, labelled, column=column, n_labelled=self.n_labelled)
        return replace(self, predictor=predictor)

    def checked_novelty(self) -> Coverage:
        """`novelty`, with a clear error for a model that lacks it."""
        if self.novelty is None:
            raise UserError(
                "This model was fitted by an earlier dxnv, which did not record what its labels "
                "cover. Fit it again."
            )
        return self.novelty

    def outputs(
        self, names: Collection[str], dtype: DTypeLike, level: float | None = None
    ) -> BlockPredictor:
        """The function that gives the outputs with these `names`, for any block of rows."""
        novelty = self.checked_novelty() if "novelty" in names else None
        return BlockPredictor(self.predictor, names, dtype, level=level, novelty=novelty)

    def tally(self, data: Dataset, *, skips_training_rows: bool = False) -> Tally:
        """Run the scoring pass over the labelled rows of checked `data`."""
        rows = data.without_invalid_rows().rows(self.label_format)
        classes = getattr(self.predictor, "classes", None)
        steps = ScorePass(classes, self.fingerprints if skips_training_rows else None)
        outputs = self.outputs([steps.output], rows.tile_type)
        scoring = RowMap(outputs, steps.block, steps.select)
        row_values = self.predictor.expansion.n_outputs + (1 if rows.is_sparse else data.X.shape[1])
        tally: Tally = scoring.reduce(rows, steps.merge, "Scoring", row_values=row_values)
        if not tally.n_rows:
            raise UserError("y has no labels to score against.")
        return tally


class GraphPipeline(Pipeline):
    """A `Pipeline` from graphs to a learner, which also has the learner's own methods."""

    def novelty(self, X: Any) -> Any:
        """The learner's `novelty`, for graphs."""
        return self[-1].novelty(features_of(self, X))

    def suggest(
        self, X: Any, n: int = 50, *, y: Any = None, goal: str = LEARN, label: Any = None
    ) -> Array:
        """The learner's `suggest`, for graphs. Invalid graphs are skipped."""
        data = features_of(self, skipped_as_labelled(as_dataset(X, like=self)))
        return np.asarray(self[-1].suggest(data, n, y=y, goal=goal, label=label))

    @available_if(lambda pipeline: hasattr(pipeline[-1], "predict_interval"))
    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """The regressor's `predict_interval`, for graphs."""
        return self[-1].predict_interval(features_of(self, X), level)


def pipeline_of(steps: list[tuple[str, Any]], **parameters: Any) -> Pipeline:
    """A `GraphPipeline` if these steps lead from graphs to a learner, and else a plain one."""
    (_, first), (_, last) = steps[0], steps[-1]
    is_for_graphs = getattr(first, "_takes_graphs", False) and is_learner(last)
    return (GraphPipeline if is_for_graphs else Pipeline)(steps, **parameters)


def is_learner(model: Any) -> bool:
    """Whether `model` is one of dxnv's regressors or classifiers, fitted or not."""
    return isinstance(model, Estimator) and hasattr(model, "predict")


def learner_of(model: FittedModel) -> Any:
    """The last step of `model`, which must be a fitted learner."""
    last = (steps_of(model) or [model])[-1]
    if not hasattr(last, "predict"):
        raise UserError(f"The model is a {type(last).__name__}, which does not predict.")
    if not is_learner(last):
        raise UserError(f"The model is a {type(last).__name__}, and not one of dxnv's learners.")
    check_is_fitted(last)
    return last


def features_of(model: FittedModel, X: Any) -> Dataset:
    """Any `X`, as the checked rows and labels that the last step of `model` takes."""
    learner = learner_of(model)
    data = with_scaffolds(as_dataset(X, like=model))
    for step in deepcopy(steps_of(model)[:-1]):
        # A data frame, which the user may have set as the output, would hold every row.
        step = make_pipeline(step).set_output(transform="default")[0]
        if data.encoding and not isinstance(step, Estimator):
            raise UserError(
                f"A {type(step).__name__} cannot match the columns of {data.name} by name. Give "
                "this Pipeline a frame, through its own methods."
            )
        data = data.transformed(partial(_transformed_by, step))
    data = learner._queries(data)
    return data if data.labels is None else learner._labelled(data)


def _transformed_by(step: Any, data: Dataset) -> Any:
    return step.transform(data if isinstance(step, Estimator) else data.X)


def check_refittable(model: Any) -> None:
    """Refuse to cross-validate a `Pipeline` whose earlier steps could leak the labels."""
    if not isinstance(model, Pipeline):
        return
    # Graph features do not depend on the labels, so the folds can share them.
    if len(model) != 2 or not getattr(model[0], "_takes_graphs", False):
        raise UserError("Only a single estimator can be cross-validated, and this is a Pipeline.")
