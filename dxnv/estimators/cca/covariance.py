"""CCA between two sets of plain columns: a block's rows and their second view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dxnv.numerics.bases import batches
from dxnv.numerics.blocks import Block, count_missing
from dxnv.numerics.cca import CanonicalBasis, View, canonical_basis
from dxnv.numerics.matrices import Array, Matrix, as_dense, as_matrix
from dxnv.numerics.scaling import ColumnStats, Scaling
from dxnv.numerics.sketch import Moments, Sketch

# Plain columns are summed in float64 throughout, so far smaller directions are still real.
_CUT_OFF = 1e-12


@dataclass(frozen=True)
class JointMoments:
    columns: ColumnStats
    moments: Moments
    n_missing: int


@dataclass(frozen=True)
class JointPass:
    """The block and merge steps. NaN counts as `mean`; without one, the moments are void."""

    sketch: Sketch
    mean: Array | None = None

    def block(self, block: Block) -> JointMoments:
        assert block.second_view is not None
        second = as_matrix(block.second_view)
        n_missing = block.n_missing + count_missing(second, "y", block.first)
        parts: list[JointMoments] = []
        for span in list(batches(len(block), self.sketch.width)) or [slice(0, 0)]:
            rows = np.hstack([as_dense(block.X[span]), as_dense(second[span])], dtype=np.float64)
            columns = ColumnStats.of(rows)
            origin = columns.mean if self.mean is None else self.mean
            rows -= origin
            rows[np.isnan(rows)] = 0
            moments = self.sketch.moments(_sketch_rows, rows, block.first + span.start, origin)
            parts = [self.merge([*parts, JointMoments(columns, moments, 0)])]
        return JointMoments(parts[0].columns, parts[0].moments, n_missing)

    def merge(self, parts: Sequence[JointMoments]) -> JointMoments:
        return JointMoments(
            ColumnStats.merge([part.columns for part in parts]),
            self.sketch.merge([part.moments for part in parts]),
            sum(part.n_missing for part in parts),
        )


def _sketch_rows(rows: Array, buckets: Array, signs: Array, out: Array) -> None:
    embedding = sparse.csc_array((signs, buckets, np.arange(len(rows) + 1)), (len(out), len(rows)))
    out[:, : rows.shape[1]] += embedding @ rows


def joint_basis(joint: JointMoments, n_first: int, ridge: float, count: int) -> CanonicalBasis:
    """`count` pairs of directions, padded with zeros where the views have no more in common."""
    scale = joint.columns.scaling(centre=True, scale=True).scale
    spans = slice(0, n_first), slice(n_first, None)
    first, second = (View(span, np.diag(1 / scale[span])) for span in spans)
    basis = canonical_basis(joint.moments.covariance(), first, second, ridge, _CUT_OFF)
    # Fix the sign that the decomposition leaves open.
    standardised = basis.first * scale[:n_first, None]
    signs = np.sign(standardised[np.abs(standardised).argmax(axis=0), range(len(basis.first.T))])

    def sized(array: Array) -> Array:
        padded = np.zeros((*array.shape[:-1], count))
        padded[..., : array.shape[-1]] = array[..., :count]
        return padded

    return CanonicalBasis(
        sized(basis.first * signs), sized(basis.second * signs), sized(basis.correlations)
    )


@dataclass(frozen=True)
class Projection:
    """`(x - mean) @ directions`, with NaN counted as the mean."""

    mean: Array
    directions: Array

    def __call__(self, X: Matrix, dtype: Any) -> Array:
        centring = Scaling(self.mean, self.mean, np.ones_like(self.mean))
        scores = np.empty((X.shape[0], self.directions.shape[1]), X.dtype)
        for span in batches(*X.shape):
            scores[span] = centring.apply(X[span]) @ self.directions
        return scores
