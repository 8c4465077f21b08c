"""A reader gets one whole version of what it opened, or an error."""

import json
import os
import pickle
import shutil
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import dxnv
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.label_files import LabelFile
from dxnv.storage import model_values
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.stores import Store
from tests.support.stores import as_released, problem, small_model, write_dataset, write_group

X, TRUTH, Y = problem(120)
WEIGHTS = "predictor.expansion.weights"
CHANGED = r"d\.zarr.* has been changed or removed since it was opened"


@pytest.fixture(scope="module")
def models():
    return small_model(0), small_model(1)


@pytest.mark.slow
def test_200_loads_during_overwrites_give_no_mixed_model(tmp_path, models):
    path, done = tmp_path / "m.zarr", threading.Event()
    answers = [model.predict(X).tobytes() for model in models]
    dxnv.save(models[0], path)

    def overwrite():
        for turn in range(1, 10**6):
            dxnv.save(models[turn % 2], path, overwrite=True)
            if done.is_set():
                return

    (writer := threading.Thread(target=overwrite)).start()
    seen = Counter()
    try:
        for _ in range(200):
            try:
                answer = dxnv.load(path).predict(X).tobytes()
            except OSError as error:
                seen["refused" if "m.zarr" in str(error) else repr(error)] += 1
            else:
                seen[answers.index(answer) if answer in answers else "mixed"] += 1
    finally:
        done.set()
        writer.join()
    print(seen)
    assert {0, 1} <= seen.keys() <= {0, 1, "refused"}


def test_a_model_that_was_between_two_renames_is_not_called_a_foreign_folder(
    tmp_path, models, monkeypatch
):
    dxnv.save(models[0], path := tmp_path / "m.zarr")

    def absent(*arguments, **options):
        raise FileNotFoundError

    monkeypatch.setattr(zarr, "open", absent)
    with pytest.raises(OSError, match=r"m\.zarr was replaced while it was being opened"):
        dxnv.load(path)


@pytest.mark.parametrize("prepare", [str, as_released], ids=["today's", "0.1.0's"])
def test_a_model_that_is_replaced_between_two_arrays_is_refused(
    tmp_path, models, monkeypatch, prepare
):
    dxnv.save(models[0], path := tmp_path / "m.zarr")
    prepare(path)
    assert_array_equal(dxnv.load(path).predict(X), models[0].predict(X))
    read_whole = model_values.read_whole

    def read_and_replace(*arguments):
        values = read_whole(*arguments)
        monkeypatch.undo()
        dxnv.save(models[1], path, overwrite=True)
        return values

    monkeypatch.setattr(model_values, "read_whole", read_and_replace)
    with pytest.raises(OSError, match=r"m\.zarr has been changed"):
        dxnv.load(path)


def edit_metadata(array, change):
    record = json.loads((array / "zarr.json").read_text())
    change(record)
    (array / "zarr.json").write_text(json.dumps(record))


def alter(path, how, other):
    weights = path / WEIGHTS
    if how == "another model's":
        dxnv.save(other, path.with_name("other"))
        shutil.copytree(path.with_name("other") / WEIGHTS, weights, dirs_exist_ok=True)
    elif how == "its own":
        scaling = path / "predictor.expansion.basis.scaling"
        shutil.copytree(f"{scaling}.mean", f"{scaling}.scale", dirs_exist_ok=True)
    elif how == "values":
        zarr.open_array(weights, mode="r+")[0] = 7
    elif how == "byte order":
        edit_metadata(weights, lambda one: one["codecs"][0].update(configuration={"endian": "big"}))
    elif how == "mark":
        edit_metadata(weights, lambda one: one.update(attributes={}))
        shutil.rmtree(weights / "c")
    else:
        (weights / "zarr.json").write_text(how)


