"""Compact local models: smaller neighbourhoods, which predict faster, where they are as accurate.

A rough function depends on a query's nearest rows alone. A smooth or a noisy one gains from far
rows too, and keeps its large neighbourhoods.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dxnv.estimators.falk.cell_training import CellTraining, TrainedCell
from dxnv.estimators.falk.groundwork import Groundwork
from dxnv.inference.predictors import row_losses
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import Coding

COMPACTED_ROWS = range(4000, 100_001)
"""Fewer labels leave too few to validate on. With more, training twice would take too long."""
_NEIGHBOURS = 256
_COVERAGE = 0.25
"""Small neighbourhoods overlap more, so that a query is seldom near the edge of one."""
_ALLOWED_LOSS = 0.01
"""They are rejected if they clearly raise the held-out loss by more than this share."""
_WIDEST_MARGIN = 0.03
"""Or if the margin of error is over this share of the loss, as where mistakes are rare."""


def compacted(
    training: CellTraining,
    trained: Sequence[TrainedCell],
    groundwork: Groundwork,
    coding: Coding,
    *,
    in_process: bool,
) -> CellTraining | None:
    """The job that trains compact models, if those are as accurate as the `trained` ones."""
    validation = training.validation
    assert validation

    def losses(by_cell: Sequence[Array | None]) -> Array:
        held_out = groundwork.held_out(validation.in_order(by_cell), coding)
        weights = held_out.targets.validation_weights
        return np.asarray(weights * row_losses(held_out.outputs, held_out.targets, coding))

    compact = replace(training, n_neighbours=_NEIGHBOURS, coverage=_COVERAGE)
    usual = losses([cell.held_out for cell in trained])
    added = (losses(compact.held_out(in_process=in_process)) - usual) / (usual.mean() or 1.0)
    margin = 2 * added.std() / np.sqrt(len(added))
    return compact if margin <= _WIDEST_MARGIN and added.mean() <= _ALLOWED_LOSS + margin else None
