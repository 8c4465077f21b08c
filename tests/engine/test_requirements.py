"""Schedulers and workers that lack dxnv, or an extra."""

import sys
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray
from distributed import Client

import dxnv
from dxnv._version import versions
from dxnv.engine.clusters import cluster
from dxnv.engine.clusters.requirements import modules_in
from dxnv.engine.execution import delayed_calls
from tests.support.clusters import (
    LOOPBACK,
    Processes,
    check_workers,
    forking_workers,
    threaded_cluster,
)
from tests.support.gates import without
from tests.support.stores import FAST, problem, write_group

X, _, Y = problem()
MODEL = {"method": "xnv-regressor", **FAST}


def test_the_modules_of_tasks_are_found_inside_their_arguments():
    holder = partial(print, {"cube": [xarray.Variable("x", np.arange(3))]}, lambda: 0)
    found = modules_in(delayed_calls(holder, 2))
    assert found >= {"dxnv.engine.execution", "xarray.core.variable"}
    assert modules_in(delayed_calls(abs, 2)) == {"dxnv.engine.execution"}


@pytest.mark.slow
def test_a_scheduler_without_dxnv_is_refused_before_any_work(cli, tmp_path):
    tables = {"output": "run", "data": {"path": write_group(Path("d.zarr"), X, Y)}, "model": MODEL}
    message = "The scheduler at tcp.* cannot import dxnv.* Install"
    bare = "import sys; sys.modules['dxnv'] = None; import distributed.cli.dask_scheduler as s"
    with Processes(tmp_path) as processes:
        address = processes.scheduler(sys.executable, "-c", f"{bare}; s.main()", *LOOPBACK)
        refused = cli(f"fit xnv-regressor d.zarr m.zarr --scheduler {address}")
        assert (refused.code, "cannot import dxnv" in refused.err) == (2, True)
        with Client(address) as client:
            with pytest.raises(OSError, match=message):
                dxnv.submit(tables, client)
            with pytest.raises(OSError, match=message):
                dxnv.XNVRegressor(**FAST).fit(da.from_array(X, chunks=500), Y)
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_worker_without_extras_is_refused_only_by_the_jobs_that_need_them(cli, tmp_path):
    grid = {name: (("y", "x"), X[:400, at].reshape(20, 20)) for at, name in enumerate("abc")}
    xarray.Dataset(grid).to_zarr("cube.zarr", consolidated=False)
    Path("m.csv").write_text("smiles,c\nCC,1\nCCO,2\nCCN,3\n")
    with threaded_cluster(0) as client, forking_workers(client, tmp_path) as start:
        worker = start(partial(without, "rdkit", "s3fs", "xarray"))
        there = f"--scheduler {client.scheduler.address}"
        assert cli(f"generate regression d.zarr --rows 100 {there}").code == 0
        for path, package, extra in ("cube.zarr", "xarray", "cubes"), ("m.csv", "rdkit", "chem"):
            refused = cli(f"fit xnv-regressor {path} m.zarr --target c {there}")
            assert refused.code == 2
            assert f"cannot import {package}" in refused.err
            assert f".[{extra}]" in refused.err
            tables = {"output": "run", "data": {"path": path, "target": "c"}, "model": MODEL}
            with pytest.raises(OSError, match=f"The worker at tcp.* cannot import {package}"):
                dxnv.submit(tables, client)
        assert worker.is_alive()
    assert not Path("run").exists()


def test_another_version_of_an_extra_is_warned_of(client, monkeypatch):
    monkeypatch.setattr(cluster, "_our_versions", lambda: versions() | {"rdkit": "1999.1"})
    with pytest.warns(UserWarning, match="has rdkit .* this machine has 1999.1"):
        check_workers(client)
