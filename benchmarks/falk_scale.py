"""FaLK's default fit to two spirals as rows grow, on workers of 1 GB."""

import tempfile
from pathlib import Path
from typing import Any

import dxnv
from benchmarks import harness
from dxnv.data.synthetic import Synthetic
from dxnv.storage.staging import Destination

# Rows, columns and workers. Columns after the second are noise.
CASES = [(3_000_000, 2, 1), (3_000_000, 2, 2), (1_000_000, 8, 1), (1_000_000, 8, 2)]
LARGE_CASES = [(30_000_000, 2, 2), (10_000_000, 8, 2)]


def spirals(path: Path, n_rows: int, n_columns: int, seed: int) -> tuple[Any, Any]:
    output = Destination.claim(path, "dataset", overwrite=False)
    Synthetic("spirals", n_rows, n_columns, None, 0.2, seed).write(output)
    return dxnv.open_dataset(path)


def measure(n_rows: int, n_columns: int, workers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, harness.small_workers(workers) as peaks:
        X, y = spirals(Path(folder, "rows"), n_rows, n_columns, seed=0)
        test = spirals(Path(folder, "test"), 100_000, n_columns, seed=1)
        model = dxnv.FaLKClassifier(store=Path(folder, "store"), random_state=0)
        # Imports and loading compiled loops happen once in a worker's life, so are not timed.
        dxnv.FaLKClassifier(cell_size=20_000, store=Path(folder, "warm")).fit(*test)
        seconds = harness.seconds(lambda: model.fit(X, y))
        accuracy = model.score(*test)
        size = sum(file.stat().st_size for file in model.store.rglob("*") if file.is_file())
    return {
        "Rows": f"{n_rows:,}",
        "Columns": n_columns,
        "Workers": workers,
        "fit": f"{seconds:.1f} s",
        "Accuracy": f"{accuracy:.2%}",
        "Models": f"{model.n_models_:,}",
        "Stored": f"{size / 1e6:.0f} MB",
        **{f"{name.title()} peak": f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()},
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    # This fills numba's cache, so that no measured peak is the compiler's.
    first = harness.in_fresh_process(measure, 100_000, 2, 1)
    cases = CASES + LARGE_CASES if mode.full else CASES
    harness.print_table(
        [first] if mode.quick else (harness.in_fresh_process(measure, *case) for case in cases)
    )


if __name__ == "__main__":
    main()
