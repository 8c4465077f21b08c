"""A run's report: one page of HTML that needs no other file, and has no script."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from dxnv._messages import readable
from dxnv.jobs.models import load
from dxnv.jobs.summaries import model_summary
from dxnv.pipeline.run_folder import DIAGNOSIS, ESTIMATE, METRICS, MODEL, REPORT, Run
from dxnv.report.charts import chart
from dxnv.report.small_map import outline
from dxnv.storage.small_files import read_record, write_atomically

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


def write_report(run: Run, title: str | None) -> None:
    """Render the report from the model, scores and figures in the run's folder."""
    model = model_summary(load(run._file(MODEL)))
    diagnosis = read_record(run._file(DIAGNOSIS))
    status = run._record()
    page = _template().render(
        name=title or run.path.rpartition("/")[2],
        status=status,
        estimate=read_record(run._file(ESTIMATE)) if "estimate" in status["stages"] else None,
        model=model.get("steps", {}).get("learner", model),
        metrics=read_record(run._file(METRICS)),
        diagnosis=diagnosis,
        correlations=list(enumerate(diagnosis.get("correlations", ()), start=1)),
        scores=_SCORE_TITLES,
    )
    write_atomically(run._file(REPORT), page.encode(errors="replace"))
