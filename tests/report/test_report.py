"""A run's report, and the figures behind it."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_predict

import dxnv
from dxnv.jobs.cross_validation import Scored
from dxnv.numerics.survey.sampling import Sample
from dxnv.report.boosting import boosted, boosted_folds
from dxnv.report.charts import chart
from dxnv.report.error_bars import Jackknife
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


def run(table, method, **data):
    table.to_csv("t.csv", index=False)
    dxnv.run(
        {
            "output": "run",
            "data": {"path": "t.csv", "target": "y", **data},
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
    assert any("far from every label" in text for text in page.texts)
    assert found["relevance"][0][0] == "b"
    sizes, scores = zip(*found["curve"]["points"], strict=True)
    assert (sizes, scores[0] < scores[-1]) == ((15, 30, 60, 96), True)


@pytest.mark.usefixtures("cli")
def test_a_report_names_its_groups_its_rarer_class_and_its_later_rows():
    table = TABLE[:120].assign(y=np.where(TRUTH[:120] > 1, "high", "low"))
    table = table.assign(shop=np.arange(120) // 4, year=2000 + np.arange(120) % 8)
    page, found = run(table, "nystrom-classifier", id="shop", time="year")
    text = " ".join(page.texts)
    assert "120 rows in 30 ids" in text
    assert "Average precision for high" in text
    assert "the 30 from 2006 on" in text
    assert [size for size, _ in found["curve"]["points"]] == [15, 30, 60, 96]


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


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize(
    ("y", "verdict"),
    [
        (TRUTH, "The model does better than gradient boosting."),
        (np.floor(3 * X[:, 0]) % 2, "Gradient boosting does better on this data."),
    ],
    ids=["smooth", "steps"],
)
@pytest.mark.slow
def test_the_report_says_whether_gradient_boosting_does_better(y, verdict):
    page, found = run(TABLE.assign(y=y), "nystrom-regressor")
    assert {verdict, "Gradient boosting"} <= set(page.texts)
    assert sum(text.startswith("± ") for text in page.texts) == 6
    rmse = json.loads(Path("run/metrics.json").read_text())["rmse"]
    assert found["boosting"]["lead"] == pytest.approx(rmse - found["boosting"]["scores"]["rmse"])


@pytest.mark.usefixtures("cli")
@pytest.mark.slow
def test_too_many_classes_are_not_boosted_and_the_report_says_so():
    page, found = run(TABLE.assign(y=np.arange(600) % 40), "nystrom-classifier")
    assert (found["boosting"], set(found["margins"])) == (None, {"accuracy", "balanced_accuracy"})
    assert any("Gradient boosting is not compared" in text for text in page.texts)


def labelled(X, y, groups=None):
    return Sample(np.arange(len(y)), X, y=y, weights=np.ones(len(y)), groups=groups)


def test_boosting_is_scikit_learns_on_the_given_folds():
    y, folds = TRUTH > 0, list(KFold(2, shuffle=True, random_state=0).split(X))
    found = boosted_folds(labelled(X, y), [test for _, test in folds], np.unique(y), seed=0)
    peer = HistGradientBoostingClassifier(min_samples_leaf=15)
    assert_allclose(found, cross_val_predict(peer, X, y, cv=folds, method="predict_proba"))


def test_boosting_takes_wide_sparse_rows_empty_columns_and_absent_classes():
    counts = sparse.coo_array(np.floor(np.abs(2 * X)))
    wide = sparse.csr_array((counts.data, (counts.row, 10**6 * counts.col)), (600, 2**24))
    y = counts.toarray()[:, 1]
    assert np.abs(boosted(labelled(wide, y), wide, None, seed=0) - y).mean() < 0.05
    empty = np.full((600, 2), np.nan)
    assert_allclose(boosted(labelled(empty, np.ones(600)), empty, np.arange(3), 0)[0], [0, 1, 0])


def test_error_bars_are_those_of_the_textbook_and_widen_for_groups():
    rng = np.random.default_rng(0)
    zeros, groups = np.zeros(2000), np.arange(2000) % 50

    def margin(y, groups=None):
        rows = labelled(np.empty((2000, 0)), y, groups)
        unused = dict.fromkeys(["gathered", "other_predictions", "classes", "rare_code", "model"])
        return Jackknife.of(Scored(sample=rows, predictions=zeros, **unused)).margins()["mae"]

    mean_margin = np.mean([margin(rng.exponential(size=2000)) for _ in range(30)])
    assert mean_margin == pytest.approx(2.09 / np.sqrt(2000), rel=0.1)
    assert margin(rng.exponential(size=50)[groups], groups) > 4 * mean_margin
