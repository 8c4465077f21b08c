"""XNV with a few hundred labels on public sets: error beside peers, uncertainty and suggestions."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.preprocessing import StandardScaler

import dxnv
from benchmarks import harness, xnv_peers
from benchmarks.harness import CLASSIFICATION, REGRESSION

MOST_TEST_ROWS, FIRST_SEED = 3000, 10
OURS, PEER = "XNV", "Kernel ridge"


def honesty(model: Any, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The share within 90% intervals; or the calibration error, over ten bins of equal count."""
    if not hasattr(model, "classes_"):
        lower, upper = model.predict_interval(X, 0.9)
        return {"coverage": np.mean((lower <= y) & (y <= upper))}
    probabilities = model.predict_proba(X)
    gaps = probabilities.max(axis=1) - (model.classes_[probabilities.argmax(axis=1)] == y)
    bins = np.array_split(gaps[np.argsort(probabilities.max(axis=1))], 10)
    return {"calibration": np.mean([abs(one.mean()) for one in bins])}


def trial(name: str, seed: int, sizes: tuple[int, ...]) -> list[dict[str, Any]]:
    """Errors on a fifth of the rows, which no model sees even unlabelled."""
    warnings.simplefilter("ignore")
    (X, y), classes = harness.public_table(name), name in CLASSIFICATION
    y = pd.factorize(y)[0] if classes else y.astype(float)
    X, y, test, truth = harness.split(X, y, 4 * len(y) // 5, seed)
    test, truth, scaler = test[:MOST_TEST_ROWS], truth[:MOST_TEST_ROWS], StandardScaler().fit(X)
    Z, rows = scaler.transform(X), []

    def note(size: int, method: str, predictions: np.ndarray, **more: float) -> None:
        error = np.mean(predictions != truth if classes else (predictions - truth) ** 2)
        rows.append(
            {"set": name, "seed": seed, "labels": size, "method": method, "error": error, **more}
        )

    def ours(method: str, labelled: np.ndarray, n_unlabelled: int | None = None) -> Any:
        model = (dxnv.XNVClassifier if classes else dxnv.XNVRegressor)(random_state=seed)
        others = np.delete(X, labelled, axis=0)[:n_unlabelled]
        model.fit(X[labelled], y[labelled], X_unlabeled=others)
        note(
            len(labelled),
            method,
            model.predict(test),
            **(honesty(model, test, truth) if method == OURS else {}),
        )
        return model

    models = {size: ours(OURS, np.arange(size)) for size in sizes}
    few, usual = sizes[:2]
    ours("No unlabelled rows", np.arange(usual), 0)
    ours("1,000 unlabelled rows", np.arange(usual), 1000)
    ours("Suggested", np.r_[np.arange(few), few + models[few].suggest(X[few:], usual - few)])
    for size in sizes:
        known = np.unique(y[:size])
        Y = np.where(y[:size, None] == known, 1.0, -1.0) if classes else y[:size, None]
        task = xnv_peers.Task(Z[:size], Y, Z[size:], scaler.transform(test), classes, seed)
        for method, scores in xnv_peers.all_predictions(task).items():
            note(size, method, known[scores.argmax(axis=1)] if classes else scores[:, 0])
    return rows


def ratios(errors: pd.DataFrame, over: str) -> pd.DataFrame:
    """The median over seeds, since the peer fails badly on a few splits and would flatter XNV."""
    return errors.div(errors[over], axis=0).groupby(["labels", "set"], sort=False).median()


def report(runs: pd.DataFrame, sizes: tuple[int, ...]) -> None:
    errors = runs.pivot_table("error", ["labels", "set", "seed"], "method", sort=False)
    usual, found = sizes[1], ratios(errors, PEER)
    by_set = errors.loc[usual].groupby("set")
    spreads = (by_set.std() / by_set.mean()).median()
    harness.print_table(
        {"Method": method}
        | {f"{size} labels": f"{gmean(found.loc[size, method]):.2f}" for size in sizes}
        | {"Median": f"{found.loc[usual, method].median():.2f}"}
        | {"Worst": f"{found.loc[usual, method].max():.2f}"}
        | ({"Spread": f"{spreads[method]:.1%}"} if runs["seed"].nunique() > 1 else {})
        for method in found.dropna(axis=1)
    )
    print(", ".join(f"{name} {ratio:.2f}" for name, ratio in found.loc[usual, OURS].items()), "\n")
    for method, over in (
        ("1,000 unlabelled rows", "No unlabelled rows"),
        (OURS, "No unlabelled rows"),
        ("Suggested", OURS),
    ):
        each = ratios(errors, over).loc[usual, method]
        listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in each.items())
        print(f"{method} over {over}: {gmean(each):.3f}, median {each.median():.3f} ({listed})")
    for measure in set(runs.dropna(axis=1, how="all")) & {"coverage", "calibration"}:
        each = runs.groupby(["labels", "set"])[measure].mean().groupby("labels")
        print(measure, each.agg(["mean", "min", "max"]).round(3), sep="\n")
    print()


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sizes, n_seeds = mode.pick(
        quick=((30, 60), 1), usual=((100, 200), 1), full=((100, 200, 500), 5)
    )
    groups = {"Regression": REGRESSION, "Classification": CLASSIFICATION}
    for title, names in groups.items():
        names = [name for name in names if name in ("abalone", "phoneme") or not mode.quick]
        cases = [(name, FIRST_SEED + seed, sizes) for name in names for seed in range(n_seeds)]
        print(f"{title}: test error over that of tuned RBF kernel ridge\n")
        report(
            pd.DataFrame([row for rows in harness.on_all_cores(trial, cases) for row in rows]),
            sizes,
        )


if __name__ == "__main__":
    main()
