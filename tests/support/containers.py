"""One small table, saved in every kind of source that dxnv reads."""

import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from rasterio import Affine
from scipy import sparse

import dxnv
from dxnv.numerics.matrices import as_dense
from tests.support.scenes import write_raster

BESIDE = ["y", "key", "site"]
"""The columns that are not features."""


def _features(table):
    return table.drop(columns=BESIDE, errors="ignore")


def _arrays(table):
    beside = {name: table[name].to_numpy() for name in BESIDE if name in table}
    return {"X": _features(table).to_numpy(), **beside}


def _csv(table, path):
    table.to_csv(path, index=False)


def _parquet(table, path):
    table.to_parquet(path)


def _workbook(table, path):
    table.to_excel(path, index=False)


def _npz(table, path):
    np.savez(path, **_arrays(table))


def _libsvm(table, path):
    rows = zip(table["y"], _features(table).to_numpy().tolist(), strict=True)
    pairs = ((y, (f"{at}:{value!r}" for at, value in enumerate(row, 1))) for y, row in rows)
    Path(path).write_text("".join(f"{y} {' '.join(row)}\n" for y, row in pairs))


def _zarr(table, path):
    group = zarr.create_group(path)
    for name, values in _arrays(table).items():
        group.create_array(name, data=values, config={"write_empty_chunks": True})


def _import(file, path):
    with dxnv.read(file, target="y", id="key", groups="site") as data:
        data.save(path)


def _imported(table, path):
    _parquet(table, file := f"{path}.parquet")
    _import(file, path)


def _anndata(table, path, form=np.asarray):
    obs = table[[name for name in BESIDE if name in table]].rename(index=lambda at: f"cell{at}")
    var = pd.DataFrame(index=list(_features(table)))
    with warnings.catch_warnings(action="ignore"):
        anndata.AnnData(form(_features(table).to_numpy()), obs, var).write_zarr(path)


def _sparse_anndata(table, path):
    _anndata(table, path, sparse.csr_matrix)


def _cube(table, path):
    variables = {name: (("north", "east"), table[name].to_numpy().reshape(-1, 2)) for name in table}
    cube = xr.Dataset(variables).drop_vars(["key", "site"], errors="ignore")
    cube.to_zarr(path, consolidated=False, write_empty_chunks=True)


def _bands(table, path):
    image = _features(table).to_numpy().reshape(-1, 2, _features(table).shape[1])
    variables = {
        "image": (("north", "east", "band"), image),
        "y": (("north", "east"), table["y"].to_numpy().reshape(-1, 2)),
    }
    bands = {"band": np.array(list(_features(table)), object)}
    xr.Dataset(variables, bands).to_zarr(path, consolidated=False, write_empty_chunks=True)


def _geotiff(table, path):
    """Its pixels' centres are at whole numbers, as the cubes' are."""
    columns = table.drop(columns=["key", "site"], errors="ignore")
    values = columns.to_numpy().T.reshape(columns.shape[1], -1, 2)
    write_raster(path, values, list(columns), transform=Affine(1, 0, -0.5, 0, 1, -0.5))


def _with_smiles(table):
    return table.assign(smiles=["C" * (1 + at % 7) + "O" for at in range(len(table))])


def _molecules(table, path):
    _csv(_with_smiles(table), path)


def _smi(table, path):
    _with_smiles(table)[["smiles", *table]].to_csv(path, sep="\t", index=False)


def _graph_store(table, path):
    _molecules(table[BESIDE], file := f"{path}.csv")
    _import(file, path)


def _tudataset(table, path):
    Path(path).mkdir()
    parts = {"A": ["1, 1"], "graph_indicator": range(1, len(table) + 1), "graph_labels": table["y"]}
    for part, lines in parts.items():
        Path(path, f"T_{part}.txt").write_text("".join(f"{line}\n" for line in lines))


def _edges(table, path):
    Path(path).write_text("# A graph\n1 2\n2 3\n")


CONTAINERS = {
    "table.csv": _csv,
    "table.parquet": _parquet,
    "table.xlsx": _workbook,
    "arrays.npz": _npz,
    "rows.svm": _libsvm,
    "dataset.zarr": _zarr,
    "imported.zarr": _imported,
    "anndata.zarr": _anndata,
    "sparse-anndata.zarr": _sparse_anndata,
    "cube.zarr": _cube,
    "bands.zarr": _bands,
    "scene.tif": _geotiff,
    "molecules.csv": _molecules,
    "molecules.smi": _smi,
    "graphs.zarr": _graph_store,
    "tudataset": _tudataset,
    "edges.txt": _edges,
}
"""By the name that it is saved under: the function that saves a table."""


def read(path, unlabelled=None, like=None, **options):
    """What is read from `path`, in memory. With `unlabelled`, a list of both sets."""
    with dxnv.read(path, like=like, unlabeled=unlabelled, **options) as data:
        found = [_in_memory(one) for one in (data, data.unlabelled) if one]
    return found if unlabelled else found[0]


def _in_memory(source):
    readers = {"y": source.labels, "id": source.ids, "groups": source.groups} | source.kept
    found = {name: reader[:] if reader else None for name, reader in readers.items()}
    is_graphs = isinstance(source.X, dxnv.Graphs)
    found["X"] = source.X._arrays.offsets[:] if is_graphs else as_dense(source.X.compute())
    return found | {"names": source.encoding.names if source.encoding else None}
