"""Whether 90% intervals, probabilities and novelty hold what they claim.

The cases are the public sets, whole and with columns blanked, and generated rows: later dates, rare
classes, and a target without noise.
"""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_selection import f_regression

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
FEW_LABELS, FEW_TEST_ROWS = 200, 2000
DRIFTS = ("none", "seasons", "random walk", "trend", "rising trend", "steps", "changing slope")
SPAN_DAYS, LATER_DAYS = 1500, 500


def share_covered(model: Any, X: Any, truth: np.ndarray) -> float:
    lower, upper = model.predict_interval(X, 0.9)
    return float(np.mean((lower <= truth) & (truth <= upper)))


def coverage(method: str, n_labels: int, name: str, seed: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    X, y, test, truth = prepared(name, seed)
    model = getattr(dxnv, f"{method}Regressor")(random_state=seed)
    model.fit(X[:n_labels], y[:n_labels], X_unlabeled=X[n_labels:])
    lower, upper = model.predict_interval(test, 0.9)
    is_covered = (lower <= truth) & (truth <= upper)
    fifths = np.array_split(is_covered[np.argsort(lower + upper)], 5)
    shares = dict(zip(FIFTHS, map(np.mean, fifths), strict=True))
    shares |= {
        "all": is_covered.mean(),
        "below": np.mean(truth < lower),
        "above": np.mean(truth > upper),
    }
    return {"method": method, "labels": n_labels, "set": name, **shares}


def blanked(name: str, seed: int) -> list[dict[str, Any]]:
    """Auto's claims for test rows as they are, and without some of their values."""
    warnings.simplefilter("ignore")
    X, y, test, truth = prepared(name, seed)
    test, truth = test[:FEW_TEST_ROWS], truth[:FEW_TEST_ROWS]
    is_regression = y.dtype.kind == "f"
    model = (dxnv.AutoRegressor if is_regression else dxnv.AutoClassifier)(seed)
    model.fit(X[:FEW_LABELS], y[:FEW_LABELS], X_unlabeled=X[FEW_LABELS:][:FEW_TEST_ROWS])
    columns, keys = np.arange(X.shape[1]), np.random.default_rng(seed).random(test.shape)
    masks = {
        "nothing": False,
        "the most telling column": columns == f_regression(X, y)[0].argmax(),
        "a fifth of the values": keys < 0.2,
        "the first half of the columns": columns < len(columns) / 2,
        "nine tenths of the values": keys < 0.9,
    }
    runs = []
    for blank, mask in masks.items():
        rows = np.where(mask, np.nan, test)
        run = {"blank": blank, "set": name, "novel": np.mean(model.novelty(rows) > 1)}
        if is_regression:
            run["covered"] = share_covered(model, rows, truth)
        else:
            run["excess"] = model.predict_proba(rows).max(axis=1).mean() - model.score(rows, truth)
        runs.append(run)
    return runs


def dated_rows(kind: str, n_labels: int, seed: int) -> tuple[Any, ...]:
    """Labelled rows and their labels, then 1,000 rows from the following days and theirs."""
    rng = np.random.default_rng(seed)
    n_days = SPAN_DAYS + LATER_DAYS
    days = np.r_[rng.integers(SPAN_DAYS, size=n_labels), rng.integers(SPAN_DAYS, n_days, 1000)]
    X = rng.normal(size=(len(days), 4))
    walk = np.cumsum(rng.normal(size=n_days))[days] / np.sqrt(SPAN_DAYS)
    drift = {
        "none": 0,
        "seasons": 2 * np.sin(2 * np.pi * days / 365.25),
        "random walk": 6 * walk,
        "trend": 6 * days / SPAN_DAYS,
        "steps": np.cumsum(rng.normal(size=n_days) * (rng.random(n_days) < 1 / 150))[days] * 2,
        "changing slope": 4 * walk * X[:, 0],
        "rising trend": 6 * (days / SPAN_DAYS) ** 2,
    }[kind]
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + drift + 0.5 * rng.normal(size=len(days))
    table = pd.DataFrame(X).add_prefix("x")
    table["date"] = pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")
    return table[:n_labels], y[:n_labels], table[n_labels:], y[n_labels:]


def later(kind: str, n_labels: int, seed: int) -> dict[str, Any]:
    """The coverage of later rows, and their intervals' width over that without drift."""
    warnings.simplefilter("ignore")
    X, y, test, truth = dated_rows(kind, n_labels, seed)
    model = dxnv.AutoRegressor(seed).fit(X, y)
    errors = model.predictor_.error_model
    predictor = replace(model.predictor_, error_model=replace(errors, drift=None))
    undated = copy(model)
    undated.fitted_ = replace(model.fitted_, predictor=predictor)
    after, before = (np.ptp(one.predict_interval(test), axis=0).mean() for one in (model, undated))
    return {
        "drift": kind,
        "covered": share_covered(model, test, truth),
        "unwidened": share_covered(undated, test, truth),
        "wider": after / before,
    }


def rare(n_labels: int, seed: int) -> dict[str, Any]:
    """The mean probability of a class with 4% of the rows, in the tenth where it is highest."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_labels + 10_000, 4))
    risks = expit(1.5 * X[:, 0] - 4)
    model = dxnv.AutoClassifier(seed).fit(X[:n_labels], (rng.random(len(X)) < risks)[:n_labels])
    given = model.predict_proba(X[n_labels:])[:, 1]
    top = np.argsort(given)[-1000:]
    return {"labels": n_labels, "claimed": given[top].mean(), "true": risks[n_labels:][top].mean()}


def noise_free(seed: int) -> float:
    X = np.random.default_rng(seed).normal(size=(7500, 4))
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2] / 2
    return share_covered(dxnv.AutoRegressor(seed).fit(X[:2500], y[:2500]), X[2500:], y[2500:])


def run_all(function: Callable[..., Any], cases: list[tuple[Any, ...]], mode: harness.Mode) -> Any:
    return [function(*cases[0])] if mode.quick else harness.on_all_cores(function, cases)


def spread(shares: pd.Series) -> str:
    return f"{shares.mean():.1%} ({shares.min():.1%} to {shares.max():.1%})"


def public_table(mode: harness.Mode) -> list[dict[str, str]]:
    cases = [
        (method, n_labels, name, seed)
        for method, n_labels, usual_seeds, full_seeds in CASES
        for name in REGRESSION + OTHER_REGRESSION
        for seed in range(full_seeds if mode.full else usual_seeds)
    ]
    runs = run_all(coverage, [("FaLK", 100, "abalone", 0)] if mode.quick else cases, mode)
    means = pd.DataFrame(runs).groupby(["method", "labels", "set"], sort=False).mean()
    rows = []
    for (method, n_labels), by_set in means.groupby(["method", "labels"], sort=False):
        worst = by_set[FIFTHS].min(axis=1).droplevel([0, 1]).sort_values()
        rows.append(
            {
                "Method": method.replace("Nystrom", "Nyström"),
                "Labels": f"{n_labels:,}",
                "Coverage": f"{by_set['all'].min():.1%} to {by_set['all'].max():.1%}",
                "Below, above": f"{by_set['below'].mean():.1%}, {by_set['above'].mean():.1%}",
                "Lowest fifths": ", ".join(
                    f"{one:.1%} ({name})" for name, one in worst[:2].items()
                ),
            }
        )
    return rows


def blanked_table(mode: harness.Mode) -> list[dict[str, str]]:
    names = harness.REGRESSION + harness.CLASSIFICATION
    cases = [(name, seed) for name in names for seed in range(5 if mode.full else 2)]
    runs = [run for some in run_all(blanked, cases, mode) for run in some]
    runs = pd.DataFrame(runs, columns=["blank", "set", "covered", "excess", "novel"])
    means = runs.groupby(["blank", "set"], sort=False).mean()
    return [
        {
            "Blanked": blank,
            "Coverage": spread(by_set["covered"]),
            "Confidence less accuracy": spread(by_set["excess"]),
            "Novel": spread(by_set["novel"]),
        }
        for blank, by_set in means.groupby("blank", sort=False)
    ]


def later_table(mode: harness.Mode) -> list[dict[str, str]]:
    seeds = range(100, 130 if mode.full else 110)
    runs = run_all(later, [(kind, 300, seed) for kind in DRIFTS for seed in seeds], mode)
    return [
        {
            "Drift": kind,
            "Coverage of later dates": spread(own["covered"]),
            "Without widening": f"{own['unwidened'].mean():.1%}",
            "Widened by": f"{own['wider'].mean():.2f}",
        }
        for kind, own in pd.DataFrame(runs).groupby("drift", sort=False)
    ]


def rare_table(mode: harness.Mode) -> list[dict[str, str]]:
    seeds = range(10 if mode.full else 4)
    runs = run_all(rare, [(count, seed) for count in (300, 1500, 5000) for seed in seeds], mode)
    return [
        {"Labels": f"{count:,}", "Riskiest tenth gets": f"{claimed:.3f}", "True": f"{true:.3f}"}
        for count, claimed, true in pd.DataFrame(runs).groupby("labels").mean().itertuples()
    ]


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    for table in public_table, blanked_table, later_table, rare_table:
        harness.print_table(table(mode))
    if not mode.quick:
        shares = pd.Series(run_all(noise_free, [(seed,) for seed in range(4)], mode))
        print(f"Coverage of a target without noise: {spread(shares)}")


if __name__ == "__main__":
    main()
