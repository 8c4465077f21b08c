"""Ctrl-C and a full disk, in a process of its own."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dxnv.pipeline.run_folder import Run
from tests.support.clusters import until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and mounts"),
]

PIPELINE = """
output = "disk/run"
data.generate = {{kind = "regression", rows = {rows}, columns = 5, labels = 50}}
model = {{method = "xnv-regressor", n_components = 5, gamma = 1.0}}
"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "a batch system"])
def test_a_signal_cancels_the_run_and_leaves_no_process_and_nothing_partial(tmp_path, sent):
    (tmp_path / "p.toml").write_text(PIPELINE.format(rows=10**9))
    command = [sys.executable, "-m", "dxnv", "run", "p.toml", "--workers", "1"]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, **options) as process:
        try:
            until(lambda: any(tmp_path.glob("disk/run/*/X/c/*")) or process.poll() is not None)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            # A terminal tells the workers too.
            (os.killpg if sent == signal.SIGINT else os.kill)(process.pid, sent)
        errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert errors.splitlines()[-1].startswith("Interrupted")
    assert children
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert os.listdir(tmp_path / "disk/run") == ["run.json"]
    assert Run(str(tmp_path / "disk/run")).state == "cancelled"


ON_A_SMALL_DISK = """
import json, os, dxnv
from pathlib import Path
from dxnv.pipeline.run_folder import Run
from tests.support.stores import snapshot

def attempt(**options):
    try:
        return dxnv.run("p.toml", **options).state
    except OSError as error:
        return str(error)

def bytes_of(name):
    return sum(512 * path.stat().st_blocks for path in Path("disk/run", name).rglob("*"))

first = attempt()
before = snapshot(Path("disk/run/predictions.zarr"))
space = os.statvfs("disk")
# There is to be room for a second model, but not for second predictions.
room = (bytes_of("model.zarr") + bytes_of("predictions.zarr")) // 2
Path("disk/filler").write_bytes(bytes(space.f_bavail * space.f_frsize - room))
Path("p.toml").write_text(Path("p.toml").read_text().replace("1.0", "0.5"))
second, status = attempt(overwrite=True), Run("disk/run").status
intact = before == snapshot(Path("disk/run/predictions.zarr"))
os.remove("disk/filler")
print(json.dumps([first, second, status, intact, attempt()]))
"""


def test_a_full_disk_is_named_keeps_the_earlier_output_and_is_resumed_from(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "p.toml").write_text(PIPELINE.format(rows=100_000))

    def mounted(then):
        script = (
            f"unshare -rm sh -c {shlex.quote(f'mount -t tmpfs -o size=8m small disk && {then}')}"
        )
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        options = {"capture_output": True, "text": True, "env": environment, "cwd": tmp_path}
        return subprocess.run(script, shell=True, check=False, **options)

    if mounted("true").returncode:
        pytest.skip("a private file system cannot be mounted here")
    done = mounted(shlex.join([sys.executable, "-c", ON_A_SMALL_DISK]))
    assert done.returncode == 0, done.stderr
    first, second, status, intact, third = json.loads(done.stdout)
    assert (first, intact, third) == ("done", True, "done")
    assert second.startswith(f"Cannot write {tmp_path}/disk/run/predictions.zarr: No space left")
    assert (status["error"], status["stages"]["predict"]["state"]) == (second, "failed")
