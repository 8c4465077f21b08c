"""Every job, through Python and the commands, from each main source, on small and large data.

A large cell is the job's time over one read of the source by its usual library. A small one is over
a script that reads it, fits LightGBM and predicts every row. For a command, both also count the
time to start Python and import scikit-learn and pandas.
"""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import rasterio
import zarr
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator

import dxnv
from benchmarks import harness
from benchmarks.map_scale import CRS, TRANSFORM

COLUMNS, LABELS, SMALL_ROWS = 12, 300, 20_000
TOWNS = np.array(["Accra", "Bergen", "Cusco", "Delhi", "Essen", "Fez"])
MOLECULE_COST = 100
"""A table has this many rows for each molecule of the same size class, up to all there are."""
JOBS = ("fit", "predict", "intervals", "novelty", "suggest", "evaluate", "estimate")


@dataclass(frozen=True)
class Source:
    """Data as dxnv is given it, with `options`; and how its usual library gives what was `read`."""

    data: Any
    n_rows: int
    read: Callable[[], Any]
    y: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)
    out: str = "out.parquet"
    features: Callable[[Any], Any] = lambda rows: rows

    def script(self) -> None:
        X, has_label = self.features(self.read()), ~np.isnan(self.y)
        lightgbm.LGBMRegressor(verbose=-1).fit(X[has_label], self.y[has_label]).predict(X)


