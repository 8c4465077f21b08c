"""A run's report: one page of HTML that needs no other file, and has no script."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from dxnv._messages import readable
from dxnv.report.charts import chart
from dxnv.report.small_map import outline

_SCORE_TITLES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
}


def _number(value: object) -> str:
    return "undefined" if value is None else readable(value)


def _rough(value: float) -> str:
    """A number to two significant digits, which is all that an error bar is good for."""
    return readable(float(f"{value:.2g}"))


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    environment.filters["rough"] = _rough
    environment.globals["chart"] = chart
    environment.globals["outline"] = outline
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))


def render_report(
    name: str,
    *,
    model: dict[str, Any],
    status: dict[str, Any],
    metrics: dict[str, Any],
    diagnosis: dict[str, Any],
    estimate: dict[str, Any] | None,
) -> str:
    """The page, from the `model`'s summary and the records in the run's folder."""
    return _template().render(
        name=name,
        status=status,
        estimate=estimate,
        model=model.get("steps", {}).get("learner", model),
        metrics=metrics,
        diagnosis=diagnosis,
        correlations=list(enumerate(diagnosis.get("correlations", ()), start=1)),
        scores=_SCORE_TITLES,
    )
