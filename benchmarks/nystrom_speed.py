"""The Nyström learners' fit: beside scikit-learn, on many rows, and with many landmarks."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import dxnv
from benchmarks import harness

# The paper's scaling and penalty.
GAMMA, ALPHA = 1.0, 1e-5


def beside_peer(n_train: int, size: int, repeats: int) -> None:
    X, y = harness.public_table("ijcnn1")
    X, y, test, truth = harness.split(MinMaxScaler().fit_transform(X), y, n_train, seed=0)
    models = {
        "dxnv": dxnv.NystromClassifier(size, "rbf", GAMMA, ALPHA, selection="uniform", scale=False),
        "scikit-learn": make_pipeline(
            Nystroem(gamma=GAMMA, n_components=size), RidgeClassifier(ALPHA)
        ),
    }
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    for seed in range(repeats):
        models["dxnv"].set_params(random_state=seed)
        models["scikit-learn"].set_params(nystroem__random_state=seed)
        for name, model in models.items():
            seconds = harness.seconds(lambda model=model: model.fit(X, y))
            results[name].append((seconds, model.score(test, truth)))
    times = {name: np.median([run[0] for run in runs]) for name, runs in results.items()}
    harness.print_table(
        {
            "ijcnn1": name,
            "fit": f"{times[name]:.2f} s",
            "Faster": f"{times['scikit-learn'] / times[name]:.1f}x",
            "Accuracy": f"{np.mean([run[1] for run in runs]):.2%}",
        }
        for name, runs in results.items()
    )


def many_rows(path: Path, size: int) -> dict[str, Any]:
    model = dxnv.NystromRegressor(size, random_state=0)
    with harness.small_workers() as peaks:
        seconds = harness.seconds(lambda: model.fit(*dxnv.open_dataset(path)))
    return _row(model, seconds) | {f"{name} peak": f"{n / 1e6:.0f} MB" for name, n in peaks.items()}


def many_landmarks(name: str, n_train: int, size: int) -> dict[str, Any]:
    X, y = harness.public_table(name)
    model = dxnv.NystromClassifier(size, scale=False, random_state=0)
    seconds = harness.seconds(lambda: model.fit(X[:n_train], y[:n_train]))
    accuracy = f"{model.score(X[n_train:], y[n_train:]):.2%}"
    peak = f"{harness.peak_bytes() / 1e9:.1f} GB"
    return _row(model, seconds) | {"Accuracy": accuracy, "Peak": peak}


def _row(model: Any, seconds: float) -> dict[str, Any]:
    shape = {"Rows": f"{model.n_labeled_:,}", "Landmarks": len(model.components_)}
    return shape | {"Selection": model.selection_, "fit": f"{seconds:.0f} s"}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    beside_peer(*((5000, 50, 1) if mode.quick else (49_990, 2000, 5)))
    n_rows, size = mode.pick(quick=(20_000, 20), usual=(500_000, 1000), full=(10_000_000, 1000))
    with tempfile.TemporaryDirectory() as folder:
        path = harness.write_dataset(Path(folder, "rows"), n_rows, n_labels=n_rows)
        harness.print_table([harness.in_fresh_process(many_rows, path, size)])
    shape = mode.pick(
        quick=("usps", 1000, 20), usual=("usps", 7291, 2000), full=("Fashion-MNIST", 60_000, 10_000)
    )
    harness.print_table([harness.in_fresh_process(many_landmarks, *shape)])


if __name__ == "__main__":
    main()
