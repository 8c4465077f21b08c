"""A run's report, and the figures behind it."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxnv
from dxnv.pipeline.report import chart
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem()
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text.strip())


def run(table, method):
    table.to_csv("t.csv", index=False)
    dxnv.run(
        {
            "output": "run",
            "data": {"path": "t.csv", "target": "y"},
            "model": {"method": method, **FAST},
        }
    )
    return Page("run/report.html"), json.loads(Path("run/diagnosis.json").read_text())


@pytest.mark.usefixtures("cli")
def test_a_regressors_report_has_every_part_and_its_figures_are_right():
    far = np.isnan(Y) & (np.arange(600) > 449)
    page, found = run(TABLE.assign(c=X[:, 2] + 30 * far), "xnv-regressor")
    for title in "Scores", "Predicted against true", "Canonical correlations", "Learning curve":
        assert title in page.texts
    assert {"Column relevance", "Time for each stage", "predict"} <= set(page.texts)
    assert found["baseline"]["rmse"] == pytest.approx(np.nanstd(Y))
    assert sorted(true for true, _ in found["points"]) == sorted(Y[~np.isnan(Y)])
    assert found["unlike"]["share"] == pytest.approx(far.sum() / np.isnan(Y).sum(), abs=0.04)
    assert found["relevance"][0][0] == "b"
    sizes, scores = zip(*found["curve"]["points"], strict=True)
    assert (sizes, scores[0] < scores[-1]) == ((15, 30, 60, 96), True)


@pytest.mark.usefixtures("cli")
def test_a_report_needs_no_other_file_and_escapes_users_text():
    names = ["<script>alert(1)</script>", '"><img src=x onerror=f()>{{ 7*7 }}']
    table = TABLE.assign(y=np.where(np.isnan(Y), "", np.where(TRUTH > 0.8, *names)))
    page, found = run(table.rename(columns={"a": "<a href=b>"}), "nystrom-classifier")
    assert {*names, "<a href=b>", "Confusion matrix"} <= set(page.texts)
    assert not page.tags & {"script", "img", "a", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    counts = np.array(found["confusion"]["counts"])
    assert counts.trace() / 120 == json.loads(Path("run/metrics.json").read_text())["accuracy"]
    assert found["baseline"]["accuracy"] == counts.sum(axis=1).max() / 120


def test_a_chart_has_round_ticks_around_its_points():
    shape = chart([(0.3, 12_000), (9.1, 48_000)])
    assert [label for _, label in shape.y_ticks] == ["10k", "20k", "30k", "40k", "50k"]
    assert shape.x_ticks[0][0] < shape.points[0][0] < shape.points[1][0] < shape.x_ticks[-1][0]
    assert len(chart([(5, 5), (5, 5)], square=True).y_ticks) == 2
