"""What `evaluate` says of a real land-cover map from plots, beside the map's true accuracy."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
from sklearn.ensemble import RandomForestClassifier

import dxnv
from benchmarks import harness

N_PLOTS, N_POINTS, MOST_SIDE = 30, 40, 4
N_SQUARES, SQUARE_SIDE = 12, 5
"""Sides are in pixels, which are 10 m long."""
SURVEYS = ("Plots and points", "Plots by class, and points", "Squares")
OPTIONS = {"Default": {}, "groups=none": {"groups": "none"}, "blocks=200": {"blocks": 200}}


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read()


def surveyed(cover: np.ndarray, survey: str, seed: int) -> np.ndarray:
    """A mask of the labelled pixels. A plot has one class, as a surveyor would draw it."""
    rng, is_labelled = np.random.default_rng(seed), np.zeros(cover.shape, bool)
    known = np.argwhere(cover > 0)
    if survey == "Squares":
        last = np.subtract(cover.shape, SQUARE_SIDE)
        for row, column in rng.integers(last, size=(N_SQUARES, 2), endpoint=True):
            is_labelled[row : row + SQUARE_SIDE, column : column + SQUARE_SIDE] = True
        return is_labelled & (cover > 0)
    classes = cover[cover > 0]
    chances = 1 / np.bincount(classes)[classes] if "by class" in survey else np.ones(len(known))
    for row, column in rng.choice(known, N_PLOTS, replace=False, p=chances / chances.sum()):
        side = rng.integers(2, MOST_SIDE, endpoint=True)
        plot = np.s_[row : row + side, column : column + side]
        is_labelled[plot] |= cover[plot] == cover[row, column]
    is_labelled[*rng.choice(known, N_POINTS, replace=False).T] = True
    return is_labelled


def accuracies(folder: Path, survey: str, seed: int, options: list[str]) -> dict[str, Any]:
    """The accuracy of the map from one survey, a forest's, and what `evaluate` makes of it."""
    cover, bands = read(folder / "cover.tif")[0], [folder / "ndvi.tif", folder / "dem.tif"]
    is_labelled, is_known = surveyed(cover, survey, seed), cover > 0
    with rasterio.open(folder / "cover.tif") as file:
        x, y = file.xy(*np.nonzero(is_labelled))
    labels = pd.DataFrame({"x": x, "y": y, "cover": cover[is_labelled]})
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        scene, out = Path(scratch, "scene"), Path(scratch, "map.tif")
        scene.mkdir()
        for path in bands:
            (scene / path.name).write_bytes(path.read_bytes())
        data = dxnv.read(scene, labels=labels, target="cover")
        model = dxnv.AutoClassifier(random_state=0).fit(data)
        dxnv.predict(model, data, out)
        found = {"Survey": survey, "Map": np.mean((read(out)[0] == cover)[is_known])}
        for name in options:
            found[name] = dxnv.evaluate(model, data, **OPTIONS[name]).scores["accuracy"]
    X = np.moveaxis(np.concatenate([*map(read, bands)]), 0, -1)
    forest = RandomForestClassifier(300, random_state=0).fit(X[is_labelled], cover[is_labelled])
    return found | {"Random forest's map": forest.score(X[is_known], cover[is_known])}


def summary(runs: pd.DataFrame, options: list[str]) -> dict[str, str]:
    """The maps' mean accuracy, and the points by which each way of evaluating overstates it."""
    row = {name: f"{runs[name].mean():.3f}" for name in ("Map", "Random forest's map")}
    for name in options:
        points = 100 * (runs[name] - runs["Map"])
        spread = f"{points.min():+.0f} to {points.max():+.0f}"
        row[name] = f"{points.mean():+.1f} ± {points.sem():.1f} ({spread})"
    return row


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    n_seeds = mode.pick(quick=1, usual=6, full=20)
    surveys = SURVEYS[:1] if mode.quick else SURVEYS
    options = [*OPTIONS][: len(OPTIONS) if mode.full else 1]
    folder = harness.public_file("rasters")
    cases = [(folder, survey, seed, options) for survey in surveys for seed in range(n_seeds)]
    found = pd.DataFrame(harness.on_all_cores(accuracies, cases)).groupby("Survey", sort=False)
    harness.print_table({"Survey": name, **summary(runs, options)} for name, runs in found)


if __name__ == "__main__":
    main()
