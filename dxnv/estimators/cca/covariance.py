"""Linear CCA from the joint covariance of two views: a block's `X` and its `second_view`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.numerics.blocks import Block, Labels, count_beyond, count_missing
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix, as_dense, as_matrix, zero_overflows
from dxnv.numerics.solvers.cca import CanonicalBasis, View, canonical_basis
from dxnv.numerics.solvers.sketch import Moments, Sketch
from dxnv.numerics.survey.extremes import Extremes, compressed
from dxnv.numerics.survey.sampling import Survey, SurveyPass
from dxnv.numerics.survey.scaling import ColumnStats, Scaling

_CUT_OFF = 1e-12
"""Directions with less than this fraction of the largest variance are dropped.

It is far below the kernel methods' cut-off, because these sums are in float64 throughout.
"""


@dataclass(frozen=True)
class JointMoments:
    """The survey and the second moments of both views, side by side."""

    survey: Survey
    moments: Moments

    @property
    def columns(self) -> ColumnStats:
        """The statistics of the values that were summed."""
        assert self.survey.columns is not None
        return self.survey.columns.including(self.survey.marks)


@dataclass(frozen=True)
class JointPass:
    """A pass that sums the `JointMoments`.

    Rows go through any `extremes`, and then NaN is imputed with `mean`. Both have the columns of
    both views. Without them, the second moments are valid only if no value is missing or extreme.
    """

    sketch: Sketch
    survey_pass: SurveyPass
    mean: Array | None = None
    extremes: Extremes | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def block(self, block: Block) -> JointMoments:
        assert block.second_view is not None
        second = as_matrix(block.second_view)
        # A block without rows gets one empty batch, so that it too has moments.
        spans = list(batches(len(block), self.sketch.n_columns)) or [slice(0, 0)]
        total = None
        for span in spans:
            first = block.first + span.start
            n_missing = count_missing(second[span], "y", first) + count_beyond(
                block.X[span], np.inf
            )
            rows = np.hstack([as_dense(block.X[span]), as_dense(second[span])], dtype=np.float64)
            rows = compressed(rows, self.extremes)
            survey = self.survey_pass.block(Block(first, rows, Labels.none(), n_missing))
            assert survey.columns is not None
            origin = survey.columns.mean if self.mean is None else self.mean
            rows -= origin
            rows[np.isnan(rows)] = 0
            moments = self.sketch.moments(_add_to_buckets, rows, first=first, origin=origin)
            batch = JointMoments(survey, moments)
            total = self.merge([batch] if total is None else [total, batch])
        assert total is not None
        return total

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, parts: Sequence[JointMoments]) -> JointMoments:
        return JointMoments(
            self.survey_pass.merge([part.survey for part in parts]),
            self.sketch.merge([part.moments for part in parts]),
        )


def _add_to_buckets(rows: Array, buckets: Array, signs: Array, out: Array) -> None:
    """CountSketch: add `signs[i] * rows[i]` to the first columns of `out[buckets[i]]`."""
    indptr = np.arange(len(rows) + 1)
    embedding = sparse.csc_array((signs, buckets, indptr), shape=(len(out), len(rows)))
    out[:, : rows.shape[1]] += embedding @ rows


def joint_basis(joint: JointMoments, n_first: int, ridge: float, n_pairs: int) -> CanonicalBasis:
    """CCA between the first `n_first` columns and the others, each standardised.

    The result has exactly `n_pairs` pairs of directions, padded with zeros beyond the views' rank.
    """
    scale = joint.columns.scaling(centre=True, scale=True).scale
    first = View(slice(0, n_first), np.diag(1 / scale[:n_first]))
    second = View(slice(n_first, None), np.diag(1 / scale[n_first:]))
    basis = canonical_basis(
        joint.moments.covariance(), first, second, ridge=ridge, cut_off=_CUT_OFF
    )
    # The decomposition leaves each pair's sign open, so its largest weight is made positive.
    standardised = basis.first * scale[:n_first, None]
    largest = np.abs(standardised).argmax(axis=0)
    signs = np.sign(standardised[largest, np.arange(len(largest))])
    return CanonicalBasis(
        first=_resized(basis.first * signs, n_pairs),
        second=_resized(basis.second * signs, n_pairs),
        correlations=_resized(basis.correlations, n_pairs),
    )


def _resized(array: Array, length: int) -> Array:
    """`array` with its last axis cut, or padded with zeros, to `length`."""
    resized = np.zeros((*array.shape[:-1], length))
    resized[..., : array.shape[-1]] = array[..., :length]
    return resized


@dataclass(frozen=True)
class Projection:
    """A view's canonical scores, `(x - mean) @ directions`, with NaN imputed as the mean.

    `mean` is (n_columns,), and `directions` is (n_columns, n_components).
    """

    mean: Array
    directions: Array
    extremes: Extremes | None

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        centring = Scaling(mean=self.mean, centre=self.mean, scale=np.ones_like(self.mean))
        scores = np.empty((X.shape[0], self.directions.shape[1]), X.dtype)
        for span in batches(*X.shape):
            scores[span] = (
                centring.apply(compressed(as_dense(X[span]), self.extremes)) @ self.directions
            )
        return zero_overflows(scores)
