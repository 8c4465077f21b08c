"""The stored schema of models: each value inside one, as JSON beside named arrays.

Only the classes in `SCHEMA` can come out of a store, so loading runs no stored code. An estimator
lists its own fitted attributes, in `_stored_keys`.
"""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dxnv._messages import UserError
from dxnv.estimators.falk.cell_store import open_cells, save_cells
from dxnv.estimators.falk.partition import Partition
from dxnv.estimators.falk.routing import Cells, LocalModels
from dxnv.estimators.xnv.anchor_graph import AnchorGraphModel, Anchors
from dxnv.formats.columns.feature_encoding import STORED_COLUMN, STORED_ENCODING
from dxnv.inference.coverage import Coverage
from dxnv.inference.drift import Drift
from dxnv.inference.imputation import Imputation
from dxnv.inference.predictors import Classification, Ensemble, Expansion, FeatureMap, Regression
from dxnv.inference.probabilities import Rescaling, Softening
from dxnv.inference.stacking import OnInputs, Stack
from dxnv.inference.uncertainty import ErrorModel, PosteriorVariance
from dxnv.numerics.kernels.bases import FourierBasis, Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import QuantileMap, Warp, WarpedLandmarks
from dxnv.numerics.solvers.additive import Additive
from dxnv.numerics.solvers.target_encoding import Inputs, TargetEncoding
from dxnv.numerics.survey.extremes import Extremes
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.survey.trace import Trace
from dxnv.storage.model_values import CSR_PARTS, decode_plain
from dxnv.storage.schema import Stored
from dxnv.storage.stores import Store
from dxnv.storage.writers import StoreWriter

SCHEMA: dict[str, Stored[Any]] = {
    # What the methods share.
    "additive": Stored(
        Additive, mean="mean", knots="knots", values="values", intercept="intercept"
    ),
    "blend": Stored(Ensemble, members="members"),
    "classification": Stored(
        Classification, expansion="expansion", classes="classes", sharpness="inverse_temperature"
    ).adding(rescaling="rescaling", softening="softening", extremes="extremes"),
    "column": STORED_COLUMN,
    "coverage": Stored(Coverage, known="known", radius="radius").adding(extremes="extremes"),
    "drift": Stored(
        Drift, column="column", last="last", horizons="horizons", added="added", growth="growth"
    ),
    "encoding": STORED_ENCODING,
    "expansion": Stored(
        Expansion,
        basis="basis",
        weights="weights",
        intercept="intercept",
        needs_float64="needs_float64",
    ),
    "extremes": Stored(Extremes, low="low", high="high", floor="floor").adding(flagged="flagged"),
    "feature_map": Stored(FeatureMap, basis="basis", mixing="mixing").adding(extremes="extremes"),
    "imputation": Stored(
        Imputation, starts="starts", effects="effects", directions="directions", overlaps="overlaps"
    ),
    "kernel": Stored(
        Kernel, name="name", gamma="gamma", degree="degree", coef0="coef0", nu="nu"
    ).adding(minmax_share="minmax_share", column_weights="column_weights"),
    "landmarks": Stored(Landmarks, scaling="scaling", kernel="kernel", points="points"),
    "regression": Stored(
        Regression, expansion="expansion", flat="flat", spread="error_model"
    ).adding(limits="limits", extremes="extremes", label_range="label_range"),
    "rescaling": Stored(Rescaling, slopes="slopes", intercepts="intercepts"),
    "scaling": Stored(Scaling, mean="mean", centre="centre", scale="scale"),
    "softening": Stored(
        Softening,
        imputation="imputation",
        prior="prior",
        empty="empty",
        usual="usual",
        onset="onset",
        power="power",
    ),
    "trace": Stored(
        Trace, numbers="numbers", kind="kind", keys="keys", reach="reach", highest="highest"
    ),
    "waves": Stored(FourierBasis, scaling="scaling", frequencies="frequencies", phases="phases"),
    "lens": Stored(Warp, mean="mean", slopes="slopes", ranks="quantiles", mixing="mixing"),
    "lens_landmarks": Stored(
        WarpedLandmarks, scaling="scaling", kernel="kernel", points="points", lens="warp"
    ),
    "novelty": Stored(PosteriorVariance, known="known", noise="noise"),
    "ranks": Stored(QuantileMap, middle="median", sharpness="inverse_spread", curves="curves"),
    "spread": Stored(
        ErrorModel,
        novelty="variance",
        floors="floors",
        factors="factors",
        scales="scales",
        sizes="conformal_scores",
    ).adding(
        local="local",
        reach="reach",
        ranks="conformal_ranks",
        imputation="imputation",
        drift="drift",
    ),
    # Auto.
    "inputs": Stored(Inputs, columns="columns", encodings="encodings"),
    "on_inputs": Stored(OnInputs, inputs="inputs", scorer="scorer"),
    "stack": Stored(Stack, members="members", slopes="slopes", intercept="intercept"),
    "target_encoding": Stored(TargetEncoding, column="column", codes="codes", effects="effects"),
    # XNV.
    "anchors": Stored(Anchors, lens="warp", points="points"),
    "spreading": Stored(AnchorGraphModel, anchors="anchors", values="values"),
    # FaLK-SVM. Its cells have their tables in `cell_store`.
    "local_models": Stored(
        LocalModels,
        scaling="scaling",
        partition="partition",
        cells="cells",
        routing="routing",
        degree="degree",
        coef0="coef0",
        n_scores="n_scores",
        n_outputs="n_outputs",
    ).adding(smoothness="smoothness", additive="additive"),
    "partition": Stored(Partition, normals="normals", levels="thresholds", children="children"),
}
"""For each type tag in a model's JSON: its class, and the attribute that each stored key holds."""

_TAGS = {stored.cls: tag for tag, stored in SCHEMA.items()}


def encode(value: Any, name: str, store: StoreWriter) -> Any:
    """JSON for `value`. Its arrays go into `store`, under names that begin with `name`."""
    if isinstance(value, np.generic):
        value = value.item()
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
        parts = {part: encode(getattr(value, part), f"{name}.{part}", store) for part in CSR_PARTS}
        return {"type": "csr", "shape": [int(size) for size in value.shape], **parts}
    if isinstance(value, Cells):
        return {"type": "cells", **save_cells(value, name, store)}
    if type(value) not in _TAGS:
        raise UserError(f"Cannot save {name}: a model cannot hold a {type(value).__name__}.")
    tag = _TAGS[type(value)]
    record = SCHEMA[tag].record(value)
    parts = {key: encode(part, f"{name}.{key}", store) for key, part in record.items()}
    return {"type": tag, **parts}


def decode(record: Any, store: Store) -> Any:
    """The value that `encode` made this JSON from, with its arrays read from `store`."""
    return decode_plain(record, store, _restore)


def _restore(tag: str, parts: dict[str, Any], store: Store) -> Any:
    if tag == "cells":
        return open_cells(store, parts)
    return SCHEMA[tag].restore(parts, f"A {tag!r} in {store.location}")
