import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import dxnv
from dxnv.cli.options import parse_settings
from tests.support.stores import FAST, problem, snapshot, write_group

X, TRUTH, Y = problem()
SET = "--set n_components=20 --set gamma=0.2 --set random_state=0"


@pytest.fixture
def stores(cli):
    write_group(Path("d.zarr"), X, Y, site=np.arange(600) // 150)
    write_group(Path("narrow.zarr"), X[:, :2])
    write_group(Path("classes.zarr"), X, (TRUTH > 0).astype(int), classes=["a", "\x1b[2J[red]"])
    dxnv.save(dxnv.XNVRegressor(**FAST).fit(X, Y), "m.zarr")


def test_generate_fit_evaluate_predict_and_inspect(cli):
    assert cli("generate spirals d.zarr --rows 4000 --labels 300 --json").json["labels"] == 300
    cli("generate spirals t.zarr --rows 1000 --seed 1")
    fitted = cli("fit xnv-classifier d.zarr m.zarr --unlabeled t.zarr --set n_components=50 --json")
    assert (fitted.json["rows"], fitted.json["classes"]) == (5000, [0, 1])
    for title in "Learning kernels", "Correlating views", "Correlating views, unlabelled":
        assert f"{title}: 100%" in fitted.err
    scores = cli("evaluate m.zarr t.zarr --json").json
    assert cli("predict m.zarr t.zarr p.csv").code == 0
    hits = pd.read_csv("p.csv")["prediction"] == zarr.open_array("t.zarr/y", mode="r")[:]
    assert scores["accuracy"] == hits.mean() > 0.95
    cli("predict m.zarr t.zarr p.zarr --probability")
    assert cli("inspect p.zarr --json").json["arrays"] == ["prediction", "probability"]
    assert cli("inspect m.zarr --json").json["parameters"]["n_components"] == 50
    assert cli("inspect d.zarr --json").json["labels"] == 300
    assert "rows            4,000\n" in cli("inspect d.zarr").out


@pytest.mark.slow
def test_a_nystrom_model_is_fitted_and_cross_validated(cli):
    cli("generate spirals d.zarr --rows 1500")
    settings = "--set n_components=100 --set selection=margin-sampled --set variant=ensemble"
    fitted = cli(f"fit nystrom-classifier d.zarr m.zarr {settings} --json").json
    assert fitted["selection"] == "margin-sampled"
    assert cli("evaluate m.zarr d.zarr --folds 2 --json").json["accuracy"] > 0.95


def test_falk_is_given_a_store_that_is_gone_once_the_model_is_saved(cli, scheduler, shrink):
    cli("generate spirals d.zarr --rows 20000")
    shrink(fit_store_bytes=1000, falk_held_bytes=1000)
    line = f"fit falk-classifier d.zarr m.zarr --set cell_size=6000 --scheduler {scheduler} --json"
    assert cli(line).json["cells"] > 3
    assert sorted(os.listdir()) == ["d.zarr", "m.zarr"]
    assert cli("inspect m.zarr --json").json["parameters"]["store"] is None
    cli("generate spirals t.zarr --rows 2000 --seed 1")
    assert cli(f"evaluate m.zarr t.zarr --scheduler {scheduler} --json").json["accuracy"] > 0.99


def test_a_scheduler_gives_the_model_that_python_gives(cli, stores, scheduler):
    fitted = cli(f"fit xnv-regressor d.zarr there.zarr {SET} --scheduler {scheduler}")
    assert f"the cluster at {scheduler}" in fitted.err
    assert cli(f"predict there.zarr d.zarr p.parquet --scheduler {scheduler}").code == 0
    expected = dxnv.load("m.zarr").predict(X)
    assert_allclose(pd.read_parquet("p.parquet")["prediction"], expected, atol=1e-6)


def test_an_error_on_a_worker_reaches_the_user_as_a_line(cli, scheduler):
    cli("generate regression d.zarr --rows 300000 --columns 2 --labels 20")
    Path("d.zarr/X/c/1/0").unlink()
    result = cli(f"fit xnv-regressor d.zarr m.zarr --scheduler {scheduler}")
    assert result.code == 2
    assert "the chunk X/c/1/0 is missing" in result.err.splitlines()[-1]


@pytest.mark.slow
def test_scores_say_how_they_were_obtained(cli, stores):
    assert "cross-validation" in cli("evaluate m.zarr d.zarr").out
    assert cli("evaluate m.zarr d.zarr --folds 3 --json").json["evaluation"] == "cross-validation"
    assert cli("evaluate m.zarr d.zarr --groups site --json").json["folds"] == 4


def test_a_saved_pipeline_predicts_and_is_inspected(cli, stores):
    model = make_pipeline(dxnv.NystromFeatures(**FAST), dxnv.XNVRegressor(**FAST)).fit(X, Y)
    dxnv.save(model, "both.zarr")
    cli("predict both.zarr d.zarr p.csv")
    assert_allclose(pd.read_csv("p.csv")["prediction"], model.predict(X), atol=1e-6)
    assert list(cli("inspect both.zarr --json").json["steps"]) == list(model.named_steps)


@pytest.mark.slow
def test_a_run_is_inspected_from_its_folder(cli, stores):
    tables = '[data]\npath = "d.zarr"\n[model]\nmethod = "xnv-regressor"\nn_components = 5'
    Path("p.toml").write_text(f'output = "run"\n{tables}\ngamma = 1.0')
    assert cli("run p.toml --json").json == cli("inspect run --json").json


def test_labels_cannot_drive_the_terminal(cli, stores):
    assert "a, \\x1b[2J[red]\n" in cli("inspect classes.zarr").out


def test_a_warning_is_one_line_on_stderr(cli, stores):
    result = cli("fit xnv-regressor d.zarr wide.zarr --set gamma=1e9 --set n_components=5 --json")
    assert result.json["gamma"] == 1e9
    assert "\nwarning: gamma=1e+09 is so large" in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate moons g.zarr --rows 5", "Choose from: regression"),
        ("generate spirals g.zarr --rows 0", "rows must be from 1"),
        ("generate spirals g.zarr --rows 5 --labels 6", "labels must be from 0 to 5"),
        ("generate spirals g.zarr --rows 5 --columns 1", "columns must be from 2"),
        ("generate spirals d.zarr --rows 5 --overwrite", "not a store that dxnv wrote"),
        ("fit xnv-regresor d.zarr n.zarr", "Did you mean 'xnv-regressor'"),
        ("fit xnv-regressor typo.zarr n.zarr", "typo.zarr does not exist"),
        ("fit xnv-regressor d.zarr m.zarr", "--overwrite"),
        ("fit xnv-regressor d.zarr d.zarr --overwrite", "is the input"),
        ("fit xnv-regressor d.zarr d.zarr/m", "lies in the input"),
        ("fit xnv-regressor narrow.zarr n.zarr", "no array named y"),
        ("fit xnv-regressor d.zarr n.zarr --unlabeled narrow.zarr", "has 2 features"),
        ("fit xnv-regressor classes.zarr n.zarr", "Use a classifier"),
        ("fit xnv-classifier d.zarr n.zarr", "Use a regressor"),
        ("fit xnv-regressor d.zarr n.zarr --set gamma", "NAME=VALUE"),
        ("fit xnv-regressor d.zarr n.zarr --set gama=1", "Did you mean 'gamma'"),
        ("fit xnv-regressor d.zarr n.zarr --set n_components=many", "must be an integer"),
        ("fit xnv-regressor d.zarr n.zarr --memory-limit lots", "such as 2GB"),
        ("fit xnv-regressor d.zarr n.zarr --scheduler a --workers 2", "do not go with"),
        ("predict m.zarr narrow.zarr p.zarr", "has 2 features"),
        ("predict d.zarr m.zarr p.zarr", "not a model"),
        ("predict m.zarr d.zarr p.txt", "must end in .zarr"),
        ("predict m.zarr d.zarr m.zarr --overwrite", "is the input"),
        ("predict m.zarr d.zarr p.csv --probability", "need a classifier"),
        ("inspect .", "is not a zarr store"),
        ("run absent.toml", "no pipeline file"),
    ],
)
def test_a_users_error_exits_2_with_one_line_and_changes_nothing(cli, stores, line, message):
    before = snapshot(Path())
    result = cli(line)
    assert (result.code, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith("error: ")
    assert message in result.err.splitlines()[-1]
    assert snapshot(Path()) == before


def test_a_scheduler_that_does_not_answer_is_named(cli, stores, shrink):
    shrink(connect_seconds=0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        result = cli(f"evaluate m.zarr d.zarr --scheduler {address}")
    assert result.code == 2
    assert f"Cannot connect to the scheduler at {address}" in result.err


def test_settings_are_toml_values_or_text():
    settings = ["a=3", "b=.5", "c=rbf", "d=None", "e=False", "f={cat = 2}", 'g="7"', "h=1e-3"]
    expected = [3, 0.5, "rbf", None, False, {"cat": 2}, "7", 0.001]
    assert list(parse_settings(settings).values()) == expected


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "dxnv", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--scheduler" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "dask", "sklearn", "zarr"}
