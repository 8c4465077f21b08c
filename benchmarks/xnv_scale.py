"""Time and peak memory of a default fit and predict as rows grow, on two workers of 1 GB."""

import tempfile
from pathlib import Path

import zarr

import dxnv
from benchmarks import harness
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.storage.outputs import Output


def job(path: Path) -> dict[str, float]:
    source, model = Source.open(path), dxnv.XNVRegressor(random_state=0)
    output = Output.claim(f"{path}-predictions", "predictions", overwrite=True)
    fit = harness.seconds(lambda: model.fit(source.X, source.y))
    predict = harness.seconds(lambda: jobs.predict(model, source, output))
    assert zarr.open_array(f"{output.location}/prediction", mode="r").shape == source.y.shape
    return {"fit": fit, "predict": predict}


def measure(warm: Path, path: Path) -> dict[str, float]:
    with harness.small_workers() as peaks:
        job(warm)
        times = job(path)
    return times | peaks


def main() -> None:
    quick = harness.is_quick(__doc__)
    sizes = (120_000, 240_000) if quick else (4_000_000, 40_000_000)
    harness.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        warm = harness.write_dataset(Path(folder, "warm"), 110_000)
        # This fills numba's cache, so that no measured peak is the compiler's.
        job(warm)
        small, large = (
            harness.in_fresh_process(
                measure, warm, harness.write_dataset(Path(folder, str(size)), size)
            )
            for size in sizes
        )
    titles = {"fit": "fit", "predict": "predict", "worker": "Worker peak", "client": "Client peak"}

    def cell(key: str, value: float) -> str:
        return f"{value:.1f} s" if key in ("fit", "predict") else f"{value / 1e6:.0f} MB"

    rows = [
        {"Rows": f"{size:,}", **{title: cell(key, result[key]) for key, title in titles.items()}}
        for size, result in zip(sizes, (small, large), strict=True)
    ]
    growth = {title: f"{large[key] / small[key]:.2f}x" for key, title in titles.items()}
    harness.print_table([*rows, {"Rows": f"{sizes[1] / sizes[0]:g}x", **growth}])


if __name__ == "__main__":
    main()
