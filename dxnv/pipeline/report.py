"""A run's report: one page of HTML that needs no other file, and has no script."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from dxnv._spelling import readable
from dxnv.io.models import load
from dxnv.io.summaries import model_summary
from dxnv.pipeline.charts import chart
from dxnv.pipeline.state import DIAGNOSIS, METRICS, MODEL, REPORT, Run
from dxnv.storage.records import read_record, write_whole

_SCORES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
}


def _number(value: Any) -> str:
    return "undefined" if value is None else readable(value)


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"], environment.globals["chart"] = _number, chart
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))


def write_report(run: Run, title: str | None) -> None:
    model = model_summary(load(run._file(MODEL)))
    diagnosis = read_record(run._file(DIAGNOSIS))
    page = _template().render(
        name=title or run.path.rpartition("/")[2],
        status=run._record(),
        model=model.get("steps", {}).get("learner", model),
        metrics=read_record(run._file(METRICS)),
        found=diagnosis,
        correlations=list(enumerate(diagnosis.get("correlations", ()), start=1)),
        scores=_SCORES,
    )
    write_whole(run._file(REPORT), page.encode(errors="replace"))
