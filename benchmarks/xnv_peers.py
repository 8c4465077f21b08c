"""What XNV is compared with. Each takes standardised rows, and targets as columns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from sklearn import ensemble
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.semi_supervised import LabelSpreading

import dxnv
from dxnv.estimators.xnv.kernel_learning import LearnedKernel
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.solvers.gaussian_process import GaussianProcess
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.targets import Targets

ALPHAS = np.logspace(-8, 2, 41)
LANDMARKS, SPREAD_ROWS, EXACT_ROWS = 200, 5000, 1000
AS_PRINTED = {
    "kernel": "rbf",
    "selection": "uniform",
    "cca": "exact",
    "cca_ridge": 0,
    "canonical_weight": 1,
    "average_views": False,
}


@dataclass(frozen=True)
class Task:
    """For classes, `Y` has a column of +1 and -1 for each."""

    X: np.ndarray
    Y: np.ndarray
    unlabelled: np.ndarray
    test: np.ndarray
    classes: bool
    seed: int

    def scores_of(self, codes: np.ndarray) -> np.ndarray:
        return np.eye(self.Y.shape[1])[codes]


def ridge(kernel: np.ndarray, Y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The exact leave-one-out error, duals and intercept, at the best penalty."""
    eigenvalues, vectors = np.linalg.eigh(kernel)
    inverses = 1 / (np.maximum(eigenvalues, 0) + ALPHAS[:, None])
    ones = (inverses * vectors.sum(axis=0)) @ vectors.T
    targets = np.tensordot(inverses[:, :, None] * (vectors.T @ Y), vectors, (1, 1))
    intercepts = targets.sum(axis=2) / ones.sum(axis=1)[:, None]
    duals = targets - intercepts[:, :, None] * ones[:, None]
    slack = inverses @ (vectors**2).T - ones**2 / ones.sum(axis=1)[:, None]
    losses = ((duals / slack[:, None]) ** 2).mean(axis=(1, 2))
    best = np.nanargmin(losses)
    return losses[best], duals[best].T, intercepts[best]


def best_ridge(kernels: Iterable[np.ndarray], Y: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    fits = [ridge(kernel, Y) for kernel in kernels]
    best = int(np.argmin([fit[0] for fit in fits]))
    return best, *fits[best][1:]


def kernel_ridge(task: Task) -> tuple[np.ndarray, float]:
    """RBF, with an intercept. Also returns the width, which the paper's methods then use."""
    squares = euclidean_distances(task.X, squared=True)
    gammas = 2.0 ** np.arange(-8, 8.5, 0.5) / np.median(squares[squares > 1e-9])
    best, duals, intercept = best_ridge((np.exp(-gamma * squares) for gamma in gammas), task.Y)
    return rbf_kernel(task.test, task.X, gammas[best]) @ duals + intercept, gammas[best]


def trees(task: Task, family: str, **settings: int) -> np.ndarray:
    name = family + ("Classifier" if task.classes else "Regressor")
    model = getattr(ensemble, name)(random_state=task.seed, **settings)
    if task.classes:
        return task.scores_of(model.fit(task.X, task.Y.argmax(axis=1)).predict(task.test))
    return model.fit(task.X, task.Y[:, 0]).predict(task.test)[:, None]


def gaussian_process(task: Task) -> np.ndarray:
    examples, ones = (
        Examples(task.X, Targets(task.Y, np.ones(len(task.Y)))),
        np.ones(task.X.shape[1]),
    )
    process = GaussianProcess.on(task.X, examples.targets, nu=1.5)
    scales = process.fit_hyperparameters(process.fit_hyperparameters(), each_column=True)
    return LearnedKernel.of(Warp(0 * ones, ones), scales, Kernel("matern")).predict(
        examples, task.test
    )


def label_spreading(task: Task) -> np.ndarray:
    others = task.unlabelled[:SPREAD_ROWS]
    y = np.r_[task.Y.argmax(axis=1), np.full(len(others), -1)]
    model = LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=100)
    return task.scores_of(model.fit(np.r_[task.X, others], y).predict(task.test))


def exact_sssl(task: Task, gamma: float) -> np.ndarray:
    """Ridge on the leading eigenfunctions of a subsample's kernel, as many as do best."""
    rows = np.r_[task.X, task.unlabelled][:EXACT_ROWS]
    eigenvalues, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=gamma))
    mapping = (vectors / np.sqrt(np.maximum(eigenvalues, 1e-10)))[:, ::-1]
    counts = 10, 20, 50, 100, 200, 400
    train, test = (
        rbf_kernel(X, rows, gamma) @ mapping[:, : max(counts)] for X in (task.X, task.test)
    )
    best, duals, intercept = best_ridge((train[:, :k] @ train[:, :k].T for k in counts), task.Y)
    return test[:, : counts[best]] @ (train[:, : counts[best]].T @ duals) + intercept


def all_predictions(task: Task) -> dict[str, np.ndarray]:
    ridged, gamma = kernel_ridge(task)
    found = {
        "Kernel ridge": ridged,
        "Extra trees": trees(task, "ExtraTrees"),
        # The default of 20 rows a leaf is meant for far more labels.
        "Gradient boosting": trees(
            task, "HistGradientBoosting", min_samples_leaf=5, max_leaf_nodes=8
        ),
        "Gaussian process": gaussian_process(task),
    }
    found |= {"Label spreading": label_spreading(task)} if task.classes else {}
    shared = {"gamma": gamma, "scale": False, "random_state": task.seed}
    models = {
        "XNV as printed": dxnv.XNVRegressor(LANDMARKS, **AS_PRINTED, **shared),
        "XKS": dxnv.XNVRegressor(LANDMARKS, views="fourier", **AS_PRINTED, **shared),
        "SSSL_M": dxnv.NystromRegressor(LANDMARKS, selection="uniform", **shared),
        "SSSL_2M": dxnv.NystromRegressor(2 * LANDMARKS, selection="uniform", **shared),
    }
    for name, model in models.items():
        found[name] = model.fit(task.X, task.Y, X_unlabeled=task.unlabelled).predict(task.test)
    return found | {"Exact SSSL": exact_sssl(task, gamma)}
