"""Accuracy against the number of landmarks, for every selection.

With --full it redraws the docs' figure.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.linalg import cho_factor, cho_solve
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import dxnv
from benchmarks import harness

FIGURE = Path(__file__).parents[1] / "docs" / "landmarks.svg"
SIZES = (125, 250, 500, 1000)
# Training rows, and numbers of landmarks.
SETS = {
    "Fashion-MNIST": (60_000, SIZES),
    "ijcnn1": (49_990, SIZES),
    "letter": (16_000, SIZES),
    "usps": (7_291, SIZES),
    "cod_rna": (35_000, (10, 20, 40, 80)),
}
LARGEST = "Fashion-MNIST"
PIXELS = ("usps", "Fashion-MNIST")
SELECTIONS = ("uniform", "kmeans", "margin", "margin-sampled", "greedy")
RIDGE_ROWS, SVC_ROWS, TEST_ROWS = 20_000, 50_000, 30_000


def prepared(name: str, n_train: int, seed: int) -> tuple[np.ndarray, ...]:
    X, y = harness.public_table(name)
    if name == "cod_rna":  # The paper removes its duplicates too.
        distinct = np.unique(X, axis=0, return_index=True)[1]
        X, y = X[distinct], y[distinct]
    X, y, test, truth = harness.split(X, y, n_train, seed)
    if name not in PIXELS:
        scaler = StandardScaler().fit(X)
        X, test = scaler.transform(X), scaler.transform(test)
    return X.astype(np.float32), y, test[:TEST_ROWS].astype(np.float32), truth[:TEST_ROWS]


def exact(X: np.ndarray, y: np.ndarray, test: np.ndarray, like: Any) -> np.ndarray:
    """Kernel ridge where its matrix fits, and else an SVM, with the width of `like`."""
    if len(X) > RIDGE_ROWS:
        return SVC(C=10, gamma=like.gamma_, cache_size=2000).fit(X, y).predict(test)
    X, classes = X.astype(float), np.unique(y)
    targets = np.where(y[:, None] == classes, 1.0, -1.0)
    kernel = rbf_kernel(X, gamma=like.gamma_)
    kernel[np.diag_indices_from(kernel)] += like.alpha_
    dual = cho_solve(cho_factor(kernel.T, overwrite_a=True), targets - targets.mean(axis=0))
    return classes[(rbf_kernel(test, X, like.gamma_) @ dual + targets.mean(axis=0)).argmax(axis=1)]


def selections(name: str, n_train: int, sizes: tuple[int, ...], seed: int) -> list[dict[str, Any]]:
    X, y, test, truth = prepared(name, n_train, seed)
    rows = []
    for size in sizes:

        def fitted(size: int = size, **settings: Any) -> Any:
            return dxnv.NystromClassifier(size, scale=False, random_state=seed, **settings).fit(
                X, y
            )

        # Every selection would choose this same gamma.
        auto = fitted()
        models = {choice: fitted(selection=choice, gamma=auto.gamma_) for choice in SELECTIONS}
        models |= {"auto": auto, "Fourier": fitted(variant="fourier")}
        scores = {key: 100 * model.score(test, truth) for key, model in models.items()}
        rows.append({"Set": name, "Landmarks": size, **scores})
    if len(X) <= SVC_ROWS:
        rows[-1]["Exact"] = 100 * np.mean(exact(X, y, test, auto) == truth)
    return rows


def variants(n_train: int, size: int, seed: int) -> list[dict[str, Any]]:
    X, y, test, truth = prepared("letter", n_train, seed)
    model = dxnv.NystromClassifier(size, selection="uniform", scale=False, random_state=seed)
    model.set_params(gamma=model.fit(X, y).gamma_)
    cases = [(variant, size) for variant in ("standard", "ensemble", "randomized")]
    cases += [("standard", size // 5), ("standard", 4 * size)]
    return [
        {"Variant": variant, "First stage": first}
        | {
            selection: 100
            * model.set_params(variant=variant, first_components=first, selection=selection)
            .fit(X, y)
            .score(test, truth)
            for selection in SELECTIONS[:4]
        }
        for variant, first in cases
    ]


def plot(means: pd.DataFrame, file: Any) -> None:
    figure, axes = pyplot.subplots(2, 3, figsize=(11, 6.5), layout="constrained")
    for axis, (name, rows) in zip(axes.flat, means.groupby("Set", sort=False), strict=False):
        for column in (*SELECTIONS, "auto", "Fourier"):
            axis.plot(rows["Landmarks"], rows[column], marker=".", label=column)
        axis.axhline(rows["Exact"].max(), color="black", linestyle=":", label="exact machine")
        axis.set(title=name, xscale="log", xlabel="Landmarks", ylabel="Accuracy, %")
        axis.set_xticks(rows["Landmarks"], rows["Landmarks"])
        axis.minorticks_off()
    axes.flat[-1].legend(*axes.flat[0].get_legend_handles_labels(), loc="center", frameon=False)
    axes.flat[-1].axis("off")
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})


def averaged(runs: list[list[dict[str, Any]]], keys: list[str]) -> pd.DataFrame:
    rows = pd.DataFrame([row for run in runs for row in run])
    means = rows.groupby(keys, sort=False, as_index=False).mean()
    shown = means.round(1).map(lambda cell: "" if pd.isna(cell) else cell)
    harness.print_table(shown.to_dict("records"))
    return means


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    usual = {name: (rows, sizes[::2]) for name, (rows, sizes) in SETS.items() if name != LARGEST}
    sets = mode.pick(quick={"letter": (1000, (10, 20))}, usual=usual, full=SETS)
    seeds = range(3 if mode.full else 1)
    cases = [(name, *shape, seed) for name, shape in sets.items() for seed in seeds]
    runs = harness.on_all_cores(selections, cases)
    plot(averaged(runs, ["Set", "Landmarks"]), FIGURE if mode.full else io.BytesIO())
    gains = np.array([row["auto"] - row["uniform"] for run in runs for row in run])
    print(f"auto over uniform: {gains.mean():+.2f} on average, {gains.min():+.2f} at worst.\n")
    shape = (1000, 20) if mode.quick else (16_000, 500)
    runs = harness.on_all_cores(variants, [(*shape, seed) for seed in seeds])
    averaged(runs, ["Variant", "First stage"])


if __name__ == "__main__":
    main()
