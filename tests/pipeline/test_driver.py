"""Submitted runs whose worker processes die, leave or pause: they go on, or end with the cause."""

import threading
from functools import partial
from pathlib import Path

import dask
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose

import dxnv
from dxnv.pipeline.driver import drive
from dxnv.pipeline.heartbeat import _MOST_DEATHS
from dxnv.pipeline.run_folder import ACTIVE, RunFolder
from dxnv.storage.leases import Lease, holder_of
from tests.support.clusters import forking_workers, pause, threaded_cluster, threaded_workers, until
from tests.support.gates import use_small_blocks, with_most_deaths
from tests.support.stores import FAST, problem, write_group

X, _, Y = problem(30_000, 300)


class Job:
    """A pipeline, a scheduler without workers, and the gates in the working folder."""

    def __init__(self, client, start):
        self.client, self._start = client, start
        self.tables = {
            "output": "run",
            "data": {"path": write_group(Path("d.zarr"), X, Y, chunk_rows=3750)},
            "model": {"method": "xnv-regressor", **FAST},
            "evaluate": {"folds": 2},
        }
        Path("held").mkdir()

    def worker(self, most_deaths=_MOST_DEATHS):
        return self._start(partial(with_most_deaths, most_deaths))

    def submit(self):
        self.run = dxnv.submit(self.tables, self.client)

    def has_ended(self):
        return RunFolder(self.run.path).record()["state"] not in ACTIVE

    def hold(self, step):
        Path("next").write_text(step)
        Path("next").replace("hold")

    def await_gate(self):
        until(lambda: any(Path("held").iterdir()) or self.has_ended())
        assert not self.has_ended(), self.run.status
        for mark in Path("held").iterdir():
            mark.unlink()

    def kill(self, worker):
        n_workers = len(self.client.nthreads())
        worker.kill()
        until(lambda: len(self.client.nthreads()) < n_workers)

    def assert_right(self):
        until(self.has_ended)
        assert (self.run.state, self.run.status.get("error")) == ("done", None)
        calm = dxnv.XNVRegressor(**FAST).fit(X, Y).predict(X)
        assert_allclose(zarr.open_array("run/predictions.zarr/prediction"), calm, atol=1e-3)


@pytest.fixture
def job(tmp_path, monkeypatch, shrink):
    monkeypatch.chdir(tmp_path)
    shrink(tend_seconds=0.2)
    use_small_blocks(monkeypatch.setattr)
    with threaded_cluster(0) as client, forking_workers(client, tmp_path) as start:
        yield Job(client, start)


@pytest.mark.slow
def test_a_run_whose_driver_is_killed_six_times_ends_with_the_right_result(job):
    # The run would be given up at the third death, if getting further did not reset the count.
    steps = ["SurveyPass", "MomentPass", "_PredictionWriter"]
    for number, step in enumerate(sorted(2 * steps, key=steps.index)):
        job.hold(step)
        driver = job.worker(most_deaths=3)
        if not number:
            job.submit()
        job.await_gate()
        assert holder_of(job.run.path).pid == driver.pid
        job.kill(driver)
    # The scheduler keeps the lease until the next worker comes.
    renewed = holder_of("run").renewed
    until(lambda: holder_of("run").renewed > renewed, seconds=50)
    # This is what a driver leaves that dies as it takes the lease.
    Path(f"run/lease-{holder_of('run').number + 1}").touch()
    job.worker()
    job.await_gate()
    # A retired driver may take the lease in its last moment.
    assert Lease.take("run", holder_of("run").token, holder_of("run"))
    job.hold("")
    job.assert_right()


@pytest.mark.slow
def test_a_run_that_always_dies_at_one_point_fails_and_names_it(job):
    Path("fatal").write_text("SurveyPass")
    worker = job.worker(most_deaths=3)
    job.submit()
    n_deaths = 0
    while until(lambda worker=worker: job.has_ended() or not worker.is_alive()):
        if job.has_ended():
            break
        n_deaths += 1
        worker = job.worker(most_deaths=3)
    status = RunFolder(job.run.path).record()
    assert (status["state"], status["stages"]["fit"]["state"]) == ("failed", "failed")
    assert "3 times while the run got no further, the last in the fit stage" in status["error"]
    assert "memory limit" in status["error"]
    assert n_deaths >= 3


@pytest.mark.slow
@pytest.mark.parametrize("most_deaths", [4, 5], ids=["given up", "started again"])
def test_a_task_that_dask_drops_counts_as_its_four_deaths(job, most_deaths, shrink):
    shrink(start_seconds=0)
    job.hold("drive")
    job.worker(most_deaths)
    job.submit()
    job.await_gate()
    job.client.run(pause)  # It goes on driving, and leaves every task to the others.
    job.hold("SurveyPass")
    for _ in range(4):
        worker = job.worker()
        job.await_gate()
        job.kill(worker)
    job.hold("")
    job.worker()
    if most_deaths == 5:
        job.assert_right()
    else:
        until(job.has_ended)
        assert "Workers died or left 4 times" in job.run.status["error"]


@pytest.mark.slow
def test_a_job_that_only_paused_workers_could_resume_fails_with_that_cause(job, shrink):
    shrink(held_seconds=0.5)
    job.hold("SurveyPass")
    driver = job.worker()
    job.submit()
    job.await_gate()
    others = set(job.client.nthreads())
    job.client.cluster.scale(1)
    job.client.wait_for_workers(2)
    job.client.run(pause, workers=list(set(job.client.nthreads()) - others))
    job.kill(driver)
    until(job.has_ended)
    assert job.run.status["error"].startswith("Every worker is paused")


@pytest.mark.slow
def test_dask_still_computes_after_a_driver_in_this_process_has_outlived_the_client(
    tmp_path, monkeypatch
):
    def lingering(job):
        drive(job)
        closed.wait(500)

    closed, submit = threading.Event(), dxnv.submit  # Loaded now, it names the real `drive`.
    monkeypatch.setattr("dxnv.pipeline.driver.drive", lingering)
    tables = {
        "output": tmp_path / "run",
        "data": {"generate": {"kind": "regression", "rows": 500, "labels": 50}},
        "model": {"method": "xnv-regressor", **FAST},
    }
    with threaded_workers(1) as cluster:
        (worker,) = cluster.workers.values()
        with Client(cluster) as client:
            assert submit(tables, client).wait(500).state == "done"
        closed.set()
        until(lambda: not worker.active_threads)
    assert dask.delayed(abs)(-1).compute() == 1
