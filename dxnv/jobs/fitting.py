"""Fitting a model and saving it, as `dxnv fit` and a pipeline do."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.data.inputs import Input
from dxnv.estimators.fitted import FittedModel, pipeline_of
from dxnv.estimators.learners import Learner
from dxnv.estimators.wl.estimator import WeisfeilerLehman, default_graph_features
from dxnv.jobs.arguments import claimed, opened
from dxnv.jobs.models import write_model
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import PARTIAL, Destination

GRAPH_SETTINGS = ("n_iter", "n_features", "edge_labels", "molecules")
"""The parameters that belong to the Weisfeiler-Lehman step before the learner."""
_STORE_BYTES = 2**22
"""Data of this size gets a temporary store. Smaller data is not worth the trip through storage."""
_STORE_ROWS = 2**13
"""Data of this many rows gets one too, since its model may be far larger than the data."""


@dataclass(frozen=True)
class SavedModel:
    """A fitted `model`, its `path`, and how an import for it treated each column."""

    model: FittedModel
    path: str
    decisions: dict[str, str]


def gets_store(n_rows: int, n_bytes: int) -> bool:
    """Whether a job on data of this size gives its steps a temporary store."""
    return n_bytes >= _STORE_BYTES or n_rows >= _STORE_ROWS


@contextmanager
def with_store(data: Dataset, output: Destination) -> Iterator[Dataset]:
    """Large data with a temporary folder beside the output, for the steps that have no `store`."""
    if not (data.stored and gets_store(len(data), data.n_bytes)):
        yield data
        return
    with Scratch.at(output.location + PARTIAL) as scratch:
        yield replace(data, store=scratch.location)


def graph_step_for(data: Dataset, features: Mapping[str, Any]) -> WeisfeilerLehman | None:
    """The fitted step that turns graphs into rows, or None if the data is rows already."""
    if isinstance(data.X, Graphs):
        return WeisfeilerLehman(**default_graph_features(data.X) | dict(features)).fit(data.X)
    if features:
        raise UserError(f"{next(iter(features))} is for graphs, but {data.name} has rows.")
    return None


def fit(
    learner: Learner,
    data: Input | Dataset,
    out: Any,
    *,
    features: Mapping[str, Any],
    overwrite: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> SavedModel:
    """Fit `learner`, and save the model to `out`, with any further `attributes` for its store.

    For graphs the model is a `Pipeline`, whose first step has the parameters `features`.
    """
    output = claimed(partial(Destination.claim, kind="model"), out, None, data, overwrite)
    with (
        opened(data, learner, is_fitted=False, needs_labels=True, beside=output) as dataset,
        with_store(dataset, output) as dataset,
    ):
        step = graph_step_for(dataset, features)
        model = pipeline_of([("features", step), ("learner", learner)]) if step else learner
        learner.fit(step.transform(dataset) if step else dataset)
        write_model(model, output, attributes)
    is_imported = isinstance(data, Input) and data.files
    return SavedModel(model, output.location, dataset.decisions if is_imported else {})
