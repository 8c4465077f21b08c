"""The default fit, with its learned kernels: in memory, and beside scikit-learn on 1 GB workers."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import dxnv
from benchmarks import harness
from benchmarks.xnv_speed import peer_fit


def our_fit(path: Path) -> None:
    dxnv.XNVRegressor(random_state=0).fit(*dxnv.open_dataset(path))


def in_memory(name: str, kind: type, n_rows: int) -> dict[str, str]:
    X, y, *_ = harness.split(*harness.public_table(name), n_rows, seed=0)
    labelled, others = np.split(X, [harness.LABELS])
    fit = partial(kind(random_state=0).fit, labelled, y[: harness.LABELS], X_unlabeled=others)
    fit()
    seconds = harness.median_seconds({"fit": fit}, repeats=3)["fit"]
    return {"Set": name, "Rows": f"{len(X):,}", "fit": f"{seconds:.1f} s"}


def main() -> None:
    small, large = (1000, 200_000) if harness.chosen_mode(__doc__).quick else (20_000, 12_000_000)
    harness.print_machine()
    kinds = {
        "house_16H": dxnv.XNVRegressor,
        "letter": dxnv.XNVClassifier,
        "adult": dxnv.XNVClassifier,
    }
    harness.print_table(in_memory(name, kind, small) for name, kind in kinds.items())
    with tempfile.TemporaryDirectory() as folder:
        warm, path = (harness.write_dataset(Path(folder, str(n)), n) for n in (150_000, large))
        our_fit(warm)
        with harness.small_workers() as peaks:
            our_fit(warm)
            ours = harness.seconds(partial(our_fit, path))
        with harness.small_workers():
            peer_fit(warm, 200)
            peer = harness.seconds(partial(peer_fit, path, 200))
    times = {"dxnv": f"{ours:.1f} s", "Peer": f"{peer:.1f} s", "Faster": f"{peer / ours:.1f}x"}
    harness.print_table(
        [{"Rows": f"{large:,}", **times, "Worker peak": f"{peaks['worker'] / 1e6:.0f} MB"}]
    )


if __name__ == "__main__":
    main()
