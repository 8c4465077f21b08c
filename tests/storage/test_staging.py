import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import dxnv
from dxnv.storage.small_files import read_record, write_record
from dxnv.storage.staging import TABLE, Destination, refuse_overlap
from dxnv.storage.writers import writing
from tests.support.stores import snapshot, write_group


def write(path, value, *, overwrite=False, kind="dataset"):
    with writing(Destination.claim(path, kind, overwrite=overwrite)) as store:
        store.put("X", np.full((4, 2), value))


def value_in(path):
    return dxnv.open_dataset(path)[0].compute()[0, 0]


def test_an_output_is_replaced_only_on_request(tmp_path):
    write(tmp_path / "d", 1.0)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path / "d", 2.0)
    assert value_in(tmp_path / "d") == 1
    write(tmp_path / "d", 2.0, overwrite=True)
    assert value_in(tmp_path / "d") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["d"]


def test_an_empty_folder_and_missing_parents_are_no_obstacle(tmp_path):
    (tmp_path / "empty").mkdir()
    for path in tmp_path / "empty", tmp_path / "a/b [1]/c*.zarr":
        write(path, 1.0)
        write(path, 3.0, overwrite=True)
        assert value_in(path) == 3


def test_a_name_with_wildcards_touches_no_neighbour(tmp_path):
    write(tmp_path / "d1", 1.0)
    for name in "d*", "d[1]":
        write(tmp_path / name, 2.0)
        write(tmp_path / name, 3.0, overwrite=True)
    assert {path.name: value_in(path) for path in tmp_path.iterdir()} == {
        "d1": 1,
        "d*": 3,
        "d[1]": 3,
    }


@pytest.mark.parametrize("there", ["file", "folder", "their store", "model", "ours and theirs"])
def test_overwrite_never_removes_what_dxnv_did_not_write(tmp_path, there):
    path = tmp_path / "out"
    if there == "file":
        path.write_text("notes")
    elif there == "their store":
        write_group(path, np.ones((4, 2)))
    elif there != "folder":
        write(path, 1.0, kind="model" if there == "model" else "dataset")
    if there in ("folder", "ours and theirs"):
        path.mkdir(exist_ok=True)
        (path / "thesis.tex").write_text("chapter")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="will not replace"):
        write(path, 2.0, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("output", "relation"),
    [
        ("a/in", "is"),
        ("a/in/X", "lies in"),
        ("a", "contains"),
        ("link", "is"),
        ("a/../a/in/", "is"),
    ],
)
@pytest.mark.parametrize("kind", ["dataset", TABLE])
def test_an_output_that_overlaps_an_input_is_refused(tmp_path, output, relation, kind):
    write(tmp_path / "a/in", 1.0)
    (tmp_path / "link").symlink_to(tmp_path / "a/in")
    with pytest.raises(ValueError, match=f" {relation} the input "):
        Destination.claim(f"{tmp_path}/{output}", kind, overwrite=True, inputs=[tmp_path / "a/in"])


@pytest.mark.parametrize(
    ("output", "source", "relation"),
    [
        ("DATA/A.csv", "data/a.csv", "is"),
        ("Data/out.zarr", "data", "lies in"),
        ("DATA", "data/a.csv", "contains"),
        ("Data/p.csv", "data/*.csv", "matches"),
    ],
)
def test_case_hides_no_overlap_on_a_disk_that_ignores_it(
    tmp_path, monkeypatch, output, source, relation
):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").touch()
    is_sensitive = not (tmp_path / "DATA").exists()
    if is_sensitive:
        refuse_overlap(f"{tmp_path}/{output}", [f"{tmp_path}/{source}"])
        monkeypatch.setattr(os.path, "samefile", lambda a, b: str(a).lower() == str(b).lower())
    with pytest.raises(ValueError, match=f" {relation} the input "):
        refuse_overlap(f"{tmp_path}/{output}", [f"{tmp_path}/{source}"])


def test_an_interrupted_write_keeps_the_earlier_output_and_leaves_nothing(tmp_path):
    def interrupted():
        with writing(Destination.claim(tmp_path / "d", "dataset", overwrite=True)) as store:
            store.put("X", np.zeros((4, 2)))
            raise KeyboardInterrupt

    write(tmp_path / "d", 1.0)
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert snapshot(tmp_path) == before


def test_what_a_killed_writer_leaves_does_not_open(tmp_path):
    with writing(Destination.claim(tmp_path / "d", "dataset", overwrite=False)) as store:
        store.put("X", np.zeros((4, 2)))
        shutil.copytree(next(tmp_path.iterdir()), tmp_path / "left")
        assert not (tmp_path / "d").exists()
    with pytest.raises(OSError, match="left is incomplete"):
        dxnv.open_dataset(tmp_path / "left")


def test_a_write_that_would_share_a_chunk_with_another_is_refused(tmp_path):
    with writing(Destination.claim(tmp_path / "d", "dataset", overwrite=False)) as store:
        writer = store.add("X", (10, 1), float, chunks=4)
        with pytest.raises(RuntimeError, match="split a chunk"):
            writer.write(2, np.ones((4, 1)))
        writer.write(8, np.ones((2, 1)))
    assert np.nansum(zarr.open_array(tmp_path / "d/X", mode="r")[:]) == 2


def test_a_url_works_as_a_path_does():
    url = "memory://outputs/d.zarr"
    write(url, 1.0)
    write(url, 2.0, overwrite=True)
    assert value_in(url) == 2


def test_a_small_file_is_replaced_in_one_step_where_rename_refuses_to(tmp_path, monkeypatch):
    def rename_as_on_windows(source, target):
        raise FileExistsError(target)

    write_record(path := f"{tmp_path}/run.json", "old")
    monkeypatch.setattr(os, "rename", rename_as_on_windows)
    with open(path) as reader:
        write_record(path, "new")
        assert (reader.read(), read_record(path)) == ('"old"\n', "new")


@pytest.fixture
def read_only():
    """A folder that this process cannot write to. Root, who could, gives up its rights."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)
        yield Path(folder)
        os.seteuid(user)


@pytest.mark.parametrize("name", ["out", "new/folders/out"])
@pytest.mark.parametrize("kind", ["model", TABLE])
def test_a_claim_finds_that_a_folder_is_read_only(read_only, name, kind):
    with pytest.raises(OSError, match=f"Cannot write .*{name}: Permission denied. Choose"):
        Destination.claim(read_only / name, kind, overwrite=False)


def test_a_claim_leaves_nothing(tmp_path):
    Destination.claim(tmp_path / "new/folders/out", "model", overwrite=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "generate spirals {}.zarr --rows 9",
        "import t.csv {}.zarr",
        "fit xnv-regressor absent.zarr {}.zarr",
        "predict absent.zarr absent.zarr {}.csv",
        "suggest absent.zarr absent.zarr -o {}.csv",
    ],
)
@pytest.mark.parametrize("output", ["notes/out", "x" * 245], ids=["in a file", "too long"])
def test_every_command_checks_its_output_before_it_computes(cli, line, output):
    Path("t.csv").write_text("a,b\n1,2\n")
    Path("notes").touch()
    result = cli(line.format(output))
    assert (result.code, result.err.startswith("error: Cannot write ")) == (2, True), result.err
    assert sorted(os.listdir()) == ["notes", "t.csv"]
