"""Auto's fit to labelled rows of 16 columns as they grow, from zarr on two workers of 1 GB."""

import tempfile
from pathlib import Path
from typing import Any

import dxnv
from benchmarks import harness
from dxnv.data.synthetic import Synthetic
from dxnv.storage.staging import Destination

COLUMNS, NOISE = 16, 0.1


def generated(path: Path, n_rows: int, seed: int) -> tuple[Any, Any]:
    output = Destination.claim(path, "dataset", overwrite=False)
    Synthetic("regression", n_rows, COLUMNS, None, NOISE, seed).write(output)
    return dxnv.open_dataset(path)


def measure(n_rows: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, harness.small_workers() as peaks:
        X, y = generated(Path(folder, "rows"), n_rows, seed=0)
        test = generated(Path(folder, "test"), min(n_rows, 20_000), seed=1)
        # Imports and loading compiled loops happen once in a worker's life, so are not timed.
        if n_rows > 20_000:
            dxnv.AutoRegressor(0, store=Path(folder, "warm")).fit(*test)
        model = dxnv.AutoRegressor(0, store=Path(folder, "store"))
        seconds = harness.seconds(lambda: model.fit(X, y))
        score = model.score(*test)
        size = sum(file.stat().st_size for file in model.store.rglob("*") if file.is_file())
    return {
        "Rows": f"{n_rows:,}",
        "fit": f"{seconds:.1f} s",
        "R²": f"{score:.4f}",
        "Models": f"{model.n_models_:,}",
        "Stored": f"{size / 1e6:.0f} MB",
        **{f"{name.title()} peak": f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()},
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sizes = mode.pick(quick=[2500], usual=[500_000], full=[500_000, 5_000_000])
    harness.print_machine()
    harness.print_table(harness.in_fresh_process(measure, n_rows) for n_rows in sizes)


if __name__ == "__main__":
    main()
