"""Commands whose stdout or stderr has lost its reader."""

import os
import sys
from pathlib import Path

import pytest

from dxnv.cli.main import main

COMMAND = ["generate", "regression", "d.zarr", "--rows", "100"]


@pytest.fixture
def exit_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(**streams):
        with monkeypatch.context() as patch:
            for name, stream in streams.items():
                patch.setattr(sys, name, stream)
            with pytest.raises(SystemExit) as ending:
                main(COMMAND)
        return ending.value.code

    return run


@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_closed_pipe_is_ignored(exit_code, name):
    reading, writing = os.pipe()
    os.close(reading)
    # Closing flushes, as Python does at exit, and must not fail either.
    with open(writing, "w") as pipe:
        assert exit_code(**{name: pipe}) == 0
        assert Path("d.zarr/zarr.json").exists()
        assert exit_code(**{name: pipe}) == 2


def test_progress_does_not_go_to_stdout_for_want_of_stderr(exit_code, capsys):
    assert exit_code(stderr=None) == 0
    assert "Computing" not in capsys.readouterr().out


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("name", "code"), [("stdout", 2), ("stderr", 0)])
def test_a_full_disk_matters_for_the_result_and_not_for_progress(exit_code, name, code):
    with open("/dev/full", "w") as full:
        assert exit_code(**{name: full}) == code
    assert Path("d.zarr/zarr.json").exists()
