"""Auto's error on either side of each boundary of its rules: one more label, column or class."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import pairwise_distances_argmin

import dxnv
from benchmarks import harness

SETS = ("cal_housing", "kin8nm", "magic", "letter")
LABELS = (400, 700, 2000)
N_TEST_ROWS = 3000


def error(model: Any, X: Any, y: np.ndarray, n_labels: int) -> float:
    """The RMSE or the error rate at the last rows, after a fit to the first."""
    test, truth = X[-N_TEST_ROWS:], y[-N_TEST_ROWS:]
    predictions = model.fit(X[:n_labels], y[:n_labels]).predict(test)
    if is_classifier(model):
        return float(np.mean(predictions != truth))
    return float(np.sqrt(np.mean((predictions - truth) ** 2)))


def by_labels(name: str, count: int, seed: int) -> float:
    X, y = harness.labelled_table(name)
    order = np.random.default_rng(seed).permutation(len(y))
    cls = dxnv.AutoRegressor if name in harness.REGRESSION else dxnv.AutoClassifier
    return error(cls(seed), X[order], y[order], count)


def by_columns(form: str, count: int, seed: int) -> float:
    """Three columns matter, of which two interact, and the others are noise."""
    rng = np.random.default_rng(seed)
    n_labels = 300 if form == "few labels" else 2500
    noise, *columns = rng.normal(size=(count + 1, n_labels + N_TEST_ROWS)).astype(np.float32)
    a, b, c = columns[:3]
    y = np.sin(a) + b**2 / 2 + c + a * c / 3 + 0.3 * noise
    X = np.column_stack(columns)
    return error(
        dxnv.AutoRegressor(seed), sparse.csr_array(X) if form == "sparse" else X, y, n_labels
    )


def by_classes(form: str, count: int, seed: int) -> float:
    """Normal clusters in 10 columns. The error is divided by the least that is possible."""
    n_labels = 300 if form == "few labels" else 2500
    centres = np.random.default_rng(seed).normal(size=(count, 10))
    y = np.arange(n_labels + N_TEST_ROWS) % count
    X = centres[y] + np.random.default_rng(seed + 100).normal(size=(len(y), 10))
    least = np.mean(pairwise_distances_argmin(X, centres)[-N_TEST_ROWS:] != y[-N_TEST_ROWS:])
    return error(dxnv.AutoClassifier(seed), X, y, n_labels) / least


MEASURES = {"labels": by_labels, "columns": by_columns, "classes": by_classes}
BOUNDARIES = [
    *(("labels", name, count) for count in LABELS for name in SETS),
    *(("columns", "sparse", 200), ("columns", "dense", 1000), ("columns", "few labels", 256)),
    *(("classes", form, count) for form in ("few labels", "many labels") for count in (9, 32)),
]


def measure(kind: str, case: str, count: int, seed: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    before, after = (MEASURES[kind](case, one, seed) for one in (count, count + 1))
    return {"Boundary": f"{count:,} {kind}", "Case": case, "At it": before, "One more": after}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    cases = [(*one, seed) for one in BOUNDARIES for seed in range(3 if mode.full else 1)]
    runs = (
        [measure("classes", "few labels", 9, 0)]
        if mode.quick
        else harness.on_all_cores(measure, cases)
    )
    errors = pd.DataFrame(runs).groupby(["Boundary", "Case"], sort=False).mean()
    errors["Ratio"] = errors["One more"] / errors["At it"]
    harness.print_table(errors.map("{:.3g}".format).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
