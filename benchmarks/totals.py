"""`estimate`: how often its intervals cover the true mean or are refused, and the labels saved."""

import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage, stats

import dxnv
from benchmarks import harness
from benchmarks.harness import CLASSIFICATION, REGRESSION

N_LABELS, MOST_ROWS, N_SEEDS, FIRST_SEED = 200, 20_000, 12, 100
LEVEL = 0.95
RANDOM_ROWS = "Random rows of a public set"
GRIDS = ("Degrees", "Web Mercator")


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


def outcome(truth: Any, plain_width: float, *data: Any) -> dict[str, float]:
    """Whether dxnv refuses, the share of intervals that miss, and their relative width.

    The `truth` is the mean, or else every row's class. The model is quick to cross-fit, so that
    there can be many draws.
    """
    cls = dxnv.NystromClassifier if np.ndim(truth) else dxnv.NystromRegressor
    try:
        model = cls(30, selection="uniform", random_state=0).fit(*data)
        result = dxnv.estimate(model, *data, level=LEVEL)
    except ValueError as error:
        return {"refused": 1, "as biased": "no random sample" in str(error), "missed": 0}
    if result.classes is not None:
        truth = np.mean(truth[:, None] == result.classes, axis=0)
    return {
        "refused": 0,
        "as biased": 0,
        "missed": np.mean((truth < result.lower) | (truth > result.upper)),
        "width": np.mean(result.upper - result.lower) / plain_width,
    }


def student_width(values: np.ndarray) -> float:
    """The width of the plain mean's interval, or NaN if it has none."""
    return 2 * stats.t.ppf((1 + LEVEL) / 2, len(values) - 1) * stats.sem(values) or np.nan


def of_table(X: np.ndarray, y: np.ndarray, rows: Any, has_classes: bool = False) -> dict:
    given = np.full(len(y), np.nan)
    given[rows] = y[rows]
    if has_classes:
        return outcome(y, np.nan, X, given)
    return outcome(y.mean(), student_width(y[rows]), X, given)


TAILS = {
    "Normal": lambda x, rng: x + rng.normal(size=len(x)),
    "Lognormal, sigma 1": lambda x, rng: rng.lognormal(0.6 * x, 0.8),
    "Lognormal, sigma 2": lambda x, rng: rng.lognormal(1.2 * x, 1.6),
    "A trend, plus lognormal noise": lambda x, rng: 3 * x + rng.lognormal(0, 1.5, len(x)),
    "Pareto, index 2.5": lambda x, rng: rng.pareto(2.5, len(x)),
    "Pareto, index 1.5": lambda x, rng: rng.pareto(1.5, len(x)),
    "80% zeros": lambda x, rng: (rng.normal(x) > 1.2) * rng.lognormal(0, 1, len(x)),
    "98% zeros": lambda x, rng: (rng.normal(x) > 2.9) * rng.lognormal(0, 1, len(x)),
}


def tails(kind: str, n_labels: int, rng: np.random.Generator) -> dict[str, float]:
    X = rng.normal(size=(5000, 2))
    return of_table(X, TAILS[kind](X[:, 0], rng), np.arange(n_labels))


def public_rows(name: str) -> tuple[np.ndarray, np.ndarray]:
    return harness.split(*harness.labelled_table(name), 5000, FIRST_SEED)[:2]


def chosen_rows(way: str, n_labels: int, rng: np.random.Generator) -> dict[str, float]:
    """Labels that were chosen in some `way`, from one of the public sets."""
    name = str(rng.choice(REGRESSION + CLASSIFICATION))
    (X, y), has_classes = public_rows(name), name in CLASSIFICATION
    rows = rng.permutation(len(X))
    if way == "A first batch":
        rows = dxnv.suggest(X, n_labels, random_state=rng)
    elif way == "A model's batch":
        cls = dxnv.AutoClassifier if has_classes else dxnv.AutoRegressor
        rows = cls(random_state=0).fit(X[rows[:100]], y[rows[:100]]).suggest(X, n_labels)
    elif way == "Half of a feature's range":
        column = X[:, np.nanargmax([abs(stats.spearmanr(one, y)[0]) for one in X.T])]
        rows = rows[column[rows] <= np.median(column)]
    return of_table(X, y, rows[:n_labels], has_classes)


def subjects(way: str, n_subjects: int, rng: np.random.Generator) -> dict[str, float]:
    """All visits of some subjects, among whom those with more visits have higher values."""
    traits = rng.normal(size=(600, 3))
    n_visits = 1 + rng.poisson(3 * np.exp(traits[:, 0] / 2))
    who = np.repeat(np.arange(600), n_visits)
    values = traits[:, 0] + rng.normal(size=600) + n_visits / 4
    y = rng.normal(values[who], 0.2)
    chances = n_visits / n_visits.sum() if way == "Subjects of random rows" else None
    drawn = rng.choice(600, n_subjects, replace=False, p=chances)
    table = pd.DataFrame(rng.normal(traits[who], 0.1)).add_prefix("x").assign(subject=who)
    table["y"] = np.where(np.isin(who, drawn), y, np.nan)
    with dxnv.read(table, target="y", groups="subject") as data:
        return outcome(y.mean(), student_width(values[drawn]), data)


