"""The memory that a FaLK fit takes, and the cell sizes that keep it within a small worker."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.estimators.falk.partition import example_type
from dxnv.estimators.projections import sample_bytes, survey_memory
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS
from dxnv.numerics.solvers.metric_learning import metric_bytes

MOST_COLUMNS = 1000
"""Wider rows are refused: they are held dense, and every neighbour search reads all columns."""

HELD_BYTES = 2**27
"""Labelled rows beyond this size need a `store`."""

_CELL_ROWS = 2**18
"""The most rows in an automatic cell. Larger cells have fewer borders, but need more memory."""

_CELL_VALUES = 2**23
"""The most rows times columns in an automatic cell, which bounds its memory for wide rows."""

_MANY_CLASSES = 16
"""With more classes, the one-versus-one machines outweigh the rows, so cells are made smaller."""

_CELL_ROWS_TIMES_CLASSES = 2**20
"""The most rows times classes in an automatic cell, if there are many classes."""

FEWEST_CELL_ROWS = 2**13
"""The smallest cell that many classes can cause, since a local model holds only some of them."""

_MOST_SMALL_CELLS = 500
"""The most cells that many classes can cause, since the planning sample grows with the cells."""

_CELL_COPIES = 5
"""A task holds a cell and its halo as records, as points, and as the leaves of a search tree."""
_LEAST_OVERLAP = 2.5
"""A row is among the inner rows of about this many neighbourhoods, in two dimensions."""
_MOST_OVERLAP = 12
"""The overlap grows with the dimensions, up to about this."""
USUAL_INNER_ROWS = 500
"""A neighbourhood's inner rows at the default parameters. Overlaps and trial counts assume it."""
_MOST_TERM_CLASSES = 48
"""The most classes assumed in a neighbourhood. A row has a coefficient against each other one."""
_MODEL_COPIES = 3
"""A cell's models are held in runs, then joined, and then encoded for a store or a message."""
_USUAL_BYTES_PER_NEIGHBOUR = 4
"""A local model's assumed bytes per row and target, until the trials have measured its size."""
_RIDGE_TASK_BYTES = 10**8
"""The most task memory for an automatic cell of ridge models."""
_FEWEST_RIDGE_CELL_ROWS = 4096
"""A smaller cell would be mostly halo."""
_SELECTION_ARRAYS = 10
"""Arrays of held-out scores that model selection holds at once: five candidates', and a loss's."""
_MOST_TRIAL_ROWS = 32_000
"""The most rows in all the trials at the default parameters. The driver holds them."""
MOST_TRIAL_SCORES = 2**20
"""The most held-out rows times classes in all the trials. Beyond it, trials are dropped."""


@dataclass(frozen=True)
class FaLKSizes:
    """The most rows in a fit's labelled sample, in a cell and in a neighbourhood.

    `is_stored` says whether cells go to a store, or stay with the driver. `model_bytes` is the mean
    size of a local model, once the trials have measured it. `n_learned` is the number of rows from
    which a metric or a kernel is learned.
    """

    n_sampled: int
    cell_size: int
    n_neighbours: int
    coverage: float
    is_stored: bool
    is_ridge: bool
    n_learned: int
    model_bytes: int | None = None


def held_bytes(shape: DataShape) -> int:
    """The size of the labelled rows in their cells."""
    return shape.n_labelled * example_type(shape.n_columns, shape.n_targets).itemsize


class _RowCosts(NamedTuple):
    """The costs per labelled row: in local models, in a task's bytes, and in the model's bytes."""

    n_models: float
    task_bytes: float
    fitted_bytes: float

    @classmethod
    def of(cls, shape: DataShape, n_neighbours: int, coverage: float, model_bytes: int) -> Self:
        overlap = min(_LEAST_OVERLAP * max(math.log2(shape.n_columns), 1), _MOST_OVERLAP)
        n_inner = max(coverage * n_neighbours, 1)
        overlap *= min(math.log(n_inner + 1, USUAL_INNER_ROWS), 1)
        n_models = overlap / n_inner
        # Besides its terms, a model has an origin and a centre. Any row may be a support vector.
        fitted = n_models * (model_bytes + 8 * shape.n_columns) + 4 * shape.n_columns
        covering = _CELL_COPIES * _record_bytes(shape)
        training = 2 * _record_bytes(shape) + _MODEL_COPIES * fitted
        return cls(n_models, max(covering, training) + 4 * n_neighbours * n_models, fitted)


