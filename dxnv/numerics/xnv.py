"""The steps of Correlated Nyström Views (McWilliams, Balduzzi and Buhmann 2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from dxnv.numerics.bases import Basis, Landmarks, Waves
from dxnv.numerics.blocks import Block
from dxnv.numerics.cca import CanonicalBasis, View, canonical_basis
from dxnv.numerics.columns import Scaling
from dxnv.numerics.kernels import OVERFLOW, Kernel
from dxnv.numerics.labelled import LabelledProducts
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.ridge import Ridge, RidgeFit, minimise
from dxnv.numerics.sketch import Moments, Sketch
from dxnv.numerics.survey import Selection
from dxnv.numerics.whitening import feature_whitening

# A perfectly correlated direction has no canonical penalty, and the solver needs some.
_LEAST_PENALTY = 1e-10


@dataclass(frozen=True)
class Views:
    """Two spans of one basis, so that a single product evaluates both. They may overlap."""

    basis: Basis
    first: slice
    second: slice

    @classmethod
    def nystrom(
        cls, scaling: Scaling | None, kernel: Kernel, drawn: Matrix, shared: Matrix
    ) -> Self:
        """Half of the `drawn` landmarks go to each view, and the `shared` ones to both."""
        half = drawn.shape[0] // 2
        basis = Landmarks(scaling, kernel, stack([drawn[:half], shared, drawn[half : 2 * half]]))
        return cls(basis, slice(0, len(basis) - half), slice(half, len(basis)))

    @classmethod
    def fourier(cls, waves: Waves) -> Self:
        half = len(waves) // 2
        return cls(waves, slice(0, half), slice(half, len(waves)))

    def canonical_basis(self, moments: Moments, ridge: float) -> CanonicalBasis:
        """CCA between the views' features, which are whitened only now, in the moments."""
        covariance = moments.covariance()
        if not np.isfinite(covariance).all():
            raise ValueError(OVERFLOW)
        first, second = (
            View(span, feature_whitening(self.basis.take(span).gram()))
            for span in (self.first, self.second)
        )
        return canonical_basis(covariance, first, second, ridge)

    def projection(self, canonical: CanonicalBasis, *, average: bool) -> Array:
        """From basis values to canonical features: the first view's, or the mean of both views'."""
        projection = np.zeros((len(self.basis), len(canonical.correlations)))
        projection[self.first] = canonical.first
        if average:
            projection[self.second] += canonical.second
            projection /= 2
        return projection


@dataclass(frozen=True)
class ViewMoments:
    """`labelled` is None when the survey's sample already holds every labelled row."""

    views: Moments
    labelled: Array | None


@dataclass(frozen=True)
class MomentPass:
    """The block and merge steps of the second pass."""

    views: Views
    sketch: Sketch
    selection: Selection
    labelled: LabelledProducts | None
    dtype: Any

    def block(self, block: Block) -> ViewMoments:
        block = self.selection(block)
        fold = partial(self.views.basis.fold, dtype=self.dtype)
        return ViewMoments(
            self.sketch.moments(fold, block.X, block.first),
            self.labelled.block(block) if self.labelled else None,
        )

    def merge(self, parts: Sequence[ViewMoments]) -> ViewMoments:
        return ViewMoments(
            self.sketch.merge([part.views for part in parts]),
            self.labelled.merge([part.labelled for part in parts]) if self.labelled else None,
        )


@dataclass(frozen=True)
class CanonicalFit:
    fit: RidgeFit
    canonical_weight: float
    alpha: float


def canonical_ridge(
    ridge: Ridge,
    correlations: Array,
    cca_ridge: float,
    canonical_weight: float | None,
    alpha: float | None,
) -> CanonicalFit:
    """Ridge with the penalty `canonical_weight * (1 - c) / c + alpha` on each direction.

    The paper has a weight of 1. Each of the two that is None is chosen by leave-one-out error.
    """
    disagreement = (1 - correlations) / correlations

    def penalties(weight: float, alpha: float) -> Array:
        return np.maximum(weight * disagreement + alpha, _LEAST_PENALTY)

    if canonical_weight is None:
        # Disagreement grows in proportion to the CCA's ridge, so the search is relative to that.
        unit = 1 / max(cca_ridge, 1e-6)
        canonical_weight = unit * 10.0 ** minimise(
            lambda power: ridge.loss(penalties(unit * 10.0**power, alpha or 0)),
            range(2, -11, -1),
            halvings=2,
        )
    if alpha is None:
        alpha = 10.0 ** minimise(
            lambda power: ridge.loss(penalties(canonical_weight, 10.0**power)),
            range(-8, 3, 2),
            halvings=2,
        )
    fit = ridge.solve(penalties(canonical_weight, alpha))
    if fit is None:
        raise ValueError(
            f"alpha={alpha:g} and canonical_weight={canonical_weight:g} are too small for a "
            "stable fit. Raise one, or leave it 'auto'."
        )
    return CanonicalFit(fit, canonical_weight, alpha)
