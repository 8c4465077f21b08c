"""Preloaded by workers, so that a test can halt jobs at a known place and then kill something.

While the file `hold` names a step, the third block of each such pass waits, and says so in `held/`.
While it says "drive", jobs wait before they start. While `fatal` names a step, its worker dies.
"""

import os
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from dxnv.engine import arrays, parts
from dxnv.engine.clusters import detached
from dxnv.estimators.wl import relabelling
from dxnv.pipeline import heartbeat


def use_small_blocks(assign=setattr):
    assign(arrays, "_FEWEST_BLOCK_ROWS", 100)
    assign(relabelling, "BLOCK_SIZE", 2000)


def _is_held(name, file="hold"):
    with suppress(FileNotFoundError):
        return name in Path(file).read_text().split()
    return False


def _wait(name):
    if _is_held(name, "fatal"):
        os.kill(os.getpid(), signal.SIGKILL)
    if _is_held(name):
        Path("held", f"{name}-{uuid.uuid4().hex}").touch()
    while _is_held(name):
        time.sleep(0.05)


def with_most_deaths(number):
    dask_setup(None)
    heartbeat._MOST_DEATHS = number


def without(*packages):
    sys.modules.update(dict.fromkeys(packages))


def dask_setup(worker):
    use_small_blocks()
    run, hosted_by = parts._Job.run, detached.hosted_by

    def gated_run(job, number, *chunks):
        if number == 2 and not job.part.labels.positions.size:
            step = getattr(job.step, "__self__", None) or getattr(job.step, "step", None)
            _wait(type(step).__name__)
        return run(job, number, *chunks)

    def gated_host(host):
        _wait("drive")
        return hosted_by(host)

    parts._Job.run, detached.hosted_by = gated_run, gated_host
