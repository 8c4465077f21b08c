"""Plain facts about a store of data, for `dxnv inspect` and the other commands' results."""

from typing import Any

from dxnv.data.dataset import Dataset, count_labels
from dxnv.data.in_place import cube_store_at, open_in_place, raster_at
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.graph_store import GRAPH_STORE_KIND, GraphStore
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import CsrReader, Reader, dimensions_of
from dxnv.storage.stores import Store, kind_of

_MOST_LISTED_ARRAYS = 20
"""Keeps the summary short for a store with very many arrays, such as FaLK's store of cells."""


def store_summary(path: PathLike) -> dict[str, Any]:
    """The kind, path and main facts of any store but a model, as JSON values."""
    location = absolute(path)
    if raster := raster_at(location, ReadOptions()):
        return {"kind": "raster", "path": location, **_raster_summary(raster)}
    if not kind_of(location):
        return _summary(location, None)
    store = Store.open(location)
    with store.unchanged():
        return _summary(location, store)


def _summary(location: str, store: Store | None) -> dict[str, Any]:
    """`store` is the one at `location`, if dxnv wrote that."""
    manifest = store.manifest if store else None
    kind = manifest.kind if manifest else "dataset"
    if store and kind == "predictions":
        facts = _predictions_summary(store)
    elif kind == GRAPH_STORE_KIND:
        facts = _graphs_summary(GraphStore.open(location))
    elif store and manifest and kind != "dataset":
        facts = {"arrays": manifest.arrays[:_MOST_LISTED_ARRAYS]}
    elif cube_store := cube_store_at(location):
        kind = "cube"
        facts = _cube_summary(cube_store)
    else:
        facts = _dataset_summary(open_in_place(location))
    if store and "columns" in store.attributes:
        facts["decisions"] = dict(store.attributes["columns"])
    if manifest:
        facts["format_version"] = manifest.format_version
    return {"kind": kind, "path": location, **facts}


def _predictions_summary(store: Store) -> dict[str, Any]:
    assert store.manifest is not None
    facts = {"rows": store.array("prediction").shape[0], "arrays": store.manifest.arrays}
    if classes := store.classes("prediction"):
        facts["classes"] = classes
    return facts


def _graphs_summary(graphs: GraphStore) -> dict[str, Any]:
    arrays = graphs.arrays
    facts: dict[str, Any] = {
        "graphs": len(arrays),
        "invalid": int((~arrays.valid[:]).sum()),
        "nodes": arrays.node_labels.shape[0],
        "edge_ends": arrays.indices.shape[0],
        "edge_labels": arrays.edge_labels is not None,
    }
    return facts | _labels_summary(graphs.y)


def _dataset_summary(dataset: Dataset) -> dict[str, Any]:
    X = dataset.stored.X if dataset.stored else None
    assert X is not None
    facts: dict[str, Any] = {"rows": X.shape[0], "columns": X.shape[1], "dtype": X.dtype.name}
    if isinstance(X, CsrReader):
        facts["sparse"] = True
    else:
        facts["chunk_rows"] = X.chunk_rows
    return facts | _labels_summary(dataset.labels)


def _labels_summary(y: Reader | None) -> dict[str, Any]:
    if y is None:
        return {"labels": 0}
    facts: dict[str, Any] = {"labels": count_labels(y)}
    if y.classes:
        facts["classes"] = y.classes
    return facts


def _cube_summary(store: Store) -> dict[str, Any]:
    variables = {}
    for name, array in sorted(store.arrays().items()):
        sides = zip(dimensions_of(array) or (), array.shape, strict=False)
        variables[name] = [f"{dim}={size}" for dim, size in sides]
    return {"variables": variables}


def _raster_summary(raster: Any) -> dict[str, Any]:
    return {"grid": str(raster.map_grid), "columns": len(raster.names), "bands": raster.names}
