"""The values inside a model, as JSON beside named arrays.

The type names below, and the field names of their classes, are part of the stored format. Only
these classes can come out of a store, so loading runs no stored code.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from dxnv.estimators.falk.cell_store import open_cells, save_cells
from dxnv.estimators.falk.partition import Partition
from dxnv.estimators.falk.routing import Cells, LocalModels
from dxnv.estimators.xnv.anchor_graph import AnchorGraphModel, Anchors
from dxnv.estimators.xnv.uncertainty import ErrorModel, PosteriorVariance
from dxnv.estimators.xnv.warping import QuantileMap, Warp, WarpedLandmarks
from dxnv.formats.columns.feature_encoding import Column, Encoding
from dxnv.numerics.bases import FourierBasis, Landmarks
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.predictors import Classification, Ensemble, Expansion, FeatureMap, Regression
from dxnv.numerics.scaling import Scaling
from dxnv.storage.readers import ArrayReader
from dxnv.storage.stores import Store
from dxnv.storage.writers import StoreWriter

_TYPES: dict[str, Any] = {
    "anchors": Anchors,
    "blend": Ensemble,
    "classification": Classification,
    "column": Column,
    "encoding": Encoding,
    "expansion": Expansion,
    "feature_map": FeatureMap,
    "kernel": Kernel,
    "landmarks": Landmarks,
    "lens": Warp,
    "lens_landmarks": WarpedLandmarks,
    "local_models": LocalModels,
    "novelty": PosteriorVariance,
    "partition": Partition,
    "ranks": QuantileMap,
    "regression": Regression,
    "scaling": Scaling,
    "spread": ErrorModel,
    "spreading": AnchorGraphModel,
    "waves": FourierBasis,
}
_TYPE_NAMES = {cls: name for name, cls in _TYPES.items()}
_CSR_PARTS = ("data", "indices", "indptr")


def encode(value: Any, name: str, store: StoreWriter) -> Any:
    """JSON for `value`. Its arrays go into `store`, under names that begin with `name`."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [encode(item, f"{name}.{at}", store) for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {"type": "dict", "items": encode(list(value.items()), name, store)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"type": "text", "values": value.tolist(), "objects": value.dtype.kind == "O"}
    if isinstance(value, np.ndarray):
        store.put(name, value)
        return {"type": "array", "name": name}
    if sparse.issparse(value):
        value = sparse.csr_array(value)
        parts = {part: encode(getattr(value, part), f"{name}.{part}", store) for part in _CSR_PARTS}
        return {"type": "csr", "shape": [int(size) for size in value.shape], **parts}
    if isinstance(value, Cells):
        return {"type": "cells", **save_cells(value, name, store)}
    if type(value) not in _TYPE_NAMES:
        raise ValueError(f"Cannot save {name}: a model cannot hold a {type(value).__name__}.")
    parts = {
        field.name: encode(getattr(value, field.name), f"{name}.{field.name}", store)
        for field in fields(value)
    }
    return {"type": _TYPE_NAMES[type(value)], **parts}


def decode(record: Any, store: Store) -> Any:
    if isinstance(record, list):
        return [decode(item, store) for item in record]
    if not isinstance(record, dict):
        return record
    parts = {name: decode(part, store) for name, part in record.items() if name != "type"}
    match record["type"]:
        case "float":
            return float(parts["value"])
        case "dict":
            return dict(parts["items"])
        case "text":
            return np.array(parts["values"], dtype=object if parts["objects"] else str)
        case "array":
            return ArrayReader(store.array(parts["name"]))[:]
        case "cells":
            return open_cells(store.location, **parts)
        case "csr":
            arrays = tuple(parts[part] for part in _CSR_PARTS)
            matrix = sparse.csr_array(arrays, shape=tuple(parts["shape"]))
            matrix.check_format(full_check=True)
            return matrix
    return _TYPES[record["type"]](**parts)
