"""A pipeline's projected memory, from as much as is known before any stage has run."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.data.synthetic import PROBLEMS, Synthetic
from dxnv.engine.arrays import block_rows
from dxnv.engine.memory import (
    BlockSizes,
    DataShape,
    MemoryEstimate,
    check_detached_job,
    driver_limit,
    worker_limit,
)
from dxnv.engine.rows import Rows
from dxnv.estimators.falk.cell_store import HELD_MODEL_BYTES
from dxnv.estimators.learners import Learner, label_format, memory_estimate
from dxnv.estimators.wl.estimator import relabelling_of
from dxnv.estimators.wl.wl_memory import wl_memory
from dxnv.jobs.cross_validation import cross_validation_memory
from dxnv.jobs.fitting import gets_store, graph_step_for
from dxnv.pipeline.sources import DATA, UNLABELLED, Sources
from dxnv.pipeline.spec import Spec

_ASSUMED_SHAPE = DataShape(n_rows=10**7, n_columns=32, row_bytes=128, n_labelled=10**7)
"""The shape to assume for files that have not been imported yet."""
_SMALLEST_SHAPE = DataShape(n_rows=2, n_columns=1, row_bytes=4, n_labelled=2)
"""The smallest shape that such files can have."""
_MOST_COUNTED_ROWS = 2**21
"""Labels are counted in advance only up to this many rows, since all are read at once."""
_SENT_COPIES = 4
"""Copies of a model that is sent to tasks: the original, pickled, received and unpickled."""
_MOST_PREDICTING_BYTES = 285 * 10**6
"""Caps those copies. A larger model is read in parts, and needs only its cache and one part."""


@dataclass(frozen=True)
class _Need:
    """The memory of a job, and the blocks that its tasks read."""

    estimate: MemoryEstimate
    blocks: BlockSizes


@dataclass(frozen=True)
class MemoryDemand:
    """A run's projected memory: its `expected` need, and the `least` that it can need.

    Only `least` is grounds for refusing a cluster. The two differ where the data's shape or its
    labels are still unknown, and the fit then checks again.
    """

    expected: _Need
    least: _Need

    @classmethod
    def of(cls, learner: Learner, spec: Spec, sources: Sources) -> Self:
        """The demand of fitting and evaluating `learner` on the pipeline's data."""
        n_classes = 2 if is_classifier(learner) else 0
        if generate := spec.data.generate:
            need = _need(learner, _generated_shape(generate.data(), n_classes))
            return cls(need, need)
        if DATA in sources.staged or UNLABELLED in sources.imported:
            return cls(
                expected=_need(learner, replace(_ASSUMED_SHAPE, n_classes=n_classes)),
                least=_need(learner, replace(_SMALLEST_SHAPE, n_classes=n_classes)),
            )
        data = sources.open(DATA)
        unlabelled = sources.open(UNLABELLED) if spec.data.unlabeled else None
        features = spec.features.model_dump(exclude_none=True)
        graph_step = graph_step_for(data, features) if isinstance(data.X, Graphs) else None
        if graph_step:
            relabelling = relabelling_of(graph_step, data.X)
            shape = relabelling.shape.feature_shape(graph_step.n_features_out_)
            blocks = relabelling.shape.feature_blocks(relabelling.task_size)
            besides = wl_memory(relabelling.shape, relabelling.task_size)
        else:
            rows = Rows.of(data.X, X_unlabeled=unlabelled.X if unlabelled else None)
            shape = replace(rows.shape, row_bytes=max(rows.row_bytes, data.n_bytes // len(data)))
            blocks = rows.blocks(shape)
            besides = MemoryEstimate()
        fewest, most = _with_labels(shape, learner, data)
        return cls(
            expected=_need(learner, most, blocks, besides),
            least=_need(learner, fewest, blocks, besides),
        )

    def check(self, client: Any) -> None:
        """Refuse a cluster whose workers are too small for the run."""
        check_detached_job(self.least.estimate, self.least.blocks, client)

    def limits(self) -> dict[str, int]:
        """The memory limits that a one-thread worker needs to run tasks, and to drive the run."""
        estimate, blocks = self.expected.estimate, self.expected.blocks
        return {
            "worker_bytes": worker_limit(estimate.pass_bytes(blocks, n_threads=1)),
            "driver_bytes": driver_limit(estimate.driver_bytes(blocks, n_threads=1)),
        }


def _need(
    learner: Learner,
    shape: DataShape,
    blocks: BlockSizes | None = None,
    besides: MemoryEstimate | None = None,
) -> _Need:
    """The peak memory of fit, evaluate and predict. `blocks` defaults to a new store's."""
    if blocks is None:
        size = block_rows(shape.n_rows, shape.row_bytes)
        blocks = BlockSizes(shape.block_bytes(size), math.ceil(shape.n_rows / size))
    if "store" in learner.get_params() and gets_store(shape.n_rows, shape.n_rows * shape.row_bytes):
        learner = clone(learner).set_params(store="temporary")  # Only whether it is set matters.
    fitting = memory_estimate(learner, shape)
    evaluating = cross_validation_memory(learner, shape)
    loaded_bytes = fitting.model if fitting.model <= HELD_MODEL_BYTES else 0
    evaluating = replace(evaluating, here=evaluating.here + loaded_bytes)
    predicting = MemoryEstimate(here=min(_SENT_COPIES * fitting.model, _MOST_PREDICTING_BYTES))
    estimate = fitting | evaluating | predicting
    return _Need(estimate | besides if besides else estimate, blocks)


def _generated_shape(synthetic: Synthetic, n_classes: int) -> DataShape:
    return DataShape(
        n_rows=synthetic.rows,
        n_columns=synthetic.n_columns,
        row_bytes=synthetic.row_bytes,
        n_labelled=synthetic.n_labels,
        n_classes=n_classes and len(PROBLEMS[synthetic.kind].classes or ()),
    )


def _with_labels(shape: DataShape, learner: Learner, data: Dataset) -> tuple[DataShape, DataShape]:
    """`shape` with the fewest labels that `data` can have, and with the most."""
    labels = data.labels
    n_classes = 0
    if is_classifier(learner):
        n_classes = len(labels.classes) if labels and labels.classes else 2
    n_targets = math.prod(labels.shape[1:]) if labels else 1
    most = replace(shape, n_labelled=len(data), n_classes=n_classes, n_targets=n_targets)
    if labels and len(data) <= _MOST_COUNTED_ROWS:
        with suppress(UserError):  # The fit will say what is wrong with the labels.
            no_columns = np.empty((len(data), 0), np.float32)
            counted = Rows.of(no_columns, labels[:], label_format(learner)).counted_shape()
            most = replace(most, n_labelled=counted.n_labelled, n_classes=counted.n_classes)
            return most, most
    return replace(most, n_labelled=2, n_classes=min(n_classes, 2)), most
