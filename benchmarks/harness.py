"""What the benchmarks share: options, data, timing and tables."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info

from dxnv.engine.execution import for_each
from dxnv.numerics.randomness import spread_rows
from dxnv.numerics.synthetic import PROBLEMS

COLUMNS, LABELS, CHUNK_ROWS = 32, 200, 50_000
LONG_SECONDS = 30


def is_quick(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    return bool(parser.parse_args().quick)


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


def on_all_cores(function: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
    """`function(*case)` for each case, in one-thread processes. For accuracy, never for time."""
    with parallel_config("loky", inner_max_num_threads=1):
        return Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases)


def _write_chunk(path: Path, n_rows: int, number: int) -> None:
    first, stop = number * CHUNK_ROWS, min((number + 1) * CHUNK_ROWS, n_rows)
    table = PROBLEMS["regression"].draw(stop - first, COLUMNS, 0.1, np.random.default_rng(number))
    labelled = spread_rows(first, stop, n_rows, LABELS, seed=0) - first
    y = np.full(len(table), np.nan, np.float32)
    y[labelled] = table[labelled, -1]
    for name, values in ("X", table[:, :-1]), ("y", y):
        zarr.open_array(path / name, mode="r+")[first:stop] = values


def write_dataset(path: Path, n_rows: int) -> Path:
    """Float32 rows with a few labels, written by plain zarr in its default codec."""
    group = zarr.create_group(path)
    group.create_array("X", shape=(n_rows, COLUMNS), dtype="f4", chunks=(CHUNK_ROWS, COLUMNS))
    group.create_array("y", shape=(n_rows,), dtype="f4", chunks=(CHUNK_ROWS,), fill_value=np.nan)
    for_each(partial(_write_chunk, path, n_rows), -(-n_rows // CHUNK_ROWS), "Generating")
    return path


def public_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A public data set's rows, with text columns one-hot encoded, and its targets."""
    if not (folder := os.environ.get("DXNV_DATA")):
        sys.exit("Set DXNV_DATA to the folder of public data sets; see docs/benchmarks.md.")
    table = pd.read_parquet(Path(folder, "tabular", f"{name}.parquet"))
    return pd.get_dummies(table.drop(columns="target")).to_numpy(float), table["target"].to_numpy()
