"""The memory that a supervised Nyström fit takes."""

from dataclasses import dataclass

from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.estimators.projections import (
    bandwidth_bytes,
    fourier_memory,
    products_memory,
    sample_bytes,
    survey_memory,
)
from dxnv.numerics.solvers.bandwidth import tuning_rows
from dxnv.numerics.solvers.metric_learning import metric_bytes, metric_sample_rows
from dxnv.numerics.solvers.ridge import Ridge

_POOLED_SELECTIONS = 4
"""The greedy selection pools the candidates of the uniform, k-means and two margin selections."""
_LANDMARK_SETS = 8
"""The sets of landmarks that the driver keeps at once, while it compares selections."""


@dataclass(frozen=True)
class NystromSizes:
    """The sizes that set a Nyström fit's memory.

    `n_sampled` and `n_labelled` limit the samples of all rows and of labelled rows. `n_functions`
    is the larger basis of the first and the final model. `n_pooled` is the number of candidates
    that each other selection adds to the greedy pool.
    """

    n_sampled: int
    n_labelled: int
    n_functions: int
    n_pooled: int
    is_fourier: bool
    learns_metric: bool


def nystrom_memory(shape: DataShape, sizes: NystromSizes) -> MemoryEstimate:
    """The memory of a fit with these `sizes` to data of this `shape`."""
    n_outputs = shape.n_outputs
    n_functions = sizes.n_functions if sizes.is_fourier else min(sizes.n_functions, shape.n_rows)
    n_examples = min(tuning_rows(n_outputs), shape.n_labelled)
    survey_bytes = sample_bytes(shape, n_sampled=sizes.n_sampled, n_labelled=sizes.n_labelled)
    labelled_bytes = sample_bytes(shape, n_sampled=0, n_labelled=sizes.n_labelled)
    # The examples' targets and held-out outputs, and the first model's weights.
    output_bytes = 8 * n_outputs * (3 * n_examples + n_functions)
    held = labelled_bytes + output_bytes + _LANDMARK_SETS * n_functions * shape.point_bytes

    summing = products_memory(shape, n_functions)
    # The products, the landmarks' Gram matrix, and their values at the examples.
    solving = summing.result + 8 * n_functions * (n_functions + n_examples)
    solving += Ridge.working_bytes(n_examples, n_functions, n_outputs)
    fitting = max(solving, summing.working + summing.result)
    clustering = 2 * min(sizes.n_sampled, shape.n_rows) * shape.point_bytes
    tuning = (
        survey_bytes + output_bytes + max(fitting, bandwidth_bytes(shape, n_examples), clustering)
    )

    if sizes.learns_metric:
        n_learned = min(metric_sample_rows(shape.n_columns, n_outputs), shape.n_labelled)
        learning = metric_bytes(n_learned, shape.n_columns, n_outputs)
        tuning = max(tuning, survey_bytes + max(learning, survey_bytes))

    greedy = 0
    if sizes.n_pooled and shape.n_labelled > n_functions:
        n_candidates = _POOLED_SELECTIONS * min(sizes.n_pooled, shape.n_rows)
        pool = products_memory(shape, n_candidates)
        selecting = 8 * n_candidates * (n_functions + n_outputs)
        greedy = pool.result + max(pool.working, selecting) + n_candidates * shape.point_bytes

    estimate = survey_memory(shape, survey_bytes) | MemoryEstimate(
        working=summing.working,
        result=summing.result,
        here=max(tuning, held + max(fitting, greedy)),
        per_thread=max(summing.working + summing.result - max(greedy - fitting, 0), 0),
        held=held,
        hint="lower n_components",
    )
    return estimate | fourier_memory(n_functions, shape.n_columns) if sizes.is_fourier else estimate
