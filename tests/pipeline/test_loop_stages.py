"""Suggestions, shortlists, doubts and estimates, as a pipeline gives them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

import dxnv
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem()
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(note=[f"n{row}" for row in range(600)], y=Y)
MODEL = {"method": "nystrom-regressor", "selection": "uniform", **FAST}


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    return {
        "output": "run",
        "data": {"path": "t.csv", "target": "y", "drop": "note"},
        "model": MODEL,
    }


@pytest.mark.parametrize("is_submitted", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_every_table_is_that_of_its_command(cli, pipeline, request, is_submitted):
    pipeline |= {
        "evaluate": {"output": "doubts.csv"},
        "predict": {"top": 5, "goal": "min", "keep": "note", "novelty": True},
        "suggest": {"n": 8, "goal": "max"},
        "estimate": {},
    }
    if is_submitted:
        with Client(request.getfixturevalue("scheduler")) as client:
            run = dxnv.submit(pipeline, client).wait(120)
    else:
        run = dxnv.run(pipeline)
    assert run.state == "done"
    cli("evaluate run/model.zarr t.csv -o doubts.csv")
    cli("predict run/model.zarr t.csv top.csv --top 5 --goal min --keep note --novelty")
    cli("suggest run/model.zarr t.csv -n 8 --goal max -o suggestions.csv")
    for name in "doubts.csv", "top.csv", "suggestions.csv":
        pd.testing.assert_frame_equal(pd.read_csv(f"run/{name}"), pd.read_csv(name))
    stored = json.loads(Path("run/estimate.json").read_text())
    assert stored["upper"] == pytest.approx(
        cli("estimate run/model.zarr t.csv --json").json["upper"]
    )
    assert f"<td>{stored['upper']:.4g}</td>" in Path("run/report.html").read_text()
    assert not Path("run/predictions.zarr").exists()
    before = run.status["stages"]
    assert dxnv.run(pipeline).status["stages"] == before


def test_a_change_of_outputs_keeps_the_model_and_leaves_no_stale_predictions(pipeline):
    fit = dxnv.run(pipeline | {"predict": {"top": 5}}).status["stages"]["fit"]
    written = Path("run/model.zarr/zarr.json").stat().st_mtime_ns
    pipeline["predict"] = {"keep": ["note"]}
    with pytest.raises(FileExistsError, match=r"top\.csv was made from other data or settings"):
        dxnv.run(pipeline)
    assert dxnv.run(pipeline, overwrite=True).status["stages"]["fit"] == fit
    assert Path("run/model.zarr/zarr.json").stat().st_mtime_ns == written
    assert zarr.open_array("run/predictions.zarr/note", mode="r")[:].tolist() == list(TABLE["note"])
    assert not Path("run/top.csv").exists()


def test_without_a_model_a_pipeline_gives_the_first_batch_and_then_goes_on(cli, pipeline):
    TABLE.drop(columns="y").to_csv("t.csv", index=False)
    first = {"output": "run", "data": pipeline["data"], "suggest": {"n": 40}}
    run = dxnv.run(first)
    assert (run.state, run.metrics, list(run.status["stages"])) == (
        "done",
        None,
        ["data", "suggest"],
    )
    assert cli("status run").code == 0
    batch = pd.read_csv("run/suggestions.csv")
    assert_array_equal(batch["row"], dxnv.suggest(X, 40, random_state=run.status["seed"]))

    kinds = np.where(TRUTH > 0, "<b>", "low")
    batch.assign(y=kinds[batch["row"]]).to_csv("first.csv", index=False)
    pipeline["data"] = pipeline["data"] | {"labels": "first.csv"}
    pipeline |= {"suggest": {"class": "<b>", "output": "next.csv"}, "estimate": {"level": 0.9}}
    pipeline |= {"model": MODEL | {"method": "nystrom-classifier"}}
    with pytest.raises(ValueError, match="no random sample"):
        dxnv.run(pipeline)
    assert np.mean(kinds[pd.read_csv("run/next.csv")["row"]] == "<b>") > 0.9
    pd.DataFrame({"row": range(40), "y": kinds[:40]}).to_csv("first.csv", index=False)
    dxnv.run(pipeline, overwrite=True)
    page = Path("run/report.html").read_text()
    assert "Share of &lt;b&gt;" in page
    assert "only if the labelled rows were drawn at random" in page


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"predict": {"goal": "min"}}, "ranks the rows for --top"),
        ({"predict": {"top": 3, "class": 1}}, "needs a classifier"),
        ({"suggest": {"goal": "best"}}, "Unknown goal"),
        ({"suggest": {"n": 5000}}, "from 1 to 2,000"),
        ({"suggest": {"output": "../next.csv"}}, "a name in the run's folder"),
        ({"suggest": {"output": "a.csv"}, "evaluate": {"output": "A.csv"}}, "another output's"),
        ({"estimate": {"level": 95}}, "between 0 and 1"),
        ({"model": None}, "model is missing"),
        ({"model": None, "suggest": {}, "estimate": {}}, "model is missing"),
        ({"model": None, "suggest": {"goal": "max"}}, "Without a model"),
    ],
)
def test_wrong_keys_are_refused_before_any_work(pipeline, tables, message):
    with pytest.raises(ValueError, match=message):
        dxnv.run(pipeline | tables)
    assert not Path("run").exists()
