"""Auto's error on text embeddings, beside logistic regression with its best `C`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import dxnv
from benchmarks import harness

SETS = ("ag_news", "banking77")
PENALTIES = np.logspace(-1, 4, 11)
"""The values of `C`. The best is chosen on the test rows, which flatters the peer."""
OURS, ALONE, PEER = "Auto", "Auto, without unlabelled rows", "Logistic regression"


def measure(name: str, n_labels: int, seed: int) -> dict[str, Any]:
    """Half of the rows are for testing. Of the others, those without labels may be given too."""
    warnings.simplefilter("ignore")
    frame = pd.read_parquet(harness.public_file(f"embeddings/{name}.parquet"))
    rows, classes = np.stack(frame["embedding"]), pd.factorize(frame["target"])[0]
    X, y, test, truth = harness.split(rows, classes, len(frame) // 2, seed)
    X, y, others = X[:n_labels], y[:n_labels], X[n_labels:]
    peers = (LogisticRegression(C=C, max_iter=300).fit(X, y) for C in PENALTIES)
    scores = {
        OURS: dxnv.AutoClassifier(seed).fit(X, y, X_unlabeled=others).score(test, truth),
        ALONE: dxnv.AutoClassifier(seed).fit(X, y).score(test, truth),
        PEER: max(peer.score(test, truth) for peer in peers),
    }
    return {"Set": name, "Labels": n_labels} | {one: 1 - score for one, score in scores.items()}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    cases = [
        (name, count, seed) for name in SETS for count in (100, 300, 1000) for seed in range(3)
    ]
    runs = [measure("ag_news", 30, 0)] if mode.quick else harness.on_all_cores(measure, cases)
    errors = pd.DataFrame(runs).groupby(["Set", "Labels"]).mean().map("{:.1%}".format)
    harness.print_table(errors.reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
