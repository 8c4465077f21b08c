"""Auto's test error beside LightGBM's and that of dxnv's own methods, from few labels to many."""

import time
import warnings
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean

import dxnv
from benchmarks import harness

REGRESSION = ("cal_housing", "house_16H", "protein", "pol", "elevators", "kin40k")
SETS = (*REGRESSION, "covertype_50k", "adult", "magic", "cod_rna")
OTHER_REGRESSION = (
    *("abalone", "ailerons", "bank8FM", "bank32nh"),
    *("kin8nm", "cpu_act", "sarcos_test"),
)
OTHER_SETS = (
    *OTHER_REGRESSION,
    *("letter", "spambase", "phoneme", "satimage", "pendigits", "optdigits", "usps", "ijcnn1"),
)
MOST_LABELS = MOST_TEST_ROWS = 20_000
SEEDS = {200: 3, 1000: 2, 5000: 1, MOST_LABELS: 1}
"""The splits for each number of labels. Fewer labels give noisier errors, and cheaper fits."""
FIRST_SEED = 10

OURS, PEER = "Auto", "LightGBM"
METHODS = {
    OURS: ("Auto", {}),
    "XNV": ("XNV", {}),
    "Nyström": ("Nystrom", {}),
    "Nyström, learned": ("Nystrom", {"metric": "learned"}),
    "FaLK": ("FaLK", {}),
    "FaLK, learned": ("FaLK", {"metric": "learned"}),
    "FaLK, learned ridge": ("FaLK", {"metric": "learned", "local_model": "ridge"}),
}


def prepared(name: str, seed: int) -> tuple[np.ndarray, ...]:
    """Four fifths of the rows, or `MOST_LABELS`, for training; and others that no model sees."""
    X, y = harness.public_table(name)
    y = y.astype(float) if name in REGRESSION + OTHER_REGRESSION else pd.factorize(y)[0]
    X, y, test, truth = harness.split(X, y, min(4 * len(y) // 5, MOST_LABELS), FIRST_SEED + seed)
    return X, y, test[:MOST_TEST_ROWS], truth[:MOST_TEST_ROWS]


def boosted(X: np.ndarray, y: np.ndarray, threads: int) -> Any:
    """LightGBM, stopped early on a tenth of the labels, or 40."""
    cls = lightgbm.LGBMRegressor if y.dtype.kind == "f" else lightgbm.LGBMClassifier
    model = cls(n_estimators=10_000, num_leaves=63, learning_rate=0.06, n_jobs=threads, verbose=-1)
    n_held = max(len(y) // 10, 40)
    held = np.flatnonzero((y.dtype.kind == "f") | np.isin(y[:n_held], y[n_held:]))
    stopping = lightgbm.early_stopping(100, verbose=False)
    return model.fit(X[n_held:], y[n_held:], eval_set=[(X[held], y[held])], callbacks=[stopping])


def measure(name: str, n_labels: int, seed: int, method: str, threads: int = 1) -> dict[str, Any]:
    """One fit. The training rows beyond `n_labels` are given without labels."""
    warnings.simplefilter("ignore")
    X, y, test, truth = prepared(name, seed)
    is_regression = y.dtype.kind == "f"
    start = time.perf_counter()
    if method == PEER:
        model = boosted(X[:n_labels], y[:n_labels], threads)
    else:
        prefix, parameters = METHODS[method]
        cls = getattr(dxnv, prefix + ("Regressor" if is_regression else "Classifier"))
        model = cls(random_state=seed, **parameters)
        model.fit(X[:n_labels], y[:n_labels], X_unlabeled=X[n_labels:])
    seconds = time.perf_counter() - start
    predictions = model.predict(test)
    error = np.mean((predictions - truth) ** 2 if is_regression else predictions != truth)
    facts = {"set": name, "labels": n_labels, "seed": seed, "method": method}
    return facts | {"error": error, "seconds": seconds, "rows": min(n_labels, len(y))}


def beside_lightgbm(names: tuple[str, ...], n_labels: int, n_seeds: int) -> pd.DataFrame:
    """Each fit has the machine to itself. Errors are means over the splits, and times the worst."""
    runs = pd.DataFrame(
        measure(name, n_labels, seed, method, threads=-1)
        for name in names
        for seed in range(n_seeds)
        for method in (OURS, PEER)
    )
    errors = runs.pivot_table("error", "set", "method", sort=False)
    seconds = runs.pivot_table("seconds", "set", "method", "max", sort=False)
    ratios = errors[OURS] / errors[PEER]
    harness.print_table(
        {
            "Set": name,
            "Labels": f"{runs.loc[runs['set'] == name, 'rows'].iloc[0]:,}",
            "Error over LightGBM's": f"{ratios[name]:.2f}",
            **{f"{method} fit": f"{seconds.loc[name, method]:.1f} s" for method in (OURS, PEER)},
        }
        for name in names
    )
    print(f"Median {ratios.median():.3f}, worst {ratios.max():.3f}\n", flush=True)
    return runs


def by_labels(runs: pd.DataFrame) -> None:
    """Each method's error over LightGBM's on the median set, and Auto's over the best own one's."""
    errors = runs.pivot_table("error", ["labels", "set"], "method", sort=False)
    own = [method for method in METHODS if method != OURS and method in errors]
    over_peer = errors.div(errors[PEER], axis=0).groupby("labels")
    rows = {method: over_peer[method].median() for method in (OURS, *own)}
    rows["Auto, on its worst set"] = over_peer[OURS].max()
    if own:
        over_best = errors[OURS] / errors[own].min(axis=1)
        rows["Auto over the best own method"] = over_best.groupby("labels").agg(gmean)
    harness.print_table(
        {"": title} | {f"{size:,} labels": f"{ratio:.3f}" for size, ratio in ratios.items()}
        for title, ratios in rows.items()
    )


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    if mode.quick:
        beside_lightgbm(("cal_housing",), 2100, n_seeds=1)
        by_labels(pd.DataFrame(measure("phoneme", 60, 0, method) for method in (*METHODS, PEER)))
        return
    # Loading the compiled loops happens once in a process's life, so it is not timed.
    for name in "abalone", "phoneme":
        measure(name, 500, 0, OURS)
    beside_lightgbm(SETS, MOST_LABELS, n_seeds=3 if mode.full else 1)
    if mode.full:
        beside_lightgbm(OTHER_SETS, MOST_LABELS, n_seeds=1)
        for n_labels in 600, 2000:
            slowest = max(measure(name, n_labels, 0, OURS)["seconds"] for name in SETS)
            print(f"With {n_labels:,} labels, and so two methods: at most {slowest:.1f} s\n")
    cases = [
        (name, n_labels, seed, method)
        for n_labels, n_seeds in SEEDS.items()
        for name in SETS
        for seed in range(n_seeds)
        for method in ((*METHODS, PEER) if mode.full else (OURS, PEER))
    ]
    by_labels(pd.DataFrame(harness.on_all_cores(measure, cases)))


if __name__ == "__main__":
    main()
