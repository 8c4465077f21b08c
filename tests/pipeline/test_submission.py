import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import dxnv
from dxnv._version import versions
from dxnv.engine.clusters import cluster
from dxnv.engine.progress import checkpoint
from dxnv.pipeline import stages
from dxnv.pipeline.heartbeat import take_lease
from dxnv.pipeline.run_folder import Run, RunFolder
from dxnv.storage.leases import Lease, holder_of
from tests.support.clusters import until
from tests.support.stores import FAST, problem, snapshot, write_group

X, TRUTH, Y = problem()
TABLES = (
    '[data]\npath = "d.zarr"\n[model]\nmethod = "xnv-regressor"\nn_components = 20\ngamma = 0.2\n'
)


@pytest.fixture(autouse=True)
def pipeline(cli, monkeypatch):
    monkeypatch.setenv("DXNV_LEASE_SECONDS", "10")
    write_group(Path("d.zarr"), X, Y)
    Path("p.toml").write_text(f'output = "run"\n{TABLES}')
    return {
        "output": "run",
        "data": {"path": "d.zarr"},
        "model": {"method": "xnv-regressor", **FAST},
    }


@pytest.fixture
def stuck(monkeypatch):
    """A run on another thread, which stays in its predict stage until it is stopped."""
    errors, arrived = [], threading.Event()

    def loiter(*_, **__):
        arrived.set()
        while True:
            checkpoint()
            time.sleep(0.02)

    def work():
        with pytest.raises(OSError, match=r"cancelled|taken over") as stop:
            dxnv.run("p.toml")
        errors.append(str(stop.value))

    run, thread = Run(str(Path("run").resolve())), threading.Thread(target=work, daemon=True)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "predict", loiter)
        thread.start()
        until(arrived.is_set)
    yield errors
    run.cancel()
    thread.join()


def test_a_submitted_run_is_watched_to_its_end_and_equals_a_local_one(cli, scheduler):
    submitted = cli(f"submit p.toml --scheduler {scheduler} --json").json
    assert submitted["scheduler"] == scheduler
    final = cli("status run --watch --json").json
    assert final["state"] == "done"
    assert {stage["state"] for stage in final["stages"].values()} == {"done"}
    expected = dxnv.XNVRegressor(**FAST | {"random_state": final["seed"]}).fit(X, Y).predict(X)
    assert_allclose(
        zarr.open_array("run/predictions.zarr/prediction", mode="r"), expected, atol=1e-6
    )
    record = json.loads(Path("run/run.json").read_text())
    assert (record["parameters"]["cca"], record["versions"]) == ("randomized", versions())
    until(lambda: not holder_of("run"))
    before = snapshot(Path("run"))
    assert cli(f"submit p.toml --scheduler {scheduler} --json").json["state"] == "done"
    assert snapshot(Path("run")) == before


def test_a_damaged_chunk_and_a_warning_reach_the_status(cli, client, pipeline):
    cli("generate regression g.zarr --rows 500 --columns 3")
    chunk = Path("g.zarr/X/c/0/0")
    chunk.write_bytes(chunk.read_bytes()[:-9] + b"\x00" * 9)
    pipeline["data"]["path"] = write_group(Path("holes.zarr"), np.where(X > 2.5, np.nan, X), Y)
    run = dxnv.submit(pipeline | {"predict": {"path": "g.zarr"}}, client).wait(500)
    status = cli("status run --watch")
    assert (status.code, run.state) == (1, "failed")
    assert "Cannot read rows 0 to 499 of" in status.out
    assert "warning: " in status.out
    assert "were imputed" in run.status["stages"]["fit"]["warnings"][0]
    assert not Path("run/predictions.zarr").exists()
    assert dxnv.load("run/model.zarr").n_labeled_ == 120


def test_a_submitted_run_is_cancelled_and_its_tasks_stop(cli, client, pipeline):
    data = {"generate": {"kind": "regression", "rows": 2 * 10**8, "labels": 50}}
    run = dxnv.submit(pipeline | {"data": data}, client)
    until(lambda: any(Path("run").glob("data.zarr.partial-*/X/c/*")))
    assert cli("cancel run --json").json["stages"]["data"]["state"] == run.state == "cancelled"
    until(lambda: not any(client.processing().values()))
    assert [path.name for path in Path("run").iterdir()] == ["run.json"]


