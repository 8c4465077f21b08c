"""Each method's projected memory beside its measured peak, submitted to one worker.

The worker drives the whole pipeline and runs all its tasks, on the default settings. Its cache of
compiled loops starts empty, as on first use, which is when it needs most.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from distributed import get_client
from sklearn.neighbors import KNeighborsClassifier

import dxnv
from benchmarks.harness import (
    chosen_mode,
    in_fresh_process,
    peak_bytes,
    print_machine,
    print_table,
    small_workers,
)
from dxnv.engine.memory import PAUSE_SHARE
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.spec import read_spec
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing

CHUNK_BYTES = 2**23
LATENT_COLUMNS = 6
CLASS_SPREAD = 0.6
"""The deviation of a class about its centre, where the centres have a deviation of 1."""


class Case(NamedTuple):
    """A method and a data set's shape. For graphs, `columns` is the number of nodes in each."""

    method: str
    rows: int
    columns: int
    labels: int
    classes: int = 0
    memory_limit: str = "1GB"


CASES = [
    Case("xnv", 1_000_000, 4, 200),
    Case("nystrom", 100_000, 4, 100_000),
    Case("falk", 600_000, 4, 600_000),
    Case("auto", 100_000, 100, 100_000),
    Case("wl, xnv", 3000, 768, 3000, memory_limit="2GB"),
]
LARGE_CASES = [
    Case("xnv", 60_000, 768, 60_000),
    Case("xnv", 50_000, 32, 5000, classes=1000),
    Case("nystrom", 40_000, 768, 40_000),
    Case("nystrom", 20_000, 32, 20_000, classes=1000),
    Case("falk", 12_000, 768, 12_000),
    Case("falk", 20_000, 32, 20_000, classes=1000),
    Case("auto", 600_000, 16, 600_000),
    Case("auto", 12_000, 768, 12_000),
    Case("auto", 20_000, 32, 20_000, classes=30),
    Case("wl, nystrom", 200_000, 20, 200_000),
    Case("wl, nystrom", 3000, 768, 3000, memory_limit="2GB"),
    Case("wl, nystrom", 20_000, 20, 5000, classes=1000),
]


def rows_and_targets(case: Case, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes; or a smooth function of a few latent columns, mixed into the others."""
    rng = np.random.default_rng([seed, 1])
    noise = rng.standard_normal((case.rows, case.columns), np.float32)
    if case.classes:
        centres = np.random.default_rng(0).standard_normal((case.classes, case.columns), np.float32)
        y = np.arange(case.rows) % case.classes
        return centres[y] + CLASS_SPREAD * noise, y.astype(float)
    X = latent = noise
    if case.columns > LATENT_COLUMNS:
        latent = rng.standard_normal((case.rows, LATENT_COLUMNS), np.float32)
        X = latent @ rng.standard_normal((LATENT_COLUMNS, case.columns), np.float32) + noise
    y = np.sin(latent[:, 0]) + latent[:, 1] * latent[:, 2] + 0.1 * rng.standard_normal(case.rows)
    return X, y


def write_rows(path: Path, case: Case) -> None:
    X, y = rows_and_targets(case)
    y[case.labels :] = np.nan
    chunk_rows = min(CHUNK_BYTES // X[0].nbytes, 2**18)
    group = zarr.create_group(path)
    group.create_array("X", data=X, chunks=(chunk_rows, case.columns))
    group.create_array("y", data=y, chunks=(chunk_rows,), fill_value=np.nan)


def write_graphs(path: Path, case: Case) -> None:
    """Rings whose nodes have one of ten labels. The target counts one of them, or is a class."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, (case.rows, case.columns))
    y = np.arange(case.rows) % case.classes if case.classes else (labels == 0).sum(axis=1)
    following = np.roll(np.arange(labels.size).reshape(labels.shape), 1, axis=1).ravel()
    offsets = np.arange(0, labels.size + 1, case.columns)
    graphs = dxnv.Graphs(np.arange(labels.size + 1), following, offsets, node_labels=labels.ravel())
    with writing(Destination.claim(path, "graphs", overwrite=False)) as store:
        writer = GraphWriter(store)
        writer.add(graphs._arrays)
        writer.finish()
        store.put("y", np.where(np.arange(case.rows) < case.labels, y, np.nan))


def submitted(case: Case, is_first_use: bool) -> dict[str, Any]:
    """Run a case's pipeline to its end, and compare the worker's peak with the projection."""
    with tempfile.TemporaryDirectory() as folder:
        if is_first_use:
            os.environ["NUMBA_CACHE_DIR"] = f"{folder}/compiled"
        path = Path(folder, "data.zarr")
        graph_step, _, learner = case.method.rpartition(", ")
        (write_graphs if graph_step else write_rows)(path, case)
        kind = "classifier" if case.classes else "regressor"
        model = {"method": f"{learner}-{kind}", "random_state": 0}
        pipeline = {"output": f"{folder}/run", "data": {"path": str(path)}, "model": model}
        demand = ResumePlan.of(read_spec(pipeline), overwrite=False).plan.memory_demand()
        projected = PAUSE_SHARE * demand.limits()["driver_bytes"]
        with small_workers(1, case.memory_limit) as peaks:
            run = dxnv.submit(pipeline, get_client())
            run.wait()
        assert run.state == "done", run.status.get("error")
    row = {
        "Method": case.method,
        "Rows": f"{case.rows:,}",
        "Columns": case.columns,
        "Labels": f"{case.labels:,}",
        "Classes": f"{case.classes:,}" if case.classes else "",
        "Peak": f"{peaks['worker'] / 1e6:.0f} MB",
        "Projected": f"{projected / 1e6:.0f} MB",
        "Ratio": f"{projected / peaks['worker']:.2f}",
    }
    print(*row.values(), file=sys.stderr)
    return row


def many_classes(method: str, n_classes: int) -> dict[str, Any]:
    """Accuracy with five labels for each class, and the peak of a process that only does this."""
    case = Case(method, 30 * n_classes, 32, 5 * n_classes, n_classes)
    X, y = rows_and_targets(case)
    X_test, y_test = rows_and_targets(case._replace(rows=10 * n_classes), seed=1)
    labelled = np.arange(case.rows) < case.labels
    if method == "one nearest neighbour":
        model = KNeighborsClassifier(1).fit(X[labelled], y[labelled])
    else:
        with warnings.catch_warnings(action="ignore"):
            model = getattr(dxnv, method)(random_state=0).fit(X, np.where(labelled, y, np.nan))
    return {
        f"{n_classes:,} classes of five labels": method,
        "Accuracy": f"{model.score(X_test, y_test):.1%}",
        "Peak": f"{peak_bytes() / 1e6:.0f} MB",
    }


def main() -> None:
    mode = chosen_mode(__doc__)
    print_machine()
    cases = mode.pick(quick=[Case("falk", 300, 4, 300)], usual=CASES, full=CASES + LARGE_CASES)
    print_table(in_fresh_process(submitted, case, not mode.quick) for case in cases)
    methods = ["XNVClassifier", "NystromClassifier", "FaLKClassifier", "one nearest neighbour"]
    if mode.quick:
        print_table(many_classes(method, 5) for method in methods)
    else:
        print_table(in_fresh_process(many_classes, method, 1000) for method in methods)


if __name__ == "__main__":
    main()
