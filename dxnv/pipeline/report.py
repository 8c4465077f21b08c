"""A run's report: one page of HTML that needs no other file, and has no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from dxnv._messages import readable
from dxnv.io.models import load
from dxnv.io.summaries import model_summary
from dxnv.pipeline.state import DIAGNOSIS, METRICS, MODEL, REPORT, Run
from dxnv.storage.small_files import read_record, write_whole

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


WIDTH, HEIGHT = 460, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, WIDTH - 24, 12, HEIGHT - 46


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers, from at most `low` to at least `high`."""
    span = max(high - low, 1e-9 * abs(high)) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _label(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


@dataclass(frozen=True)
class Chart:
    """Positions in the picture. A tick is a position and its label."""

    points: list[tuple[float, float]]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    box = (_LEFT, _TOP, _RIGHT, _BOTTOM)
    size = (WIDTH, HEIGHT)


def chart(
    points: Sequence[Sequence[float]], *, square: bool = False, doubling: bool = False
) -> Chart:
    """Both axes are the same if `square`. With `doubling`, the first is logarithmic."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    up = _ticks(min(ys + xs * square), max(ys + xs * square))
    across = xs if doubling else up if square else _ticks(min(xs), max(xs))
    warp = math.log if doubling else float

    def left(x: float) -> float:
        start, stop = warp(min(across)), warp(max(across))
        return round(_LEFT + (_RIGHT - _LEFT) * (warp(x) - start) / (stop - start or 1), 1)

    def top(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - up[0]) / (up[-1] - up[0]), 1)

    return Chart(
        [(left(x), top(y)) for x, y in points],
        [(left(x), _label(x)) for x in across],
        [(top(y), _label(y)) for y in up],
    )
