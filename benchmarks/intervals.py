"""How many test rows the 90% intervals cover: in all, and in each fifth of the predictions."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import dxnv
from benchmarks import harness
from benchmarks.auto_accuracy import MOST_LABELS, OTHER_REGRESSION, REGRESSION, prepared

# A method, its labels, and the splits that coverage is averaged over: usually, and with --full.
CASES = [
    ("Auto", 200, 2, 10),
    ("Auto", 1000, 1, 3),
    ("Auto", MOST_LABELS, 1, 2),
    ("Nystrom", 200, 2, 10),
    ("Nystrom", 5000, 1, 2),
    ("FaLK", 200, 2, 10),
    ("FaLK", MOST_LABELS, 1, 2),
]
FIFTHS = [f"fifth {number}" for number in range(5)]


def coverage(method: str, n_labels: int, name: str, seed: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    X, y, test, truth = prepared(name, seed)
    model = getattr(dxnv, f"{method}Regressor")(random_state=seed)
    model.fit(X[:n_labels], y[:n_labels], X_unlabeled=X[n_labels:])
    lower, upper = model.predict_interval(test, 0.9)
    is_covered = (lower <= truth) & (truth <= upper)
    fifths = np.array_split(is_covered[np.argsort(lower + upper)], 5)
    shares = dict(zip(FIFTHS, map(np.mean, fifths), strict=True))
    return {"method": method, "labels": n_labels, "set": name, "all": is_covered.mean(), **shares}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    if mode.quick:
        runs = [coverage("FaLK", 100, "abalone", 0)]
    else:
        cases = [
            (method, n_labels, name, seed)
            for method, n_labels, usual_seeds, full_seeds in CASES
            for name in REGRESSION + OTHER_REGRESSION
            for seed in range(full_seeds if mode.full else usual_seeds)
        ]
        runs = harness.on_all_cores(coverage, cases)
    means = pd.DataFrame(runs).groupby(["method", "labels", "set"], sort=False).mean()
    rows = []
    for (method, n_labels), by_set in means.groupby(["method", "labels"], sort=False):
        worst = by_set[FIFTHS].min(axis=1).droplevel([0, 1]).sort_values()
        rows.append(
            {
                "Method": method.replace("Nystrom", "Nyström"),
                "Labels": f"{n_labels:,}",
                "Coverage": f"{by_set['all'].min():.1%} to {by_set['all'].max():.1%}",
                "Lowest fifths": ", ".join(
                    f"{one:.1%} ({name})" for name, one in worst[:2].items()
                ),
            }
        )
    harness.print_table(rows)


if __name__ == "__main__":
    main()