def friedman(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first problem, with a skewed last column, and a few labels on random rows."""
    rng = np.random.default_rng(n_rows)
    X = rng.random((n_rows, COLUMNS), np.float32)
    X[:, -1] = np.exp(4 * X[:, -1])
    a, b, c, d, e = X[:, :5].T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return X, few_of(y + rng.standard_normal(n_rows))


def few_of(y: np.ndarray) -> np.ndarray:
    labelled = np.random.default_rng(0).choice(len(y), min(LABELS, len(y) // 20), replace=False)
    return np.where(np.isin(np.arange(len(y)), labelled), y, np.nan)


def zarr_source(folder: Path, n_rows: int) -> Source:
    (X, y), group = friedman(n_rows), zarr.create_group(path := folder / "rows.zarr")
    group.create_array("X", data=X, chunks=(harness.CHUNK_ROWS, COLUMNS))
    group.create_array("y", data=y, chunks=(harness.CHUNK_ROWS,), fill_value=np.nan)
    return Source(path, n_rows, lambda: da.from_zarr(path / "X").compute(), y)


def table_source(kind: str, folder: Path, n_rows: int) -> Source:
    """The same rows, with an id and a column of categories."""
    X, y = friedman(n_rows)
    towns = np.random.default_rng(1).integers(len(TOWNS), size=n_rows)
    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.assign(key=np.arange(n_rows), town=TOWNS[towns], y=y + towns)
    table, path = pa.Table.from_pandas(frame), folder / f"rows.{kind}"
    if kind == "frame":
        data, read = frame, partial(pa.Table.from_pandas, frame)
    elif kind == "csv":
        pa.csv.write_csv(table, path)
        data, read = path, partial(pa.csv.read_csv, path)
    else:
        pa.parquet.write_table(table, path)
        data, read = path, partial(pa.parquet.read_table, path)

    def features(rows: pa.Table) -> pd.DataFrame:
        return rows.drop_columns(["key", "y"]).to_pandas(strings_to_categorical=True)

    return Source(data, n_rows, read, y + towns, {"target": "y", "id": "key"}, features=features)


def raster_source(folder: Path, n_rows: int) -> Source:
    side = int(np.sqrt(n_rows))
    (X, y), path = friedman(side**2), folder / "scene.tif"
    grid = {"height": side, "width": side, "crs": CRS, "transform": TRANSFORM, "count": COLUMNS}
    with rasterio.open(path, "w", **grid, dtype="uint16", tiled=True, compress="deflate") as file:
        file.write((1000 * X.T).reshape(COLUMNS, side, side).astype("uint16"))
    labelled = np.flatnonzero(~np.isnan(y))
    east, north = rasterio.transform.xy(TRANSFORM, *np.divmod(labelled, side))
    plots = pd.DataFrame({"x": east, "y": north, "height": y[labelled]})
    plots.to_csv(labels := folder / "plots.csv", index=False)

    def read() -> np.ndarray:
        with rasterio.open(path, num_threads="all_cpus") as file:
            return file.read().reshape(COLUMNS, -1).T

    return Source(path, side**2, read, y, {"labels": labels}, out="out.tif")


def smiles_source(folder: Path, n_rows: int) -> Source:
    table = pd.read_csv(harness.public_file("molecules/Enamine50k.csv.gz"))
    table = table[: max(n_rows // MOLECULE_COST, min(n_rows, SMALL_ROWS) // 4)]
    y = few_of(table.select_dtypes("number").iloc[:, 0].to_numpy())
    table[["smiles"]].assign(y=y).to_csv(path := folder / "molecules.csv", index=False)
    counts = rdFingerprintGenerator.GetMorganGenerator().GetCountFingerprintAsNumPy
    return Source(
        path,
        len(table),
        read=lambda: [*map(Chem.MolFromSmiles, pd.read_csv(path)["smiles"])],
        y=y,
        options={"target": "y"},
        features=lambda molecules: np.array([*map(counts, molecules)], np.float32),
    )


SOURCES: dict[str, Callable[[Path, int], Source]] = {
    "zarr": zarr_source,
    "Parquet": partial(table_source, "parquet"),
    "CSV": partial(table_source, "csv"),
    "Frame": partial(table_source, "frame"),
    "GeoTIFF": raster_source,
    "SMILES": smiles_source,
}


def python_jobs(source: Source, folder: Path) -> dict[str, Callable[[], Any]]:
    """Each job reads its source anew, as a command does."""
    model = dxnv.AutoRegressor(0)
    write = partial(dxnv.predict, model, source.data, folder / source.out, overwrite=True)

    def on_data(job: Callable[[Any], Any]) -> None:
        like = model if hasattr(model, "fitted_") and job != model.fit else None
        with dxnv.read(source.data, like=like, **source.options) as data:
            job(data)

    return {
        "fit": partial(on_data, model.fit),
        "predict": write,
        "intervals": partial(write, interval=0.9),
        "novelty": partial(write, novelty=True),
        "suggest": partial(on_data, lambda data: dxnv.suggest(data, 50, model=model)),
        "evaluate": partial(on_data, partial(dxnv.evaluate, model)),
        "estimate": partial(on_data, partial(dxnv.estimate, model)),
    }


def command_jobs(source: Source, folder: Path) -> dict[str, Callable[[], Any]]:
    model, data = folder / "model.zarr", source.data
    options = [word for name, value in source.options.items() for word in (f"--{name}", value)]
    write = ["predict", model, data, folder / source.out, "--overwrite"]
    words = {
        "fit": ["fit", "auto-regressor", data, model, "--set", "random_state=0", *options],
        "predict": write,
        "intervals": [*write, "--interval", 0.9],
        "novelty": [*write, "--novelty"],
        **{job: [job, model, data, *options] for job in JOBS[4:]},
    }
    return {job: partial(harness.run_command, *words[job]) for job in JOBS}


def measure(name: str, n_rows: int, start: float | None) -> list[dict[str, Any]]:
    """The rows of one source and size. Commands run only if the time to `start` Python is given."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        source = SOURCES[name](folder, n_rows)
        peer = source.script if n_rows <= SMALL_ROWS else source.read
        unit = harness.median_seconds({"peer": peer}, repeats=3)["peer"]
        ways = {"Python": (python_jobs(source, folder), unit)}
        if start and isinstance(source.data, Path):
            ways["Commands"] = command_jobs(source, folder), unit + start
        return [
            {"Source": name, "Rows": f"{source.n_rows:,}", "Through": way, "Unit": f"{one:.2f} s"}
            | {job: f"{harness.seconds(work) / one:.1f}" for job, work in jobs.items()}
            for way, (jobs, one) in ways.items()
        ]


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    warnings.simplefilter("ignore")
    harness.public_file("")
    harness.print_machine()
    if mode.quick:
        harness.print_table(row for name in SOURCES for row in measure(name, 2000, start=None))
        return
    for name in SOURCES:  # Imports and compilation are not timed.
        measure(name, 150_000, start=None)
    start = harness.median_seconds({"start": harness.start_python}, repeats=5)["start"]
    for n_rows in SMALL_ROWS, 4_000_000 if mode.full else 1_000_000:
        harness.print_table(row for name in SOURCES for row in measure(name, n_rows, start))


if __name__ == "__main__":
    main()
