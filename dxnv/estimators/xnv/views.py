"""The steps of Correlated Nyström Views: two views, their moments, CCA and canonical ridge.

See McWilliams, Balduzzi and Buhmann (2013).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.engine.blas import blas_threads_for
from dxnv.estimators.xnv.anchor_graph import Anchors
from dxnv.inference.predictors import Expansion
from dxnv.numerics.blocks import Block
from dxnv.numerics.kernels.bases import Basis, FourierBasis, Landmarks
from dxnv.numerics.kernels.kernels import OVERFLOW_MESSAGE
from dxnv.numerics.matrices import Array, Matrix, stack, summed
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.solvers.cca import CanonicalBasis, View, canonical_basis
from dxnv.numerics.solvers.normal_equations import Examples, LabelledProducts
from dxnv.numerics.solvers.ridge import NormalEquations, Ridge, minimise
from dxnv.numerics.solvers.sketch import Moments, Sketch
from dxnv.numerics.solvers.whitening import feature_whitening
from dxnv.numerics.survey.sampling import ThinnedRows

_SMALLEST_PENALTY = 1e-10
"""A perfectly correlated direction has no canonical penalty, and the solver needs some."""
_WEIGHT_POWERS = range(2, -11, -1)
"""Powers of ten to try for `canonical_weight * cca_ridge`. The strongest wins a tie."""
_SMALLEST_CCA_RIDGE = 1e-6
"""A floor on `cca_ridge` in that search, since the paper's value is 0."""
_ALPHA_POWERS = range(-8, 3, 2)
"""Powers of ten to try for `alpha`. The weakest wins a tie."""
_HALVINGS = 2
"""Refinements of each grid around its best point. Each costs up to two more ridge fits."""


@dataclass(frozen=True)
class Views:
    """XNV's two views, as spans of one basis so that one product evaluates both.

    The spans overlap where the views have landmarks in common.
    """

    basis: Basis
    first: slice
    second: slice

    @classmethod
    def nystrom(cls, kernel: Landmarks, drawn: Matrix, shared: Matrix) -> Self:
        """Nyström views. Each has half the `drawn` rows as landmarks, and all the `shared` ones."""
        half = drawn.shape[0] // 2
        basis = kernel.with_landmarks(stack([drawn[:half], shared, drawn[half : 2 * half]]))
        return cls(basis, slice(0, len(basis) - half), slice(half, len(basis)))

    @classmethod
    def fourier(cls, basis: FourierBasis) -> Self:
        """Views that each have half of these random Fourier features."""
        half = len(basis) // 2
        return cls(basis, slice(0, half), slice(half, len(basis)))

    def canonical_basis(self, moments: Moments, ridge: float) -> CanonicalBasis:
        """CCA between the views' features, from the moments of the raw basis values.

        Whitening turns those values into features. It is applied here, and not to every row.
        """
        covariance = moments.covariance()
        if not np.isfinite(covariance).all():
            raise UserError(OVERFLOW_MESSAGE)
        first, second = (
            View(span, feature_whitening(self.basis.take(span).gram()))
            for span in (self.first, self.second)
        )
        return canonical_basis(covariance, first, second, ridge=ridge)


@dataclass(frozen=True)
class KernelPlan:
    """What the moments pass sums for one kernel: its views' moments, and the normal equations.

    `labelled` is None when the survey's sample already holds every labelled row.
    """

    views: Views
    sketch: Sketch
    labelled: LabelledProducts | None


@dataclass(frozen=True)
class ViewMoments:
    """The result of the moments pass.

    `views` and `labelled_products` have an entry for each kernel. `adjacency` is the anchor graph's
    ZᵀZ, if there is one.
    """

    views: list[Moments]
    labelled_products: list[Array | None]
    adjacency: Array | None


class _Subsample(NamedTuple):
    """A member's rows of one block, and their row offset within all that member's rows."""

    X: Matrix
    offset: int


