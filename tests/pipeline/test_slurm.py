"""cluster/slurm.py, against stand-ins for Slurm's commands that keep the queue in a folder."""

import os
import subprocess
import sys

import pytest

from tests.support.clusters import ROOT, Processes, until

COMMANDS = {
    # Jobs are submitted at once, so each must have a file of its own.
    "sbatch": 'cp "$1" "queue/$$" && echo "Submitted batch job $$"',
    "squeue": "echo >> looks; test ! -e down && ls queue",
    "scancel": 'rm "queue/$1"',
}


@pytest.mark.slow
def test_a_job_that_has_ended_is_replaced_and_all_are_cancelled_at_the_end(tmp_path):
    queue, looks = tmp_path / "queue", tmp_path / "looks"
    queue.mkdir()
    looks.touch()
    for name, line in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    subprocess.run([ROOT / "cluster/credentials.sh", tmp_path / "keys"], check=True)

    def jobs_after_some_looks():
        before = looks.stat().st_size
        until(lambda: looks.stat().st_size > before + 2 or script.poll() is not None)
        return set(queue.iterdir())

    environment = {"DASK_CONFIG": str(tmp_path / "keys"), "PATH": f"{tmp_path}:{os.defpath}"}
    with Processes(tmp_path, **environment) as processes:
        script = processes.start("slurm", sys.executable, ROOT / "cluster/slurm.py", "--poll", 0.05)
        expired, kept = jobs_after_some_looks()
        (tmp_path / "down").touch()
        assert jobs_after_some_looks() == {expired, kept}
        (tmp_path / "down").unlink()
        expired.unlink()
        until(lambda: len(list(queue.iterdir())) == 2 or script.poll() is not None)
        (new,) = jobs_after_some_looks() - {kept}
        assert (new != expired, kept.exists()) == (True, True)
        assert "--nworkers 8" in new.read_text()
        script.terminate()
        assert script.wait() == 0, processes.logs()
    assert not list(queue.iterdir())
