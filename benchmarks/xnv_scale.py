"""Time and peak memory of a default fit and predict as rows grow, on two workers of 1 GB."""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import zarr

import dxnv
from benchmarks import harness
from dxnv.engine.cluster import local_client
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.storage.outputs import Output


def peak_bytes() -> int:
    """Linux's `ru_maxrss` would include the peak of the process that started this one."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)


def job(path: Path) -> dict[str, float]:
    source, model = Source.open(path), dxnv.XNVRegressor(random_state=0)
    output = Output.claim(f"{path}-predictions", "predictions", overwrite=True)
    fit = harness.seconds(lambda: model.fit(source.X, source.y))
    predict = harness.seconds(lambda: jobs.predict(model, source, output, probability=False))
    assert zarr.open_array(f"{output.location}/prediction", mode="r").shape == source.y.shape
    return {"fit": fit, "predict": predict}


def measure(warm: Path, path: Path) -> dict[str, float]:
    with local_client(workers=2, memory_limit="1GB") as client:
        workers = set(client.nthreads())
        job(warm)
        times = job(path)
        peaks = client.run(peak_bytes)
        assert set(peaks) == workers, "A worker was restarted."
    return times | {"worker": max(peaks.values()), "client": peak_bytes()}


def in_fresh_process(warm: Path, path: Path) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, warm, path).result()


def main() -> None:
    quick = harness.is_quick(__doc__)
    sizes = (120_000, 240_000) if quick else (4_000_000, 40_000_000)
    harness.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        warm = harness.write_dataset(Path(folder, "warm"), 110_000)
        # This fills numba's cache, so that no measured peak is the compiler's.
        job(warm)
        small, large = (
            in_fresh_process(warm, harness.write_dataset(Path(folder, str(size)), size))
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
