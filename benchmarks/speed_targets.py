"""The speeds that dxnv is held to, each beside its peer: large files, wide rows, many labels.

Name sections after `--only` to run those alone.
"""

import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import catboost
import dask.array as da
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import zarr

import dxnv
from benchmarks import harness
from benchmarks.xnv_reads import SORTED
from benchmarks.xnv_speed import floor
from dxnv.data.synthetic import PROBLEMS

LABELS, GROUP_ROWS, TEST_ROWS = 300, 1_000_000, 20_000
LIGHTGBM_SCRIPT = """
import sys
import lightgbm, pyarrow as pa, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1])
names = [name for name in file.schema_arrow.names if name != "y"]
labelled = pa.Table.from_batches(b.filter(b["y"].is_valid()) for b in file.iter_batches(2**18))
model = lightgbm.LGBMRegressor(verbose=-1).fit(labelled.select(names).to_pandas(), labelled["y"])
with pq.ParquetWriter(sys.argv[2], pa.schema([("prediction", pa.float64())])) as out:
    for batch in file.iter_batches(2**18, columns=names):
        out.write_table(pa.table({"prediction": model.predict(batch.to_pandas())}))
"""

Rows = Iterator[dict[str, str]]


def row(what: str, ours: float, peer: str, theirs: float, unit: str = "s") -> dict[str, str]:
    figures = {"dxnv": f"{ours:.3g} {unit}", "Peer": peer, "Its figure": f"{theirs:.3g} {unit}"}
    return {"What": what, **figures, "Ratio": f"{ours / theirs:.3f}"}


@contextmanager
def without_short_cuts() -> Iterator[None]:
    """Auto on all the rows, with large neighbourhoods, and with no pruning beside FaLK."""
    with (
        patch("dxnv.estimators.auto.estimator.MOST_WHOLE_ROWS", sys.maxsize),
        patch("dxnv.estimators.auto.row_sample.MOST_WHOLE_ROWS", sys.maxsize),
        patch("dxnv.estimators.xnv.estimator._AUTO_ROWS_PER_KERNEL", sys.maxsize),
        patch("dxnv.estimators.falk.estimator.COMPACTED_ROWS", ()),
        patch("dxnv.estimators.auto.stack_fitting._TOLERANCE_BESIDE_FALK", 1e-9),
    ):
        yield


def write_parquet(path: Path, n_rows: int) -> Path:
    labelled, writer = np.random.default_rng(0).choice(n_rows, LABELS, replace=False), None
    for first in range(0, n_rows, GROUP_ROWS):
        numbers = np.arange(first, min(first + GROUP_ROWS, n_rows))
        *X, y = PROBLEMS["regression"].draw(len(numbers), 16, 0.1, np.random.default_rng(first)).T
        y = pa.array(y, mask=~np.isin(numbers, labelled))
        table = pa.table({f"x{at}": column for at, column in enumerate(X)} | {"y": y})
        writer = writer or pa.parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)
    assert writer
    writer.close()
    return path


def commands(data: Path, *options: Any) -> dict[str, Callable[[], None]]:
    model, out = data.with_name("model.zarr"), data.with_stem("out")
    settings = "--target", "y", "--set", "random_state=0", "--overwrite"
    words = {
        "fit": ("fit", "auto-regressor", data, model, *settings, *options),
        "predict": ("predict", model, data, out, "--overwrite", *options),
        "inspect": ("inspect", model),
        "evaluate": ("evaluate", model, data, "--folds", 5),
    }
    return {name: partial(harness.run_command, *one) for name, one in words.items()}


def parquet(folder: Path, share: float) -> Rows:
    data = write_parquet(folder / "rows.parquet", int(24_000_000 * share))
    works = commands(data)
    script = [sys.executable, "-c", LIGHTGBM_SCRIPT, data, folder / "peer.parquet"]
    contenders = {
        "dxnv": lambda: (works["fit"](), works["predict"]()),
        "peer": partial(subprocess.run, script, check=True),
    }
    times = harness.median_seconds(contenders, repeats=3 if share == 1 else 1)
    yield row("Parquet: `fit` and `predict`", times["dxnv"], "LightGBM script", times["peer"])


