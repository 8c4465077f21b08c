"""The steps of Correlated Nyström Views (McWilliams, Balduzzi and Buhmann 2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from dxnv.estimators.xnv.anchor_graph import Anchors
from dxnv.numerics.bases import Basis, FourierBasis, Landmarks
from dxnv.numerics.blocks import Block
from dxnv.numerics.cca import CanonicalBasis, View, canonical_basis
from dxnv.numerics.kernels import OVERFLOW
from dxnv.numerics.matrices import Array, Matrix, stack, summed
from dxnv.numerics.normal_equations import LabelledProducts
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.ridge import Ridge, RidgeFit, minimise
from dxnv.numerics.sampling import ThinnedRows
from dxnv.numerics.sketch import Moments, Sketch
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
    def nystrom(cls, kernel: Landmarks, drawn: Matrix, shared: Matrix) -> Self:
        """Half of the `drawn` rows become each view's landmarks, and the `shared` ones both's."""
        half = drawn.shape[0] // 2
        basis = kernel.placed(stack([drawn[:half], shared, drawn[half : 2 * half]]))
        return cls(basis, slice(0, len(basis) - half), slice(half, len(basis)))

    @classmethod
    def fourier(cls, fourier_basis: FourierBasis) -> Self:
        half = len(fourier_basis) // 2
        return cls(fourier_basis, slice(0, half), slice(half, len(fourier_basis)))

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
class Member:
    """One kernel's part in the second pass.

    `labelled` is None when the survey's sample already holds every labelled row.
    """

    views: Views
    sketch: Sketch
    labelled: LabelledProducts | None


@dataclass(frozen=True)
class ViewMoments:
    """An entry for each member, and the anchors' links if there are anchors."""

    views: list[Moments]
    labelled: list[Array | None]
    links: Array | None


@dataclass(frozen=True)
class MomentPass:
    """The block and merge steps of the second pass.

    Of each `stride` rows, every member takes a different one, at random. On large data they so
    share the rows out, and cost together what one would.
    """

    members: list[Member]
    anchors: Anchors | None
    stride: int
    thinned_rows: ThinnedRows
    dtype: Any
    seed: int

    def _share(self, block: Block, turn: int) -> tuple[Matrix, int]:
        """Its rows, and the number of the first among all that this turn gets."""
        if self.stride == 1:
            return block.X, block.first
        stop = block.first + len(block)
        runs = np.arange(block.first // self.stride, -(-stop // self.stride))
        turns = (row_keys(runs, self.seed) * self.stride).astype(np.int64) + turn
        rows = runs * self.stride + turns % self.stride
        rows = rows[(rows >= block.first) & (rows < stop)]
        return block.X[rows - block.first], int(rows[0] // self.stride) if rows.size else 0

    def block(self, block: Block) -> ViewMoments:
        block = self.thinned_rows(block)
        views = [
            one.sketch.moments(
                partial(one.views.basis.add_to_buckets, dtype=self.dtype), *self._share(block, turn)
            )
            for turn, one in enumerate(self.members)
        ]
        labelled = [one.labelled.block(block) if one.labelled else None for one in self.members]
        if not self.anchors:
            return ViewMoments(views, labelled, None)
        return ViewMoments(
            views, labelled, self.anchors.links(self._share(block, len(views))[0], self.dtype)
        )

    def merge(self, parts: Sequence[ViewMoments]) -> ViewMoments:
        views, labelled = [], []
        for at, one in enumerate(self.members):
            views.append(one.sketch.merge([part.views[at] for part in parts]))
            labelled.append(
                one.labelled.merge([part.labelled[at] for part in parts]) if one.labelled else None
            )
        return ViewMoments(
            views, labelled, summed([part.links for part in parts]) if self.anchors else None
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
