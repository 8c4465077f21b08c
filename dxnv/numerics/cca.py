"""Canonical correlation analysis from a covariance matrix."""

from dataclasses import dataclass

import numpy as np

from dxnv.numerics.matrices import Array
from dxnv.numerics.whitening import CUT_OFF, ridged_whitening, truncated_whitening

# Correlations come from their squares, which cannot resolve less.
_SMALLEST_CORRELATION = 1e-6


@dataclass(frozen=True)
class View:
    """A span of the covariance's columns, and a matrix that turns those into features."""

    span: slice
    to_features: Array


@dataclass(frozen=True)
class CanonicalBasis:
    """Paired directions in each view's own columns, by falling correlation."""

    first: Array
    second: Array
    correlations: Array


def _whiten(covariance: Array, view: View, ridge: float, cut_off: float) -> Array:
    features = view.to_features.T @ covariance[view.span, view.span] @ view.to_features
    if ridge:
        return view.to_features @ ridged_whitening(features, ridge * np.trace(features))
    return view.to_features @ truncated_whitening(features, cut_off)


def canonical_basis(
    covariance: Array, first: View, second: View, ridge: float, cut_off: float = CUT_OFF
) -> CanonicalBasis:
    """CCA between two views' features, leaving out directions with no correlation.

    `ridge`, as a share of a view's total variance, is added to the variance of each feature.
    Without it, directions with less than `cut_off` of the largest variance are dropped.
    """
    left, right = (_whiten(covariance, view, ridge, cut_off) for view in (first, second))
    cross = left.T @ covariance[first.span, second.span] @ right
    # Half the time of a singular value decomposition.
    squares, directions = np.linalg.eigh(cross @ cross.T)
    kept = np.flatnonzero(squares > _SMALLEST_CORRELATION**2)[::-1]
    correlations, directions = np.sqrt(squares[kept]), directions[:, kept]
    partners = cross.T @ directions / correlations
    return CanonicalBasis(left @ directions, right @ partners, np.minimum(correlations, 1))
