"""Full disks, Windows' busy files, and file systems other than a disk or S3."""

import os
import resource
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import dxnv
from dxnv.pipeline.heartbeat import Attempt, take_lease
from dxnv.pipeline.run_folder import RunFolder
from dxnv.storage import urls
from dxnv.storage.leases import Lease
from dxnv.storage.small_files import read_record, write_record
from tests.support.stores import snapshot


@contextmanager
def room_for(n_bytes):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize(
    "line",
    [
        "import rows.npy out.zarr",
        pytest.param(
            "fit xnv-regressor d.zarr out.zarr --set random_state=0", marks=pytest.mark.slow
        ),
        "predict m.zarr d.zarr out.zarr",
        "predict m.zarr d.zarr out.csv",
        "predict m.zarr d.zarr out.parquet",
        "suggest d.zarr --goal random -o out.csv",
        "suggest d.zarr --goal random -o out.xlsx",
    ],
)
def test_a_full_disk_leaves_the_earlier_output(cli, tmp_path, line):
    X = np.random.default_rng(0).normal(size=(300, 2))
    np.save("rows.npy", X)
    cli("generate regression d.zarr --rows 300 --columns 2 --labels 20")
    dxnv.save(dxnv.NystromRegressor(5, gamma=1.0).fit(X, X[:, 0]), "m.zarr")
    assert cli(line).code == 0
    files = [*tmp_path.glob("out*"), *tmp_path.glob("out*/**/*")]
    largest = max(file.stat().st_size for file in files if file.is_file())
    before = snapshot(tmp_path)
    with room_for(largest - 20):
        result = cli(f"{line} --overwrite")
    assert (result.code, "Free some space" in result.err) == (2, True), result.err
    assert snapshot(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_record(tmp_path):
    write_record(place := f"{tmp_path}/run.json", "old")
    with room_for(10), pytest.raises(OSError, match="Free some space"):
        write_record(place, "new" * 10)
    assert (read_record(place), os.listdir(tmp_path)) == ("old", ["run.json"])


def test_a_record_waits_for_a_reader_as_it_must_on_windows(tmp_path, monkeypatch):
    denials, replace = [PermissionError(13, "Access is denied")] * 2, os.replace

    def busy(*paths):
        if denials:
            raise denials.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", busy)
    write_record(place := f"{tmp_path}/run.json", "new")
    assert read_record(place) == "new"


@pytest.mark.parametrize("protocol", ["sftp", "smb", "ftp", "hdfs", "simplecache::sftp"])
def test_a_file_system_without_atomic_writes_is_no_output(cli, protocol, monkeypatch):
    monkeypatch.delattr(fsspec, "url_to_fs")  # Nothing may connect.
    url = f"{protocol}://localhost/out"
    Path("job.toml").write_text(f'output = "{url}"\n[data]\npath = "a"\n[suggest]')
    for line in "run job.toml", f"generate spirals {url} --rows 9", f"suggest a -o {url}.csv":
        result = cli(line)
        assert (result.code, "dxnv only reads" in result.err) == (2, True), result.err


class Azure(MemoryFileSystem):
    """A copy is only scheduled, and here it never ends."""

    protocol = ("abfs", "az")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("az://"))

    def cp_file(self, source, target, **_):
        self.pipe_file(target, b"")


def test_an_output_on_azure_is_whole_when_the_command_ends(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(_registry, "az", Azure)
    folder = f"az://{tmp_path.name}"
    for n_rows in 9, 12:
        assert cli(f"generate spirals {folder}/d.zarr --rows {n_rows} --overwrite").code == 0
        assert dxnv.open_dataset(f"{folder}/d.zarr")[0].compute().shape == (n_rows, 2)
    assert cli(f"suggest {folder}/d.zarr --goal random -n 3 -o {folder}/a.csv").code == 0
    assert len(Azure().cat_file(f"{folder}/a.csv").splitlines()) == 4


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("azure.core.exceptions", "class Busy(Exception): ...\ndef info(*_): raise Busy('Later')"),
        ("gcsfs.retry", "def info(*_): raise ValueError('Later')"),
    ],
)
def test_errors_of_other_object_stores_are_the_users(cli, monkeypatch, module, source):
    library = {"__name__": module}
    exec(source, library)
    monkeypatch.setattr(MemoryFileSystem, "info", library["info"])
    result = cli("inspect memory://a")
    assert (result.code, "Cannot read memory://a" in result.err) == (2, True), result.err


def test_no_error_ends_the_heartbeat(tmp_path, monkeypatch):
    beats = []

    def renew(*_, **__):
        beats.append(None)
        raise RuntimeError

    monkeypatch.setenv("DXNV_LEASE_SECONDS", "0.3")
    monkeypatch.setattr(Lease, "renew", renew)
    run, deadline = RunFolder(str(tmp_path)), time.monotonic() + 20
    with Attempt(run, take_lease(run, "job")).holding_lease():
        while len(beats) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_failed_search_for_aws_credentials_is_repeated(monkeypatch):
    session = pytest.importorskip("botocore.session")
    answers, clock = [None, None, "found"], SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(session.Session, "get_credentials", lambda _: answers.pop(0))
    monkeypatch.setattr(urls, "_aws_searches", {})
    monkeypatch.setattr(urls, "time", clock)
    assert [urls._options("s3")["anon"] for _ in range(3)] == [True] * 3
    assert answers == ["found"]
    clock.monotonic = lambda: 60
    assert [urls._options("s3")["anon"] for _ in range(2)] == [False] * 2