@pytest.mark.parametrize(
    ("how", "prepare"),
    [(how, str) for how in ("another model's", "its own", "values")]
    + [(how, prepare) for how in ("byte order", "mark", "null") for prepare in (str, as_released)],
)
def test_a_model_with_an_altered_array_is_refused_by_name(tmp_path, models, how, prepare):
    dxnv.save(models[0], path := tmp_path / "m.zarr")
    alter(Path(prepare(path)), how, models[1])
    with pytest.raises(OSError, match=r"m\.zarr/predictor\.expansion"):
        dxnv.load(path)


@pytest.mark.parametrize("values", [np.array([b"a", b"\xc3\xa9"]), np.arange(3, dtype=">f4")])
@pytest.mark.filterwarnings("ignore:The data type")
def test_an_array_that_is_read_back_in_another_type_keeps_its_checksum(tmp_path, values):
    model = small_model()
    model.extra_ = values
    dxnv.save(model, tmp_path / "m")
    assert dxnv.load(tmp_path / "m").extra_.tolist() in (["a", "é"], [0, 1, 2])


@pytest.mark.parametrize(
    "where", ["disk", "0.1.0's", "memory", pytest.param("s3", marks=pytest.mark.slow)]
)
def test_lazy_rows_and_labels_fail_once_their_dataset_is_replaced(tmp_path, request, where):
    folder = tmp_path
    if where in ("memory", "s3"):
        folder = request.getfixturevalue("bucket").url if where == "s3" else f"memory:/{tmp_path}"
    path = write_dataset(f"{folder}/d.zarr", 1)
    if where == "0.1.0's":
        as_released(path)
    as_on_a_worker = pickle.loads(pickle.dumps(dxnv.open_dataset(path)))
    assert [array.sum().compute() for array in as_on_a_worker] == [12, 6]
    write_dataset(path, 2)
    for array in as_on_a_worker:
        with pytest.raises(OSError, match=CHANGED):
            array.compute()
    assert dxnv.open_dataset(path)[0].sum().compute() == 24


def test_a_reader_made_after_the_replacement_belongs_to_the_store_that_was_opened(tmp_path):
    store = Store.open(write_dataset(f"{tmp_path}/d.zarr", 1))
    write_dataset(store.location, 2)
    with pytest.raises(OSError, match=CHANGED):
        store.reader("y")[:]


def test_graphs_fail_once_their_store_is_replaced(cli):
    Path("g.txt").write_text("1 2\n2 3\n")
    assert cli("import g.txt d.zarr --format edges").code == 0
    graphs = dxnv.read_graphs("d.zarr")
    Path("g.txt").write_text("1 3\n2 3\n")
    assert cli("import g.txt d.zarr --format edges --overwrite").code == 0
    with pytest.raises(OSError, match=CHANGED):
        dxnv.WeisfeilerLehman().node_labels(graphs)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("change", ["rewritten", "swapped", "in place", "zeroed", "removed"])
def test_another_writers_dataset_is_watched_too(tmp_path, zarr_format, change):
    older = write_group(tmp_path / "older", X + 1, zarr_format=zarr_format)
    path = write_group(tmp_path / "d.zarr", X, zarr_format=zarr_format)
    rows, _ = dxnv.open_dataset(path)
    if change in ("in place", "zeroed"):
        zarr.open_array(path / "X", mode="r+")[100:] = change == "in place"
    else:
        shutil.rmtree(path)
    if change == "rewritten":
        write_group(path, X + 1, zarr_format=zarr_format)
    elif change == "swapped":
        older.rename(path)
    with pytest.raises(OSError, match=CHANGED):
        rows.compute()


def test_sparse_rows_and_shards_are_watched(tmp_path):
    csr = write_group(tmp_path / "d.zarr", sparse.csr_array(X))
    sharded = zarr.create_array(tmp_path / "a/d.zarr", data=X, chunks=(10, 3), shards=(40, 3))
    opened = [dxnv.open_dataset(path)[0] for path in (csr, tmp_path / "a/d.zarr")]
    zarr.open_array(csr / "X/data", mode="r+")[-1] = sharded[-1] = 5
    for rows in opened:
        with pytest.raises(OSError, match=CHANGED):
            rows.compute()


