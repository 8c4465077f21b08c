"""Saving and loading models, without pickle."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dxnv.engine.progress import checkpoint
from dxnv.estimators.base import Estimator
from dxnv.estimators.learners import Learner
from dxnv.estimators.registry import ESTIMATORS
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.io.model_format import decode, encode
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.schema import require_keys
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import StoreWriter, writing

_EMPTY_STEPS = (None, "passthrough")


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


def write_model(model: Any, output: Destination) -> None:
    checkpoint()
    with writing(output) as store:
        store.attributes.update(_record(model, "", store))


def _record(model: Any, prefix: str, store: StoreWriter) -> dict[str, Any]:
    if type(model) is Pipeline:
        steps = [
            [name, step if step in _EMPTY_STEPS else _record(step, f"{prefix}step{at}.", store)]
            for at, (name, step) in enumerate(model.steps)
        ]
        parameters = {"transform_input": model.transform_input}
        return {"class": "Pipeline", "parameters": parameters, "steps": steps}
    if type(model) not in ESTIMATORS.values():
        raise ValueError(
            f"save takes a dxnv estimator, or a Pipeline of them, but got a {type(model).__name__}."
        )
    check_is_fitted(model)
    parameters = model.get_params()
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = None
    fitted = _fitted_attributes(model)
    return {
        "class": type(model).__name__,
        **{
            part: {key: encode(value, prefix + key.rstrip("_"), store) for key, value in items}
            for part, items in (("parameters", parameters.items()), ("fitted", fitted.items()))
        },
    }


def _fitted_attributes(model: Estimator) -> dict[str, Any]:
    """The fitted attributes, by stored key. One that the user added keeps its name."""
    keys = {name: key for key, name in _attribute_names(model).items()}
    fitted = {
        keys.get(name, name): value for name, value in vars(model).items() if name.endswith("_")
    }
    require_keys(fitted, model._stored_attributes, f"The {type(model).__name__}")
    return fitted


def _attribute_names(model: Estimator) -> dict[str, str]:
    return model._stored_attributes | model._optional_attributes


def load(path: PathLike) -> Any:
    """Load a model that `save`, `dxnv fit` or a pipeline stored. No stored code is run."""
    store = Store.open(absolute(path), "model")
    if store.manifest is None:
        raise ValueError(f"{store.location} is not a model that dxnv saved.")
    try:
        return _restore(store.attributes, store)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{store.location} holds something that this dxnv does not know ({error}). "
            f"It was written by dxnv {store.manifest.written_by}; upgrade to that version or later."
        ) from error


def _restore(record: dict[str, Any], store: Store) -> Any:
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


def final_learner(model: Any, X: Any) -> tuple[Learner, Any]:
    """The step of `model` that predicts, and `X` as that step sees it."""
    while isinstance(model, Pipeline):
        model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
    if not hasattr(model, "predict"):
        raise ValueError(f"The model is a {type(model).__name__}, which does not predict.")
    return model, model._new_rows(X)


def reference_of(model: Any) -> ReferenceSchema:
    """How new files must be read to suit `model`."""
    first = last = model
    while isinstance(first, Pipeline):
        first = next(step for _, step in first.steps if step not in _EMPTY_STEPS)
    while isinstance(last, Pipeline):
        last = last[-1]
    options, encoding = getattr(last, "reading_", {}), getattr(first, "encoding_", None)
    # None leaves the rows as the files have them.
    is_sparse = False if first._needs_dense_rows else None
    return ReferenceSchema(encoding, options, getattr(first, "n_features_in_", None), is_sparse)
