"""A submitted XNV pipeline on a store larger than memory, and on one worker against two."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil
from distributed import get_client

import dxnv
from benchmarks import harness
from dxnv.data.synthetic import Synthetic
from dxnv.storage.staging import Destination

COLUMNS = 64
TINY = {"n_components": 10, "kernel": "rbf"}


def generate(path: Path, n_rows: int, n_labels: int = harness.LABELS) -> Path:
    data = Synthetic("regression", n_rows, COLUMNS, n_labels)
    data.write(Destination.claim(path, "dataset", overwrite=False))
    return path


def submitted(model: dict[str, Any], path: Path) -> dict[str, float]:
    output = path.with_suffix(".run")
    run = dxnv.submit({"output": output, "data": {"path": path}, "model": model}, get_client())
    status = run.wait().status
    assert status["state"] == "done", status
    shutil.rmtree(output)
    return {name: stage["seconds"] for name, stage in status["stages"].items()}


def measure(model: dict[str, Any], warm: Path, path: Path, n_workers: int) -> dict[str, float]:
    with harness.small_workers(n_workers) as peaks:
        submitted(model, warm)
        times = submitted(model, path)
    return times | peaks


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    row_bytes = 4 * COLUMNS
    most = max(32 * 10**9, int(1.25 * psutil.virtual_memory().total)) // row_bytes
    cases = {120_000: (2,)} if mode.quick else {4_000_000: (1, 2)}
    if mode.full:
        cases[most] = (2,)
    model = {"method": "xnv-regressor", "random_state": 0} | (TINY if mode.quick else {})
    large = max(cases)
    harness.print_machine()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.2 * large * row_bytes:
            sys.exit(f"{folder} needs {1.2 * large * row_bytes / 1e9:.0f} GB. Set TMPDIR.")
        warm = generate(Path(folder, "warm"), 110_000, 30)
        # This fills numba's cache, so that no measured peak is the compiler's.
        dxnv.run({"output": f"{warm}.first", "data": {"path": warm}, "model": model})
        for n_rows, counts in cases.items():
            path = generate(Path(folder, str(n_rows)), n_rows)
            size = sum(file.stat().st_size for file in path.rglob("*"))
            for n_workers in counts:
                print(f"{n_rows:,} rows on {n_workers}", file=sys.stderr)
                result = harness.in_fresh_process(measure, model, warm, path, n_workers)
                rows.append(
                    {"Rows": f"{n_rows:,}", "Stored": f"{size / 1e9:.1f} GB", "Workers": n_workers}
                    | {name: f"{result[name]:.1f} s" for name in ("fit", "evaluate", "predict")}
                    | {"Worker peak": f"{result['worker'] / 1e6:.0f} MB"}
                )
    harness.print_table(rows)


if __name__ == "__main__":
    main()
