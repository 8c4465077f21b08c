"""Plain facts about a model. Those of a stored one are read without importing its estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dxnv.numerics.spellings import class_names
from dxnv.storage.model_values import decode_plain, is_current_learner, read_array
from dxnv.storage.stores import Store

_FITTED_FACTS = {
    "method": "method_",
    "rows": "n_samples_seen_",
    "columns": "n_features_in_",
    "features": "n_features_out_",
    "labels": "n_labeled_",
    "groups": "groups_",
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
"""For each key of a model's summary, the fitted attribute that it shows if the model has it."""
_ATTRIBUTES = (*_FITTED_FACTS.values(), "member_weights_", "classes_")


def model_summary(model: Any) -> dict[str, Any]:
    """A model's class, sizes and chosen settings. A `Pipeline` gives those of each step."""
    if hasattr(model, "steps"):
        steps = {name: model_summary(step) for name, step in model.steps if hasattr(step, "fit")}
        return {"class": "Pipeline", "steps": steps}
    facts = _facts(type(model).__name__, {name: getattr(model, name, None) for name in _ATTRIBUTES})
    if "classes" in facts and (sizes := model.fitted_.class_sizes) is not None:
        facts["class_counts"] = dict(zip(facts["classes"], sizes.tolist(), strict=True))
    return facts


def stored_model_summary(store: Store) -> dict[str, Any]:
    """A stored model's kind, path, `model_summary` and parameters, once its arrays are checked."""
    assert store.manifest
    with store.unchanged():
        facts = _stored_facts(store)
    version = store.manifest.format_version
    return {"kind": "model", "path": store.location, **facts, "format_version": version}


def _stored_facts(store: Store) -> dict[str, Any]:
    record = store.attributes
    if not is_current_learner(store):
        from dxnv.jobs.models import load

        model = load(store.location)
        return model_summary(model) | {"parameters": _plain(model.get_params())}
    for name in store.checksums:
        read_array(store, name)
    fitted = record["fitted"] | {"classes_": record["fitted"]["predictor_"].get("classes")}
    attributes = {name: decode_plain(fitted.get(name), store) for name in _ATTRIBUTES}
    parameters = {name: decode_plain(one, store) for name, one in record["parameters"].items()}
    return _facts(record["class"], attributes) | {"parameters": _plain(parameters)}


def _facts(class_name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    facts = {"class": class_name} | {key: attributes[name] for key, name in _FITTED_FACTS.items()}
    if len(attributes["member_weights_"] or ()) > 1:
        facts["members"] = attributes["member_weights_"]
    if attributes["classes_"] is not None:
        facts["classes"] = class_names(np.asarray(attributes["classes_"]))
    return {key: value for key, value in facts.items() if value is not None}


def _plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    kinds = bool | int | float | str | dict | None
    return {name: value for name, value in parameters.items() if isinstance(value, kinds)}
