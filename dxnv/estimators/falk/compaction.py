"""Compact local models: smaller neighbourhoods, which predict faster, where they are as accurate.

A rough function depends on a query's nearest rows alone. A smooth or a noisy one gains from far
rows too, and keeps its large neighbourhoods.
"""

from collections.abc import Sequence

import numpy as np

from dxnv.estimators.falk.groundwork import Groundwork
from dxnv.estimators.falk.held_out import ValidationRows
from dxnv.inference.predictors import row_losses
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import Coding

COMPACTED_ROWS = range(4000, 100_001)
"""Fewer labels leave too few to validate on. With more, training twice would take too long."""
COMPACT_NEIGHBOURS = 240
COMPACT_COVERAGE = 0.3
"""Small neighbourhoods overlap more, so that a query is seldom near the edge of one."""
_ALLOWED_LOSS = 0.01
"""The share by which they may raise the held-out loss, beyond one standard error."""
_MOST_STANDARD_ERROR = 0.015
"""With a larger one, as where mistakes are rare, validation cannot show that they are harmless."""


def is_as_accurate(
    compact: Sequence[Array | None],
    usual: Sequence[Array | None],
    validation: ValidationRows,
    groundwork: Groundwork,
    coding: Coding,
) -> bool:
    """Whether `compact` models do as well as the `usual`, by each cell's `validation` scores."""

    def losses(by_cell: Sequence[Array | None]) -> Array:
        held_out = groundwork.held_out(validation.in_order(by_cell), coding)
        weights = held_out.targets.validation_weights
        return np.asarray(weights * row_losses(held_out.outputs, held_out.targets, coding))

    before = losses(usual)
    added = (losses(compact) - before) / (before.mean() or 1.0)
    error = added.std() / np.sqrt(len(added))
    return bool(error <= _MOST_STANDARD_ERROR and added.mean() <= _ALLOWED_LOSS + error)
