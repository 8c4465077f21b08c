"""What new data must match: the columns and reading options of a model or an earlier dataset."""

import os
from typing import Any

from dxnv._messages import UserError
from dxnv.data.in_place import open_in_place
from dxnv.formats.columns.missing import kept_words
from dxnv.formats.description import ReferenceSchema
from dxnv.storage.locations import absolute, is_path
from dxnv.storage.stores import is_store, kind_of

EMPTY_STEPS = (None, "passthrough")
"""scikit-learn's two ways to leave out a step of a `Pipeline`."""


def steps_of(model: Any) -> list[Any]:
    """The estimators that make up a model, in order: those of any `Pipeline`, or itself."""
    if not hasattr(model, "steps"):
        return [] if isinstance(model, str | None) and model in EMPTY_STEPS else [model]
    return [one for _, step in model.steps for one in steps_of(step)]


def reference_of(like: Any) -> ReferenceSchema:
    """The schema of a fitted model, of a `Dataset`, or of the store or rasters at a path."""
    if is_path(like):
        if is_store(absolute(like)) and kind_of(absolute(like)) == "model":
            raise UserError(f"{like} is a saved model. Pass like=dxnv.load({os.fspath(like)!r}).")
        like = open_in_place(like)
    if isinstance(reference := getattr(like, "reference", None), ReferenceSchema):
        return reference
    steps = steps_of(like)
    first, last = steps[0], steps[-1]
    if not any(name.endswith("_") for name in getattr(first, "__dict__", ())):
        raise UserError(f"A fitted model or a dataset is needed, but got {like!r:.60}.")
    n_features = (
        None if hasattr(first, "graph_features_") else getattr(first, "n_features_in_", None)
    )
    needs_dense_rows = n_features and not first.__sklearn_tags__().input_tags.sparse
    return ReferenceSchema(
        encoding=getattr(first, "encoding_", None),
        options=kept_words(list(getattr(last, "classes_", ()))) | getattr(last, "reading_", {}),
        n_features=n_features,
        is_sparse=False if needs_dense_rows else None,  # None leaves rows as the files have them.
    )
