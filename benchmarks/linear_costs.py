"""Ten times the work, for cubes chunked by time, stored FaLK models and many wide files."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import zarr

import dxnv
from benchmarks import harness
from dxnv.estimators.falk import cell_store
from dxnv.formats.read_options import ReadOptions
from dxnv.io import jobs
from dxnv.io.importing import Files
from dxnv.io.inputs import Input
from dxnv.storage.staging import PARTIAL, Destination

TIME_STEPS, CUBE_WIDTH = 96, 1000
FALK_COLUMNS, FALK_CHUNK_ROWS = 500, 16_000
FILE_COLUMNS, FILE_ROWS = 768, 50
PARQUET_FILES = 10

Job = Callable[[], Any]


def cube_job(folder: Path, n_cells: int) -> Job:
    """Predict a map from 16-bit time series, with one chunk for each time step."""
    rng, path = np.random.default_rng(0), folder / "cube.zarr"
    plane = (n_cells // CUBE_WIDTH, CUBE_WIDTH)
    series = zarr.create_group(path).create_array(
        "series",
        shape=(TIME_STEPS, *plane),
        dtype="i2",
        chunks=(1, *plane),
        dimension_names=("time", "y", "x"),
    )
    for step in range(TIME_STEPS):
        series[step] = rng.integers(0, 500, plane, dtype="i2")
    X = rng.integers(0, 500, (harness.LABELS, TIME_STEPS))
    model = dxnv.NystromRegressor(random_state=0).fit(X, X[:, 0] - X[:, 1])

    def predict() -> None:
        output = Destination.claim(folder / "map.zarr", "predictions", overwrite=True)
        given = Input.of(path, ReadOptions(feature_dim="time"))
        with given.opened(output.location + PARTIAL) as source:
            jobs.predict(model, source, output)

    return predict


def shuffled_rows(path: Path, n_rows: int, seed: int) -> da.Array:
    """Points of a square in random order. Further columns of zeros only make the rows large."""
    shape = (n_rows, FALK_COLUMNS)
    X = zarr.create_array(path, shape=shape, dtype="f4", chunks=(FALK_CHUNK_ROWS, FALK_COLUMNS))
    X[:, :2] = np.random.default_rng(seed).random((n_rows, 2), np.float32)
    return dxnv.open_dataset(path)[0]


def falk_job(folder: Path, n_rows: int) -> Job:
    """Predict `n_rows` with a model of as many. Its labels are noise, so it keeps most rows."""
    model = dxnv.FaLKClassifier(
        100, coverage=1, C=1, gamma=100, store=folder / "cells", random_state=0
    )
    y = np.random.default_rng(0).integers(0, 2, n_rows)
    model.fit(shuffled_rows(folder / "fitted.zarr", n_rows, seed=1), y)
    queries = shuffled_rows(folder / "queries.zarr", n_rows, seed=2)

    def predict() -> None:
        cell_store._cache.clear()
        model.predict(queries).compute()

    return predict


def import_job(folder: Path, suffix: str, n_files: int, n_columns: int) -> Job:
    rng = np.random.default_rng(0)
    (files := folder / "files").mkdir()
    for number in range(n_files):
        table = pd.DataFrame(rng.normal(size=(FILE_ROWS, n_columns)).round(4)).add_prefix("c")
        getattr(table, f"to_{suffix}")(files / f"{number}.{suffix}", index=False)

    def convert() -> None:
        output = Destination.claim(folder / "data.zarr", "dataset", overwrite=True)
        Files.find([str(files)], ReadOptions()).write(output)

    return convert


def csv_job(folder: Path, n_files: int) -> Job:
    return import_job(folder, "csv", n_files, FILE_COLUMNS)


def parquet_job(folder: Path, n_columns: int) -> Job:
    return import_job(folder, "parquet", PARQUET_FILES, n_columns)


def compare(name: str, make: Callable[[Path, int], Job], size: int, repeats: int) -> dict[str, str]:
    """The median times at `size` and at ten times that, once the loops are compiled."""
    processor_times: dict[str, list[float]] = {"small": [], "large": []}

    def run(key: str, job: Job) -> None:
        start = time.process_time()
        job()
        processor_times[key].append(time.process_time() - start)

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        small, large = make(Path(first), size), make(Path(second), 10 * size)
        small()
        works = {"small": partial(run, "small", small), "large": partial(run, "large", large)}
        seconds = harness.median_seconds(works, repeats)
    processor_ratio = np.median(processor_times["large"]) / np.median(processor_times["small"])
    return {
        "Work": name.format(size),
        "Time": f"{seconds['small']:.2f} s",
        "Ten times as many": f"{seconds['large']:.2f} s",
        "Ratio": f"{seconds['large'] / seconds['small']:.1f}x",
        "Ratio of CPU time": f"{processor_ratio:.1f}x",
    }


def main() -> None:
    quick = harness.chosen_mode(__doc__).quick
    harness.print_machine()
    cases = [
        ("Predicting a cube of {:,} cells", cube_job, 2000 if quick else 500_000),
        ("FaLK, {:,} rows fitted and predicted", falk_job, 100 if quick else 80_000),
        ("Importing {:,} CSV files", csv_job, 1 if quick else 10),
        ("Importing Parquet files of {:,} columns", parquet_job, 10 if quick else 400),
    ]
    harness.print_table(compare(*case, repeats=1 if quick else 3) for case in cases)


if __name__ == "__main__":
    main()
