"""Saving and loading models, without pickle."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError
from dxnv.data.references import EMPTY_STEPS
from dxnv.engine.progress import checkpoint
from dxnv.estimators.base import Estimator, seed_of, stored_keys
from dxnv.estimators.fitted import (
    Fitted,
    FittedModel,
    GraphPipeline,
    pipeline_of,
)
from dxnv.estimators.learners import Learner, label_format, publish
from dxnv.estimators.registry import ESTIMATORS
from dxnv.estimators.wl.relabelling import LEGACY, PARENT
from dxnv.jobs.model_format import decode, encode
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.schema import Stored, require_keys
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store, kind_of
from dxnv.storage.writers import StoreWriter, writing

_FITTED_FIELDS = {
    "predictor_": "predictor",
    "coverage_": "novelty",
    "novelty_": "variance",
    "fingerprints_": "fingerprints",
    "trace_": "trace",
}
"""The field of a learner's `Fitted` that each stored key holds. Other keys are attributes."""
_INPUT_KEYS = ("encoding_", "feature_names_in_", "n_features_in_", "reading_", "graph_features_")
"""The attributes that describe how rows are read, which are no part of a `Fitted`."""
_CONFIGURATION = "configuration"
"""The stored key of an estimator's `_Configuration`. One without any has no such key."""
_MOLECULES = "molecules"
"""The parameter of graph features that says how SMILES are read. A store without it has LEGACY."""


@dataclass(frozen=True)
class _Configuration:
    """What scikit-learn keeps on an estimator besides its parameters.

    Attributes
    ----------
    output
        The arguments of `set_output`.
    requests
        By method, the arguments of `set_<method>_request` that differ from the defaults.
    """

    output: dict[str, str]
    requests: dict[str, dict[str, bool | str | None]]


