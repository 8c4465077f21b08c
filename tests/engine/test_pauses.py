"""Work on workers that dask has paused goes elsewhere, or ends with that cause."""

from threading import Thread

import dask
import pytest
from distributed import Event, get_worker

import dxnv
from dxnv.engine.execution import collect, delayed_calls, tree_reduce
from dxnv.engine.streaming import ordered_map, stream
from tests.support.clusters import check_workers, pause, threaded_cluster, until

pytestmark = pytest.mark.slow

CAUSE = r"paused every worker for lack of memory.* of its 9.54 MiB"


@pytest.fixture(autouse=True)
def _impatient(shrink):
    shrink(look_seconds=0.05, paused_seconds=0.3)


def statuses(client):
    return [worker["status"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]


def test_nothing_waits_for_ever_on_workers_that_are_all_out_of_memory():
    with threaded_cluster(1, memory_limit="10MB") as client:
        until(lambda: statuses(client) == ["paused"])
        for work in [
            lambda: check_workers(client),
            lambda: collect(abs, 3, "Adding"),
            lambda: list(stream(delayed_calls(abs, 3), "Adding")),
            lambda: list(ordered_map(abs, range(3), "Adding")),
        ]:
            with pytest.raises(OSError, match=CAUSE):
                work()


def test_a_run_whose_only_worker_pauses_fails_with_the_cause(tmp_path, monkeypatch, shrink):
    shrink(held_seconds=0.3)
    tables = {
        "output": tmp_path / "run",
        "data": {"generate": {"kind": "regression", "rows": 500, "labels": 50}},
        "model": {"method": "xnv-regressor", "n_components": 5},
    }
    with threaded_cluster(1) as client:
        monkeypatch.setattr(
            "dxnv.pipeline.resume.ResumePlan.remove_leftovers", lambda *_, **__: client.run(pause)
        )
        status = dxnv.submit(tables, client).wait(500).status
    assert (status["state"], status["stages"]["data"]["state"]) == ("failed", "failed")
    assert status["error"].startswith("Every worker is paused")


def test_a_task_that_waits_on_a_paused_worker_moves_to_another():
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        threaded_cluster(2) as client,
    ):
        first, second = client.nthreads()
        worker = next(one for one in client.cluster.workers.values() if one.address == first)
        busy = client.submit(lambda: Event("free").wait(), workers=[first])
        until(lambda: worker.state.executing)

        def pause_once_it_has_the_task(dask_worker):
            until(lambda: "stranded" in dask_worker.state.tasks)
            dask_worker.loop.add_callback(pause, dask_worker)

        Thread(target=pause_once_it_has_the_task, args=[worker]).start()
        with dask.annotate(workers=first, allow_other_workers=True):
            task = dask.delayed(lambda: get_worker().address)(dask_key_name="stranded")
        try:
            assert tree_reduce([task], list, "Adding") == second
        finally:
            Event("free").set()
        assert busy.result()
