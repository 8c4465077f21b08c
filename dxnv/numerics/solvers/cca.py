"""Canonical correlation analysis from a covariance matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.whitening import CUT_OFF, ridged_whitening, truncated_whitening

# Correlations are the roots of eigenvalues, so smaller ones are lost in rounding.
_SMALLEST_CORRELATION = 1e-6


@dataclass(frozen=True)
class View:
    """One of CCA's two views: a `span` of the covariance's columns.

    `to_features` (those columns x features) turns them into the features that CCA runs on.
    """

    span: slice
    to_features: Array


@dataclass(frozen=True)
class CanonicalBasis:
    """Pairs of canonical directions and their correlations, largest first.

    `first` and `second` are each that view's own columns x pairs.
    """

    first: Array
    second: Array
    correlations: Array


def _whiten(covariance: Array, view: View, ridge: float, cut_off: float) -> Array:
    """The matrix that turns a view's columns into whitened features."""
    feature_covariance = view.to_features.T @ covariance[view.span, view.span] @ view.to_features
    if ridge:
        whitening = ridged_whitening(feature_covariance, ridge * np.trace(feature_covariance))
    else:
        whitening = truncated_whitening(feature_covariance, cut_off)
    return view.to_features @ whitening


def canonical_basis(
    covariance: Array, first: View, second: View, ridge: float, cut_off: float = CUT_OFF
) -> CanonicalBasis:
    """CCA between two views' features, leaving out directions with no correlation.

    `ridge`, as a share of a view's total variance, is added to the variance of each feature.
    Without it, directions with less than `cut_off` of the largest variance are dropped.
    """
    first_whitening = _whiten(covariance, first, ridge=ridge, cut_off=cut_off)
    second_whitening = _whiten(covariance, second, ridge=ridge, cut_off=cut_off)
    cross = first_whitening.T @ covariance[first.span, second.span] @ second_whitening
    # The singular value decomposition of `cross`, in half the time that `svd` takes. LAPACK
    # works in place on a transposed array.
    squares, left_vectors = linalg.eigh((cross @ cross.T).T, overwrite_a=True, driver="evd")
    kept = np.flatnonzero(squares > _SMALLEST_CORRELATION**2)[::-1]
    correlations = np.sqrt(squares[kept])
    left_vectors = left_vectors[:, kept]
    right_vectors = cross.T @ left_vectors / correlations
    return CanonicalBasis(
        first=first_whitening @ left_vectors,
        second=second_whitening @ right_vectors,
        correlations=np.minimum(correlations, 1),
    )
