"""A command says once that it is compiling, wherever that happens."""

import logging
import os
import subprocess
import sys

import pytest

from dxnv.cli.display import relay_notices, showing_notices
from tests.support.clusters import ROOT, until


def log(message):
    logging.getLogger("dxnv.anywhere").info(message)


def test_a_notice_is_shown_once_and_only_during_a_command(capsys):
    with showing_notices():
        log("Wait.")
        log("Wait.")
    log("Too late.")
    assert capsys.readouterr() == ("", "Wait.\n")


def test_what_the_workers_log_is_shown_once(client, capsys):
    lines = []

    def has_ended():
        lines.extend(capsys.readouterr().err.splitlines())
        return "End." in lines

    with showing_notices():
        relay_notices(client)
        client.run(log, "Wait.")
        client.run(log, "End.")
        until(has_ended, seconds=30)
    assert lines.count("Wait.") == 1


@pytest.mark.slow
def test_a_command_whose_workers_compile_says_so_on_its_first_use_alone(tmp_path):
    command = [sys.executable, "-m", "dxnv", "generate", "regression", str(tmp_path / "d.zarr")]
    command += ["--rows", "1000", "--labels", "10", "--workers", "2", "--overwrite"]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    runs = [
        subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, check=True)
        for _ in range(2)
    ]
    assert [run.stderr.count(b"Compiling") for run in runs] == [1, 0]
    assert b"Compiling" not in runs[0].stdout
