import os
from pathlib import Path

import numpy as np
import pytest

from dxnv.storage.scratch import Scratch
from dxnv.storage.small_files import write_record
from dxnv.storage.staging import TABLE, Destination
from dxnv.storage.writers import writing


@pytest.fixture(autouse=True)
def _umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = os.umask(0o027)
    yield
    os.umask(earlier)


def mode(path):
    return os.stat(path).st_mode & 0o777


def store():
    with writing(Destination.claim("out", "dataset", overwrite=True)) as writer:
        writer.put("X", np.ones((3, 2)))
        assert [mode(one) for one in Path().glob("out.partial-*")] == [0o700]


def table():
    with Destination.claim("out", TABLE, overwrite=True).staged() as staging:
        Path(staging).write_text("a\n1\n")
        assert [mode(one) for one in Path().glob("out.partial-*")] == [0o700]


def record():
    write_record(os.path.abspath("out"), {})


@pytest.mark.parametrize(("write", "usual"), [(store, 0o750), (table, 0o640), (record, 0o640)])
def test_a_new_output_has_the_umasks_mode_and_a_replaced_one_keeps_its_own(write, usual):
    write()
    assert mode("out") == usual
    for wanted in usual & 0o700, usual | 0o066:
        os.chmod("out", wanted)
        write()
        assert mode("out") == wanted
    assert os.listdir() == ["out"]


def test_the_modes_within_a_store_are_kept():
    store()
    for path in Path("out").rglob("*"):
        path.chmod(0o775 if path.is_dir() else 0o664)
    store()
    modes = {(path.is_dir(), mode(path)) for path in Path("out").rglob("*")}
    assert modes == {(True, 0o775), (False, 0o664)}


def test_an_empty_private_folder_stays_private():
    os.mkdir("out", 0o700)
    store()
    assert mode("out") == 0o700


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root is sure to have a second group.")
@pytest.mark.parametrize("write", [store, table, record])
def test_a_group_is_kept_or_else_loses_its_rights(write, monkeypatch):
    def denied(*_):
        raise PermissionError

    write()
    os.chown("out", -1, 4321)
    write()
    assert (os.stat("out").st_gid, mode("out") & 0o040) == (4321, 0o040)
    monkeypatch.setattr(os, "chown", denied)
    write()
    assert not mode("out") & 0o077


def test_scratch_is_private(tmp_path):
    with Scratch.at(f"{tmp_path}/new/scratch-") as scratch:
        assert mode(scratch.location) == 0o700
