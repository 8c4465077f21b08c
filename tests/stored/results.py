"""What is asked of each store in an archive. A later version must give the same answers."""

import json
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

import dxnv

RUN = "memory://stored/run"
"""A run records its place, so it is written and opened at one that every machine has."""


def probes(folder):
    """New rows of each kind that the models take."""
    table = pd.read_csv(folder / "probe.csv")
    rows = table[["a", "b", "c"]].to_numpy()
    return {
        "rows": rows,
        "counts": sparse.csr_array(np.floor(np.abs(3 * np.nan_to_num(rows)))),
        "table": table,
        "graphs": dxnv.read_graphs(folder / "graphs.zarr"),
    }


def _of_model(model, X):
    names = "predict", "predict_proba", "predict_interval", "transform"
    if getattr(getattr(model, "predictor_", None), "error_model", True) is None:
        names = ("predict",)  # Before format 3, only XNV had intervals.
    found = {name: getattr(model, name)(X) for name in names if hasattr(model, name)}
    fitted = getattr(model, "fitted_", None)
    if fitted and fitted.novelty:  # Format 3 added it. Before, only XNV could suggest.
        found["novelty"] = model.novelty(X)
    if fitted and (fitted.novelty or fitted.variance):
        found["suggest"] = model.suggest(X, 3)
    return found


def _of_run(path):
    fs = fsspec.filesystem("memory")
    fs.put(str(path), RUN, recursive=True)
    try:
        before = fs.cat(RUN, recursive=True, on_error="omit")
        run = dxnv.run(json.loads(Path(path, "run.json").read_text())["pipeline"])
        return {
            "kept": before == fs.cat(RUN, recursive=True, on_error="omit"),
            "state": run.state,
            "r2": run.metrics["r2"],
            "predictions": zarr.open_array(path / "predictions.zarr/prediction", mode="r")[:20],
            "predict": dxnv.load(f"{RUN}/model.zarr").predict(np.eye(3)),
        }
    finally:
        fs.rm(RUN, recursive=True)


def results_of(folder, name):
    """A model's name starts with the kind of rows that it takes."""
    path, kind = folder / name, name.partition("-")[0].removesuffix(".zarr")
    if kind == "run":
        found = _of_run(path)
    elif kind == "dataset":
        X, y = dxnv.open_dataset(path)
        found = {"X": X, "y": y}
        if name == "dataset-kept.zarr":
            found["kept"] = dxnv.read(path, keep="soil").kept["soil"][:]
    elif name == "graphs.zarr":
        graphs = dxnv.read_graphs(path)
        kernel = dxnv.wl_kernel(graphs[:8], edge_labels=True)
        labels = dxnv.WeisfeilerLehman().node_labels(graphs[:2]).astype(str)
        found = {"kernel": kernel, "labels": labels, "target": graphs.target, "valid": graphs.valid}
    else:
        found = _of_model(dxnv.load(path), probes(folder)[kind])
    return {key: _plain(value) for key, value in found.items()}


def _plain(value):
    (value,) = dask.compute(value)
    return np.asarray(value.toarray() if sparse.issparse(value) else value).tolist()
