"""Small data sets, and stores of them as other programs write them."""

from dataclasses import replace

import numpy as np
import zarr
from scipy import sparse

import dxnv
from dxnv.storage.integrity import group_attributes
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import writing

FAST = {"n_components": 20, "gamma": 0.2, "random_state": 0}


def problem(n_rows=600, n_labels=120, seed=0):
    """Rows, their true targets, and the targets with most of them hidden."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 3))
    truth = np.sin(X[:, 0]) + X[:, 1]
    return X, truth, np.where(np.arange(n_rows) % (n_rows // n_labels) == 0, truth, np.nan)


def write_group(path, X, y=None, *, classes=None, chunk_rows=100, zarr_format=3, **others):
    group = zarr.open_group(path, mode="w-", zarr_format=zarr_format)
    if sparse.issparse(X):
        csr = group.create_group("X")
        csr.attrs.update({"encoding-type": "csr_matrix", "shape": list(X.shape)})
        for name in "data", "indices", "indptr":
            csr.create_array(name, data=getattr(X, name), chunks=(chunk_rows,))
    for name, values in {"X": X, "y": y, **others}.items():
        if isinstance(values, np.ndarray):
            chunks, config = (chunk_rows, *values.shape[1:]), {"write_empty_chunks": True}
            array = group.create_array(
                name, shape=values.shape, dtype=values.dtype, chunks=chunks, config=config
            )
            array[:] = values
    if classes is not None:
        group["y"].attrs["classes"] = classes
    return path


def snapshot(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def write_dataset(path, value, names=("X", "y")):
    """Have dxnv write, or replace, a dataset of three chunks in which every number is `value`."""
    with writing(Destination.claim(path, "dataset", overwrite=True)) as store:
        for name in names:
            shape = (6, 2) if name == "X" else (6,)
            store.add(name, shape, float, 2).write(0, np.full(shape, float(value)))
    return path


def small_model(seed=0):
    X, truth, _ = problem(120)
    return dxnv.NystromRegressor(8, gamma=0.2, selection="uniform", random_state=seed).fit(X, truth)


def as_released(path):
    """Rewrite a store's manifest as dxnv 0.1.0 wrote it, with no checksums and no write id."""
    store = Store.open(str(path))
    names = [name for name in store.manifest.attributes if not name.startswith("dxnv_")]
    kept = {name: store.attributes[name] for name in names}
    manifest = replace(store.manifest, attributes=names)
    zarr.open_group(path, mode="r+").attrs.put(group_attributes(manifest, kept))
    return path
