"""What 10,000 blocks cost the scheduler, and what TLS costs a command's own cluster.

Those blocks are tiny, but their tasks are the real ones.
"""

import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
import numpy as np
import zarr
from distributed import Client
from distributed.deploy.subprocess import SubprocessCluster

import dxnv
from benchmarks import harness
from dxnv.engine.progress import reporting

BLOCK_ROWS = 256
WITHOUT_KEYS = """
import sys, types
sys.modules["dxnv.engine.clusters.keys"] = types.SimpleNamespace(temporary_security=lambda: None)
"""


def counters(dask_scheduler: Any) -> np.ndarray:
    return np.array([time.process_time(), dask_scheduler.n_tasks])


def write(path: Path, n_blocks: int) -> dxnv.Dataset:
    X = np.random.default_rng(0).normal(size=(n_blocks * BLOCK_ROWS, 4)).astype("f4")
    y = np.where(np.arange(len(X)) < harness.LABELS, np.sin(X[:, 0]), np.nan)
    group = zarr.create_group(path)
    group.create_array("X", data=X, chunks=(BLOCK_ROWS, 4))
    group.create_array("y", data=y, chunks=(BLOCK_ROWS,), fill_value=np.nan)
    return dxnv.read(path)


def measure(client: Client, name: str, n_blocks: int, work: Any) -> dict[str, Any]:
    graphs, compute = [], client.compute

    def weighed(collections: Any, **options: Any) -> Any:
        graphs.append(len(cloudpickle.dumps(collections)))
        return compute(collections, **options)

    before = client.run_on_scheduler(counters)
    with patch.object(client, "compute", weighed), reporting(lambda *_: None):
        work()
    seconds, n_tasks = client.run_on_scheduler(counters) - before
    return {
        "Step": name,
        "Blocks": f"{n_blocks:,}",
        "Tasks": f"{n_tasks:,.0f}",
        "Largest graph": f"{max(graphs) / 1e6:.1f} MB",
        "Scheduler's CPU": f"{seconds:.1f} s",
        "For each task": f"{1e3 * seconds / n_tasks:.2f} ms",
        "For each block": f"{1e3 * seconds / n_blocks:.2f} ms",
    }


def scheduler_costs(n_blocks: int) -> list[dict[str, Any]]:
    loopback = {"dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("dxnv.engine.arrays.block_rows", lambda *_: BLOCK_ROWS),
        SubprocessCluster(
            "127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False},
            worker_kwargs={"dashboard": False, **loopback},
            silence_logs=logging.CRITICAL,
            **loopback,
        ) as cluster,
        Client(cluster) as client,
    ):
        data, model = write(Path(folder, str(n_blocks)), n_blocks), dxnv.XNVRegressor(20)
        steps = {
            "fit": partial(model.fit, data.X, data.y),
            "predict": partial(dxnv.predict, model, data, f"{data.name}.zarr"),
        }
        return [measure(client, name, n_blocks, work) for name, work in steps.items()]


def command_seconds(words: list[Any], *, is_secure: bool) -> float:
    """The time of a whole command on two local workers, in a process of its own."""
    program = ("" if is_secure else WITHOUT_KEYS) + "from dxnv.cli.main import main; main()"
    command = [sys.executable, "-c", program, *words, "--workers", "2", "--overwrite"]
    return harness.seconds(partial(subprocess.run, command, check=True, capture_output=True))


def tls_costs(n_rows: int, repeats: int) -> list[dict[str, Any]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data, model = harness.write_dataset(Path(folder, "data"), n_rows), Path(folder, "model")
        commands = [
            ["fit", "auto-regressor", data, model, "--set", "random_state=0"],
            ["predict", model, data, Path(folder, "predictions.zarr")],
        ]
        for words in commands:
            if repeats > 1:
                command_seconds(words, is_secure=True)  # This compiles, and fills the disk's cache.
            times: dict[bool, list[float]] = {False: [], True: []}
            for repeat in range(repeats):
                # Each goes first in every other pair, so that the order favours neither.
                for is_secure in (False, True) if repeat % 2 else (True, False):
                    times[is_secure].append(command_seconds(words, is_secure=is_secure))
            plain, secure = np.median(times[False]), np.median(times[True])
            rows.append(
                {
                    "Command": words[0],
                    "Rows": f"{n_rows:,}",
                    "Without TLS": f"{plain:.2f} s",
                    "With TLS": f"{secure:.2f} s",
                    "Cost": f"{secure / plain - 1:+.1%}",
                }
            )
    return rows


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    n_rows = 500 if mode.quick else 10_000_000
    harness.print_table(tls_costs(n_rows, repeats=mode.pick(quick=1, usual=6, full=30)))
    harness.print_table(scheduler_costs(20 if mode.quick else 10_000))


if __name__ == "__main__":
    main()
