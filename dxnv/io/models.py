"""Saving and loading models, without pickle."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError
from dxnv.engine.progress import checkpoint
from dxnv.estimators.base import Estimator
from dxnv.estimators.learners import Learner
from dxnv.estimators.registry import ESTIMATORS
from dxnv.formats.description import ReferenceSchema
from dxnv.io.model_format import decode, encode
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.schema import require_keys
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import StoreWriter, writing

FittedModel: TypeAlias = Estimator | Pipeline
"""What a model store holds: a dxnv estimator, or a scikit-learn `Pipeline` of them."""

_EMPTY_STEPS = (None, "passthrough")
"""scikit-learn's two ways to leave out a step of a `Pipeline`."""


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


def write_model(model: FittedModel, output: Destination) -> None:
    """Save `model` to a destination that has already been claimed."""
    checkpoint()
    with writing(output) as store:
        store.attributes.update(_record(model, "", store))


def _record(model: FittedModel, prefix: str, store: StoreWriter) -> dict[str, Any]:
    """JSON for `model`. Its arrays go into `store`, under names that begin with `prefix`."""
    if type(model) is Pipeline:
        return _pipeline_record(model, prefix, store)
    if type(model) not in ESTIMATORS.values():
        raise UserError(
            f"save takes a dxnv estimator, or a Pipeline of them, but got a {type(model).__name__}."
        )
    check_is_fitted(model)
    parameters = model.get_params()
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = None
    fitted = _fitted_attributes(model)
    return {
        "class": type(model).__name__,
        "parameters": _encode_each(parameters, prefix, store),
        "fitted": _encode_each(fitted, prefix, store),
    }


def _pipeline_record(pipeline: Pipeline, prefix: str, store: StoreWriter) -> dict[str, Any]:
    steps = []
    for number, (name, step) in enumerate(pipeline.steps):
        record = step if step in _EMPTY_STEPS else _record(step, f"{prefix}step{number}.", store)
        steps.append([name, record])
    parameters = {"transform_input": pipeline.transform_input}
    return {"class": "Pipeline", "parameters": parameters, "steps": steps}


def _encode_each(values: Mapping[str, Any], prefix: str, store: StoreWriter) -> dict[str, Any]:
    return {key: encode(value, prefix + key.rstrip("_"), store) for key, value in values.items()}


def _fitted_attributes(model: Estimator) -> dict[str, Any]:
    """The fitted attributes, by stored key. One that the user added keeps its name."""
    keys = {name: key for key, name in _attribute_names(model).items()}
    fitted = {
        keys.get(name, name): value for name, value in vars(model).items() if name.endswith("_")
    }
    require_keys(fitted, model._stored_attributes, f"The {type(model).__name__}")
    return fitted


def _attribute_names(model: Estimator) -> dict[str, str]:
    """The attribute that each stored key holds."""
    return model._stored_attributes | model._optional_attributes


def load(path: PathLike) -> Any:
    """Load a model that `save`, `dxnv fit` or a pipeline stored. No stored code is run."""
    store = Store.open(absolute(path), "model")
    if store.manifest is None:
        raise UserError(f"{store.location} is not a model that dxnv saved.")
    try:
        return _restore(store.attributes, store)
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{store.location} holds something that this dxnv does not know ({error}). "
            f"It was written by dxnv {store.manifest.written_by}; upgrade to that version or later."
        ) from error


def _restore(record: dict[str, Any], store: Store) -> FittedModel:
    """The model that `_record` made this JSON from."""
    parameters = {name: decode(value, store) for name, value in record["parameters"].items()}
    if record["class"] == "Pipeline":
        steps = [
            (name, step if step in _EMPTY_STEPS else _restore(step, store))
            for name, step in record["steps"]
        ]
        return Pipeline(steps, transform_input=parameters["transform_input"])
    model = ESTIMATORS[record["class"]](**parameters)
    place = f"The {record['class']} in {store.location}"
    require_keys(record["fitted"], model._stored_attributes, place)
    names = _attribute_names(model)
    for key, value in record["fitted"].items():
        setattr(model, names.get(key, key), decode(value, store))
    return model


def final_class_name(record: Mapping[str, Any]) -> str | None:
    """The class of a stored model, or of its last step, from the store's attributes alone."""
    if record.get("class") == "Pipeline":
        _, last = record["steps"][-1]
        return None if last in _EMPTY_STEPS else final_class_name(last)
    return record.get("class")


def final_learner(model: FittedModel, X: Any) -> tuple[Learner, Any]:
    """The step of `model` that predicts, and `X` as that step sees it."""
    while isinstance(model, Pipeline):
        if len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    if not hasattr(model, "predict"):
        raise UserError(f"The model is a {type(model).__name__}, which does not predict.")
    return model, model._new_rows(X)


def reference_of(model: FittedModel) -> ReferenceSchema:
    """How new files must be read to suit `model`."""
    first = last = model
    while isinstance(first, Pipeline):
        first = next(step for _, step in first.steps if step not in _EMPTY_STEPS)
    while isinstance(last, Pipeline):
        last = last[-1]
    return ReferenceSchema(
        encoding=getattr(first, "encoding_", None),
        options=getattr(last, "reading_", {}),
        n_features=getattr(first, "n_features_in_", None),
        # None leaves the rows as the files have them.
        is_sparse=False if first._needs_dense_rows else None,
    )