def large_store(folder: Path, share: float) -> Rows:
    path = harness.write_dataset(folder / "rows.zarr", int(32_000_000 * share))
    (X, y), model = dxnv.open_dataset(path), dxnv.AutoRegressor(0)
    works = {
        "read": partial(floor, path, 0),
        "fit": partial(model.fit, X, y),
        "predict": lambda: model.predict(X).sum().compute(),
    }
    times = harness.median_seconds(works, repeats=3)
    yield from (row(f"zarr: {job}", times[job], "One read", times["read"]) for job in [*works][1:])


def _sensors(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    table = PROBLEMS["regression"].draw(n_rows, harness.COLUMNS, 0.1, rng)
    return table[:, :-1], table[:, -1], table[:, 0]


SAMPLED = {"Sensors, 1 - R²": (_sensors, dxnv.XNVRegressor)} | SORTED


def _sample_errors(name: str, n_rows: int, seed: int) -> list[list[float]]:
    """The errors from a sample and from all rows, each with the rows shuffled and sorted."""
    warnings.simplefilter("ignore")
    draw, kind = SAMPLED[name]
    X, truth, key = draw(n_rows + TEST_ROWS, np.random.default_rng(seed))
    y = np.where(np.arange(len(X)) < harness.LABELS, truth, np.nan)
    model = (dxnv.AutoRegressor if kind is dxnv.XNVRegressor else dxnv.AutoClassifier)(seed)

    def error(order: np.ndarray) -> float:
        model.fit(da.from_array(X[order], (n_rows // 640, -1), name=False), y[order])
        return 1 - model.score(X[n_rows:], truth[n_rows:])

    orders = np.random.default_rng(seed).permutation(n_rows), np.argsort(key[:n_rows])
    errors = [*map(error, orders)]
    with without_short_cuts():
        return [errors, [*map(error, orders)]]


def sampling(_: Path, share: float) -> Rows:
    n_seeds = max(int(12 * share), 1)
    for name in [*SAMPLED][: 4 if share > 0.1 else 1]:
        cases = [(name, 640_000 if share > 0.1 else 128_000, seed) for seed in range(n_seeds)]
        errors = np.transpose(harness.on_all_cores(_sample_errors, cases))
        for order, (ours, whole) in zip(("shuffled", "sorted"), errors, strict=True):
            found = row(f"{name}, {order}", ours.mean(), "Auto on all rows", whole.mean(), unit="")
            spread = np.std(ours - whole) / np.sqrt(max(n_seeds - 1, 1)) / whole.mean()
            yield found | {"Ratio": f"{found['Ratio']} ± {spread:.3f}"}


def write_embeddings(path: Path, name: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Write rows that are each a real one, moved by others' deviations. Returns more, to test."""
    frame = pd.read_parquet(harness.public_file(f"embeddings/{name}.parquet"))
    real, classes = np.stack(frame["embedding"]).astype("f4"), pd.factorize(frame["target"])[0]
    means = pd.DataFrame(real).groupby(classes).transform("mean").to_numpy("f4")
    rng, deviations = np.random.default_rng(0), real - means

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        own, a, b, c, d = rng.integers(len(real), size=(5, count))
        others = deviations[a] - deviations[b] + deviations[c] - deviations[d]
        return means[own] + 0.8 * deviations[own] + 0.3 * others, classes[own]

    group, y = zarr.create_group(path), np.empty(n_rows, "f4")
    X = group.create_array("X", shape=(n_rows, real.shape[1]), dtype="f4", chunks=(5000, 384))
    for first in range(0, n_rows, harness.CHUNK_ROWS):
        span = slice(first, min(first + harness.CHUNK_ROWS, n_rows))
        X[span], y[span] = draw(span.stop - first)
    y[rng.permutation(n_rows)[LABELS:]] = np.nan
    group.create_array("y", data=y, chunks=(harness.CHUNK_ROWS,), fill_value=np.nan)
    return draw(TEST_ROWS)


def embeddings(folder: Path, share: float) -> Rows:
    for name in ("ag_news", "banking77") if share > 0.1 else ("ag_news",):
        test = write_embeddings(path := folder / f"{name}.zarr", name, int(1_000_000 * share))
        X, y = dxnv.open_dataset(path)
        model = dxnv.AutoClassifier(0).fit(X, y)
        works = {
            "read": partial(floor, path, 0),
            "probabilities": lambda model=model, X=X: model.predict_proba(X).sum().compute(),
            "novelty": lambda model=model, X=X: model.novelty(X).sum().compute(),
            "suggestions": partial(model.suggest, X, y=y),
        }
        times = harness.median_seconds(works, repeats=3)
        for job in [*works][1:]:
            yield row(f"{name}: {job}", times[job], "One read", times["read"])
        if share > 0.1:
            with without_short_cuts():
                whole = 1 - dxnv.AutoClassifier(0).fit(X, y).score(*test)
            yield row(f"{name}: error", 1 - model.score(*test), "Auto on all rows", whole, unit="")


def many_labels(_: Path, share: float) -> Rows:
    for name in ("protein", "letter", "covertype_50k") if share > 0.1 else ("protein",):
        X, y, *test = harness.split(*harness.labelled_table(name), 15_000 if share > 0.1 else 99, 0)
        kind = "Regressor" if name in harness.REGRESSION else "Classifier"
        model = getattr(dxnv, f"Auto{kind}")(0).fit(X, y)
        peer = getattr(catboost, f"CatBoost{kind}")(verbose=0, allow_writing_files=False).fit(X, y)
        rows = np.resize(test[0], (200_000, X.shape[1]))
        works = {"dxnv": partial(model.predict, rows), "peer": partial(peer.predict, rows)}
        ours, theirs = (5 * one for one in harness.median_seconds(works, repeats=5).values())
        yield row(f"{name}: `predict`, a row", ours, "CatBoost", theirs, unit="µs")
        with without_short_cuts():
            whole = 1 - getattr(dxnv, f"Auto{kind}")(0).fit(X, y).score(*test)
        yield row(f"{name}: error", 1 - model.score(*test), "No short cuts", whole, unit="")


def small_jobs(folder: Path, share: float) -> Rows:
    frame = pd.read_parquet(write_parquet(folder / "rows.parquet", 20_000 if share > 0.1 else 600))
    frame.to_csv(data := folder / "rows.csv", index=False)
    works = commands(data)
    if share > 0.1:
        times = harness.median_seconds(works | {"start": harness.start_python}, repeats=4)
        yield from (
            row(f"`{job}`", times[job], "Start and import", times["start"]) for job in works
        )
    X = frame.dropna()
    y = X.pop("y")
    models = dxnv.AutoRegressor(0).fit(X, y), lightgbm.LGBMRegressor(verbose=-1).fit(X, y)
    ours, theirs = (
        1e3 * np.median(timeit.repeat(partial(one.predict, X[:1]), number=1, repeat=300))
        for one in models
    )
    yield row("One row of a frame", ours, "LightGBM", theirs, unit="ms")


def worker_peaks(folder: Path, share: float) -> Rows:
    """A fit and a prediction from Parquet on two workers of 1 GB, beside a quarter of the rows."""
    peaks = [
        harness.in_fresh_process(_peak, write_parquet(folder / f"{n}.parquet", int(n * share)))
        for n in (24_000_000, 6_000_000)
    ]
    yield row("Parquet: a worker's peak", peaks[0], "A quarter of the rows", peaks[1], unit="MB")


def _peak(path: Path) -> float:
    with harness.small_workers() as peaks, dxnv.read(path, target="y") as data:
        model = dxnv.AutoRegressor(0).fit(data)
        dxnv.predict(model, data, path.with_stem("out"), interval=0.9, overwrite=True)
    return peaks["worker"] / 1e6


SECTIONS = parquet, large_store, sampling, embeddings, many_labels, small_jobs, worker_peaks


def main() -> None:
    arguments, _, only = " ".join(sys.argv[1:]).partition("--only")
    sys.argv[1:] = arguments.split()
    share = harness.chosen_mode(__doc__).pick(quick=0.001, usual=0.25, full=1)
    warnings.simplefilter("ignore")
    harness.public_file("")
    harness.print_machine()
    for section in SECTIONS:
        if not only or section.__name__ in only.split():
            with tempfile.TemporaryDirectory() as folder:
                harness.print_table(section(Path(folder), share))


if __name__ == "__main__":
    main()
