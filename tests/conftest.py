import gc
import json
import os
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import dask
import pandas as pd
import pytest
from distributed import Client, Security
from hypothesis import settings

from dxnv.cli.main import main
from dxnv.engine.clusters.cluster import active_client, local_client
from tests.support.sizes import shrunk

# The shared cluster is idle for most tests, and should leave them the cores.
CALM = {"distributed.admin.tick.interval": "1s", "distributed.admin.system-monitor.interval": "5s"}

# pytest's own workers inherit these. Idle threads then sleep, and freed memory is reused.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**27))
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
gc.set_threshold(20_000)

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process gets all the tests that share the cluster, so that it is started only once."""
    for item in items:
        if {"scheduler", "public_data", "serve"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "scheduler" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("cluster"))
        elif item.path.match("falk/test_estimator.py"):
            # Groups start first, so one process compiles FaLK's loops while another does the rest.
            item.add_marker(pytest.mark.xdist_group("falk"))
    # Otherwise every full collection would go through all the libraries that the tests import.
    gc.freeze()


@pytest.fixture(scope="session")
def scheduler():
    """The address of two real worker processes on loopback. No client of theirs is active."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(CALM))
        # Tests join it by its address alone, so it has no keys.
        with patch("dxnv.engine.clusters.keys.temporary_security", Security):
            client = stack.enter_context(local_client(workers=2, memory_limit="1GB"))
        address = client.scheduler.address
        client.close()
        yield address


@pytest.fixture
def client(scheduler):
    with Client(scheduler) as client:
        yield client


@pytest.fixture
def shrink():
    """`shrink(block_bytes=100)` sets sizes of tests/support/sizes.py until the test ends."""
    with ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(shrunk(**sizes))


@pytest.fixture(autouse=True)
def _no_configured_scheduler():
    """A scheduler named in the developer's own dask configuration must never get test jobs."""
    with dask.config.set({"scheduler-address": None}):
        yield
    assert active_client() is None, "The test left a client, which later tests would wait for."


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("DXNV_DATA")) or not Path(folder).is_dir():
        pytest.skip("DXNV_DATA does not name a folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def public_table(public_data):
    return lambda name: pd.read_parquet(public_data / "tabular" / f"{name}.parquet")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return Result(stop.value.code, *capsys.readouterr())

    return call