_STORED_CONFIGURATION = Stored(_Configuration, output="output", requests="requests")


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Store a fitted dxnv estimator, or a scikit-learn `Pipeline` of them, as a zarr group.

    Parameters
    ----------
    model : estimator
        A `random_state` that is a generator, not an integer, is stored as None.
    path : path or URL
    overwrite : bool, default=False
        Replace a model that is already there. Nothing else is ever replaced.
    """
    write_model(model, Destination.claim(path, "model", overwrite=overwrite))


def write_model(
    model: FittedModel, output: Destination, attributes: Mapping[str, Any] | None = None
) -> None:
    """Save `model` to a destination that has already been claimed."""
    checkpoint()
    with writing(output) as store:
        store.attributes.update({**(attributes or {}), **_record(model, "", store)})


def _record(model: FittedModel, prefix: str, store: StoreWriter) -> dict[str, Any]:
    """JSON for `model`. Its arrays go into `store`, under names that begin with `prefix`."""
    if type(model) in (Pipeline, GraphPipeline):
        return _pipeline_record(model, prefix, store)
    if type(model) not in ESTIMATORS.values():
        raise UserError(
            f"save takes a dxnv estimator, or a Pipeline of them, but got a {type(model).__name__}."
        )
    check_is_fitted(model)
    parameters = model.get_params()
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = None
    parameters = _without_legacy(parameters)
    fitted = _fitted_attributes(model)
    if features := fitted.get("graph_features_"):
        fitted["graph_features_"] = _without_legacy({_MOLECULES: PARENT} | features)
    record = {
        "class": type(model).__name__,
        "parameters": _encode_each(parameters, prefix, store),
        "fitted": _encode_each(fitted, prefix, store),
    }
    configuration = _configuration_of(model)
    if configuration.output or configuration.requests:
        record[_CONFIGURATION] = _STORED_CONFIGURATION.record(configuration)
    return record


def _without_legacy(parameters: dict[str, Any]) -> dict[str, Any]:
    if parameters.get(_MOLECULES) == LEGACY:
        return {name: value for name, value in parameters.items() if name != _MOLECULES}
    return parameters


def _configuration_of(model: Estimator) -> _Configuration:
    routing = model.get_metadata_routing()
    default_routing = type(model)().get_metadata_routing()
    requests = {}
    for method in re.findall(r"\bset_(\w+)_request\b", " ".join(dir(type(model)))):
        defaults = getattr(default_routing, method).requests.items()
        if changed := getattr(routing, method).requests.items() - defaults:
            requests[method] = dict(sorted(changed))
    # scikit-learn has no public way to read what `set_output` has set.
    return _Configuration(getattr(model, "_sklearn_output_config", {}), requests)


def _configure(model: Estimator, configuration: _Configuration) -> None:
    if configuration.output:
        model.set_output(**configuration.output)
    with config_context(enable_metadata_routing=True):
        for method, requests in configuration.requests.items():
            getattr(model, f"set_{method}_request")(**requests)


def _pipeline_record(pipeline: Pipeline, prefix: str, store: StoreWriter) -> dict[str, Any]:
    steps = []
    for number, (name, step) in enumerate(pipeline.steps):
        record = step if step in EMPTY_STEPS else _record(step, f"{prefix}step{number}.", store)
        steps.append([name, record])
    parameters = {"transform_input": pipeline.transform_input}
    return {"class": "Pipeline", "parameters": parameters, "steps": steps}


def _encode_each(values: Mapping[str, Any], prefix: str, store: StoreWriter) -> dict[str, Any]:
    return {key: encode(value, prefix + key.rstrip("_"), store) for key, value in values.items()}


def _fitted_attributes(model: Estimator) -> dict[str, Any]:
    """The fitted attributes and any that the user added, by stored key."""
    values = {name: value for name, value in vars(model).items() if name.endswith("_")}
    if fitted := values.pop("fitted_", None):
        parts = {key: getattr(fitted, name) for key, name in _FITTED_FIELDS.items()}
        values |= {key: part for key, part in parts.items() if part is not None}
    require_keys(values, stored_keys(model), f"The {type(model).__name__}")
    return values


def _restore_fitted(learner: Learner, values: dict[str, Any]) -> None:
    """The inverse of `_fitted_attributes`. A model from before format 3 has no "coverage_"."""
    parts = {name: values.pop(key, None) for key, name in _FITTED_FIELDS.items()}
    learner.__dict__.update(values)
    fitted = Fitted(
        **parts,
        n_labelled=values["n_labeled_"],
        attributes={key: value for key, value in values.items() if key not in _INPUT_KEYS},
        label_format=label_format(learner),
        seed=seed_of(learner),
    )
    publish(learner, fitted)


def load(path: PathLike) -> Any:
    """Load a model that `save`, `dxnv fit` or a pipeline stored. No stored code is run."""
    store = Store.open(absolute(path), "model")
    if store.manifest is None:
        raise UserError(f"{store.location} is not a model that dxnv saved.")
    try:
        with store.unchanged():
            return _restore(store.attributes, store)
    except KeyError as error:
        # An unknown class or type comes from a later dxnv. Any other `KeyError` is a bug, since
        # the record has passed its checksum.
        text = json.dumps(store.attributes)
        if not any(f'"{key}": "{error.args[0]}"' in text for key in ("class", "type")):
            raise
        raise _unknown_content_error(store, error.args[0]) from error


def _unknown_content_error(store: Store, name: str) -> UserError:
    assert store.manifest is not None
    return UserError(
        f"{store.location} holds something that this dxnv does not know ({name!r}). "
        f"It was written by dxnv {store.manifest.written_by}; upgrade to that version or later."
    )


def _restore(record: dict[str, Any], store: Store) -> FittedModel:
    """The model that `_record` made this JSON from."""
    parameters = {name: decode(value, store) for name, value in record["parameters"].items()}
    if record["class"] == "Pipeline":
        steps = [
            (name, step if step in EMPTY_STEPS else _restore(step, store))
            for name, step in record["steps"]
        ]
        return pipeline_of(steps, transform_input=parameters["transform_input"])
    cls = ESTIMATORS[record["class"]]
    if unknown := sorted(parameters.keys() - cls().get_params().keys()):
        raise _unknown_content_error(store, unknown[0])
    if "prune" in cls().get_params():
        parameters.setdefault("prune", False)  # Models of format 1 lack it, and are unpruned.
    if _MOLECULES in cls().get_params():
        parameters.setdefault(_MOLECULES, LEGACY)
    model = cls(**parameters)
    place = f"The {record['class']} in {store.location}"
    require_keys(record["fitted"], stored_keys(model), place)
    values = {key: decode(value, store) for key, value in record["fitted"].items()}
    if isinstance(model, Learner):
        _restore_fitted(model, values)
    else:
        model.__dict__.update(values)
    if features := getattr(model, "graph_features_", None):
        features.setdefault(_MOLECULES, LEGACY)
    if _CONFIGURATION in record:
        _configure(model, _STORED_CONFIGURATION.restore(record[_CONFIGURATION], place))
    return model


def final_class_name(record: Mapping[str, Any]) -> str | None:
    """The class of a stored model, or of its last step, from the store's attributes alone."""
    if record.get("class") == "Pipeline":
        _, last = record["steps"][-1]
        return None if last in EMPTY_STEPS else final_class_name(last)
    return record.get("class")


def model_or_path(path: str) -> Any:
    """The model that is saved at `path`, or else that path, which is then of other data."""
    return load(path) if kind_of(absolute(path)) == "model" else path
