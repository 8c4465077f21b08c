"""The memory that an XNV fit takes."""

from dataclasses import dataclass

from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.estimators.projections import (
    bandwidth_bytes,
    fourier_memory,
    products_memory,
    sample_bytes,
    survey_memory,
    tile_bytes,
)
from dxnv.estimators.xnv import pruning
from dxnv.numerics.kernels.bases import BATCH_BYTES
from dxnv.numerics.solvers.bandwidth import TUNING_ROWS
from dxnv.numerics.solvers.ridge import Ridge
from dxnv.numerics.solvers.sketch import Sketch

_CCA_MATRICES = 9
"""Matrices of a view's size that CCA holds: whitenings, their cross product, and LAPACK's space."""
_WARP_COPIES = 3
"""Copies of the sampled rows, in float64, from which the warps are set."""
_N_CANDIDATES = 5
"""The kernels that are learned, each of which has held-out outputs."""


@dataclass(frozen=True)
class XNVSizes:
    """The sizes that set an XNV fit's memory. Each is an upper limit.

    Attributes
    ----------
    n_sampled, n_examples
        The rows in the samples of all rows and of labelled rows.
    n_drawn, n_shared
        The basis functions that the two views divide, and the labelled landmarks that they share.
        Every class has one of the latter, so many classes raise `n_shared` to `most_shared`.
    n_kernels, n_anchors
        The kernels in the model, and the anchors of its graph.
    n_kept
        The landmarks to prune to, if the user named a number.
    """

    n_sampled: int
    n_examples: int
    n_drawn: int
    n_shared: int
    most_shared: int
    n_kernels: int
    n_anchors: int
    n_kept: int | None
    learns_kernels: bool
    is_fourier: bool


def xnv_memory(shape: DataShape, sizes: XNVSizes) -> MemoryEstimate:
    """The memory of a fit with these `sizes` to data of this `shape`."""
    n_outputs = shape.n_outputs
    n_examples = min(sizes.n_examples, shape.n_labelled)
    n_drawn = sizes.n_drawn if sizes.is_fourier else min(sizes.n_drawn, shape.n_rows)
    n_functions = n_drawn + min(sizes.most_shared, shape.n_labelled)
    n_landmarks = sizes.n_kernels * n_functions
    n_directions = n_functions - n_drawn // 2

    survey_bytes = sample_bytes(shape, n_sampled=sizes.n_sampled, n_labelled=TUNING_ROWS)
    example_bytes = n_examples * (shape.row_bytes + 8 * n_outputs)
    held = survey_bytes + example_bytes + (n_landmarks + sizes.n_anchors) * shape.point_bytes

    # The moments pass. It sums the normal equations too, unless the examples are all the labels.
    moment_bytes = Sketch.result_bytes(n_functions)
    working = max(BATCH_BYTES, moment_bytes) + moment_bytes + tile_bytes(shape, n_functions)
    result = sizes.n_kernels * moment_bytes
    if shape.n_labelled > n_examples:
        products = products_memory(shape, n_functions)
        working = max(working, products.working)
        result += sizes.n_kernels * products.result
    else:
        result += 8 * sizes.n_anchors**2

    # The driver's steps.
    if sizes.learns_kernels:
        n_warped = min(sizes.n_sampled, shape.n_rows) + n_examples
        choosing = _WARP_COPIES * n_warped * shape.point_bytes
        choosing += 2 * _N_CANDIDATES * 8 * n_examples * n_outputs
    else:
        choosing = bandwidth_bytes(shape, n_examples)
    correlating = moment_bytes + _CCA_MATRICES * 8 * n_directions**2
    # A kernel's projection and its normal equations. Then the examples' values and features.
    feature_bytes = 8 * n_directions * (n_functions + n_directions + n_outputs)
    regressing = n_examples * (8 * (n_functions + n_directions) + shape.point_bytes)
    regressing += Ridge.working_bytes(n_examples, n_directions, n_outputs)
    solving = sizes.n_kernels * feature_bytes + max(result + correlating, regressing)
    fits = 8 * n_outputs * sizes.n_kernels * (2 * n_functions + 2 * n_examples)
    thinning = 0
    if sizes.learns_kernels or sizes.n_kept:
        thinning = pruning.working_bytes(
            sizes.n_kept,
            n_landmarks=n_landmarks,
            n_labelled=n_examples,
            n_outputs=n_outputs,
            point_bytes=shape.point_bytes,
        )

    estimate = survey_memory(shape, survey_bytes) | MemoryEstimate(
        working=working,
        result=result,
        here=held + max(choosing, solving, fits + thinning),
        per_thread=max(correlating, regressing) if sizes.n_kernels > 1 else 0,
        held=held,
        hint="lower n_components",
    )
    return estimate | fourier_memory(n_drawn, shape.n_columns) if sizes.is_fourier else estimate