@pytest.mark.slow
def test_a_second_run_is_refused_and_a_cancelled_one_resumes(cli, stuck):
    assert cli("status run --json").json["state"] == "running"
    second = cli("run p.toml --overwrite")
    assert (second.code, "Another run is already writing" in second.err) == (2, True)
    with pytest.raises(TimeoutError, match="still running"):
        Run("run").wait(0.01)
    assert cli("cancel run --json").json["state"] == "cancelled"
    until(lambda: stuck)
    fitted = Path("run/model.zarr/zarr.json").stat().st_mtime_ns
    assert cli("run p.toml --json").json["state"] == "done"
    assert Path("run/model.zarr/zarr.json").stat().st_mtime_ns == fitted
    assert cli("cancel run --json").json["state"] == "done"


def test_a_run_that_has_lost_its_lease_stops_and_writes_nothing(stuck):
    before = Path("run/run.json").read_bytes()
    assert Lease.take("run", "another", holder_of("run"))
    assert "taken over" in until(lambda: stuck)[0]
    assert Path("run/run.json").read_bytes() == before


@pytest.mark.slow
def test_a_silent_run_on_another_machine_is_waited_out(pipeline):
    Lease.take("run", "far away", None).renew(machine="elsewhere", patience=3)
    with pytest.warns(UserWarning, match="has gone silent"):
        take_lease(RunFolder("run"), "ours").release()
    assert dxnv.run(pipeline).state == "done"


def test_only_one_of_many_gets_a_lease():
    gate, leases = threading.Barrier(8), []

    def take(token):
        gate.wait()
        leases.append(Lease.take("run", token, None))

    threads = [threading.Thread(target=take, args=[str(number)]) for number in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert [lease.holder.token for lease in leases if lease] == [holder_of("run").token]


def test_a_dry_run_gives_stages_passes_and_memory_and_writes_nothing(cli, scheduler):
    before = snapshot(Path())
    plan = cli(f"submit p.toml --dry-run --scheduler {scheduler} --json").json
    assert plan == cli("run p.toml --dry-run --json").json
    assert plan["stages"]["fit"] == {"state": "to run", "passes": 2}
    assert 2e8 < plan["projected_memory"]["worker_bytes"] < 1e9
    assert "to run, at most 2 passes" in cli("submit p.toml --dry-run").out
    assert snapshot(Path()) == before
    cli("run p.toml")
    assert cli("run p.toml --dry-run --json").json["stages"]["fit"]["state"] == "kept"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "memory://here/run"}, "On the worker at tcp.* The output .* cannot be seen"),
        (
            {"data": {"path": "memory://here/d.zarr"}},
            "On the worker .* The input .* does not exist",
        ),
        (
            {"model": {"method": "xnv-regressor", "n_components": 3000}},
            "needs about .* on each worker",
        ),
        ({"output": "s3://key:hunter2@bucket/run"}, "The URL holds a password(?!.*hunter2)"),
    ],
)
def test_what_the_workers_cannot_do_is_refused_before_work_starts(
    client, pipeline, change, message
):
    if "data" in change:
        write_group("memory://here/d.zarr", X, Y)
    pipeline["data"]["unlabeled"] = write_group(
        Path("u.zarr"), np.zeros((9000, 3)), chunk_rows=9000
    )
    with pytest.raises((OSError, ValueError), match=message):
        dxnv.submit(pipeline | change, client)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "version"), [("python", "3.99.0"), ("dxnv", "9.9"), ("dask", "1.0"), ("absent", "1")]
)
def test_other_versions_on_a_worker_are_refused(client, pipeline, monkeypatch, name, version):
    monkeypatch.setattr(cluster, "_our_versions", lambda: versions() | {name: version})
    with pytest.raises(OSError, match=f"The worker at tcp.* {name}.*this machine has {version}"):
        dxnv.submit(pipeline, client)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("submit p.toml", "needs a running cluster"),
        ("status d.zarr", "is not a run's folder"),
        ("cancel nowhere", "is not a run's folder"),
    ],
)
def test_a_wrong_call_says_what_to_do(cli, line, message):
    result = cli(line)
    assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize("command", ["run p.toml --overwrite", "submit p.toml --overwrite"])
@pytest.mark.parametrize(
    ("obstacle", "message"),
    [
        ("run/report.html/notes", "report.html is a folder"),
        ("run/predictions.zarr/notes", "is not a store that dxnv wrote"),
    ],
)
def test_an_output_that_cannot_be_written_is_found_before_any_work(
    cli, scheduler, command, obstacle, message
):
    Path(obstacle).parent.mkdir(parents=True)
    Path(obstacle).touch()
    refused = cli(f"{command} --scheduler {scheduler}")
    assert (refused.code, message in refused.err) == (2, True)
    assert not Path("run/run.json").exists()