@dataclass(frozen=True)
class MomentPass:
    """The pass over all rows, which sums the second moments of each kernel's views, and ZᵀZ.

    The members are the kernels and then the anchor graph. In every run of `stride` consecutive
    rows, the first member takes one at random, and each other member the next. On large data this
    divides the rows among the members, so that together they cost as much as one. The anchor
    graph's runs have `anchor_stride` rows.
    """

    kernels: list[KernelPlan]
    anchors: Anchors | None
    stride: int
    anchor_stride: int
    thinned_rows: ThinnedRows
    dtype: DTypeLike
    seed: int

    @property
    def result_bytes(self) -> int:
        """The size of the kernels' part of a block's result."""
        total = 0
        for kernel in self.kernels:
            n_functions = len(kernel.views.basis)
            total += Sketch.result_bytes(n_functions)
            if kernel.labelled:
                total += LabelledProducts.result_bytes(n_functions, len(kernel.labelled.coding))
        return total

    def block(self, block: Block) -> ViewMoments:
        block = self.thinned_rows(block)
        views = [self._view_moments(block, member) for member in range(len(self.kernels))]
        labelled_products = [
            kernel.labelled.block(block) if kernel.labelled else None for kernel in self.kernels
        ]
        adjacency = None
        if self.anchors:
            subsample = self._subsample(block, len(self.kernels), self.anchor_stride)
            adjacency = self.anchors.adjacency(subsample.X, self.dtype)
        return ViewMoments(views, labelled_products, adjacency)

    def merge(self, parts: Sequence[ViewMoments]) -> ViewMoments:
        views = []
        labelled_products = []
        for member, kernel in enumerate(self.kernels):
            views.append(kernel.sketch.merge([part.views[member] for part in parts]))
            products = [part.labelled_products[member] for part in parts]
            labelled_products.append(kernel.labelled.merge(products) if kernel.labelled else None)
        adjacency = summed([part.adjacency for part in parts]) if self.anchors else None
        return ViewMoments(views, labelled_products, adjacency)

    def _view_moments(self, block: Block, member: int) -> Moments:
        kernel = self.kernels[member]
        subsample = self._subsample(block, member, self.stride)
        add_to_buckets = partial(kernel.views.basis.add_to_buckets, dtype=self.dtype)
        return kernel.sketch.moments(add_to_buckets, subsample.X, subsample.offset)

    def _subsample(self, block: Block, member: int, stride: int) -> _Subsample:
        """The rows of `block` that this member takes. They depend on global row numbers alone."""
        if stride == 1:
            return _Subsample(block.X, block.first)
        stop = block.first + len(block)
        runs = np.arange(block.first // stride, (stop + stride - 1) // stride)
        shifts = (row_keys(runs, self.seed) * stride).astype(np.int64)
        rows = runs * stride + (shifts + member) % stride
        rows = rows[(rows >= block.first) & (rows < stop)]
        offset = int(rows[0] // stride) if rows.size else 0
        return _Subsample(block.X[rows - block.first], offset)


class CanonicalFeatures(NamedTuple):
    """One kernel's CCA result: the `projection` of its basis onto the canonical directions.

    The projection takes the basis functions at `used`. `equations` are the normal equations of all
    labelled rows in these features. They are None if the sample of examples holds every label.
    """

    basis: Basis
    used: slice
    projection: Array
    correlations: Array
    equations: NormalEquations | None


def canonical_features(
    plans: list[KernelPlan], moments: ViewMoments, member: int, *, ridge: float, average: bool
) -> CanonicalFeatures:
    """CCA between one kernel's views. The features are the first's, or with `average` the mean."""
    views, labelled = plans[member].views, plans[member].labelled
    with blas_threads_for(len(views.basis)):
        canonical = views.canonical_basis(moments.views[member], ridge)
    projection = np.zeros((len(views.basis), len(canonical.correlations)))
    projection[views.first] = canonical.first
    if average:
        projection[views.second] += canonical.second
        projection /= 2
    equations = None
    if labelled:
        products = moments.labelled_products[member]
        equations = labelled.normal_equations(products).projected(projection)
    used = slice(None) if average else views.first
    return CanonicalFeatures(views.basis, used, projection, canonical.correlations, equations)


@dataclass(frozen=True)
class KernelFit:
    """One kernel's fitted model, with the CCA's correlations and the two penalties that it used.

    `held_out`, (n_examples, n_outputs), has its leave-one-out predictions.
    """

    expansion: Expansion
    held_out: Array
    correlations: Array
    canonical_weight: float
    alpha: float


def canonical_ridge(
    features: list[CanonicalFeatures],
    examples: Examples,
    member: int,
    *,
    cca_ridge: float,
    canonical_weight: float | None,
    alpha: float | None,
) -> KernelFit:
    """Ridge on one kernel's features, with the penalty `canonical_weight * (1 - c) / c + alpha`.

    `c` is each direction's correlation. The paper has a weight of 1. A weight or an `alpha` of None
    is chosen by leave-one-out error, the weight first.
    """
    basis, used, projection, correlations, equations = features[member]
    values, targets = basis.values(examples.X), examples.targets
    ridge = Ridge(values @ projection, targets, equations=equations)
    disagreement = (1 - correlations) / correlations

    def penalties(weight: float, alpha: float) -> Array:
        return np.maximum(weight * disagreement + alpha, _SMALLEST_PENALTY)

    if canonical_weight is None:
        # Disagreement grows in proportion to the CCA's ridge, so the search is relative to that.
        unit = 1 / max(cca_ridge, _SMALLEST_CCA_RIDGE)
        canonical_weight = unit * 10.0 ** minimise(
            lambda power: ridge.loss(penalties(unit * 10.0**power, alpha or 0)),
            _WEIGHT_POWERS,
            halvings=_HALVINGS,
        )
    if alpha is None:
        alpha = 10.0 ** minimise(
            lambda power: ridge.loss(penalties(canonical_weight, 10.0**power)),
            _ALPHA_POWERS,
            halvings=_HALVINGS,
        )
    fit = ridge.solve(penalties(canonical_weight, alpha))
    if fit is None:
        raise UserError(
            f"alpha={alpha:g} and canonical_weight={canonical_weight:g} are too small for a "
            "stable fit. Raise one, or leave it 'auto'."
        )
    weights = projection[used] @ fit.coefficients
    expansion = Expansion.of(basis.take(used), weights, fit.intercept, values=values[:, used])
    return KernelFit(expansion, fit.held_out, correlations, canonical_weight, alpha)
