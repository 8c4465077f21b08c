"""S3 as AWS documents it: its permissions, its folder markers, and what each step costs."""

import pickle
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import exists
from dxnv.storage.readers import ArrayReader
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store, open_node
from dxnv.storage.writers import writing
from tests.support.stores import problem, small_model, write_dataset, write_group

pytestmark = pytest.mark.slow

X, TRUTH, Y = problem(120)
TABLE = b"a,b\n1,2.5\n3,4.5\n"


def total(url):
    return dxnv.open_dataset(url)[0].sum().compute()


@pytest.mark.parametrize("name", ["t", "t/*", "t/**/*.csv"])
def test_folder_markers_are_neither_data_nor_a_change(cli, bucket, name):
    bucket.fs.pipe(f"{bucket.url}/t/year=2024/a.csv", TABLE)
    before = content_fingerprint(f"{bucket.url}/{name}")
    for key in "t/", "t/year=2024/", "t/year=2024_$folder$":
        bucket.fs.call_s3("put_object", Bucket=bucket.name, Key=key)
    assert cli(f"import {bucket.url}/{name} d.zarr --json").json["rows"] == 2
    assert content_fingerprint(f"{bucket.url}/{name}") == before


def test_folder_markers_are_no_obstacle_to_an_output(bucket):
    for value, key in enumerate(["d.zarr/", "d.zarr/X_$folder$", "d.zarr/X/"]):
        bucket.fs.call_s3("put_object", Bucket=bucket.name, Key=key)
        assert total(write_dataset(f"{bucket.url}/d.zarr", value, ["X"])) == 12 * value


def test_a_refused_deletion_never_leaves_an_old_array_in_a_new_store(bucket):
    url = write_dataset(f"{bucket.url}/d.zarr", 1)
    bucket.denied = {"bulk delete"}
    with pytest.raises(OSError, match=r"Cannot remove .*d\.zarr/y/.*s3:DeleteObject"):
        write_dataset(url, 2, ["X"])
    assert [array.sum().compute() for array in dxnv.open_dataset(url)] == [12, 6]


def test_a_staged_copy_that_cannot_be_deleted_is_named(bucket):
    bucket.denied = {"bulk delete"}
    with pytest.warns(UserWarning, match=r"is complete, but .*d\.zarr\.partial-\w+ was left"):
        assert total(write_dataset(f"{bucket.url}/d.zarr", 1, ["X"])) == 12


def test_writes_whose_replies_are_lost_are_safe_to_retry(bucket, monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.001)  # The back-off.
    url = write_dataset(f"{bucket.url}/d.zarr", 1)
    bucket.loses_replies = True
    assert total(write_dataset(url, 2, ["X"])) == 24
    assert {key.split("/")[1] for key in bucket.stored()} == {"X", "zarr.json"}


@pytest.mark.parametrize("denied", ["put", "delete", "list"])
@pytest.mark.parametrize("kind", ["model", "table"])
def test_a_missing_permission_is_found_by_the_claim_which_leaves_nothing(bucket, denied, kind):
    bucket.denied = {denied}
    with pytest.raises(OSError, match=rf"Cannot \w+ {bucket.url}/out: .* permissions"):
        Destination.claim(f"{bucket.url}/out", kind, overwrite=False)
    bucket.denied = set()
    Destination.claim(f"{bucket.url}/out", kind, overwrite=False)
    assert bucket.stored() == []


@pytest.mark.parametrize("is_public", [False, True])
def test_the_right_to_get_objects_is_enough_to_read(cli, bucket, monkeypatch, is_public):
    dxnv.save(model := small_model(), "m.zarr")
    write_dataset("ours.zarr", 1)
    write_group("theirs.zarr", X, Y, zarr_format=2, site=np.arange(120))
    Path("t.csv").write_bytes(TABLE)
    bucket.fs.put("./", bucket.url, recursive=True)
    if is_public:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    bucket.denied, bucket.signed = {"list", "put", "delete"}, []

    assert_array_equal(dxnv.load(f"{bucket.url}/m.zarr").predict(X), model.predict(X))
    assert cli(f"inspect {bucket.url}/ours.zarr --json").json["labels"] == 6
    assert cli(f"import {bucket.url}/t.csv t.zarr --json").json["rows"] == 2
    assert cli(f"predict m.zarr {bucket.url}/theirs.zarr p.csv --id site").code == 0
    assert content_fingerprint(f"{bucket.url}/ours.zarr") != content_fingerprint("absent")
    assert set(bucket.signed) == {not is_public}
    for line in f"import {bucket.url}/typo.csv d.zarr", f"inspect {bucket.url}/typo.zarr":
        assert "s3:ListBucket" in cli(line).err


def test_a_refused_chunk_is_never_read_as_the_fill_value(bucket):
    url = write_group(f"{bucket.url}/d.zarr", X)
    bucket.fs.rm_file(f"{url}/X/c/1/0")
    bucket.denied = {"list"}
    with pytest.raises(OSError, match=r"Cannot read .*d\.zarr/X.*s3:ListBucket"):
        total(url)


def test_an_array_that_the_user_opened_is_watched(bucket):
    url = write_group(f"{bucket.url}/d.zarr", X)
    reader = ArrayReader(zarr.open_array(f"{url}/X", mode="r"))
    assert_array_equal(reader[:], X)
    bucket.fs.rm(url, recursive=True)
    with pytest.raises(OSError, match="has been changed or removed"):
        reader[:]


def test_configured_credentials_are_not_sent_to_workers(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "testing", "secret": "hunter2"})
    rows, _ = dxnv.open_dataset(write_group(f"{bucket.url}/d.zarr", X))
    assert b"hunter2" not in pickle.dumps(rows)


def test_the_requests_for_each_step(bucket):
    def cost(work):
        bucket.requests.clear()
        work()
        return len(bucket.requests)

    url = f"{bucket.url}/d.zarr"
    with writing(Destination.claim(url, "dataset", overwrite=False)) as store:
        writer = store.add("X", (3, 2), float, 2)
        assert cost(lambda: writer.write(0, np.ones((2, 2)))) == 2
        assert cost(lambda: writer.write(2, np.ones((1, 2)))) == 2
        for number in range(5):
            assert cost(lambda: store.put(f"cell.{number}", np.ones(9, "u1"))) == 4  # noqa: B023
    assert cost(lambda: Store.open(url)) <= 5
    reader = Store.open(url).reader("X")
    assert cost(lambda: reader[:]) == 3  # The two chunks, and the check for a replacement.
    assert cost(lambda: exists(f"{url}/cell.0") and ArrayReader(open_node(f"{url}/cell.0"))[:]) <= 6


@pytest.mark.parametrize("name", ["rows.parquet", "rows.npy"])
def test_parquet_and_npy_are_read_in_place(name, bucket, shrink, monkeypatch):
    shrink(scanned_values=0, totals_rows=0, parquet_joined_bytes=1, chunk_rows=50)
    monkeypatch.setattr(Scratch, "at", None)
    with bucket.fs.open(url := f"{bucket.url}/{name}", "wb") as file:
        if name.endswith("npy"):
            np.save(file, np.c_[X, Y])
        else:
            pd.DataFrame(np.c_[X, Y], columns=[*"abc", "column_4"]).to_parquet(
                file, row_group_size=50
            )
    model = small_model().fit(dxnv.read(url, target="column_4"))
    dxnv.predict(model, url, out := f"{bucket.url}/out.parquet")
    with bucket.fs.open(out) as file:
        assert_allclose(pd.read_parquet(file)["prediction"], model.predict(X), atol=1e-5)
    assert bucket.stored() == ["out.parquet", name]
