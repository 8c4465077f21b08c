"""scikit-learn pipelines as models: one from graphs to a learner, and finding any one's learner."""

from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from dxnv._messages import UserError
from dxnv.data.graphs import valid_rows
from dxnv.estimators.base import Estimator
from dxnv.estimators.learners import Learner
from dxnv.inference.shortlist import LEARN, Goal
from dxnv.numerics.matrices import Array

FittedModel: TypeAlias = Estimator | Pipeline
"""What a model store holds: a dxnv estimator, or a scikit-learn `Pipeline` of them."""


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
    is_for_graphs = getattr(first, "_takes_graphs", False) and isinstance(last, Learner)
    return (GraphPipeline if is_for_graphs else Pipeline)(steps, **parameters)


def final_learner(model: FittedModel, X: Any) -> tuple[Learner, Any]:
    """The last step of `model`, which must be a learner, and `X` transformed for that step."""
    while isinstance(model, Pipeline):
        if len(model) > 1:
            # A data frame, which the user may have set as the output, would hold every row.
            X = deepcopy(model[:-1]).set_output(transform="default").transform(X)
        model = model[-1]
    if not hasattr(model, "predict"):
        raise UserError(f"The model is a {type(model).__name__}, which does not predict.")
    if not isinstance(model, Learner):
        raise UserError(f"The model is a {type(model).__name__}, and not one of dxnv's learners.")
    return model, model._new_rows(X)


def check_refittable(model: Any) -> None:
    """Refuse to cross-validate a `Pipeline` whose earlier steps could leak the labels."""
    if not isinstance(model, Pipeline):
        return
    # Graph features do not depend on the labels, so the folds can share them.
    if len(model) != 2 or not getattr(model[0], "_takes_graphs", False):
        raise UserError("Only a single estimator can be cross-validated, and this is a Pipeline.")