def of_map(scene: Path, values: np.ndarray, cells: np.ndarray, truth: Any, width: float) -> dict:
    """Label the `cells` of a mask. The `truth` is the mean, or else every cell's class."""
    import rasterio

    with rasterio.open(scene) as file:
        x, y = file.xy(*np.nonzero(cells))
    with TemporaryDirectory() as folder:
        labels = Path(folder, "labels.csv")
        pd.DataFrame({"x": x, "y": y, "value": values[cells]}).to_csv(labels, index=False)
        with dxnv.read(scene, labels=labels) as data:
            return outcome(truth, width, data)


def latitudes(way: str, n_labels: int, rng: np.random.Generator) -> dict[str, float]:
    """A map from the equator to 80 degrees north, whose features explain half of the trend."""
    import rasterio

    is_mercator, radius = way.startswith("Web Mercator"), 6_378_137
    top = radius * np.arcsinh(np.tan(np.radians(80))) if is_mercator else 80
    centres = top * (1 - (np.indices((160, 100))[0] + 0.5) / 160)
    north = np.arctan(np.sinh(centres / radius)) if is_mercator else np.radians(centres)
    areas = np.cos(north) ** (2 if is_mercator else 1)
    band = rng.normal(north, 0.4)
    values = rng.normal(3 * north + band, 0.5)
    chances = areas.ravel() / areas.sum() if way.endswith("area") else None
    cells = np.zeros(areas.shape, bool)
    cells.flat[rng.choice(cells.size, n_labels, replace=False, p=chances)] = True
    transform = rasterio.Affine(top / 160, 0, 0, 0, -top / 160, top)
    grid = {"crs": "EPSG:3857" if is_mercator else "EPSG:4326", "transform": transform}
    with TemporaryDirectory() as folder:
        scene = Path(folder, "scene.tif")
        with rasterio.open(scene, "w", "GTiff", 100, 160, 1, dtype="float64", **grid) as file:
            file.write(band, 1)
        truth = np.average(values, weights=areas)
        return of_map(scene, values, cells, truth, student_width(values[cells]))


def plots(way: str, n_plots: int, rng: np.random.Generator) -> dict[str, float]:
    """Plots on the real scene, of its elevation or of its land cover."""
    import rasterio

    has_classes = "cover" in way
    with rasterio.open(
        harness.public_file(f"rasters/{'cover' if has_classes else 'dem'}.tif")
    ) as f:
        values = f.read(1).astype(float)
    centres = rng.integers(values.shape, size=(n_plots, 2))
    if way == "Pure plots of each cover, by hand":
        is_pure = ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)
        places = np.argwhere(is_pure & (values > 0))
        _, codes, counts = np.unique(values[*places.T], return_inverse=True, return_counts=True)
        centres = rng.choice(places, n_plots, replace=False, p=1 / counts[codes] / len(counts))
    elif way == "Plots in half of the scene":
        centres[:, 1] //= 2
    elif way == "A regular grid of points":
        step = round(np.sqrt(values.size / n_plots))
        axes = [np.arange(rng.integers(step), size, step) for size in values.shape]
        centres = np.array(list(product(*axes)))
    reach = {"Plots of unequal size": (0, 3), "A regular grid of points": (0, 1)}.get(way, (1, 2))
    cells = np.zeros(values.shape, bool)
    for centre in centres:
        half = rng.integers(*reach)
        cells[*(slice(max(at - half, 0), at + half + 1) for at in centre)] = True
    scene = harness.public_file("rasters/ndvi.tif")
    if has_classes:
        return of_map(scene, values, cells & (values > 0), values[values > 0], np.nan)
    return of_map(scene, values, cells, values.mean(), student_width(values[*centres.T]))


CASES = [
    *((tails, kind, count) for kind in TAILS for count in (50, 200)),
    *((latitudes, f"{crs}, drawn by {by}", 100) for crs, by in product(GRIDS, ("cell", "area"))),
    *((subjects, way, 40) for way in ("Subjects from a list", "Subjects of random rows")),
    *((plots, way, 30) for way in ("Plots", "Plots of unequal size", "Plots of cover")),
    (plots, "A regular grid of points", 100),
    *((chosen_rows, RANDOM_ROWS, count) for count in (20, 50, 200)),
    *(
        (plots, way, 30)
        for way in ("Pure plots of each cover, by hand", "Plots in half of the scene")
    ),
    *(
        (chosen_rows, way, 100)
        for way in ("A first batch", "A model's batch", "Half of a feature's range")
    ),
]


def summary(draw: Callable[..., dict], way: str, count: int, n_draws: int) -> dict[str, Any]:
    """A row of the table of `CASES`. Misses are a share of all the draws, refused or not."""
    warnings.simplefilter("ignore")
    if way == RANDOM_ROWS:
        n_draws *= 4  # False refusals are rare.
    rng = np.random.default_rng([FIRST_SEED, count, *way.encode()])
    runs = pd.DataFrame([{"width": np.nan} | draw(way, count, rng) for _ in range(n_draws)])
    return {
        "Labels": way,
        "Drawn": count,
        "Refused": f"{runs['refused'].sum()} of {n_draws}",
        "As biased": int(runs["as biased"].sum()),
        "Missed": f"{runs['missed'].mean():.1%}",
        "Median width, over the plain mean's": f"{runs['width'].median():.2f}".replace("nan", ""),
    }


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
    cases, n_draws = CASES[:1] if mode.quick else CASES, mode.pick(quick=2, usual=5, full=40)
    harness.print_table(harness.on_all_cores(summary, [(*case, n_draws) for case in cases]))


if __name__ == "__main__":
    main()
