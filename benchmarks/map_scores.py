"""What random folds and block folds say of a real land-cover map, beside its true accuracy."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
from sklearn.ensemble import RandomForestClassifier

from benchmarks import harness

N_PLOTS = 12
PLOT_SIDE = 5
"""In pixels, which are 10 m long."""
BLOCK_SIDES = (100, 200, 300)


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read()


def draw_plots(cover: np.ndarray, seed: int) -> np.ndarray:
    """A mask of the pixels with a known class in some squares, which are placed at random."""
    is_plot = np.zeros(cover.shape, bool)
    last_corner = np.subtract(cover.shape, PLOT_SIDE)
    corners = np.random.default_rng(seed).integers(last_corner, size=(N_PLOTS, 2), endpoint=True)
    for row, column in corners:
        is_plot[row : row + PLOT_SIDE, column : column + PLOT_SIDE] = True
    return is_plot & (cover > 0)


def accuracies(scene: Path, truth: Path, seed: int, sides: tuple[int, ...]) -> dict[str, float]:
    """The accuracy of the map from one set of plots, a forest's, and what the folds make of it."""
    cover = read(truth)[0]
    is_plot = draw_plots(cover, seed)
    with rasterio.open(truth) as file:
        x, y = file.xy(*np.nonzero(is_plot))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plots, model, out = (Path(folder, name) for name in ("plots.csv", "model.zarr", "map.tif"))
        pd.DataFrame({"x": x, "y": y, "cover": cover[is_plot]}).to_csv(plots, index=False)
        labels = "--labels", plots
        harness.command("fit", "auto-classifier", scene, model, *labels, "--set", "random_state=0")
        harness.command("predict", model, scene, out)
        found = {"Whole map": np.mean((read(out)[0] == cover)[cover > 0])}
        schemes = {f"Blocks of {side} m": ("--blocks", side) for side in sides}
        for name, option in ({"Random folds": ("--folds", 5)} | schemes).items():
            found[name] = harness.command("evaluate", model, scene, *labels, *option)["accuracy"]
    X = np.moveaxis(read(scene), 0, -1)
    forest = RandomForestClassifier(300, random_state=0).fit(X[is_plot], cover[is_plot])
    return found | {"Random forest's map": forest.score(X[cover > 0], cover[cover > 0])}


def summary(name: str, found: pd.DataFrame) -> dict[str, Any]:
    points = 100 * (found[name] - found["Whole map"])
    return {
        "Accuracy of": name,
        "Mean": f"{found[name].mean():.3f}",
        "Points above the whole map": f"{points.mean():+.1f} ± {points.sem():.1f}",
        "Range": f"{points.min():+.0f} to {points.max():+.0f}",
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    n_layouts = mode.pick(quick=1, usual=4, full=20)
    sides = BLOCK_SIDES[:1] if mode.quick else BLOCK_SIDES
    files = [harness.public_file(f"rasters/{name}.tif") for name in ("ndvi", "cover")]
    cases = [(*files, seed, sides) for seed in range(n_layouts)]
    found = pd.DataFrame(harness.on_all_cores(accuracies, cases))
    harness.print_table(summary(name, found) for name in found)


if __name__ == "__main__":
    main()
