"""Memory estimates for the steps that several methods share. Each method sums its own total."""

from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.numerics.solvers.bandwidth import TUNING_FUNCTIONS
from dxnv.numerics.solvers.normal_equations import LabelledProducts
from dxnv.numerics.solvers.ridge import Ridge

_FREQUENCY_COPIES = 4
"""Copies of the Fourier frequencies that a task makes, as it lays them out for its tiles."""
_LAYOUT_COPIES = 2
"""Copies of the landmarks that a task makes, for the same reason."""
_STATISTICS = 7
"""The values that a survey sums for each dense column."""


def _statistics_bytes(shape: DataShape) -> int:
    return 0 if shape.is_sparse else 8 * _STATISTICS * shape.n_columns


def sample_bytes(shape: DataShape, *, n_sampled: int, n_labelled: int) -> int:
    """The size of a survey that samples up to `n_sampled` rows and `n_labelled` labelled rows."""
    n_rows = min(n_sampled, shape.n_rows) + min(n_labelled, shape.n_labelled)
    return n_rows * shape.example_bytes + _statistics_bytes(shape)


def survey_memory(shape: DataShape, n_bytes: int) -> MemoryEstimate:
    """The memory of the survey pass, for a survey of `n_bytes`.

    Each block keeps only the rows that may reach the final samples, so all blocks' results together
    are about one survey.
    """
    return MemoryEstimate(
        working=_statistics_bytes(shape) + n_bytes,
        result=_statistics_bytes(shape),
        here=2 * n_bytes,
        hint="use fewer columns",
    )


def bandwidth_bytes(shape: DataShape, n_examples: int) -> int:
    """The memory of the bandwidth search on `n_examples` labelled rows."""
    features = 8 * TUNING_FUNCTIONS * (2 * n_examples + 3 * TUNING_FUNCTIONS)
    ridge = Ridge.working_bytes(n_examples, TUNING_FUNCTIONS, shape.n_outputs)
    return features + ridge + 3 * TUNING_FUNCTIONS * shape.point_bytes


def products_memory(shape: DataShape, n_functions: int) -> MemoryEstimate:
    """The memory of the pass that sums the normal equations of `n_functions` basis functions."""
    working = LabelledProducts.working_bytes(n_functions, shape.n_outputs)
    return MemoryEstimate(
        working=working + tile_bytes(shape, n_functions),
        result=LabelledProducts.result_bytes(n_functions, shape.n_outputs),
    )


def tile_bytes(shape: DataShape, n_functions: int) -> int:
    """The memory of the copies of the landmarks that kernel tiles use."""
    return _LAYOUT_COPIES * n_functions * shape.point_bytes


def fourier_memory(count: int, n_columns: int) -> MemoryEstimate:
    """The memory that `count` random Fourier features take.

    Their frequencies are a dense (count, n_columns) array, even where the rows are sparse.
    """
    size = _FREQUENCY_COPIES * 8 * count * n_columns
    return MemoryEstimate(working=size, hint="use Nyström features", here=size)
