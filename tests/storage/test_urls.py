"""Web servers, archives, caches and hosts: whatever fsspec and zarr open."""

import os
import pickle
import shutil
import tarfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

import dxnv
from dxnv.formats.discovery import files_of
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import absolute, child, parent
from tests.support.stores import problem, small_model, snapshot, write_dataset, write_group

X, TRUTH, Y = problem(120)
FRAME = pd.DataFrame(np.c_[X, TRUTH], columns=["a", "b", "c", "label"])


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.fixture
def _inputs(cli, model):
    Path("in/parts/k=1").mkdir(parents=True)
    dxnv.save(model, "in/m.zarr")
    write_dataset("in/ours.zarr", 1)
    write_group("in/v2.zarr", X, Y, zarr_format=2)
    write_group("in/v3.zarr", X, Y, site=np.arange(120))
    FRAME.to_csv("in/t.csv.gz", index=False)
    FRAME.to_parquet("in/parts/k=1/a.parquet")
    np.savez("in/a.npz", X=X)


def check_reading(cli, model, locate):
    """Read every kind of input at the URLs that `locate` gives."""
    assert_array_equal(dxnv.load(locate("m.zarr")).predict(X), model.predict(X))
    assert cli(f"inspect {locate('ours.zarr')} --json").json["labels"] == 6
    for name in "v2.zarr", "v3.zarr/X":
        assert_array_equal(pickle.loads(pickle.dumps(dxnv.open_dataset(locate(name))[0])), X)
    assert cli(f"predict {locate('m.zarr')} {locate('v3.zarr')} p.csv --id site").code == 0
    assert pd.read_csv("p.csv")["id"].tolist() == list(range(120))
    for name in "t.csv.gz", "parts/k=1/a.parquet", "a.npz":
        assert cli(f"import {locate(name)} d.zarr --overwrite --json").json["rows"] == 120


@pytest.mark.usefixtures("_inputs")
@pytest.mark.filterwarnings("error:.*absent")
@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.slow
def test_a_web_server_needs_no_listings(cli, model, site, absent):
    site.absent = absent
    check_reading(cli, model, lambda name: f"{site.url}/in/{name}")
    assert cli(f"inspect {site.url}/typo.zarr").code == 2


@pytest.mark.usefixtures("_inputs")
@pytest.mark.parametrize(
    "url",
    [
        "zip://{name}::in.zip",
        "tar://in/{name}::in.tar",
        "zip://{name}::{site}/in.zip",
        "simplecache::{site}/in/{name}",
    ],
)
@pytest.mark.slow
def test_chained_urls_are_read(cli, model, site, url):
    shutil.make_archive("in", "zip", "in")
    with tarfile.open("in.tar", "w") as archive:
        archive.add("in")
    check_reading(cli, model, lambda name: url.format(name=name, site=site.url))


@pytest.mark.usefixtures("_inputs")
@pytest.mark.parametrize("name", ["parts", "parts/*/*.parquet"])
def test_a_folder_in_an_archive_keeps_its_partitions(cli, name):
    shutil.make_archive("in", "zip", "in")
    assert "k" in cli(f"import zip://{name}::in.zip d.zarr --json").json["decisions"]


@pytest.mark.parametrize("has_folder", [False, True])
def test_a_zipped_store_opens_by_its_path_and_is_watched(cli, model, has_folder):
    def zipped(name):
        return shutil.make_archive(name, "zip", *([".", name] if has_folder else [name]))

    dxnv.save(model, "m.zarr")
    assert_array_equal(dxnv.load(zipped("m.zarr")).predict(X), model.predict(X))
    rows, _ = dxnv.open_dataset(zipped(write_dataset("d.zarr", 1)))
    assert rows.sum().compute() == 12
    assert "needs no import" in cli("import d.zarr.zip o.zarr").err
    assert "will not replace" in cli("generate spirals d.zarr.zip --rows 9 --overwrite").err
    zipped(write_dataset("d.zarr", 2))
    with pytest.raises(OSError, match="has been changed"):
        rows.compute()


