import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dxnv
from dxnv.jobs import evaluating
from dxnv.pipeline import stages
from dxnv.pipeline.run_folder import Run
from dxnv.report.diagnosis import Diagnosis
from tests.support.stores import FAST, problem, snapshot, write_group

X, TRUTH, Y = problem()
ALWAYS, SCORED = {"run.json", "report.html"}, {"metrics.json", "diagnosis.json"}
MODEL = {"method": "xnv-regressor", "n_components": 20, "gamma": 0.2}


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_group(tmp_path / "data.zarr", X, Y, site=np.arange(600) // 200)
    return {"output": "run", "data": {"path": "data.zarr"}, "model": MODEL}


def predictions(run):
    return zarr.open_group(Path(run.path, "predictions.zarr"), mode="r")["prediction"][:]


def test_a_run_holds_the_model_of_its_recorded_seed_and_that_models_predictions(pipeline):
    run = dxnv.run(pipeline)
    expected = dxnv.XNVRegressor(**FAST | {"random_state": run.status["seed"]}).fit(X, Y).predict(X)
    assert run.state == "done"
    assert_allclose(predictions(run), expected, atol=1e-6)
    assert_allclose(dxnv.load("run/model.zarr").predict(X), expected, atol=1e-6)
    assert json.loads(Path("run/metrics.json").read_text()) == run.metrics
    assert (run.metrics["evaluation"], run.metrics["folds"]) == ("cross-validation", 5)
    assert run.metrics["r2"] > 0.9


def test_unlabelled_data_is_fitted_and_predicted_and_a_test_set_is_scored(pipeline):
    others, truth, _ = problem(240, seed=1)
    pipeline["data"]["unlabeled"] = write_group(Path("more.zarr"), others)
    run = dxnv.run(pipeline | {"evaluate": {"path": write_group(Path("t.zarr"), others, truth)}})
    model = dxnv.load("run/model.zarr")
    assert model.n_samples_seen_ == 840
    assert_allclose(predictions(run), model.predict(others))
    assert run.metrics["evaluation"] == "held-out"
    assert run.metrics["r2"] == pytest.approx(model.score(others, truth))


def test_groups_and_another_set_to_predict(pipeline):
    other = write_group(Path("other.zarr"), X[:7])
    run = dxnv.run(pipeline | {"evaluate": {"groups": "site"}, "predict": {"path": other}})
    assert (run.metrics["folds"], len(predictions(run))) == (3, 7)


@pytest.mark.parametrize("table", ["data", "evaluate"])
def test_groups_reach_the_fit_and_a_change_of_them_is_noticed(pipeline, table):
    def with_groups(groups):
        return pipeline | {table: pipeline.get(table, {}) | {"groups": groups}}

    assert dxnv.run(with_groups("site")).metrics["groups"] == "3 groups"
    assert dxnv.load("run/model.zarr").groups_ == "3 groups"
    with pytest.raises(FileExistsError, match=r"model\.zarr was made from other"):
        dxnv.run(with_groups("none"))
    assert "groups" not in dxnv.run(with_groups("none"), overwrite=True).metrics
    assert dxnv.load("run/model.zarr").groups_ is None


def test_too_few_labels_to_score_still_give_predictions(pipeline):
    few = write_group(Path("few.zarr"), X, np.where(np.arange(600) < 3, TRUTH, np.nan))
    run = dxnv.run(pipeline | {"data": {"path": few}})
    assert "needs 4 labels" in run.metrics["notes"][0]
    assert np.isfinite(predictions(run)).all()


def test_running_again_changes_nothing_and_restores_only_what_is_missing(pipeline):
    expected, before = predictions(dxnv.run(pipeline)), snapshot(Path("run"))
    dxnv.run(pipeline)
    assert snapshot(Path("run")) == before
    written = Path("run/model.zarr/zarr.json").stat().st_mtime_ns
    shutil.rmtree("run/predictions.zarr")
    assert_allclose(predictions(dxnv.run(pipeline)), expected)
    assert Path("run/model.zarr/zarr.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("error", "state"), [(OSError("disk full"), "failed"), (KeyboardInterrupt(), "cancelled")]
)
@pytest.mark.slow
def test_a_stopped_run_says_so_and_resumes_without_a_flag(pipeline, monkeypatch, error, state):
    def stop(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(stages, "predict", stop)
        with pytest.raises(type(error)):
            dxnv.run(pipeline)
    assert Run("run").state == state
    monkeypatch.setattr(stages, "fit", stop)
    run = dxnv.run(pipeline)
    assert (run.state, "error" in run.status, len(predictions(run))) == ("done", False, 600)


@pytest.mark.parametrize("change", ["data", "parameter", "method", "folds"])
@pytest.mark.slow
def test_a_change_never_gives_a_stale_result_and_needs_overwrite(pipeline, change):
    pipeline["model"] = MODEL | {"random_state": 0}
    first, before = dxnv.run(pipeline).metrics, snapshot(Path("run"))
    if change == "data":
        zarr.open_array("data.zarr/y", mode="r+")[0] = 9
    elif change == "parameter":
        pipeline["model"]["gamma"] = 2
    elif change == "method":
        pipeline["model"]["method"] = "nystrom-regressor"
    else:
        pipeline["evaluate"] = {"folds": 2}
    with pytest.raises(FileExistsError, match=r"other data or settings.*--overwrite"):
        dxnv.run(pipeline)
    assert snapshot(Path("run")) == before
    assert dxnv.run(pipeline, overwrite=True).metrics["r2"] != first["r2"]


@pytest.fixture
def quick(pipeline, monkeypatch):
    """A pipeline whose report has no figures to compute."""
    monkeypatch.setattr(Diagnosis, "record", lambda _: {})
    monkeypatch.setattr(
        stages.Plan, "_report", lambda plan: Path(plan.folder.path, "report.html").touch()
    )
    return pipeline | {"evaluate": {"folds": 2}}


@pytest.mark.slow
def test_a_cube_is_refitted_if_a_change_of_groups_changes_its_features(quick):
    cells = {"a": X[:, 0], "site": np.arange(600) % 3.0, "zone": np.arange(600) % 4.0, "t": TRUTH}
    variables = {name: (("y", "x"), values.reshape(20, 30)) for name, values in cells.items()}
    xr.Dataset(variables).to_zarr("cube.zarr", consolidated=False)

    def features(groups, **keys):
        data = {"path": "cube.zarr", "target": "t", **keys}
        dxnv.run(quick | {"data": data, "evaluate": {"folds": 2, "groups": groups}}, overwrite=True)
        return set(dxnv.load("run/model.zarr").encoding_.names)

    assert features("site") == {"a", "zone"}
    assert features("zone") == {"a", "site"}
    assert features(None) == {"a", "site", "zone"}


def test_the_method_is_that_of_the_stored_model_whatever_the_record_says(quick):
    other = quick | {"model": MODEL | {"method": "nystrom-regressor"}}
    dxnv.run(quick)
    record = Path("run/run.json")
    record.write_text(record.read_text().replace("xnv-regressor", "nystrom-regressor"))
    before = snapshot(Path("run"))
    dxnv.run(quick)
    with pytest.raises(FileExistsError, match=r"model\.zarr was made from other"):
        dxnv.run(other)
    assert snapshot(Path("run")) == before
    run, model = dxnv.run(other, overwrite=True), dxnv.load("run/model.zarr")
    assert type(model) is dxnv.NystromRegressor
    assert_allclose(predictions(run), model.predict(X), atol=1e-6)
    shutil.rmtree("run/model.zarr")
    with pytest.raises(FileExistsError, match=r"metrics\.json was made from other"):
        dxnv.run(quick)


def test_a_file_that_changes_its_role_is_imported_again(quick):
    table = pd.DataFrame(X, columns=list("abc")).assign(y=TRUTH)
    for name, n_rows in ("data", 60), ("few", 5), ("more", 9):
        table[:n_rows].to_csv(f"{name}.csv", index=False)
    quick["data"] = {"path": "data.csv", "target": "y"}
    dxnv.run(quick | {"predict": {"path": "few.csv"}})
    dxnv.run(quick | {"evaluate": {"path": "more.csv"}}, overwrite=True)
    assert (
        len(predictions(dxnv.run(quick | {"predict": {"path": "more.csv"}}, overwrite=True))) == 9
    )


def test_a_test_set_is_scored_on_the_target_that_the_label_file_now_names(quick):
    table = pd.DataFrame(X, columns=list("abc"))
    table[:300].to_csv("data.csv", index=False)
    table = table.assign(up=TRUTH, down=-TRUTH)
    table[300:].to_csv("test.csv", index=False)
    quick["data"] = {"path": "data.csv", "labels": "labels.csv"}
    quick["model"] = MODEL | {"random_state": 0}
    for target in "up", "down":
        table[[target]][:300].to_csv("labels.csv", index_label="row")
        run = dxnv.run(quick | {"evaluate": {"path": "test.csv"}}, overwrite=True)
        assert run.metrics["evaluation"] == "held-out"
        assert run.metrics["r2"] > 0.9


def test_another_file_of_the_same_size_and_time_is_not_taken_for_the_first(quick):
    for name, rows in ("a.npy", X[:7]), ("copy.npy", X[:7]), ("b.npy", X[7:14]):
        np.save(name, rows)
        os.utime(name, (1e9, 1e9))
    dxnv.run(quick | {"predict": {"path": "a.npy"}})
    assert dxnv.run(quick | {"predict": {"path": "copy.npy"}}).state == "done"
    with pytest.raises(ValueError, match=r"cannot tell them apart. Run `touch .*b\.npy`"):
        dxnv.run(quick | {"predict": {"path": "b.npy"}}, overwrite=True)


@pytest.mark.slow
def test_only_what_depends_on_a_change_is_redone(pipeline):
    def written():
        return {path.name: path.stat().st_mtime_ns for path in Path("run").iterdir()}

    def redone(change):
        before, run = written(), dxnv.run(pipeline | change, overwrite=True)
        assert run.status["seed"] == seed
        return {name for name, time in written().items() if time != before[name]} - ALWAYS

    seed, other = dxnv.run(pipeline).status["seed"], write_group(Path("other.zarr"), X[:7])
    assert redone({}) == set()
    assert redone({"model": MODEL | {"cca": "randomized"}}) == set()
    assert redone(change := {"evaluate": {"folds": 2}}) == SCORED
    assert redone(change := change | {"predict": {"path": other}}) == {"predictions.zarr"}
    zarr.open_array("other.zarr/X", mode="r+")[0] = 5
    assert redone(change) == {"predictions.zarr"}
    Path("data.zarr/y/c/5").unlink()
    with pytest.warns(UserWarning, match="absent"):
        assert redone(change) == {"model.zarr", "predictions.zarr", *SCORED}


def test_data_that_changes_under_a_run_is_noticed(pipeline, monkeypatch):
    def score(*arguments):
        zarr.open_array("data.zarr/X", mode="r+")[0] = 9
        return gather_rows(*arguments)

    gather_rows = evaluating.gather_rows
    monkeypatch.setattr(evaluating, "gather_rows", score)
    with pytest.raises(OSError, match="changed while the run was reading it"):
        dxnv.run(pipeline)
    assert Run("run").state == "failed"


def test_a_users_file_in_the_output_folder_is_kept(pipeline):
    Path("run").mkdir()
    Path("run/metrics.json").write_text("mine")
    with pytest.raises(FileExistsError, match="no run made it"):
        dxnv.run(pipeline)
    Path("run/run.json").write_text('{"mine": true}')
    with pytest.raises(ValueError, match="not the state of a dxnv run"):
        dxnv.run(pipeline, overwrite=True)
    assert list(snapshot(Path("run")).values()) == [b"mine", b'{"mine": true}']


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "."}, "contains the input"),
        ({"output": 3}, "output should be a valid string, not 3"),
        ({"evalute": {}}, "Unknown key 'evalute'. Did you mean 'evaluate'"),
        ({"evaluate": {"fold": 3}}, "In evaluate: Unknown key 'fold'. Did you mean 'folds'"),
        ({"evaluate": {"folds": 1}}, "evaluate.folds should be greater than or equal to 2"),
        ({"evaluate": {"folds": 3, "path": "t"}}, "either a test set's path, or folds"),
        ({"evaluate": {"groups": "sight"}}, "no column 'sight'. Did you mean 'site'"),
        ({"data": {"path": "d", "groups": "a"}, "evaluate": {"groups": "b"}}, "groups differ"),
        ({"evaluate": {"path": "absent.zarr"}}, "absent.zarr does not exist"),
        ({"evaluate": {"path": "data.zarr/X"}}, "has no labels"),
        ({"predict": {"path": "narrow.zarr"}}, "data.zarr has 3, .*narrow.zarr has 2"),
        ({"predict": {"probability": True}}, "need a classifier"),
        ({"data": {}}, "exactly one of path"),
        ({"data": "data.zarr"}, "data should be a table"),
        ({"data": {"generate": {"kind": "spiral", "rows": 9}}}, "Did you mean 'spirals'"),
        ({"data": {"sklearn": {"name": "mnist", "labels": 9}}}, "Choose from: breast_cancer"),
        ({"model": {}}, "model.method is missing"),
        ({"model": MODEL | {"n_component": 5}}, "Did you mean 'n_components'"),
        ({"model": MODEL | {"gamma": -1}}, "'gamma' parameter"),
    ],
)
def test_a_wrong_pipeline_is_refused_before_anything_is_written(pipeline, change, message):
    write_group(Path("narrow.zarr"), X[:, :2])
    with pytest.raises((ValueError, OSError), match=message):
        dxnv.run(pipeline | change)
    assert sorted(path.name for path in Path().iterdir()) == ["data.zarr", "narrow.zarr"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.slow
def test_paths_are_relative_to_the_file_however_it_was_saved(pipeline, encoding):
    Path("sub").mkdir()
    text = 'output = "größe"\n[data]\npath = "../data.zarr"\n[model]\nmethod = "xnv-regressor"\n'
    Path("sub/p.toml").write_text(
        text + "gamma = 1.0\nn_components = 5", encoding=encoding, newline="\r\n"
    )
    assert dxnv.run("sub/p.toml").path == str(Path("sub/größe").resolve())


def test_broken_toml_is_reported_with_its_line(tmp_path):
    (tmp_path / "p.toml").write_text('output = "a"\n[data\n')
    with pytest.raises(ValueError, match=r"p\.toml is not valid TOML.*line 2"):
        dxnv.run(tmp_path / "p.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (r'output = "C:\Users\me\run"', "line 1.*backslash.*single quotes"),
        (r'output = "D:\data\run"', "backslash.*single quotes"),
        (r'output = "C:\temp\new"', r"In output: .*character '\\t'.*backslash.*single quotes"),
        ('output =\u00a0"run"', r"U\+00A0 \(no-break space\).*plain space"),
        ('output\u200b = "run"', "zero width space"),
        pytest.param("model.alpha = " + "9" * 5000, "integer has too many digits", id="huge"),
        ("output = \u201crun\u201d", "curly quotes. Use straight"),
        ('output = "run\u201d', "curly quotes. Use straight"),
    ],
)
@pytest.mark.parametrize("ending", ["", "\r\n[data]\r\n"])
def test_text_from_windows_or_a_document_is_explained(tmp_path, line, message, ending):
    (tmp_path / "p.toml").write_bytes((line + ending).encode())
    with pytest.raises(ValueError, match=message):
        dxnv.run(tmp_path / "p.toml")


def test_the_warnings_of_refits_are_not_recorded(tmp_path):
    holes = np.random.default_rng(0).normal(size=(200, 3))
    labels = holes[:, 0].copy()
    holes[::9, 1] = np.nan
    tables = {
        "output": tmp_path / "run",
        "data": {"path": write_group(tmp_path / "holes.zarr", holes, labels)},
        "model": {"method": "xnv-regressor", "n_components": 5, "gamma": 1.0},
    }
    with pytest.warns(UserWarning, match="were imputed"):
        stages = dxnv.run(tables).status["stages"]
    assert len(stages["fit"]["warnings"]) == 1
    assert len(stages["evaluate"].get("warnings", [])) <= 1
