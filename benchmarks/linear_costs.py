"""Ten times the work, for the inputs whose cost could most easily grow faster than their size."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pyogrio.raw
import rasterio
import shapely
import zarr
from moto.server import ThreadedMotoServer

import dxnv
from benchmarks import harness
from dxnv._messages import silenced
from dxnv.data.importing import Files
from dxnv.estimators.falk import cell_store
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.staging import Destination

TIME_STEPS, CUBE_WIDTH = 96, 1000
FALK_COLUMNS, FALK_CHUNK_ROWS = 500, 16_000
FILE_COLUMNS, FILE_ROWS = 768, 50
PARQUET_FILES = 10
RASTER_BANDS = 3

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
        with dxnv.read(path, like=model, feature_dim="time") as data:
            dxnv.predict(model, data, folder / "map.zarr", overwrite=True)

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


def write_scene(path: Path, n_pixels: int, *, is_tiled: bool) -> str:
    side = round(n_pixels**0.5)
    values = np.random.default_rng(0).integers(0, 30, (RASTER_BANDS, side, side), dtype="u1")
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    profile |= {"tiled": True} if is_tiled else {"blockysize": side}
    profile |= {"count": RASTER_BANDS, "dtype": "uint8", "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", width=side, height=side, **profile) as file:
        file.write(values)
    return str(path)


def read_once(location: str) -> None:
    dxnv.open_dataset(location)[0].sum().compute()


def strip_job(folder: Path, n_pixels: int) -> Job:
    return partial(read_once, write_scene(folder / "scene.tif", n_pixels, is_tiled=False))


def s3_job(folder: Path, n_pixels: int) -> Job:
    url = f"s3://scenes/{n_pixels}.tif"
    fsspec.filesystem("s3").put_file(
        write_scene(folder / "scene.tif", n_pixels, is_tiled=True), url
    )
    return partial(read_once, url)


def join_labels(folder: Path) -> None:
    with silenced(), dxnv.read(folder / "scene.tif", labels=folder / "fields.gpkg") as data:
        data.y.compute()


def overlap_job(folder: Path, n_polygons: int) -> Job:
    """Label a scene by squares of four classes, most of which overlap."""
    write_scene(folder / "scene.tif", 100 * 100, is_tiled=True)
    east, south = np.random.default_rng(0).uniform(0, 500, (2, n_polygons))
    x, y = 5e5 + east, 5e6 - 450 - south
    squares = shapely.to_wkb(shapely.box(x, y, x + 450, y + 450))
    classes = [np.arange(n_polygons) % 4]
    pyogrio.raw.write(
        folder / "fields.gpkg",
        squares,
        classes,
        ["cover"],
        geometry_type="Polygon",
        crs="EPSG:32633",
    )
    return partial(join_labels, folder)


def polymer_job(folder: Path, n_atoms: int) -> Job:
    """Parse polystyrene, which has a ring in every eight atoms."""
    return partial(dxnv.Graphs.from_smiles, "CC(c1ccccc1)" * (n_atoms // 8))


@contextmanager
def mock_s3() -> Iterator[None]:
    """moto's server on loopback, which this process and those that it starts take for S3."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL="http://{}:{}".format(*server.get_host_and_port()),
        AWS_ACCESS_KEY_ID="mock",
        AWS_SECRET_ACCESS_KEY="mock",
        AWS_EC2_METADATA_DISABLED="true",
    )
    try:
        fsspec.filesystem("s3").mkdir("scenes")
        yield
    finally:
        server.stop()


def costs(warm_up: Job, job: Job, repeats: int) -> tuple[float, int]:
    """The median CPU time of a job, and this process's peak memory."""
    warm_up()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return float(np.median(times)), harness.peak_bytes()


def compare_memory(
    name: str, make: Callable[[Path, int], Job], size: int, repeats: int
) -> dict[str, str]:
    """CPU time and peak memory at `size` and at ten times that, each in a process of its own."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        pair = make(Path(first), size), make(Path(second), 10 * size)
        small, large = (harness.in_fresh_process(costs, pair[0], job, repeats) for job in pair)
    return {
        "Work": name.format(size),
        "CPU time": f"{small[0]:.2f} s",
        "Ten times the size": f"{large[0]:.2f} s",
        "Ratio": f"{large[0] / small[0]:.1f}x",
        "Peak memory": f"{small[1] / 1e6:,.0f} MB",
        "At ten times": f"{large[1] / 1e6:,.0f} MB",
    }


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
    cases = [
        ("Reading one strip of {:,} pixels", strip_job, 10_000 if quick else 10_000_000),
        ("Reading {:,} pixels from S3", s3_job, 10_000 if quick else 4_000_000),
        ("Labelling by {:,} overlapping polygons", overlap_job, 20 if quick else 2000),
        ("Parsing a SMILES of {:,} atoms", polymer_job, 100 if quick else 2400),
    ]
    with mock_s3():
        harness.print_table(compare_memory(*case, repeats=1 if quick else 3) for case in cases)


if __name__ == "__main__":
    main()
