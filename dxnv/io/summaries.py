"""Plain facts about a store, for `dxnv inspect` and the other commands' results."""

from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dxnv.engine.arrays import block_rows
from dxnv.formats.cubes.cube import dimensions_of, is_cube
from dxnv.io.models import load
from dxnv.io.predictions import class_names
from dxnv.storage.graph_store import KIND, GraphStore
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import CsrReader, Reader
from dxnv.storage.stores import Dataset, Store, is_group, kind_of

_FITTED_FACTS = {
    "rows": "n_samples_seen_",
    "columns": "n_features_in_",
    "features": "n_features_out_",
    "labels": "n_labeled_",
    "imputed": "n_imputed_",
    "kernel": "kernel_",
    "selection": "selection_",
    "gamma": "gamma_",
    "gamma_factor": "gamma_factor_",
    "C": "C_",
    "local_models": "n_models_",
    "cells": "n_cells_",
    "alpha": "alpha_",
    "canonical_weight": "canonical_weight_",
}


def store_summary(path: PathLike) -> dict[str, Any]:
    location = absolute(path)
    store = Store.open(location) if kind_of(location) else None
    manifest = store.manifest if store else None
    kind = manifest.kind if manifest else "dataset"
    if kind == "model":
        model = load(location)
        facts = model_summary(model) | {"parameters": _parameters(model)}
    elif store and kind == "predictions":
        facts = _predictions_summary(store)
    elif kind == KIND:
        facts = _graphs_summary(GraphStore.open(location))
    elif store and manifest and kind != "dataset":
        facts = {"arrays": manifest.arrays[:20]}
    elif is_group(location) and is_cube(group := Store.open(location)):
        kind, facts = "cube", _cube_summary(group)
    else:
        facts = _dataset_summary(Dataset.open(location))
    if store and "columns" in store.attributes:
        facts["decisions"] = dict(store.attributes["columns"])
    versions = {"format_version": manifest.format_version} if manifest else {}
    return {"kind": kind, "path": location, **facts, **versions}


def model_summary(model: Any) -> dict[str, Any]:
    if isinstance(model, Pipeline):
        steps = {name: model_summary(step) for name, step in model.steps if hasattr(step, "fit")}
        return {"class": "Pipeline", "steps": steps}
    facts: dict[str, Any] = {"class": type(model).__name__}
    facts |= {key: getattr(model, name, None) for key, name in _FITTED_FACTS.items()}
    if len(weights := getattr(model, "member_weights_", {})) > 1:
        facts["members"] = weights
    classes = {"classes": class_names(model.classes_)} if is_classifier(model) else {}
    return {key: value for key, value in facts.items() if value is not None} | classes


def _parameters(model: Any) -> dict[str, Any]:
    return {name: value for name, value in model.get_params().items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | dict | None)


def _predictions_summary(store: Store) -> dict[str, Any]:
    assert store.manifest is not None
    facts = {"rows": store.array("prediction").shape[0], "arrays": store.manifest.arrays}
    return facts | ({"classes": classes} if (classes := store.classes("prediction")) else {})


def _graphs_summary(graphs: GraphStore) -> dict[str, Any]:
    arrays, y = graphs.arrays, graphs.y
    facts = {
        "graphs": len(arrays),
        "invalid": int((~arrays.valid[:]).sum()),
        "nodes": arrays.node_labels.shape[0],
        "edge_ends": arrays.indices.shape[0],
        "edge_labels": arrays.edge_labels is not None,
        "labels": 0 if y is None else _count_labels(y),
    }
    return facts | ({"classes": classes} if y and (classes := graphs.store.classes("y")) else {})


def _dataset_summary(dataset: Dataset) -> dict[str, Any]:
    X, y = dataset.X, dataset.y
    facts: dict[str, Any] = {"rows": X.shape[0], "columns": X.shape[1], "dtype": X.dtype.name}
    facts |= {"sparse": True} if isinstance(X, CsrReader) else {"chunk_rows": X.chunk_rows}
    facts["labels"] = 0 if y is None else _count_labels(y)
    if y is not None and dataset.store and (classes := dataset.store.classes("y")):
        facts["classes"] = classes
    return facts


def _cube_summary(store: Store) -> dict[str, Any]:
    arrays = dict(sorted(store.group.arrays()))
    sides = {
        name: zip(dimensions_of(one) or (), one.shape, strict=False) for name, one in arrays.items()
    }
    return {
        "variables": {name: [f"{dim}={size}" for dim, size in some] for name, some in sides.items()}
    }


def _count_labels(y: Reader) -> int:
    step = max(block_rows(y.shape[0], y.row_bytes) // y.chunk_rows, 1) * y.chunk_rows
    count = 0
    for top in range(0, y.shape[0], step):
        values = y[top : top + step]
        missing = pd.isna(values) | (values == "" if values.dtype.kind == "O" else False)
        count += int((~missing.reshape(len(values), -1).all(axis=1)).sum())
    return count