def _record_bytes(shape: DataShape) -> int:
    return 4 * shape.n_columns + 8 * shape.n_targets + 8


def _ridge_bytes(n_neighbours: int, n_machines: int) -> int:
    """The size of a local ridge model, in which every row is a support vector of every machine."""
    return n_neighbours * (4 + 8 * n_machines)


def automatic_cell_rows(shape: DataShape) -> int:
    """The most rows in a cell, for `cell_size="auto"`."""
    size = min(_CELL_ROWS, _CELL_VALUES // shape.n_columns)
    if shape.n_classes > _MANY_CLASSES:
        least = max(FEWEST_CELL_ROWS, shape.n_rows // _MOST_SMALL_CELLS)
        size = min(size, max(_CELL_ROWS_TIMES_CLASSES // shape.n_classes, least))
    return size


def ridge_cell_rows(shape: DataShape, n_neighbours: int, coverage: float) -> int:
    """The most rows in a cell whose ridge models fit a small worker, even with every class."""
    model_bytes = _ridge_bytes(n_neighbours, min(shape.n_outputs, _MOST_TERM_CLASSES))
    costs = _RowCosts.of(shape, n_neighbours, coverage, model_bytes)
    return max(int(_RIDGE_TASK_BYTES / costs.task_bytes), _FEWEST_RIDGE_CELL_ROWS)


def falk_memory(shape: DataShape, sizes: FaLKSizes) -> MemoryEstimate:
    """The memory of a fit with these `sizes` to data of this `shape`."""
    record_bytes = _record_bytes(shape)
    n_neighbours = max(min(sizes.n_neighbours, shape.n_labelled), 1)
    if sizes.model_bytes is not None:
        model_bytes = sizes.model_bytes
    elif sizes.is_ridge:
        model_bytes = _ridge_bytes(n_neighbours, shape.n_targets)
    else:
        model_bytes = _USUAL_BYTES_PER_NEIGHBOUR * n_neighbours * shape.n_targets
    costs = _RowCosts.of(shape, n_neighbours, sizes.coverage, model_bytes)
    cell_rows = min(shape.n_labelled, sizes.cell_size)

    survey_bytes = sample_bytes(shape, n_sampled=PROBE_ROWS, n_labelled=sizes.n_sampled)
    n_trial_rows = min(shape.n_labelled, _MOST_TRIAL_ROWS)
    selecting = n_trial_rows * record_bytes
    selecting += _SELECTION_ARRAYS * 8 * min(n_trial_rows * shape.n_outputs // 2, MOST_TRIAL_SCORES)
    gram_bytes = 4 * n_neighbours**2 if sizes.is_ridge else 0
    learning = metric_bytes(
        min(sizes.n_learned, shape.n_labelled), shape.n_columns, shape.n_outputs
    )
    held = survey_bytes
    if not sizes.is_stored:
        # The rows in their cells, and the cells that other tasks have finished.
        held += shape.n_labelled * record_bytes
        held += int((shape.n_labelled - cell_rows) * costs.fitted_bytes)
    whole_model_bytes = shape.n_labelled * costs.fitted_bytes
    if sizes.model_bytes is None and shape.n_classes > 2:
        # This overestimates, so it is left out of the tasks' memory, which can refuse a fit.
        n_others = min(shape.n_classes - 2, _MOST_TERM_CLASSES)
        whole_model_bytes += shape.n_labelled * costs.n_models * model_bytes * n_others
    return survey_memory(shape, survey_bytes) | MemoryEstimate(
        blockless=int(cell_rows * costs.task_bytes) + gram_bytes,
        here=max(held + selecting + gram_bytes, survey_bytes + learning),
        model=int(whole_model_bytes),
        held=held,
        hint="lower cell_size" if sizes.is_stored else "lower cell_size and pass store=",
    )
