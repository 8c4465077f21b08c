"""The bytes that the default fit reads from a store of many chunks, and its error on sorted rows.

It counts the files that 1 GB workers and their client open, and times nothing.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from distributed import get_client

import dxnv
from benchmarks import harness
from dxnv.data.synthetic import PROBLEMS
from dxnv.engine.execution import collect

CAP = 100_000
CHUNKS_PER_WRITE = 50
TEST_ROWS = 20_000
OPENERS: dict[str, Callable[[Path], tuple[Any, Any]]] = {
    "open_dataset": dxnv.open_dataset,
    "zarr arrays": lambda path: tuple(zarr.open_array(path / name, mode="r") for name in "Xy"),
    "dask.array.from_zarr": lambda path: tuple(da.from_zarr(path / name) for name in "Xy"),
}


def _write(path: Path, chunk_rows: int, labelled: np.ndarray, number: int) -> None:
    n_rows = CHUNKS_PER_WRITE * chunk_rows
    rng = np.random.default_rng(number)
    table = PROBLEMS["regression"].draw(n_rows, harness.COLUMNS, 0.1, rng)
    first = number * n_rows
    y = np.where(np.isin(first + np.arange(n_rows), labelled), table[:, -1], np.nan)
    for name, values in ("X", table[:, :-1]), ("y", y):
        array = zarr.open_array(path / name, mode="r+")
        array.with_config({"write_empty_chunks": True})[first : first + n_rows] = values


def write_store(path: Path, n_chunks: int, chunk_rows: int, n_labels: int) -> Path:
    """Float32 rows in zarr's default codec, with labels on rows drawn at random."""
    n_rows = n_chunks * chunk_rows
    group = zarr.create_group(path)
    for name, row_shape in ("X", (harness.COLUMNS,)), ("y", ()):
        shape, chunks = (n_rows, *row_shape), (chunk_rows, *row_shape)
        group.create_array(name, shape=shape, dtype="f4", chunks=chunks, fill_value=np.nan)
    labelled = np.random.default_rng(0).choice(n_rows, n_labels, replace=False)
    collect(partial(_write, path, chunk_rows, labelled), n_chunks // CHUNKS_PER_WRITE, "Generating")
    return path


def log_reads(store: Path, log: Path) -> None:
    """From now on, this process adds to `log` the size of each file of `store` that it opens."""
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        is_in_store = event == "open" and str(arguments[0]).startswith(f"{store}{os.sep}")
        if is_in_store and os.path.isfile(arguments[0]):
            os.write(descriptor, b"%d\n" % os.path.getsize(arguments[0]))

    sys.addaudithook(hook)


def reads(path: Path, cases: list[tuple[type, str]]) -> list[dict[str, str]]:
    """For each estimator and way of opening the store, the bytes read over the store's."""
    store_bytes = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    n_rows = zarr.open_array(path / "y", mode="r").shape[0]
    log = path.with_suffix(".log")

    def share(kind: type, opener: str, cap: int | None) -> str:
        log.write_text("")
        X, y = OPENERS[opener](path)
        y = np.floor(y % 2) if kind is dxnv.XNVClassifier else y
        kind(random_state=0, max_unlabeled=cap).fit(X, y)
        return f"{sum(map(int, log.read_text().split())) / store_bytes:.2f}"

    with harness.small_workers() as peaks:
        log_reads(path, log)
        get_client().run(log_reads, path, log)
        shares = {case: (share(*case, None), share(*case, CAP)) for case in cases}
    return [
        {
            "Rows": f"{n_rows:,}",
            "Store": f"{store_bytes / 1e6:,.0f} MB",
            "Model": kind.__name__,
            "Opened by": opener,
            "fit reads": default,
            f"With max_unlabeled={CAP:,}": capped,
            "Worker peak": f"{peaks['worker'] / 1e6:.0f} MB",
        }
        for (kind, opener), (default, capped) in shares.items()
    ]


def _drift(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Rows, their targets, and the key that sorts them: here a column that the target follows."""
    X = rng.normal(size=(n_rows, 8))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2, X[:, 0]


def _clusters(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """100 clusters, whose sizes fall as 1 / rank, in 5 classes. They are sorted by cluster."""
    shares = 1 / np.arange(1, 101)
    cluster = rng.choice(100, n_rows, p=shares / shares.sum())
    X = 2 * rng.normal(size=(100, 8))[cluster] + rng.normal(size=(n_rows, 8)) / 2
    return X, cluster % 5, cluster


def _spirals(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Two arms, which the unlabelled rows reveal. They are sorted by class, then along the arm."""
    arm, along = rng.integers(2, size=n_rows), rng.random(n_rows)
    angle = 6 * np.pi * along + np.pi * arm
    X = (0.2 + along)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return X + 0.025 * rng.normal(size=X.shape), arm, arm + along


SORTED = {
    "Drift, 1 - R²": (_drift, dxnv.XNVRegressor),
    "Clusters, error rate": (_clusters, dxnv.XNVClassifier),
    "Spirals, error rate": (_spirals, dxnv.XNVClassifier),
}


def errors(name: str, n_chunks: int, chunk_rows: int, n_labels: int, seed: int) -> dict[str, float]:
    """Test errors with the same rows and labels, in different orders."""
    draw, kind = SORTED[name]
    n_rows = n_chunks * chunk_rows
    X, truth, key = draw(n_rows + TEST_ROWS, np.random.default_rng(seed))
    y = np.where(np.arange(len(X)) < n_labels, truth, np.nan)
    shuffled, in_order = np.random.default_rng(seed).permutation(n_rows), np.argsort(key[:n_rows])

    def error(order: np.ndarray, *, chunked: bool = True, cap: int | None = None) -> float:
        rows = da.from_array(X[order], (chunk_rows, -1), name=False) if chunked else X[order]
        model = kind(random_state=seed, max_unlabeled=cap).fit(rows, y[order])
        return 1 - model.score(X[n_rows:], truth[n_rows:])

    return {
        "Sorted, in memory": error(in_order, chunked=False),
        "Shuffled": error(shuffled),
        "Sorted": error(in_order),
        f"Sorted, max_unlabeled={CAP:,}": error(in_order, cap=CAP),
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    n_chunks, n_labels = (400, 30) if mode.quick else (4000, harness.LABELS)
    n_seeds = 5 if mode.full else 1
    both = [(kind, "open_dataset") for kind in (dxnv.XNVClassifier, dxnv.XNVRegressor)]
    others = [(dxnv.XNVRegressor, opener) for opener in list(OPENERS)[1:]]
    sizes = mode.pick(quick={300: both}, usual={2000: both}, full={100: both, 2000: both + others})
    print(f"{n_chunks:,} chunks and {n_labels} labels. Reads are in times the store's bytes.\n")
    table = []
    for chunk_rows, cases in sizes.items():
        with tempfile.TemporaryDirectory() as folder:
            path = write_store(Path(folder, "data.zarr").resolve(), n_chunks, chunk_rows, n_labels)
            table += reads(path, cases)
    harness.print_table(table)

    table = []
    for name in list(SORTED)[:1] if mode.quick else SORTED:
        runs = [
            errors(name, n_chunks, 300 if mode.quick else 100, n_labels, s) for s in range(n_seeds)
        ]
        means = {order: f"{np.mean([run[order] for run in runs]):.4f}" for order in runs[0]}
        table.append({f"Mean of {n_seeds} seeds": name, **means})
    harness.print_table(table)


if __name__ == "__main__":
    main()
