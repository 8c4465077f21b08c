"""How much longer each method's first use takes than its second, for compiling its loops.

A use is a fit and then a prediction, with the default settings, in a process of its own.
"""

import os
import tempfile
import time
from typing import Any
from unittest.mock import patch

import networkx as nx
import numpy as np
from sklearn.pipeline import make_pipeline

import dxnv
from benchmarks import harness

LEARNERS = [
    method + task
    for method in ("XNV", "Nystrom", "FaLK", "Auto")
    for task in ("Regressor", "Classifier")
]
GRAPH_STEPS = [
    ("WeisfeilerLehman",),
    ("WeisfeilerLehman", "XNVRegressor"),
    ("WeisfeilerLehman", "XNVClassifier"),
]
ROWS, GRAPHS = 5000, 400
SUPERVISED_LABELS = 1000
"""For Nyström and FaLK, which learn from labelled rows alone; and for Auto, which then fits two."""


def problem(kind: str) -> tuple[Any, np.ndarray]:
    """Graphs, or rows of the dtype `kind`; and a real target."""
    rng = np.random.default_rng(0)
    if kind == "graphs":
        n_edges = rng.integers(12, 24, GRAPHS)
        graphs = [nx.gnm_random_graph(12, count, seed) for seed, count in enumerate(n_edges)]
        return graphs, (n_edges - 18) / 4
    X = rng.normal(size=(ROWS, 8))
    return X.astype(kind), np.sin(X[:, 0]) + X[:, 1]


def use(steps: tuple[str, ...], kind: str) -> np.ndarray:
    """The seconds that one use takes, by the clock and on the CPU."""
    X, y = problem(kind)
    if steps[-1].endswith("Classifier"):
        y = np.digitize(y, [-0.5, 0.5]).astype(float)
    y[harness.LABELS if steps[-1].startswith("XNV") else SUPERVISED_LABELS :] = np.nan
    model = make_pipeline(*(getattr(dxnv, step)() for step in steps))
    if "random_state" in model[-1].get_params():
        model[-1].set_params(random_state=0)
    start = np.array([time.perf_counter(), time.process_time()])
    model.fit(X, y)
    (model.predict if hasattr(model, "predict") else model.transform)(X)
    return np.array([time.perf_counter(), time.process_time()]) - start


def measure(steps: tuple[str, ...], kind: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        first = harness.in_fresh_process(use, steps, kind)
        second = harness.in_fresh_process(use, steps, kind)
    wait, work = first - second
    return {
        "Method": ", then ".join(steps),
        "Data": kind,
        "First use": f"{first[0]:.1f} s",
        "Second use": f"{second[0]:.1f} s",
        "Difference": f"{wait:.1f} s",
        "In CPU time": f"{work:.1f} s",
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    cases = [(steps, "graphs") for steps in GRAPH_STEPS]
    dtypes = ("float32", "float64") if mode.full else ("float32",)
    cases += [((name,), dtype) for name in LEARNERS for dtype in dtypes]
    harness.print_table(measure(*case) for case in (cases[:1] if mode.quick else cases))


if __name__ == "__main__":
    main()
