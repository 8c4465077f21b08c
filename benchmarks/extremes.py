"""What wild cells, missing-value marks and true extremes cost, with 300 labels among 3,000 rows.

The target is nonlinear in three of six normal columns, with noise of 0.3. Each case spoils the
first column or the labels, and is scored on 2,000 new rows.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import dxnv
from benchmarks.harness import chosen_mode, on_all_cores, print_table

N_LABELS, N_ROWS, N_TEST = 300, 3000, 2000
METHODS = ("Auto", "Nystrom", "FaLK")
CASES: dict[str, tuple[float, float]] = {
    "Clean": (0, 0),
    "One labelled cell of 1e30": (1e30, 0),
    "1e6 in 1% of a column": (1e6, 0.01),
    "NaN in 20% of a column": (np.nan, 0.2),
    "-9999 in 20% of a column": (-9999, 0.2),
    "float32's lowest in 20% of a column": (float(np.finfo(np.float32).min), 0.2),
    "One label of 1e6": (1e6, 0),
}
"""The value, and the share of the training and test rows that get it besides the first."""


def predictions(name: str, X: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    model = getattr(dxnv, name)(random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X[:N_LABELS], y[:N_LABELS], X_unlabeled=X[N_LABELS:N_ROWS])
        return model.predict(X[N_ROWS:])


def rmse(method: str, case: str, seed: int) -> float:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS + N_TEST, 6))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + np.abs(X[:, 2]) + 0.3 * rng.normal(size=len(X))
    value, share = CASES[case]
    if case.startswith("One label of"):
        y[0] = value
    elif value:
        X[0, 0] = X[rng.random(len(X)) < share, 0] = value
    errors = predictions(f"{method}Regressor", X, y, seed) - y[N_ROWS:]
    return float(np.sqrt(np.mean(errors**2)))


def frauds_found(method: str, factor: float, seed: int) -> float:
    """The recall of a class in 2% of the rows, whose amounts are `factor` times the usual."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS + N_TEST, 6))
    is_fraud = np.arange(len(X)) % 50 == 0
    X[:, 0] = rng.uniform(20, 100, len(X)) * np.where(is_fraud, factor, 1)
    return float(predictions(f"{method}Classifier", X, is_fraud, seed)[is_fraud[N_ROWS:]].mean())


def means(measure: Callable[..., float], case: Any, n_seeds: int) -> dict[str, str]:
    runs = [(method, case, seed) for method in METHODS for seed in range(n_seeds)]
    values = np.reshape(on_all_cores(measure, runs), (len(METHODS), n_seeds)).mean(axis=1)
    return {method: f"{value:.3f}" for method, value in zip(METHODS, values, strict=True)}


def main() -> None:
    mode = chosen_mode(__doc__)
    n_seeds = mode.pick(quick=1, usual=5, full=20)
    cases = list(CASES)[1:2] if mode.quick else CASES
    print_table({"RMSE": case} | means(rmse, case, n_seeds) for case in cases)
    print_table(
        {"Share of frauds found": f"At {factor:,} times the usual amount"}
        | means(frauds_found, factor, n_seeds)
        for factor in mode.pick(quick=[300], usual=[300, 100_000], full=[10, 300, 100_000])
    )


if __name__ == "__main__":
    main()
