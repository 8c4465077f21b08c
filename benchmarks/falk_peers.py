"""FaLK's accuracy and time beside scikit-learn's SVC and LightGBM; and many cells beside one."""

import time
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.svm import SVC

import dxnv
from benchmarks import harness
from dxnv.data.synthetic import PROBLEMS

SETS = ("checkerboard", "ijcnn1", "covertype_50k", "letter", "cod_rna")
TEST_ROWS = 20_000
# This cap leaves the rows in sixteen cells, which are planned three quarters full.
SIXTEEN_CELLS = 1 / 11.5


def prepared(name: str, seed: int, most_rows: int | None) -> tuple[np.ndarray, ...]:
    """Four fifths for training. Columns other than those of 0 and 1 are standardised."""
    if name == "checkerboard":
        table = PROBLEMS[name].draw(125_000, 2, 0.05, np.random.default_rng(seed))
        X, y = table[:, :2], table[:, 2]
    else:
        X, y = harness.public_table(name)
    X, y, test, truth = harness.split(X, y, len(y) * 4 // 5, seed)
    mean, scale = X.mean(axis=0), np.where(np.isin(X, (0, 1)).all(axis=0), 1, X.std(axis=0))
    X, test = (X[:most_rows] - mean) / scale, (test[:TEST_ROWS] - mean) / scale
    return X, y[:most_rows], test, truth[:TEST_ROWS]


def measure(name: str, seed: int, most_rows: int | None, threads: int) -> list[dict[str, Any]]:
    X, y, test, truth = prepared(name, seed, most_rows)
    falk = {"scale": False, "random_state": seed}
    models = {
        "FaLK": dxnv.FaLKClassifier(**falk),
        "16 cells": dxnv.FaLKClassifier(cell_size=int(len(X) * SIXTEEN_CELLS), **falk),
        "By point": dxnv.FaLKClassifier(routing="point", **falk),
        "By centre": dxnv.FaLKClassifier(routing="centre", **falk),
        "SVC": SVC(C=10, gamma=30 if name == "checkerboard" else "scale", cache_size=2000),
        "LightGBM": LGBMClassifier(
            n_estimators=400, num_leaves=63, reg_lambda=1, n_jobs=threads, verbose=-1
        ),
    }
    rows = []
    for label, model in models.items():
        start = time.perf_counter()
        model.fit(X, y)
        fitted = time.perf_counter()
        accuracy = 100 * np.mean(model.predict(test) == truth)
        times = {"fit": fitted - start, "predict": time.perf_counter() - fitted}
        rows.append({"Set": name, "Model": label, "seed": seed, "accuracy": accuracy, **times})
    assert models["16 cells"].n_cells_ >= 16
    return rows


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sets, most_rows = mode.pick(quick=(SETS[:1], 6000), usual=(SETS, 30_000), full=(SETS, None))
    harness.print_machine()
    # Loading the compiled loops happens once in a process's life, so it is not timed.
    measure(SETS[0], 0, 6000, threads=-1)
    timed = [row for name in sets for row in measure(name, 0, most_rows, threads=-1)]
    for step in "fit", "predict":
        seconds = pd.DataFrame(timed).set_index(["Set", "Model"])[step]
        harness.print_table(
            {step: name}
            | {model: f"{seconds[name, model]:.2f} s" for model in ("FaLK", "SVC", "LightGBM")}
            | {"Faster than SVC": f"{seconds[name, 'SVC'] / seconds[name, 'FaLK']:.0f}x"}
            for name in sets
        )
    more_seeds = (1, 2) if mode.full else ()
    cases = [(name, seed, most_rows, 1) for name in sets for seed in more_seeds]
    rows = pd.DataFrame(
        timed + [row for run in harness.on_all_cores(measure, cases) for row in run]
    )
    scores = rows.pivot_table("accuracy", ["Set", "seed"], "Model", sort=False)
    means = scores.groupby("Set", sort=False).mean()
    means["Least lead over SVC"] = (scores["FaLK"] - scores["SVC"]).groupby("Set").min()
    harness.print_table(means.map("{:.2f}".format).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
