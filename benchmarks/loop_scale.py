"""The time and memory of suggestions, shortlists and estimates, beside one pass of predictions."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dxnv
from benchmarks import harness


def measure(path: Path) -> dict[str, Any]:
    X, y = dxnv.open_dataset(path)
    with harness.small_workers() as peaks:
        model = dxnv.AutoRegressor(random_state=0).fit(X, y)
        write_top = partial(dxnv.predict, model, dxnv.read(path), path.with_name("top.csv"))
        works = {
            "Predict": lambda: model.predict(X).sum().compute(),
            "First batch": partial(dxnv.suggest, X, 100, random_state=0),
            "Next batch": partial(model.suggest, X, 100, y=y),
            "Hits": partial(model.suggest, X, 1000, y=y, goal="max"),
            "Top 1,000": partial(write_top, novelty=True, top=1000, overwrite=True),
            "Novelty": lambda: model.novelty(X).sum().compute(),
            "Estimate": partial(dxnv.estimate, model, X, y),
        }
        times = harness.median_seconds(works, repeats=3 if len(X) > harness.CHUNK_ROWS else 1)
    return (
        {"Rows": f"{len(X):,}"}
        | {name: f"{seconds:.1f} s" for name, seconds in times.items()}
        | {f"{name.title()} peak": f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()}
    )


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    rows = []
    n_labels = 20 if mode.quick else harness.LABELS
    for n_rows in mode.pick(quick=[2000], usual=[2_000_000], full=[2_000_000, 20_000_000]):
        with tempfile.TemporaryDirectory() as folder:
            path = harness.write_dataset(Path(folder, "rows.zarr"), n_rows, n_labels)
            rows.append(harness.in_fresh_process(measure, path))
    harness.print_table(rows)


if __name__ == "__main__":
    main()