@pytest.mark.parametrize("is_ours", [True, False])
def test_additions_beside_the_rows_and_earlier_edits_are_no_change(tmp_path, is_ours):
    path = tmp_path / "d.zarr"
    write_dataset(path, 1) if is_ours else write_group(path, np.ones((6, 2)), np.ones(6))
    group = zarr.open_group(path, mode="r+")
    group["y"][0] = 5
    rows, y = dxnv.open_dataset(path)
    group.attrs["source"] = "survey"
    group.create_array("site", data=np.arange(6))
    (path / "X/.DS_Store").touch()
    assert (rows.sum().compute(), y.sum().compute()) == (12, 10)


def test_another_machine_may_read_its_own_earlier_copy(tmp_path, monkeypatch):
    path = write_group(tmp_path / "d.zarr", X)
    shutil.copytree(path, tmp_path / "copy", copy_function=shutil.copy)
    rows, _ = dxnv.open_dataset(path)
    shutil.rmtree(path)
    (tmp_path / "copy").rename(path)
    monkeypatch.setattr("socket.gethostname", lambda: "another machine")
    assert_array_equal(rows, X)
    shutil.rmtree(path)
    write_group(path, X + 1)
    with pytest.raises(OSError, match=CHANGED):
        rows.compute()


def write_file(name, shift):
    table = pd.DataFrame(X + shift, columns=["a", "b", "c"])
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".npy"):
        np.save(name, table)
    else:
        (table.to_csv if name.endswith(".csv") else table.to_parquet)(name, index=False)


def before_each_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def call(*arguments, **options):
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize("name", ["a.npy", "a.csv", "a.parquet", "parts/b.parquet"])
def test_a_file_that_changes_during_its_import_is_refused(cli, monkeypatch, name):
    write_file(name, 0)
    before_each_call(monkeypatch, TableEncoder, "conclude", lambda: write_file(name, 1))
    result = cli(f"import {Path(name).parts[0]} d.zarr")
    assert (result.code, f"{name} changed while it was being read" in result.err) == (2, True)
    assert os.listdir() == [Path(name).parts[0]]


def test_a_file_that_arrives_during_an_import_is_no_change(cli, monkeypatch):
    write_file("parts/a.csv", 0)
    before_each_call(monkeypatch, TableEncoder, "conclude", lambda: write_file("parts/b.csv", 1))
    assert cli("import parts d.zarr --json").json["rows"] == len(X)


def test_a_label_file_that_changes_while_it_is_read_is_refused(cli, monkeypatch):
    write_file("a.csv", 0)
    (labels := Path("labels.csv")).write_text("row,label\n0,1.5\n")
    before_each_call(monkeypatch, LabelFile, "read", lambda: labels.write_text("row,label\n1,2\n"))
    assert "labels.csv changed while" in cli("import a.csv d.zarr --labels labels.csv").err


@pytest.mark.parametrize("name", [".DS_Store", "X/._zarr.json", "X/c/Thumbs.db", ".git/HEAD"])
def test_hidden_files_do_not_change_a_stores_fingerprint(tmp_path, name):
    path = str(write_group(tmp_path / "d.zarr", X, _index=Y))
    before = content_fingerprint(path)
    assert content_fingerprint(path, with_hidden=True) == before
    Path(path, name).parent.mkdir(exist_ok=True)
    Path(path, name).write_text("left by the desktop")
    assert content_fingerprint(path) == before != content_fingerprint(path, with_hidden=True)
    zarr.open_array(f"{path}/_index", mode="r+")[0] = 9
    assert content_fingerprint(path) != before


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_a_folders_fingerprint_covers_the_files_that_are_read(tmp_path, pattern):
    write_file(f"{tmp_path}/.parts/a.csv", 0)
    before = content_fingerprint(location := f"{tmp_path}/.parts{pattern}")
    for name in "_SUCCESS", ".a.csv.crc":
        (tmp_path / ".parts" / name).touch()
    assert content_fingerprint(location) == before
    write_file(f"{tmp_path}/.parts/a.csv", 1)
    assert content_fingerprint(location) != before
