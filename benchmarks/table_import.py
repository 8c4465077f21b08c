"""Importing a 5 GB CSV, beside the time that pyarrow takes only to read it."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import harness
from dxnv.data.importing import Files
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.locations import remove
from dxnv.storage.staging import Destination

NUMBERS, PART_ROWS, DISTINCT_PARTS = 20, 100_000, 20
TOWNS = np.array(["Accra", "Bergen", "Cusco", "Delhi", "Essen", "Fez", "Graz", "Hanoi"])


def write_csv(path: Path, n_bytes: float, *, mixed: bool) -> None:
    """Twenty measurements and a target that is mostly blank; if `mixed`, an id and a town too."""
    rng, parts = np.random.default_rng(0), []
    for number in range(min(DISTINCT_PARTS, int(n_bytes // 2e7) + 1)):
        columns = {f"x{at}": rng.normal(size=PART_ROWS).round(6) for at in range(NUMBERS)}
        columns["y"] = np.ma.masked_array(columns["x0"], rng.random(PART_ROWS) > 0.01)
        if mixed:
            columns |= {
                "id": np.arange(PART_ROWS) + number * PART_ROWS,
                "town": rng.choice(TOWNS, PART_ROWS),
            }
        pa.csv.write_csv(pa.table(columns), text := pa.BufferOutputStream())
        header, _, body = text.getvalue().to_pybytes().partition(b"\n")
        parts.append(body)
    with path.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < n_bytes:
            file.write(parts[rng.integers(len(parts))])


def ours(path: Path, *, mixed: bool) -> None:
    files = Files.find([str(path)], ReadOptions(target=["y"], id="id" if mixed else None))
    files.write(Destination.claim(f"{path}.zarr", "dataset", overwrite=False))


def whole(path: Path) -> None:
    pa.csv.read_csv(path)


def timed(work: Any, warm: Path, path: Path) -> tuple[float, int]:
    work(warm)
    seconds = harness.seconds(partial(work, path))
    for one in warm, path:
        remove(f"{one}.zarr")
    return seconds, harness.peak_bytes()


def main() -> None:
    n_bytes = harness.chosen_mode(__doc__).pick(quick=1e7, usual=1e9, full=5e9)
    harness.print_machine()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        warm, path = Path(folder, "warm.csv"), Path(folder, "large.csv")
        for mixed in False, True:
            write_csv(warm, 1e6, mixed=mixed)
            write_csv(path, n_bytes, mixed=mixed)
            works = {"dxnv": partial(ours, mixed=mixed), "read_csv": whole}
            found = {
                name: harness.in_fresh_process(timed, work, warm, path)
                for name, work in works.items()
            }
            peer = found["read_csv"][0]
            rows.append(
                {"Columns": "Numbers, an id and quoted text" if mixed else "Numbers"}
                | {
                    name: f"{seconds:.1f} s, {peak / 1e6:,.0f} MB"
                    for name, (seconds, peak) in found.items()
                }
                | {"Ratio": f"{found['dxnv'][0] / peer:.2f}x"}
            )
    harness.print_table(rows)


if __name__ == "__main__":
    main()