@pytest.mark.parametrize("name", ["t.csv", "d.zarr"])
def test_a_pipeline_reads_from_a_web_server_and_notices_a_change(cli, site, name):
    def publish(shift):
        (FRAME + shift).to_csv("t.csv", index=False)
        shutil.rmtree("d.zarr", ignore_errors=True)
        write_group("d.zarr", X + shift, label=TRUTH)

    publish(0)
    Path("p.toml").write_text(
        f'output = "run"\ndata = {{path = "{site.url}/{name}", target = "label"}}\n'
        'model = {method = "nystrom-regressor", n_components = 8}\n'
    )
    before = snapshot(site.folder), content_fingerprint(f"{site.url}/{name}")
    assert cli("run p.toml --dry-run --json").json["stages"]["fit"]["state"] == "to run"
    assert (snapshot(site.folder), content_fingerprint(f"{site.url}/{name}")) == before
    publish(1)
    assert content_fingerprint(f"{site.url}/{name}") != before[1]


def test_a_server_without_ranges_is_named_with_the_way_round(cli, site):
    pd.DataFrame(np.random.default_rng(0).random((9000, 2))).to_parquet("t.parquet")
    FRAME.to_csv("t.csv", index=False)
    site.sends_ranges = False
    assert cli(f"import {site.url}/t.csv a.zarr --json").json["rows"] == 120
    shutil.make_archive("a.zarr", "zip", "a.zarr")
    for line in f"import {site.url}/t.parquet d.zarr", f"inspect {site.url}/a.zarr.zip":
        assert "put simplecache:: before" in cli(line).err
    assert "can only be read" in cli(f"generate spirals {site.url}/d.zarr --rows 9").err
    assert cli(f"import simplecache::{site.url}/t.parquet d.zarr --json").json["rows"] == 9000


class Hosted(DirFileSystem):
    """As with SFTP and HDFS, a URL's host is no part of its path."""

    protocol = "hosted"
    async_impl = cachable = False

    def __init__(self, host, **options):
        super().__init__(os.path.abspath(host), LocalFileSystem(auto_mkdir=True))

    @classmethod
    def _strip_protocol(cls, path):
        return "/".join(path.split("/")[3:] or ["."]) if "://" in path else path

    @staticmethod
    def _get_kwargs_from_urls(path):
        return {"host": path.split("/")[2]}


def test_a_urls_host_is_kept_for_reading(cli):
    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Path("server/data").mkdir(parents=True)
    FRAME.to_csv("server/data/a.csv", index=False)
    for name in "data", "data/*.csv":
        (file,) = files_of(f"hosted://server/{name}", ReadOptions())
        assert file.location == "hosted://server/data/a.csv"
        line = f"import hosted://server/{name} d.zarr --overwrite --json"
        assert cli(line).json["rows"] == 120


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect data://a", "names no file"),
        ("import data://,a o.zarr", "names no file"),
        ("generate spirals data://a --rows 9", "only reads data://"),
        ("inspect zip://a::p.txt", "not a zip file"),
        ("inspect zip://a", "zip://a"),
        ("import zip://a.csv::absent.zip o.zarr", "absent.zip"),
        ("generate spirals zip://d.zarr::a.zip --rows 9", "can only be read"),
        ("import zip://p.txt::a.zip a.zip --overwrite", "is the input"),
    ],
)
def test_a_url_that_cannot_be_used_is_the_users_error(cli, line, message):
    Path("p.txt").write_text("a,b\n1,2\n")
    shutil.make_archive("a", "zip", ".", "p.txt")
    result = cli(line)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("zip://::s3://b/a.zip", "zip://x::s3://b/a.zip"),
        ("zip://d::simplecache::sftp://me@h/a.zip", "zip://d/x::simplecache::sftp://me@h/a.zip"),
        ("simplecache::s3://b/d", "simplecache::s3://b/d/x"),
    ],
)
def test_a_name_is_added_to_the_link_that_holds_the_path(folder, file):
    assert (child(absolute(folder), "x"), parent(absolute(file))) == (file, folder)
