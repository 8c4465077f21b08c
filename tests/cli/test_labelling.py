"""Uncertainty, suggestions and the report, as the command line gives them."""

import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dxnv
from dxnv.pipeline.charts import chart
from tests.cubes import landscape, plots, write_cube
from tests.stores import FAST, problem

SET = "--set n_components=20 --set gamma=0.2 --set random_state=0"
X, TRUTH, Y = problem()
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(key=[f"={row}x" for row in range(600)], y=Y)


@pytest.fixture
def model(cli):
    TABLE.to_csv("t.csv", index=False)
    cli(f"fit xnv-regressor t.csv m.zarr --target y --id key {SET}")
    return dxnv.load("m.zarr")


def test_std_and_bounds_are_those_of_python(cli, model):
    assert cli("predict m.zarr t.csv p.csv --std --interval 0.8").code == 0
    expected = [*model.predict(X, return_std=True), *model.predict_interval(X, 0.8)]
    assert_allclose(pd.read_csv("p.csv")[["prediction", "std", "lower", "upper"]].T, expected)
    cli("predict m.zarr t.csv p.zarr --interval 0.8")
    stored = zarr.open_group("p.zarr", mode="r")
    assert (set(stored), stored["upper"].attrs["level"]) == (
        {"prediction", "lower", "upper", "id"},
        0.8,
    )
    dxnv.save(dxnv.NystromRegressor(selection="uniform", **FAST).fit(X, Y), "n.zarr")
    assert (
        "needs an xnv-regressor" in cli("predict n.zarr t.csv q.csv --drop key --drop y --std").err
    )
    assert "need an XNV model" in cli("suggest n.zarr t.csv --drop key --target y").err


def test_suggestions_are_filled_in_and_fed_back(cli, model):
    table = pd.read_csv(io.StringIO(cli("suggest m.zarr t.csv -n 12").out))
    assert list(table) == ["row", "id", "y"]
    assert table["row"].tolist() == model.suggest(X, 12, y=Y).tolist()
    assert table["id"].tolist() == [f"'={row}x" for row in table["row"]]
    table.assign(y=TRUTH[table["row"]]).to_csv("next.csv", index=False)
    again = cli(
        f"fit xnv-regressor t.csv n.zarr --target y --id key --labels next.csv {SET} --json"
    )
    assert again.json["labels"] == 132
    more = cli("suggest n.zarr t.csv --labels next.csv -n 5 --json").json["suggestions"]
    assert not {one["row"] for one in more} & set(table["row"])


def test_suggestions_in_a_cube_are_coordinates_of_cells_with_data(cli):
    plots(cube := write_cube(landscape(), "c.zarr")).to_csv("plots.csv", index=False)
    cli(f"fit xnv-regressor c.zarr m.zarr --labels plots.csv {SET}")
    assert cli("suggest m.zarr c.zarr -n 30 -o next.csv --json").json["rows"] == 30
    table = pd.read_csv("next.csv")
    assert list(table) == ["y", "x", "biomass"]
    assert cube["red"].sel(y=xr.DataArray(table["y"]), x=xr.DataArray(table["x"])).notnull().all()
    table.assign(biomass=1.0).to_csv("next.csv", index=False)
    again = cli(
        f"fit xnv-regressor c.zarr n.zarr --labels plots.csv --labels next.csv {SET} --json"
    )
    assert again.json["labels"] == 110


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
    table.drop(columns="key").to_csv("t.csv", index=False)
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
    assert [label for _, label in shape.up] == ["10k", "20k", "30k", "40k", "50k"]
    assert shape.across[0][0] < shape.points[0][0] < shape.points[1][0] < shape.across[-1][0]
    assert len(chart([(5, 5), (5, 5)], square=True).up) == 2
