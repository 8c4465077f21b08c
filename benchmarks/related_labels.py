"""Plots, repeats and later dates: Auto's intervals and default score, beside the truth.

It also counts the groups that are found among independent labels, where there are none.
"""

import tempfile
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import rasterio

import dxnv
from benchmarks import harness

RADII = (1.5, 4)
"""The least and the greatest radius of a plot, in pixels of 10 m."""
N_NEW = 2000
VISITS = (2, 9)
"""A subject has from 2 to 8 rows."""
JITTER = 0.03
"""A visit's noise, in its columns' standard deviations."""
DRIFTS = ("none", "random walk", "trend")


def round_plots(shape: tuple[int, ...], n_plots: int, seed: int) -> np.ndarray:
    """A mask of the labelled pixels."""
    rng, is_labelled = np.random.default_rng(seed), np.zeros(shape, bool)
    for radius in rng.uniform(*RADII, n_plots):
        is_labelled |= np.hypot(*(np.indices(shape) - rng.integers(shape)[:, None, None])) <= radius
    return is_labelled


def outcome(truth: Any, prediction: Any, lower: Any, upper: Any, claimed: float) -> dict[str, Any]:
    return {
        "covered": np.mean((lower <= truth) & (truth <= upper)),
        "claimed": claimed / np.std(truth),
        "true": np.sqrt(np.mean((truth - prediction) ** 2)) / np.std(truth),
    }


def plots(n_plots: int, seed: int) -> dict[str, Any]:
    """The scene's elevation, from its vegetation index."""
    with rasterio.open(harness.public_file("rasters/dem.tif")) as file:
        truth = file.read(1).astype(float)
        is_labelled = round_plots(truth.shape, n_plots, seed)
        x, y = file.xy(*np.nonzero(is_labelled))
    labels = pd.DataFrame({"x": x, "y": y, "height": truth[is_labelled]})
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        dxnv.read(harness.public_file("rasters/ndvi.tif"), labels=labels) as data,
    ):
        model = dxnv.AutoRegressor(random_state=seed).fit(data)
        claimed = dxnv.evaluate(model, data).scores["rmse"]
        dxnv.predict(model, data, f"{folder}/map.tif", interval=0.9)
        with rasterio.open(f"{folder}/map.tif") as file:
            maps = file.read()[:, ~is_labelled]
    return {"Labels": f"{n_plots} plots", **outcome(truth[~is_labelled], *maps, claimed)}


def on_table(known: pd.DataFrame, new: pd.DataFrame, seed: int) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"), dxnv.read(known, target="y") as data:
        model = dxnv.AutoRegressor(random_state=seed).fit(data)
        found = dxnv.evaluate(model, data).record()
        claimed = found.get("later", found)["rmse"]
        return outcome(new["y"], model.predict(new), *model.predict_interval(new), claimed)


def repeats(n_subjects: int, name: str, seed: int) -> dict[str, Any]:
    """Each row of a public set is a subject, and is measured several times. There are no ids."""
    X, y, X_new, y_new = harness.split(*harness.labelled_table(name), n_subjects, seed)
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(n_subjects), rng.integers(*VISITS, n_subjects))
    X, y = (one[who] + JITTER * one.std(axis=0) * rng.normal(size=one[who].shape) for one in (X, y))
    known, new = (
        pd.DataFrame(rows).add_prefix("x").assign(y=targets)
        for rows, targets in [(X, y), (X_new[:N_NEW], y_new[:N_NEW])]
    )
    return {"Labels": f"{n_subjects} subjects", **on_table(known, new, seed)}


def later_dates(drift: str, seed: int) -> dict[str, Any]:
    """300 dated rows, and the 75 that follow them."""
    rng = np.random.default_rng(seed)
    days, x = np.sort(rng.choice(2000, 375, replace=False)), rng.normal(size=(2, 375))
    levels = {
        "none": 0,
        "random walk": rng.normal(0, 0.2, 2000).cumsum()[days],
        "trend": days / 300,
    }
    y = levels[drift] + 2 * x[0] + np.sin(2 * x[1]) + 0.5 * rng.normal(size=375)
    dates = pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"date": dates, "a": x[0], "b": x[1], "y": y})
    return {"Labels": f"Later dates, drift: {drift}", **on_table(table[:300], table[300:], seed)}


def false_groups(name: str, n_labels: int, seed: int) -> dict[str, Any]:
    X, y, _, _ = harness.split(*harness.labelled_table(name), n_labels, seed)
    method = dxnv.NystromRegressor if name in harness.REGRESSION else dxnv.NystromClassifier
    with warnings.catch_warnings(action="ignore"):
        model = method(1, gamma=1, alpha=1, selection="uniform", random_state=seed).fit(X, y)
    return {"set": name, "labels": n_labels, "groups": model.groups_}


def run(function: Any, *arguments: Any) -> dict[str, Any]:
    return function(*arguments)


def print_means(rows: list[dict[str, Any]]) -> None:
    def row(name: str, runs: pd.DataFrame) -> dict[str, Any]:
        ratios = runs["claimed"] / runs["true"]
        return {
            "Labels": name,
            "Runs": len(runs),
            "90% intervals cover": f"{runs['covered'].mean():.1%} ± {runs['covered'].sem():.1%}",
            "Mean RMSE, default over true": f"{runs['claimed'].mean() / runs['true'].mean():.2f}",
            "In single runs": f"{ratios.min():.2f} to {ratios.max():.2f}",
        }

    harness.print_table(row(*case) for case in pd.DataFrame(rows).groupby("Labels", sort=False))


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    seeds = range(mode.pick(quick=1, usual=4, full=20))
    some = slice(1 if mode.quick else None)
    cases = [
        *product([plots], [12, 30][some], seeds),
        *product(
            [repeats], [60, 300][some], harness.REGRESSION[some], seeds[: len(seeds) // 10 or 1]
        ),
        *product([later_dates], DRIFTS[some], seeds),
    ]
    print_means(harness.on_all_cores(run, cases))

    sets = (*harness.REGRESSION, *harness.CLASSIFICATION)[some]
    samples = product(sets, [100, 400, 2000, 20_000][some], seeds[:3])
    found = pd.DataFrame(harness.on_all_cores(false_groups, samples))
    print(f"False groups in {found['groups'].count()} of {len(found)} samples of public sets.")
    if found["groups"].any():
        harness.print_table(found.dropna().to_dict("records"))


if __name__ == "__main__":
    main()
