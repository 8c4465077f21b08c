import asyncio
import gc
import os
import socket
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import dask
import dask.array as da
import psutil
import pytest
import zarr
from distributed import Security, rpc
from distributed.system import MEMORY_LIMIT

from dxnv import NystromFeatures, StreamingCCA, XNVClassifier, submit
from dxnv.engine.clusters.cluster import Cluster, active_client, local_client
from dxnv.engine.clusters.detached import detach
from dxnv.engine.clusters.keys import temporary_security
from dxnv.storage.scratch import Scratch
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


@pytest.mark.slow
def test_a_local_cluster_is_closed_to_other_users_and_has_all_the_memory():
    async def ask(address, security):
        arguments = security.get_connection_args("client")
        async with rpc(address, connection_args=arguments, timeout=0.5) as server:
            return await asyncio.wait_for(server.identity(), 2)

    with local_client(workers=1) as client:
        ((address, worker),) = client.scheduler_info()["workers"].items()
        # This one trusts the cluster, so only the cluster can be the one to refuse.
        stranger = temporary_security()
        stranger.tls_ca_file = client.security.tls_ca_file
        for server in client.scheduler.address, address, worker["nanny"]:
            assert asyncio.run(ask(server, client.security))["type"]
            for attempt in (server, stranger), (server.replace("tls", "tcp"), Security()):
                with pytest.raises(OSError):  # noqa: PT011
                    asyncio.run(ask(*attempt))
        pages = {"json/identity.json": client.scheduler_info(), "health": worker}
        for page, server in pages.items():
            with closing(HTTPConnection("127.0.0.1", server["services"]["dashboard"])) as web:
                web.request("GET", f"/{page}")
                assert web.getresponse().status == 404
        folder = Path(worker["local_directory"]).parents[1]
        assert folder.stat().st_mode & 0o777 == 0o700
        assert worker["memory_limit"] == MEMORY_LIMIT
    assert not folder.exists()


def test_a_temporary_folder_is_open_only_if_workers_run_as_another_user(tmp_path, monkeypatch):
    def mode():
        with Scratch.at(f"{tmp_path}/scratch-") as scratch:
            return os.stat(scratch.location).st_mode

    (tmp_path / "ordinary").mkdir()
    with threaded_cluster(1):
        assert mode() & 0o777 == 0o700
    with threaded_cluster(1) as client:
        monkeypatch.setattr(client, "run", lambda *_, **__: {"worker": os.geteuid() + 1})
        assert mode() == (tmp_path / "ordinary").stat().st_mode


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
        ({"workers": 10**6}, "at most"),
        ({"scheduler": "me:hunter2@host:8786"}, "^The scheduler's address holds(?!.*hunter2)"),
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
