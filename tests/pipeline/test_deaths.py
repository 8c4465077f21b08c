"""All four methods at once, on a cluster whose processes are killed one after another."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose

import dxnv
from dxnv.pipeline.run_folder import ACTIVE, RunFolder
from dxnv.storage.leases import holder_of
from tests.support.clusters import Processes, forgets_every_task, pause, until
from tests.support.gates import use_small_blocks
from tests.support.stores import problem, write_group

pytestmark = pytest.mark.slow

SECOND_PASSES = "MomentPass LabelledProducts _SplitPass"
SMALL = {"n_components": 20, "gamma": 0.2}


def pipelines(folder):
    X, truth, y = problem(30_000, 300)
    few, many = (
        write_group(folder / name, X, labels, chunk_rows=3750)
        for name, labels in [("few.zarr", y), ("all.zarr", truth)]
    )
    chains = [f"{'C' * (at % 9)}N{'C' * (at % 7)}{'O' * (at % 2)},{at % 9}" for at in range(500)]
    (folder / "molecules.csv").write_text("\n".join(["smiles,size", *chains, ""]))
    tables = {
        "xnv": ({"path": few}, {"method": "xnv-regressor", "n_components": 20}),
        "nystrom": (
            {"path": many},
            {"method": "nystrom-regressor", "selection": "uniform", **SMALL},
        ),
        "falk": (
            {"path": many},
            {"method": "falk-regressor", "n_neighbors": 50, "C": 1, "gamma": 1, "cell_size": 8000},
        ),
        "wl": (
            {"path": folder / "molecules.csv", "target": "size"},
            {"method": "xnv-regressor", "n_components": 20},
        ),
    }
    return {
        name: {"data": data, "model": model | {"random_state": 0}, "evaluate": {"folds": 2}}
        for name, (data, model) in tables.items()
    }


def predictions(run):
    return zarr.open_array(Path(run.path, "predictions.zarr", "prediction"), mode="r")[:]


def test_no_death_changes_a_result(tmp_path, monkeypatch, shrink):
    monkeypatch.setenv("DXNV_LEASE_SECONDS", "8")
    shrink(start_seconds=0)
    use_small_blocks(monkeypatch.setattr)  # As on the workers: other blocks round differently.
    jobs = pipelines(tmp_path)
    calm = {
        name: dxnv.run(job | {"output": tmp_path / "calm" / name}) for name, job in jobs.items()
    }
    (held := tmp_path / "held").mkdir()
    options = "--nthreads", 5, "--memory-limit", 0, "--preload", "tests.support.gates"

    def hold(steps):
        (tmp_path / "next").write_text(steps)
        (tmp_path / "next").replace(tmp_path / "hold")

    def all_are_held():
        assert not [run.status for run in runs.values() if "error" in RunFolder(run.path).record()]
        steps = (tmp_path / "hold").read_text().split()
        return sum(len(list(held.glob(f"{step}-*"))) for step in steps) >= len(jobs)

    def submit(client):
        return {
            name: dxnv.submit(job | {"output": tmp_path / name}, client)
            for name, job in jobs.items()
        }

    def drivers():
        return {holder_of(run.path).pid for run in runs.values()}

    with Processes(tmp_path) as cluster:
        hold("drive")
        address, driver = cluster.scheduler(), cluster.worker("driver", *options)
        with Client(address) as client:
            runs = submit(client)
            until(all_are_held)
            assert {run.state for run in runs.values()} == {"queued"}
            client.run(pause)  # It goes on driving, and leaves every task to the others.

        hold("SurveyPass")
        cluster.worker("first", *options)
        until(all_are_held)
        assert {run.state for run in runs.values()} == {"running"}
        cluster.kill("first")

        hold(SECOND_PASSES)
        second = cluster.worker("second", *options)
        until(all_are_held)
        assert drivers() == {driver.pid}
        cluster.kill("driver")

        hold("_PredictionWriter")
        until(all_are_held)
        assert drivers() == {second.pid}
        partial = "*/predictions.zarr.partial-*/prediction/c/0"
        until(lambda: len(list(tmp_path.glob(partial))) == len(jobs))
        cluster.kill()

        until(lambda: not any(run.state in ACTIVE for run in runs.values()))
        assert {name: run.state for name, run in runs.items()} == dict.fromkeys(jobs, "failed")
        assert "its cluster has gone" in runs["xnv"].status["error"]
        assert not list(tmp_path.glob("*/predictions.zarr"))
        kept = {path.parts[-5]: path.stat().st_mtime_ns for path in tmp_path.glob(partial)}
        models = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/model.zarr/zarr.json")}
        assert len(models) == len(jobs)
        # A machine that loses power can leave a chunk that exists, but is empty.
        next(tmp_path.glob(partial.replace("*", "xnv", 1))).with_name("2").touch()

        hold("")
        address, _ = cluster.scheduler(), cluster.worker("third", *options)
        with Client(address) as client:
            runs = submit(client)
            assert [run.wait(500).status.get("error") for run in runs.values()] == [None] * 4
            forgets_every_task(client)

    assert models == {path: path.stat().st_mtime_ns for path in models}
    for name, run in runs.items():
        assert_allclose(predictions(run), predictions(calm[name]), atol=1e-5)
        assert np.isfinite(predictions(run)).all()
        assert run.metrics["r2"] == pytest.approx(calm[name].metrics["r2"])
        assert Path(run.path, "predictions.zarr/prediction/c/0").stat().st_mtime_ns == kept[name]
        assert sorted(path.name for path in Path(run.path).iterdir()) == sorted(
            path.name for path in Path(calm[name].path).iterdir()
        )
        assert json.loads(Path(run.path, "run.json").read_text())["state"] == "done"
