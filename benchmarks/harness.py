"""What the benchmarks share: options, data, timing and tables."""

import argparse
import gzip
import io
import json
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import dask
import numpy as np
import pandas as pd
import zarr
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info

from dxnv.data.synthetic import PROBLEMS
from dxnv.engine.clusters.cluster import local_client
from dxnv.engine.execution import collect
from dxnv.numerics.randomness import stratified_rows

COLUMNS, LABELS, CHUNK_ROWS = 32, 200, 50_000
LONG_SECONDS = 30
NO_DATA = 77
"""The exit code of a benchmark that lacks its public data."""
REGRESSION = (
    *("abalone", "ailerons", "elevators", "bank8FM", "bank32nh", "kin8nm"),
    *("cal_housing", "cpu_act", "house_16H", "pol", "protein", "sarcos_test"),
)
CLASSIFICATION = (
    *("adult", "letter", "magic", "spambase", "optdigits"),
    *("pendigits", "phoneme", "satimage", "shuttle", "usps"),
)
FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Mode:
    """How much a benchmark does. With neither flag, it runs its usual cases."""

    quick: bool
    full: bool

    def pick(self, *, quick: Any, usual: Any, full: Any) -> Any:
        return quick if self.quick else full if self.full else usual


def add_mode_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_mutually_exclusive_group()
    flags.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    flags.add_argument("--full", action="store_true", help="the very large cases, and all splits")


def chosen_mode(description: str | None) -> Mode:
    parser = argparse.ArgumentParser(description=description)
    add_mode_flags(parser)
    return Mode(**vars(parser.parse_args()))


def print_machine() -> None:
    processor = platform.processor()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = lines[0].partition(": ")[2] if lines else processor
    kernels = {
        str(pool.get("architecture")) for pool in threadpool_info() if "architecture" in pool
    }
    print(f"{processor}, {os.cpu_count()} cores; BLAS kernels: {', '.join(sorted(kernels))}\n")


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    rows = list(rows)
    for cells in [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def command(*words: Any) -> dict[str, Any]:
    """Run a dxnv command in this process, and return its JSON."""
    from dxnv.cli.main import main  # Other benchmarks' workers need not load it.

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main([*map(str, words), "--json"])
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(err.getvalue()) from None
    return json.loads(out.getvalue())


def run_command(*words: Any) -> None:
    """Run a dxnv command in a process of its own."""
    ended = subprocess.run([sys.executable, "-m", "dxnv", *map(str, words)], capture_output=True)
    assert not ended.returncode, ended.stderr.decode()


def start_python() -> None:
    """What any script for these jobs would do first, which a command's time is compared with."""
    subprocess.run([sys.executable, "-c", "import sklearn, pandas"], check=True)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(works: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """The contenders take turns. One that has run for long is past noise, and sits out."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            if sum(times[name]) < LONG_SECONDS:
                times[name].append(seconds(work))
    return {name: float(np.median(runs)) for name, runs in times.items()}


def peak_bytes_of(process: int | str) -> int:
    """That of a running process, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def peak_bytes() -> int:
    """Linux's `ru_maxrss` would include the peak of the process that started this one."""
    if sys.platform == "linux":
        return peak_bytes_of("self")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)


@contextmanager
def small_workers(count: int = 2, memory_limit: str = "1GB") -> Iterator[dict[str, float]]:
    """Local workers. On leaving, the result holds their peak memory and the client's."""
    peaks: dict[str, float] = {}
    with local_client(workers=count, memory_limit=memory_limit) as client:
        workers = set(client.nthreads())
        yield peaks
        found = client.run(peak_bytes)
        assert set(found) == workers, "A worker was restarted."
    peaks.update(worker=max(found.values()), client=peak_bytes())


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def on_all_cores(function: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
    """`function(*case)` for each case, in one-thread processes. For accuracy, never for time."""
    with parallel_config("loky", inner_max_num_threads=1):
        run = Parallel(n_jobs=-1, batch_size=1)
        return run(delayed(_on_one_thread)(function, *case) for case in cases)


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with dask.config.set(num_workers=1):
        return function(*arguments)


def _write_chunk(path: Path, n_rows: int, n_labels: int, number: int) -> None:
    first, stop = number * CHUNK_ROWS, min((number + 1) * CHUNK_ROWS, n_rows)
    table = PROBLEMS["regression"].draw(stop - first, COLUMNS, 0.1, np.random.default_rng(number))
    labelled = stratified_rows(first, stop, n_rows, n_labels, seed=0) - first
    y = np.full(len(table), np.nan, np.float32)
    y[labelled] = table[labelled, -1]
    for name, values in ("X", table[:, :-1]), ("y", y):
        zarr.open_array(path / name, mode="r+")[first:stop] = values


def write_dataset(path: Path, n_rows: int, n_labels: int = LABELS) -> Path:
    """Float32 rows, written by plain zarr in its default codec."""
    group = zarr.create_group(path)
    group.create_array("X", shape=(n_rows, COLUMNS), dtype="f4", chunks=(CHUNK_ROWS, COLUMNS))
    group.create_array("y", shape=(n_rows,), dtype="f4", chunks=(CHUNK_ROWS,), fill_value=np.nan)
    collect(partial(_write_chunk, path, n_rows, n_labels), -(-n_rows // CHUNK_ROWS), "Generating")
    return path


def skip(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(NO_DATA)


def _fashion(part: str, header: int) -> np.ndarray:
    if not FASHION.is_dir():
        skip("Install Debian's package dataset-fashion-mnist.")
    files = (FASHION / f"{split}-{part}-ubyte.gz" for split in ("train", "t10k"))
    return np.concatenate(
        [np.frombuffer(gzip.decompress(file.read_bytes())[header:], np.uint8) for file in files]
    )


def split(X: np.ndarray, y: np.ndarray, n_train: int, seed: int) -> tuple[np.ndarray, ...]:
    """Training rows and labels, then test rows and labels, after a shuffle."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [n_train])
    return X[train], y[train], X[test], y[test]


def public_file(name: str) -> Path:
    if not (folder := os.environ.get("DXNV_DATA")):
        skip("Set DXNV_DATA to the folder of public data sets; see docs/benchmarks.md.")
    return Path(folder, name)


def public_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A public data set's rows, with text columns one-hot encoded, and its targets."""
    if name == "Fashion-MNIST":
        pixels = _fashion("images-idx3", 16).reshape(-1, 784)
        return pixels / np.float32(255), _fashion("labels-idx1", 8)
    table = pd.read_parquet(public_file(f"tabular/{name}.parquet"))
    return pd.get_dummies(table.drop(columns="target")).to_numpy(float), table["target"].to_numpy()


def labelled_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A set of `REGRESSION`, with float targets, or of `CLASSIFICATION`, with classes from 0."""
    X, y = public_table(name)
    return X, y.astype(float) if name in REGRESSION else pd.factorize(y)[0]
