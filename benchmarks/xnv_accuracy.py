"""XNV's test error with 200 labels on public regression sets, beside tuned kernel ridge."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from sklearn.preprocessing import StandardScaler

import dxnv
from benchmarks import harness

SETS = (
    *("abalone", "ailerons", "elevators", "bank8FM", "bank32nh", "kin8nm"),
    *("cal_housing", "cpu_act", "house_16H", "pol", "protein", "sarcos_test"),
)
TEST_SHARE = 0.2
VARIANTS = {
    "XNV": {},
    "Exact CCA": {"cca": "exact"},
    "RBF XNV": {"kernel": "rbf"},
    "No unlabelled rows": {"max_unlabeled": 0},
    "As printed": {
        "kernel": "rbf",
        "selection": "uniform",
        "cca": "exact",
        "cca_ridge": 0,
        "canonical_weight": 1,
        "average_views": False,
    },
}


def rbf(squares: np.ndarray) -> np.ndarray:
    return np.exp(-squares)


def matern(squares: np.ndarray) -> np.ndarray:
    distances = np.sqrt(6 * squares)
    return (1 + distances) * np.exp(-distances)


def kernel_ridge(
    kernel: Callable[[np.ndarray], np.ndarray], X: np.ndarray, y: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Kernel ridge with an intercept. Width and penalty minimise exact leave-one-out error."""
    squares = cdist(X, X, "sqeuclidean")
    candidates = []
    for gamma in 2.0 ** np.arange(-8, 8.5, 0.5) / np.median(squares[squares > 0]):
        eigenvalues, vectors = np.linalg.eigh(kernel(gamma * squares))
        for alpha in np.logspace(-8, 2, 41):
            scaled = vectors / (eigenvalues + alpha)
            ones, targets = scaled @ vectors.sum(axis=0), scaled @ (y @ vectors)
            intercept = targets.sum() / ones.sum()
            dual = targets - intercept * ones
            slack = (scaled * vectors).sum(axis=1) - ones**2 / ones.sum()
            candidates.append((np.mean((dual / slack) ** 2), gamma, dual, intercept))
    _, gamma, dual, intercept = min(candidates, key=lambda candidate: candidate[0])
    return kernel(gamma * cdist(test, X, "sqeuclidean")) @ dual + intercept


def errors(X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    """Mean squared errors on rows that no model sees, not even unlabelled."""
    test, train = np.split(
        np.random.default_rng(seed).permutation(len(y)), [int(TEST_SHARE * len(y))]
    )
    labelled, unlabelled = np.split(train, [harness.LABELS])
    scaled = StandardScaler().fit(X[train]).transform(X)
    predictions = {
        name: dxnv.XNVRegressor(random_state=seed, **settings)
        .fit(X[labelled], y[labelled], X_unlabeled=X[unlabelled])
        .predict(X[test])
        for name, settings in VARIANTS.items()
    }
    for name, kernel in ("Matérn ridge", matern), ("RBF ridge", rbf):
        predictions[name] = kernel_ridge(kernel, scaled[labelled], y[labelled], scaled[test])
    return {name: float(np.mean((values - y[test]) ** 2)) for name, values in predictions.items()}


def main() -> None:
    quick = harness.is_quick(__doc__)
    ratios, gaps = {}, []
    for name in SETS[:1] if quick else SETS:
        X, y = harness.public_table(name)
        cases = [(X, y.astype(float), seed) for seed in range(1 if quick else 10)]
        runs = pd.DataFrame(harness.on_all_cores(errors, cases))
        # The peer fails badly on a few splits, which would flatter a ratio of means.
        peer = runs.pop("RBF ridge")
        ratios[name] = runs.div(peer, axis=0).median().to_dict()
        gaps.append(runs["XNV"].mean() / runs["Exact CCA"].mean() - 1)
    ratios["Geometric mean"] = {
        model: gmean([row[model] for row in ratios.values()]) for model in runs
    }
    print("Test error over that of tuned RBF kernel ridge: the median over splits\n")
    harness.print_table(
        {"Set": name, **{model: f"{ratio:.3f}" for model, ratio in row.items()}}
        for name, row in ratios.items()
    )
    print(
        f"Randomized against exact CCA: {np.mean(gaps):+.2%} on average, "
        f"{np.abs(gaps).max():.2%} apart at most."
    )


if __name__ == "__main__":
    main()
