import gc
import socket
import sys

import dask
import dask.array as da
import psutil
import pytest
import zarr

from dxnv import NystromFeatures, StreamingCCA, XNVClassifier, submit
from dxnv.engine.cluster import Cluster, active_client, local_client
from dxnv.engine.detached import detach
from tests.support.clusters import check_workers, forgets_every_task, threaded_cluster, until


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_and_its_workers_need_no_scikit_learn(tmp_path):
    X = da.random.default_rng(0).normal(size=(20_000, 2), chunks=(10_000, 2))
    stored = zarr.create_array(tmp_path / "X.zarr", data=X.compute(), chunks=(10_000, 2))
    with local_client(workers=1, memory_limit="1GB") as client:
        model = XNVClassifier(5, gamma=1.0).fit(stored, X[:, 0] > 0)
        model.score(X, X[:, 0] > 0)
        lazy = [model, NystromFeatures(5).fit(X), StreamingCCA().fit(X, X**3)]
        dask.compute(lazy[0].predict_proba(X), lazy[1].transform(X), lazy[2].transform(X))
        (modules,) = client.run(lambda: list(sys.modules)).values()
        hosts = {
            connection.laddr.ip
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
    assert "dxnv.estimators.xnv.views" in modules
    assert "sklearn" not in modules
    assert hosts == {"127.0.0.1"}


def test_a_driver_stops_the_profiler_that_can_freeze_python_3_11():
    with threaded_cluster(1, profile=True) as client:
        profiler = client.cluster.workers[0].periodic_callbacks["profile"]
        assert profiler.is_running()
        detach(client, gc.isenabled, name="job").result()
        assert profiler.is_running() == (sys.version_info >= (3, 12))


def test_small_data_gets_no_cluster():
    with Cluster().connect(data_bytes=1000) as description:
        assert (description, active_client()) == ("threads", None)


def test_a_named_scheduler_is_joined_and_left(scheduler):
    with Cluster(scheduler).connect(data_bytes=0):
        assert active_client().scheduler.address == scheduler
    assert active_client() is None


def test_a_scheduler_that_cannot_be_joined_leaves_no_client_to_wait_for():
    with socket.create_server(("127.0.0.1", 0)) as server:
        cluster = Cluster(f"tls://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(OSError, match="TLS credentials") as refusal, cluster.connect(0):
            pass
    # The traceback keeps the failed client alive, as a notebook's would.
    assert refusal.tb
    assert active_client() is None
    assert da.ones(3).sum().compute() == 3


def test_a_configured_scheduler_is_joined(scheduler):
    with dask.config.set({"scheduler-address": scheduler}), Cluster().connect(data_bytes=0):
        assert active_client().scheduler.address == scheduler


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": "anywhere", "workers": 2}, "do not go with"),
        ({"memory_limit": "plenty"}, "'plenty'"),
        ({"memory_limit": "10MB"}, "400MB or more"),
    ],
)
def test_impossible_clusters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Cluster(**options)


@pytest.mark.slow
def test_an_adaptive_cluster_is_woken_for_a_job_and_left_to_shrink(tmp_path):
    tables = {
        "output": tmp_path / "run",
        "data": {"generate": {"kind": "regression", "rows": 500, "labels": 50}},
        "model": {"method": "xnv-regressor", "n_components": 5, "gamma": 1.0},
        "evaluate": {"folds": 2},
    }
    with threaded_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="50ms")
        assert submit(tables, client).wait(500).state == "done"
        until(lambda: not client.nthreads())
        assert (
            StreamingCCA().fit(*2 * [da.random.random((99, 2), chunks=50)]).correlations_[0] > 0.9
        )
        until(lambda: not client.nthreads())


@pytest.mark.slow
def test_a_cluster_that_gets_no_worker_is_refused_after_dasks_own_limit():
    with (
        threaded_cluster(0) as client,
        dask.config.set({"distributed.scheduler.no-workers-timeout": "10ms"}),
    ):
        with pytest.raises(OSError, match=r"has no workers.*no-workers-timeout"):
            check_workers(client)
        forgets_every_task(client)
