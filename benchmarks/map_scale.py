"""Fitting and mapping a large GeoTIFF on two 1 GB workers, beside the same values in zarr."""

import tempfile
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import rasterio
import zarr
from distributed import get_client
from rasterio.windows import Window

from benchmarks import harness

N_BANDS = 10
N_CLASSES = 5
N_PLOTS = 300
TILE_SIDE = 512
PIXEL_METRES = 10
CRS = "EPSG:32633"
TRANSFORM = rasterio.Affine(PIXEL_METRES, 0, 400_000, 0, -PIXEL_METRES, 5_100_000)
OUTPUTS = {"scene.zarr": "map.zarr", "scene.tif": "map.tif"}


def waves(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The bands (n_bands, ...) without their noise. The highest of the first few is the class."""
    slopes = np.random.default_rng(0).normal(scale=0.02, size=(N_BANDS, 2))
    return np.array([np.sin(down * rows + across * columns) for down, across in slopes])


def write_scene(folder: Path, side: int) -> None:
    """The same 16-bit bands in the same tiles, each format with its usual compression."""
    rng = np.random.default_rng(1)
    x = TRANSFORM.c + TRANSFORM.a * (np.arange(side) + 0.5)
    y = TRANSFORM.f + TRANSFORM.e * (np.arange(side) + 0.5)
    rows, columns = rng.integers(side, size=(2, N_PLOTS))
    cover = waves(rows, columns)[:N_CLASSES].argmax(axis=0)
    plots = pd.DataFrame({"x": x[columns], "y": y[rows], "cover": cover})
    plots.to_csv(folder / "plots.csv", index=False)

    group = zarr.create_group(folder / "scene.zarr")
    for name, values in ("x", x), ("y", y):
        group.create_array(name, data=values, dimension_names=[name])
    array = group.create_array(
        "image",
        shape=(N_BANDS, side, side),
        dtype="uint16",
        chunks=(N_BANDS, TILE_SIDE, TILE_SIDE),
        dimension_names=["band", "y", "x"],
    )
    grid = {"height": side, "width": side, "crs": CRS, "transform": TRANSFORM}
    tiles = {"tiled": True, "blockxsize": TILE_SIDE, "blockysize": TILE_SIDE}
    storage = {"dtype": "uint16", "compress": "deflate", "bigtiff": "yes", "num_threads": 2}
    with rasterio.open(
        folder / "scene.tif", "w", count=N_BANDS, **grid, **tiles, **storage
    ) as file:
        for top in range(0, side, TILE_SIDE):
            strip = slice(top, min(top + TILE_SIDE, side))
            clean = waves(*np.ogrid[strip, :side])
            values = (3000 + 1000 * clean + rng.integers(100, size=clean.shape)).astype("uint16")
            array[:, strip] = values
            file.write(values, window=Window.from_slices(strip, (0, side)))


def fit_and_map(scene: Path) -> dict[str, float]:
    model, out = scene.with_name("model.zarr"), scene.with_name(OUTPUTS[scene.name])
    shared = "--overwrite", "--scheduler", get_client().scheduler.address
    settings = "--labels", scene.with_name("plots.csv"), "--set", "random_state=0"
    commands = {
        "Fit": ("fit", "auto-classifier", scene, model, *settings, *shared),
        "Map": ("predict", model, scene, out, *shared),
    }
    keys = get_client().security
    tls = {"ca-file": keys.tls_ca_file}
    tls["client"] = {"cert": keys.tls_client_cert, "key": keys.tls_client_key}
    with dask.config.set({"distributed.comm.tls": dask.config.get("distributed.comm.tls") | tls}):
        return {
            name: harness.seconds(lambda words=words: harness.command(*words))
            for name, words in commands.items()
        }


def measure(scene: Path, warm: Path | None) -> dict[str, Any]:
    with harness.small_workers() as peaks:
        if warm:
            fit_and_map(warm)
        times = fit_and_map(scene)
    return (
        {"Dataset": scene.suffix, "Both": sum(times.values())}
        | {name: f"{seconds:.1f} s" for name, seconds in times.items()}
        | {f"{name.title()} peak": f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()}
    )


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sides = mode.pick(quick=[100], usual=[3000], full=[3000, 10_000])
    harness.print_machine()
    rows = []
    with tempfile.TemporaryDirectory() as warm:
        write_scene(Path(warm), 100)
        # This fills numba's cache, so that no measured peak is the compiler's.
        harness.in_fresh_process(measure, Path(warm, "scene.tif"), None)
        for side in sides:
            with tempfile.TemporaryDirectory() as folder:
                write_scene(Path(folder), side)
                found = [
                    harness.in_fresh_process(measure, Path(folder, name), Path(warm, name))
                    for name in OUTPUTS
                ]
            for one in found:
                ratio = f"{one['Both'] / found[0]['Both']:.2f}"
                rows.append({"Pixels": f"{side:,} x {side:,}"} | one | {"Both": ratio})
    harness.print_table(rows)


if __name__ == "__main__":
    main()
