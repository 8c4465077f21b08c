"""`estimate`: how often its intervals cover the true mean, and the labels that they save."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import dxnv
from benchmarks import harness
from benchmarks.harness import CLASSIFICATION, REGRESSION
from dxnv.inference.prediction_powered import sampling_faults

N_LABELS, MOST_ROWS, N_SEEDS, FIRST_SEED = 200, 20_000, 12, 100
LEVEL = 0.95


def measure(name: str, seed: int, n_labels: int = N_LABELS) -> dict[str, Any]:
    """One draw of labels. A classifier has an interval for each class that they hold."""
    warnings.simplefilter("ignore")
    X, y, _, _ = harness.split(*harness.labelled_table(name), MOST_ROWS, FIRST_SEED + seed)
    given = np.where(np.arange(len(y)) < n_labels, y, np.nan)
    cls = dxnv.AutoRegressor if name in REGRESSION else dxnv.AutoClassifier
    result = dxnv.estimate(cls(random_state=seed).fit(X, given), X, given, LEVEL)

    values = y[:, None] if name in REGRESSION else y[:, None] == result.classes
    truth, sample = values.mean(axis=0), values[:n_labels]
    standard_errors = stats.sem(sample) * np.sqrt(1 - n_labels / len(y))
    plain_margins = stats.t.ppf((1 + LEVEL) / 2, n_labels - 1) * standard_errors
    return {
        "set": name,
        "covers": np.mean((result.lower <= truth) & (truth <= result.upper)),
        "plain covers": np.mean(np.abs(sample.mean(axis=0) - truth) <= plain_margins),
        "width": np.mean(result.upper - result.lower),
        "plain width": 2 * plain_margins.mean(),
    }


def alarms(name: str, n_draws: int) -> list[tuple[str, int, bool]]:
    """Whether each way to choose rows, of each number, is taken for no random sample."""
    warnings.simplefilter("ignore")
    X, y, _, _ = harness.split(*harness.labelled_table(name), MOST_ROWS, FIRST_SEED)
    cls = dxnv.AutoRegressor if name in REGRESSION else dxnv.AutoClassifier
    model, X = cls(random_state=0).fit(X[:100], y[:100]), X[100:]
    predictions = model.predict(X)[:, None] if name in REGRESSION else model.predict_proba(X)
    rng, found = np.random.default_rng(0), []
    for count in 50, 100:
        choices = [("First batch", dxnv.suggest(X, count, random_state=0))]
        choices += [("Next batch", model.suggest(X, count))]
        choices += [("Random", rng.choice(len(X), count, replace=False)) for _ in range(n_draws)]
        for way, rows in choices:
            others = np.delete(np.arange(len(X)), rows)
            faults = sampling_faults(X[rows], X[others], predictions[rows], predictions[others])
            found.append((way, count, bool(faults)))
    return found


def print_alarms(names: tuple[str, ...], n_draws: int) -> None:
    runs = harness.on_all_cores(alarms, [(name, n_draws) for name in names])
    rows = [row for run in runs for row in run]
    counts = pd.DataFrame(rows, columns=["way", "count", "warned"]).groupby(["way", "count"])
    harness.print_table(
        {"Rows": way, "Labels": count, "Warned of": f"{warned.sum()} of {len(warned)}"}
        for (way, count), warned in counts["warned"]
    )


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    if mode.quick:
        runs = pd.DataFrame([measure("phoneme", 0, n_labels=20)])
    else:
        seeds = range(N_SEEDS if mode.full else 1)
        cases = [(name, seed) for name in REGRESSION + CLASSIFICATION for seed in seeds]
        runs = pd.DataFrame(harness.on_all_cores(measure, cases))
    by_set = runs.groupby("set", sort=False).mean()
    # An interval's width falls with the root of the number of labels.
    by_set["needed"] = (by_set["width"] / by_set["plain width"]) ** 2
    harness.print_table(
        {
            "Set": name,
            "Coverage": f"{row['covers']:.0%}",
            "The plain mean's": f"{row['plain covers']:.0%}",
            "Labels needed, over the plain mean's": f"{row['needed']:.2f}",
        }
        for name, row in by_set.iterrows()
    )
    is_regression = by_set.index.isin(REGRESSION)
    for title, sets in (
        ("All", by_set),
        ("Means", by_set[is_regression]),
        ("Shares", by_set[~is_regression]),
    ):
        if not sets.empty:
            print(
                f"{title}: coverage {sets['covers'].mean():.1%}, the plain mean's "
                f"{sets['plain covers'].mean():.1%}; labels needed on the median set "
                f"{sets['needed'].median():.2f}"
            )
    names = ("phoneme",) if mode.quick else REGRESSION + CLASSIFICATION
    print_alarms(names, n_draws=10 if mode.full else 1)


if __name__ == "__main__":
    main()
