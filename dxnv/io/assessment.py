"""A run's scores together with what its report shows, from one pass over the data."""

from typing import Any

from dxnv.estimators.diagnosis import Diagnosis, on_test_set
from dxnv.estimators.evaluation import Evaluation, TooFewLabelsError, folded
from dxnv.io import jobs
from dxnv.io.datasets import Source


def assess(
    model: Any,
    data: Source,
    unlabelled: Source | None,
    *,
    test: Source | None,
    folds: int | None,
    groups: str | None,
) -> tuple[Evaluation, dict[str, Any]]:
    """On `test`, else by cross-validation."""
    learner, training = jobs.gathered(model, data, unlabelled, groups)
    if test:
        evaluation, scored = jobs.score(model, test), jobs.gathered(model, test, None, None)[1]
        diagnosis = on_test_set(learner, evaluation, training, scored.labelled)
        return evaluation, diagnosis.record()
    try:
        evaluation, predictions, classes = folded(learner, training, folds)
    except TooFewLabelsError as error:
        return Evaluation("none", 0, {}, [str(error)]), {}
    diagnosis = Diagnosis(learner, evaluation, training, training.labelled, predictions, classes)
    return evaluation, diagnosis.record()
