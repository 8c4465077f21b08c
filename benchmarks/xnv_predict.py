"""The default XNV's predictions, beside one read of the store and beside a random forest."""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from sklearn.ensemble import RandomForestRegressor

import dxnv
from benchmarks import harness
from benchmarks.xnv_speed import floor, our_predict
from dxnv.engine.execution import constant


def our_intervals(path: Path, model: Any) -> None:
    lower, upper = model.predict_interval(dxnv.open_dataset(path)[0])
    dask.compute(lower.sum(), upper.sum())


def _forest_block(forest: Any, X: np.ndarray) -> np.ndarray:
    return forest.value.predict(X)[:, None]


def forest_predict(path: Path, forest: RandomForestRegressor) -> None:
    X = dxnv.open_dataset(path)[0]
    blocks = dask.array.map_blocks(
        _forest_block, constant(forest), X, chunks=(X.chunks[0], 1), meta=np.empty((0, 0))
    )
    blocks.sum().compute()


def fitted_models(path: Path) -> dict[str, Any]:
    X, y = dxnv.open_dataset(path)
    is_labelled = ~np.isnan(y)
    return {
        "default": dxnv.XNVRegressor(random_state=0).fit(X, y),
        "whole": dxnv.XNVRegressor(random_state=0, prune=False).fit(X, y),
        "forest": RandomForestRegressor(random_state=0).fit(
            *dask.compute(X[is_labelled], y[is_labelled])
        ),
    }


def measure(path: Path, models: dict[str, Any], repeats: int) -> dict[str, float]:
    works = {
        "One read": partial(floor, path, 0),
        "`predict`": partial(our_predict, path, models["default"]),
        "`predict_interval`": partial(our_intervals, path, models["default"]),
        "`predict`, with `prune=False`": partial(our_predict, path, models["whole"]),
        "Random forest": partial(forest_predict, path, models["forest"]),
    }
    return harness.median_seconds(works, repeats)


def one_row_seconds(model: Any, row: np.ndarray) -> float:
    return float(np.median(timeit.repeat(partial(model.predict, row), number=1, repeat=300)))


def main() -> None:
    n_rows, repeats = (100_000, 1) if harness.chosen_mode(__doc__).quick else (8_000_000, 5)
    harness.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        warm, path = (harness.write_dataset(Path(folder, str(n)), n) for n in (200_000, n_rows))
        with harness.small_workers() as peaks:
            models = fitted_models(path)
            measure(warm, models, repeats=1)  # Imports and compilation are not timed.
            times = measure(path, models, repeats)
        row = dxnv.open_dataset(path)[0][:1].compute()
    harness.print_table(
        {
            f"{n_rows:,} rows": name,
            "Time": f"{seconds:.2f} s",
            "Reads": f"{seconds / times['One read']:.2f}",
            "Faster than the forest": f"{times['Random forest'] / seconds:.1f}x",
        }
        for name, seconds in times.items()
    )
    print(f"Worker peak: {peaks['worker'] / 1e6:.0f} MB.\n")
    harness.print_table(
        {"One row": name, "Time": f"{1e3 * one_row_seconds(model, row):.2f} ms"}
        for name, model in models.items()
    )


if __name__ == "__main__":
    main()
