"""The files in cluster/, and runs on S3 through the plain-host cluster, with TLS."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import dask
import fsspec
import kubernetes_validate
import numpy as np
import psutil
import pytest
import s3fs
import yaml
import zarr
from botocore.exceptions import EndpointConnectionError
from moto.core import enable_iam_authentication
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose

import dxnv
from dxnv.pipeline.run_folder import Run
from dxnv.storage.leases import Lease
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing
from tests.support.clusters import ROOT, Processes, until
from tests.support.stores import FAST, problem, write_group

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deployed")]

SECRET = "a-secret-that-must-not-be-written"
X, TRUTH, Y = problem()


@pytest.fixture(scope="module")
def _server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": SECRET,
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        yield
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def s3(_server):
    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def hosts(_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    subprocess.run([ROOT / "cluster/credentials.sh", folder / "keys"], check=True)
    with Processes(folder, DASK_CONFIG=str(folder / "keys")) as cluster:
        address = cluster.scheduler(ROOT / "cluster/hosts.sh", "scheduler")
        cluster.start("workers", ROOT / "cluster/hosts.sh", "workers", address, "--nworkers", 1)
        yield cluster


@pytest.fixture
def _trusted(hosts):
    with dask.config.set(
        dask.config.merge(dask.config.config, *dask.config.collect_yaml([hosts.folder / "keys"]))
    ):
        yield


def contents(s3, url):
    return s3.cat(s3.find(url))


def test_a_job_on_s3_outlives_its_client_and_writes_no_secret(hosts, s3, bucket, tmp_path):
    write_group(f"{bucket}/d.zarr", X, Y, chunk_rows=300)
    model = "".join(f"{name} = {value}\n" for name, value in FAST.items())
    (tmp_path / "p.toml").write_text(
        f'output = "{bucket}/run"\ndata.path = "{bucket}/d.zarr"\n'
        f'[model]\nmethod = "xnv-regressor"\n{model}'
    )
    client = subprocess.run(
        [sys.executable, "-m", "dxnv", "submit", tmp_path / "p.toml", "--json"],
        env=os.environ | hosts.environment | {"DASK_SCHEDULER_ADDRESS": hosts.address},
        capture_output=True,
        text=True,
        check=False,
    )
    assert client.returncode == 0, client.stderr
    assert json.loads(client.stdout)["scheduler"].startswith("tls://127.0.0.1:")
    run = Run(f"{bucket}/run").wait(500)
    assert run.status.get("error") is None
    expected = dxnv.XNVRegressor(**FAST).fit(X, Y).predict(X)
    assert_allclose(
        zarr.open_array(f"{run.path}/predictions.zarr/prediction", mode="r"), expected, atol=1e-6
    )
    assert_allclose(dxnv.load(f"{run.path}/model.zarr").predict(X), expected, atol=1e-6)
    until(lambda: not s3.glob(f"{run.path}/lease*"))
    written = contents(s3, run.path)
    assert not [name for name in written if "partial" in name or "probe" in name]
    assert SECRET not in f"{written} {hosts.logs()} {client}"

    assert dxnv.run(tmp_path / "p.toml").state == "done"
    assert contents(s3, run.path) == written
    zarr.open_array(f"{bucket}/d.zarr/y", mode="r+")[0] = 9
    with pytest.raises(FileExistsError, match="other data or settings"):
        dxnv.run(tmp_path / "p.toml")


@pytest.mark.usefixtures("_trusted")
def test_falk_keeps_its_cells_on_s3(cli, hosts, s3, bucket, shrink):
    shrink(fit_store_bytes=1000, falk_held_bytes=1000)
    cli(f"generate spirals {bucket}/d.zarr --rows 6000")
    options = f"--set cell_size=4000 --set C=10 --set gamma=50 --scheduler {hosts.address} --json"
    assert cli(f"fit falk-classifier {bucket}/d.zarr {bucket}/m.zarr {options}").json["cells"] > 1
    cli("generate spirals t.zarr --rows 1000 --seed 1")
    assert cli(f"evaluate {bucket}/m.zarr t.zarr --json").json["accuracy"] > 0.98
    assert cli(f"predict {bucket}/m.zarr {bucket}/d.zarr {bucket}/p.csv").code == 0
    assert sorted(Path(name).name for name in s3.ls(bucket)) == ["d.zarr", "m.zarr", "p.csv"]


def test_the_cluster_listens_on_loopback_and_wants_credentials(cli, hosts):
    cli("generate spirals d.zarr --rows 50")
    refused = cli(f"fit xnv-classifier d.zarr m.zarr --scheduler {hosts.address}")
    assert (refused.code, "TLS" in refused.err, "ssl_context" in refused.err) == (2, True, False)
    until(lambda: "Registered to" in hosts.logs())
    processes = [one for top in hosts.running.values() for one in [top, *top.children(True)]]
    sockets = [socket for one in processes for socket in one.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def write(url, value):
    with writing(Destination.claim(url, "dataset", overwrite=True)) as store:
        store.put("X", np.full((4, 2), value))


@pytest.mark.parametrize("lasting", [False, True], ids=["a fault", "an outage"])
def test_an_s3_error_while_replacing_loses_nothing(s3, bucket, monkeypatch, lasting):
    write(url := f"{bucket}/d.zarr", 1.0)
    copy, broken = s3fs.S3FileSystem._copy_basic, []

    async def failing(self, source, destination, **options):
        if (lasting and broken) or (".partial-" in source and not broken):
            broken.append(source)
            raise EndpointConnectionError(endpoint_url=SECRET)
        return await copy(self, source, destination, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_copy_basic", failing)
    with pytest.raises(OSError, match=f"Cannot (write|replace) {url}: Could not connect") as stop:
        write(url, 2.0)
    assert SECRET not in str(stop.value)
    if lasting:
        with pytest.raises(OSError, match="is incomplete"):
            dxnv.open_dataset(url)
        url = str(stop.value).rpartition("safe at ")[2].rstrip(".")
    assert dxnv.open_dataset(url)[0].compute()[0, 0] == 1
    monkeypatch.undo()
    write(f"{bucket}/d.zarr", 3.0)
    assert dxnv.open_dataset(f"{bucket}/d.zarr")[0].compute()[0, 0] == 3


def test_a_refusal_and_an_absent_bucket_are_named(cli, s3, bucket):
    cli(f"generate spirals {bucket}/d.zarr --rows 50")
    absent = cli("generate spirals s3://absent/d.zarr --rows 50")
    assert (absent.code, s3.exists("absent")) == (2, False)
    assert "s3://absent/d.zarr" in absent.err
    with enable_iam_authentication():
        refused = cli(f"fit xnv-classifier {bucket}/d.zarr m.zarr")
    assert refused.code == 2
    assert refused.err.startswith(f"error: Cannot read {bucket}/d.zarr")
    assert "credentials" in refused.err


def test_s3_gives_a_lease_only_once(bucket):
    assert Lease.take(bucket, "first", None)
    assert Lease.take(bucket, "second", None) is None


def test_the_kubernetes_manifests_fit_their_schemas_and_expose_nothing():
    manifests = list(yaml.safe_load_all((ROOT / "cluster/kubernetes.yaml").read_text()))
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    kinds = {manifest["kind"]: manifest["spec"] for manifest in manifests}
    assert kinds["Service"]["type"] == "ClusterIP"
    assert set(kinds) == {"Service", "NetworkPolicy", "Deployment"}


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_fits_its_schema_and_exposes_nothing(tmp_path):
    command = ["docker-compose", "-f", ROOT / "cluster/compose.yaml", "config", "--format", "json"]
    output = subprocess.check_output(command, env=os.environ | {"DATA": str(tmp_path)})
    services, networks = map(json.loads(output).get, ["services", "networks"])
    assert networks["default"]["internal"]
    assert not [service for service in services.values() if "ports" in service]
