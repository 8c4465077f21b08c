"""Choosing rows to label, and checking the labels: batches, missed classes, scores and flips."""

import tempfile
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import roc_auc_score

import dxnv
from benchmarks import harness
from benchmarks.harness import CLASSIFICATION, REGRESSION

MANY_CLASSES = ("letter", "optdigits", "pendigits", "satimage", "shuttle", "usps")
MOST_ROWS, MOST_TEST_ROWS = 15_000, 5000
FIRST_SEED = 20
N_FIRST, N_NEXT, N_BATCHES, RARE_SHARE = 100, 50, 3, 0.02
N_REVIEWED, N_FLIPPED = 500, 50
N_COVERING = 300
N_COLLECTED = 3000


def prepared(name: str, seed: int) -> tuple[np.ndarray, ...]:
    """Shuffled rows to choose from, with their labels; and then others to test on."""
    warnings.simplefilter("ignore")
    X, y = harness.labelled_table(name)
    X, y, test, truth = harness.split(X, y, min(3 * len(y) // 4, MOST_ROWS), FIRST_SEED + seed)
    return X, y, test[:MOST_TEST_ROWS], truth[:MOST_TEST_ROWS]


def fitted(X: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
    """The default model, given only the labels of `rows`; and those labels, among NaN."""
    given = np.full(len(y), np.nan)
    given[rows] = y[rows]
    cls = dxnv.AutoRegressor if y.dtype.kind == "f" else dxnv.AutoClassifier
    return cls(random_state=seed).fit(X, given), given


def first_batch(name: str, seed: int) -> dict[str, Any]:
    X, y, test, truth = prepared(name, seed)
    errors = {}
    suggested = dxnv.suggest(X, N_FIRST, random_state=seed)
    for way, rows in ("random", np.arange(N_FIRST)), ("suggested", suggested):
        predictions = fitted(X, y, rows, seed)[0].predict(test)
        losses = (predictions - truth) ** 2 if name in REGRESSION else predictions != truth
        errors[way] = losses.mean()
    return {"set": name, **errors}


def common_class(y: np.ndarray, seed: int) -> int:
    """A different class for each seed, among those with over `RARE_SHARE` of the rows."""
    classes = np.flatnonzero(np.bincount(y) > RARE_SHARE * len(y))
    return int(classes[seed % len(classes)])


def missed_class(name: str, seed: int) -> dict[str, Any]:
    """The batch that first holds a class which was thinned to 2%, and that no label has."""
    X, y, _, _ = prepared(name, seed)
    rare = common_class(y, seed)
    n_rare = round(RARE_SHARE / (1 - RARE_SHARE) * np.sum(y != rare))
    kept = np.r_[np.flatnonzero(y != rare), np.flatnonzero(y == rare)[:n_rare]]
    X, y = X[kept], y[kept]
    rows = np.arange(N_FIRST)
    for batch in range(1, N_BATCHES + 1):
        model, given = fitted(X, y, rows, seed)
        rows = np.r_[rows, model.suggest(X, N_NEXT, y=given)]
        if rare in y[rows]:
            return {"set": name, "batch": batch}
    return {"set": name, "batch": np.inf}


def novelty(name: str, seed: int) -> dict[str, Any]:
    X, y, test, truth = prepared(name, seed)
    left_out = common_class(y, seed)
    values = fitted(X, y, np.flatnonzero(y != left_out)[:N_COVERING], seed)[0].novelty(test)
    is_new = truth == left_out
    return {
        "set": name,
        "AUC": roc_auc_score(is_new, values),
        "Left-out rows above 1": np.mean(values[is_new] > 1),
        "Other rows above 1": np.mean(values[~is_new] > 1),
    }


def flipped_labels(name: str, seed: int) -> dict[str, Any]:
    """The share of labels, each changed to another class at random, that head the review."""
    X, y, _, _ = prepared(name, seed)
    n_classes = y.max() + 1
    y[:N_FLIPPED] += np.random.default_rng(seed).integers(1, n_classes, N_FLIPPED)
    model, given = fitted(X, y % n_classes, np.arange(N_REVIEWED), seed)
    with tempfile.TemporaryDirectory() as folder:
        dxnv.evaluate(model, dxnv.Dataset(X, given), folds=5, output=f"{folder}/doubts.parquet")
        doubtful = pd.read_parquet(f"{folder}/doubts.parquet")["row"][:N_FLIPPED]
    return {"set": name, "found": np.mean(doubtful < N_FLIPPED)}


def suggested_scores(name: str, seed: int) -> dict[str, Any]:
    """What `evaluate` says after batches of suggestions, and the accuracy on the other rows."""
    X, y = (part[:N_COLLECTED] for part in prepared(name, seed)[:2])
    rows = dxnv.suggest(X, N_FIRST, random_state=seed)
    model, given = fitted(X, y, rows, seed)
    for _ in range(N_BATCHES):
        rows = np.r_[rows, model.suggest(X, N_NEXT, y=given)]
        model, given = fitted(X, y, rows, seed)
    evaluation = dxnv.evaluate(model, dxnv.Dataset(X, given))
    scored, others = evaluation.scored, np.isnan(given)
    return {
        "set": name,
        "Unlabelled rows": model.score(X[others], y[others]),
        "Default": evaluation.scores["accuracy"],
        "Unweighted": np.mean(scored.classes[scored.predictions.argmax(axis=1)] == scored.sample.y),
    }


def print_suggested_scores(n_seeds: int) -> None:
    runs = runs_of(suggested_scores, CLASSIFICATION, n_seeds).set_index("set")
    print_by_set(runs.groupby("set").mean())
    for way in "Default", "Unweighted":
        points = 100 * (runs[way] - runs["Unlabelled rows"])
        by_set = points.abs().groupby("set").mean()
        print(
            f"{way}: off by {by_set.median():.1f} points on the median set and {by_set.max():.1f} "
            f"on the worst, and {points.mean():+.1f} on average\n"
        )


def runs_of(function: Any, names: tuple[str, ...], n_seeds: int) -> pd.DataFrame:
    cases = [(name, seed) for name in names for seed in range(n_seeds)]
    return pd.DataFrame(harness.on_all_cores(function, cases))


def print_by_set(table: pd.DataFrame) -> None:
    harness.print_table(table.round(3).reset_index(names="Set").to_dict("records"))


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    if mode.quick:
        for function in missed_class, novelty:
            harness.print_table([function("satimage", 0)])
        return

    for names in CLASSIFICATION, REGRESSION:
        errors = runs_of(first_batch, names, n_seeds=5 if mode.full else 1).groupby("set").mean()
        ratios = errors["suggested"] / errors["random"]
        print_by_set(ratios.to_frame("Error of a first batch over that of random rows"))
        print(f"Geometric mean {gmean(ratios):.3f}\n")

    print_suggested_scores(n_seeds=5 if mode.full else 2)

    batches = runs_of(missed_class, MANY_CLASSES, n_seeds=10 if mode.full else 2)["batch"]
    harness.print_table(
        {
            "Batches": count,
            "Found the class": f"{(batches <= count).sum()} of {len(batches)}",
            "Random rows would": f"{1 - (1 - RARE_SHARE) ** (count * N_NEXT):.0%}",
        }
        for count in range(1, N_BATCHES + 1)
    )
    print_by_set(
        runs_of(novelty, MANY_CLASSES, n_seeds=6 if mode.full else 1).groupby("set").mean()
    )
    found = (
        runs_of(flipped_labels, CLASSIFICATION, n_seeds=3 if mode.full else 1)
        .groupby("set")["found"]
        .mean()
    )
    print_by_set(found.to_frame("Flips among the 50 most doubtful"))
    print(f"Median {found.median():.3f}")


if __name__ == "__main__":
    main()
