"""What pruning costs and saves on the public sets: error, coverage, landmarks and time."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

import dxnv
from benchmarks import harness
from benchmarks.harness import CLASSIFICATION, REGRESSION
from benchmarks.xnv_accuracy import FIRST_SEED, honesty

MOST_ROWS = 20_000


def trial(name: str, seed: int) -> list[dict[str, Any]]:
    """The default and `prune=False`, on one split. Times are those of this process's one thread."""
    warnings.simplefilter("ignore")
    (X, y), classes = harness.public_table(name), name in CLASSIFICATION
    y = pd.factorize(y)[0] if classes else y.astype(float)
    X, y, test, truth = harness.split(X, y, min(4 * len(y) // 5, MOST_ROWS), seed)
    labelled, others = np.split(X, [harness.LABELS])
    rows = []
    # They take turns to go first, which may include loading the compiled loops.
    for prune in ("auto", False) if seed % 2 else (False, "auto"):
        kind = dxnv.XNVClassifier if classes else dxnv.XNVRegressor
        start = time.process_time()
        model = kind(random_state=seed, prune=prune)
        model.fit(labelled, y[: harness.LABELS], X_unlabeled=others)
        fitted = time.process_time()
        predictions = model.predict(test[:MOST_ROWS])
        predicted = time.process_time()
        known = truth[:MOST_ROWS]
        members = model.predictor_.expansion.members
        rows.append(
            {"set": name, "seed": seed, "pruned": bool(prune)}
            | {"error": np.mean(predictions != known if classes else (predictions - known) ** 2)}
            | {"fit": fitted - start, "predict": predicted - fitted}
            | {"landmarks": sum(len(one.basis) for one in members if hasattr(one, "basis"))}
            | {"graph": sum(not hasattr(one, "basis") for one in members)}
            | honesty(model, test[:MOST_ROWS], known)
        )
    return rows


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    names = ("abalone", "phoneme") if mode.quick else (*REGRESSION, *CLASSIFICATION)
    seeds = range(mode.pick(quick=1, usual=2, full=5))
    cases = [(name, FIRST_SEED + seed) for name in names for seed in seeds]
    harness.print_machine()
    runs = pd.DataFrame([row for rows in harness.on_all_cores(trial, cases) for row in rows])
    pruned, whole = (runs[runs["pruned"] == flag].set_index(["set", "seed"]) for flag in (1, 0))
    errors = pruned["error"].groupby("set").mean() / whole["error"].groupby("set").mean()
    times = (pruned[["fit", "predict"]] / whole[["fit", "predict"]]).groupby("set").median()
    ratios = {"Test error": errors, "`fit` time": times["fit"], "`predict` time": times["predict"]}
    harness.print_table(
        {"Over `prune=False`": measure, "Geometric mean": f"{gmean(each):.3f}"}
        | {"Worst set": f"{each.max():.3f}, {each.idxmax()}"}
        for measure, each in ratios.items()
    )
    by_set = {"Default": pruned.groupby("set").mean(), "`prune=False`": whole.groupby("set").mean()}
    harness.print_table(
        {"Model": model, "Landmarks, median set": f"{each['landmarks'].median():.0f}"}
        | {"Coverage": f"{each['coverage'].mean():.1%}"}
        | {"Lowest set": f"{each['coverage'].min():.1%}"}
        | {"Calibration error": f"{100 * each['calibration'].mean():.1f} points"}
        for model, each in by_set.items()
    )
    kept = by_set["Default"]["graph"]
    print("The anchor graph stays in most fits of:", ", ".join(kept.index[kept > 0.5]) or "none")


if __name__ == "__main__":
    main()
