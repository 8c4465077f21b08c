"""XNV's fit and predict on two one-thread workers, beside scikit-learn through dask."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from sklearn.kernel_approximation import Nystroem

import dxnv
from benchmarks import harness
from dxnv.engine.clusters.cluster import local_client
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.kernel_tiles import PANEL_COLUMNS, TILE_ROWS
from dxnv.numerics.matrices import aligned

GAMMA = 1 / (2 * harness.COLUMNS)


def _products(X: np.ndarray, views: list[Nystroem]) -> np.ndarray:
    Z = np.hstack([view.transform(X) for view in views])
    assert Z.dtype == np.float32
    return (Z.T @ Z)[None]


def _peer_views(X: da.Array, n_components: int, count: int) -> list[Nystroem]:
    """The peer draws its landmarks from the first chunk, which spares it a pass."""
    head = X.blocks[0].compute()
    return [
        Nystroem(gamma=GAMMA, n_components=n_components, random_state=seed).fit(head)
        for seed in range(count)
    ]


def peer_fit(path: Path, n_components: int) -> None:
    X, width = da.from_zarr(zarr.open_array(path / "X", mode="r")), 2 * n_components
    views = dask.delayed(_peer_views(X, n_components, 2), traverse=False)
    meta = np.empty((0, 0, 0), np.float32)
    products = da.map_blocks(_products, X, views, new_axis=2, chunks=(1, width, width), meta=meta)
    products.sum(axis=0).compute()


def _linear(X: np.ndarray, view: Nystroem) -> np.ndarray:
    return view.transform(X) @ np.ones(view.n_components, np.float32)


def peer_predict(path: Path, view: Nystroem) -> None:
    X, shared = da.from_zarr(zarr.open_array(path / "X", mode="r")), dask.delayed(view)
    da.map_blocks(_linear, X, shared, drop_axis=1, meta=np.empty(0, np.float32)).sum().compute()


def our_fit(path: Path, n_components: int, *, both_views: bool = True) -> Any:
    model = dxnv.XNVRegressor(n_components, "rbf", GAMMA, selection="uniform", random_state=0)
    return model.set_params(average_views=both_views).fit(*dxnv.open_dataset(path))


def our_predict(path: Path, model: Any) -> None:
    model.predict(dxnv.open_dataset(path)[0]).sum().compute()


@compiled
def _tile_products(X: np.ndarray, panels: np.ndarray, tile: np.ndarray) -> None:
    for top in range(0, len(X) - TILE_ROWS + 1, TILE_ROWS):
        for at in range(len(panels)):
            np.dot(X[top : top + TILE_ROWS], panels[at], tile)


def _multiply(X: np.ndarray, width: int) -> np.ndarray:
    """The products alone, in tiles of the shape that BLAS multiplies fastest."""
    if width:
        columns = max(size for size in range(8, PANEL_COLUMNS + 1, 8) if width % size == 0)
        panels = aligned((width // columns, X.shape[1], columns), np.float32)
        panels[:] = 1
        _tile_products(X, panels, aligned((TILE_ROWS, columns), np.float32))
    return np.zeros((1, 1))


def floor(path: Path, width: int) -> None:
    """One read of the rows; with a `width`, also their product with that many landmarks."""
    X = dxnv.open_dataset(path)[0]
    X.map_blocks(_multiply, width, chunks=(1, 1), meta=np.empty((0, 0))).compute()


def measure(path: Path, n_components: int, repeats: int) -> dict[str, float]:
    X = da.from_zarr(zarr.open_array(path / "X", mode="r"))
    model, view = our_fit(path, n_components), _peer_views(X, n_components, 1)[0]
    works = {
        "fit": partial(our_fit, path, n_components),
        "peer fit": partial(peer_fit, path, n_components),
        "read": partial(floor, path, 0),
        "read and GEMM": partial(floor, path, 2 * n_components),
        "predict": partial(our_predict, path, model),
        "predict one": partial(our_predict, path, our_fit(path, n_components, both_views=False)),
        "peer predict": partial(peer_predict, path, view),
    }
    return harness.median_seconds(works, repeats)


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sizes = mode.pick(
        quick={20: 100_000},
        usual={200: 2_000_000, 1000: 400_000},
        full={200: 12_000_000, 1000: 2_000_000},
    )
    harness.print_machine()
    fits, predictions = [], []
    with tempfile.TemporaryDirectory() as folder, local_client(workers=2):
        # Imports and compilation happen once in a worker's life, so they are not timed.
        measure(harness.write_dataset(Path(folder, "warm"), 400_000), 20, repeats=1)
        for n_components, n_rows in sizes.items():
            path = harness.write_dataset(Path(folder, str(n_components)), n_rows)
            times = measure(path, n_components, repeats=1 if mode.quick else 3)
            case = {"M": n_components, "Rows": f"{n_rows:,}"}
            least = times["read and GEMM"]
            fits.append(
                case
                | _versus(times["fit"], times["peer fit"])
                | {"One read": f"{times['read']:.2f} s", "Floor": f"{least:.2f} s"}
                | {"Over the floor": f"{times['fit'] / least:.2f}x"}
            )
            peer = times["peer predict"]
            both = f"{times['predict']:.2f} s, {peer / times['predict']:.1f}x"
            predictions.append(case | _versus(times["predict one"], peer) | {"Both views": both})
    print("fit\n")
    harness.print_table(fits)
    print("predict\n")
    harness.print_table(predictions)


def _versus(ours: float, peer: float) -> dict[str, str]:
    return {"dxnv": f"{ours:.2f} s", "Peer": f"{peer:.2f} s", "Faster": f"{peer / ours:.1f}x"}


if __name__ == "__main__":
    main()
