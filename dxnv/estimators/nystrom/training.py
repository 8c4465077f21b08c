"""Ridge regression on any basis, over any number of labelled rows."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from dxnv.engine.blas import blas_threads_for
from dxnv.engine.labels import LabelFormat
from dxnv.engine.rows import Rows
from dxnv.estimators.nystrom.variants import WeightSpace
from dxnv.numerics.bandwidth import TUNING_ROWS
from dxnv.numerics.bases import Basis
from dxnv.numerics.kernels import OVERFLOW
from dxnv.numerics.matrices import Array
from dxnv.numerics.normal_equations import Examples, LabelledProducts
from dxnv.numerics.predictors import Expansion
from dxnv.numerics.ridge import NormalEquations, Ridge, descend
from dxnv.numerics.sampling import Sample
from dxnv.numerics.targets import ClassCoding, Coding

_ORIGIN_ROWS = 256


@dataclass(frozen=True)
class Trained:
    """`expansion` predicts coded targets. `held_out` and `loss` are from leave-one-out."""

    expansion: Expansion
    alpha: float
    held_out: Array
    loss: float


@dataclass(frozen=True)
class Trainer:
    """Fits to the labelled `rows` in one pass. `examples` are a uniform sample of those."""

    rows: Rows
    examples: Examples
    coding: Coding
    dtype: Any
    variant: str
    alpha: float | None
    seed: int

    def on(self, sample: Sample) -> Self:
        """The same, with a sample in memory as its only rows."""
        label_format = LabelFormat(classes=isinstance(self.coding, ClassCoding))
        rows = Rows.of(sample.X, sample.y, label_format, sample_weight=sample.weights)
        examples = Examples.of(sample, self.coding).take(slice(TUNING_ROWS))
        return replace(self, rows=rows, examples=examples)

    def normal_equations(self, basis: Basis, title: str) -> NormalEquations:
        values = basis.values(self.examples.X[:_ORIGIN_ROWS])
        products = LabelledProducts.about(basis, self.coding, values, self.dtype)
        return products.normal_equations(self.rows.one_block_a_core().reduce(products, title))

    def fit(self, basis: Basis, title: str, guess: float | None = None) -> Trained:
        """An `alpha` of None is searched for from `guess`, on the totals, with no further pass."""
        normal_equations, targets = self.normal_equations(basis, title), self.examples.targets
        with blas_threads_for(len(basis)):
            values, space = (
                basis.values(self.examples.X),
                WeightSpace.of(basis, self.variant, self.seed),
            )
            if space.directions is not None:
                normal_equations = normal_equations.projected(space.directions)
            features = space.coordinates(values)
            ridge = Ridge(features, targets.values, targets.weights, normal_equations, space.metric)
            solve = cache(lambda alpha: ridge.solve(alpha / ridge.weight))
            if (alpha := self.alpha) is None:
                start = guess or _typical_alpha(normal_equations, space, targets.weights)
                alpha = start * 10.0 ** descend(
                    lambda power: getattr(solve(start * 10.0**power), "loss", np.inf),
                    start=0,
                    step=1,
                    reach=10,
                    halvings=1,
                )
            fit = solve(alpha)
        if fit is None or not np.isfinite(fit.loss):
            raise ValueError(OVERFLOW)
        expansion = Expansion.of(basis, space.weights(fit.coefficients), fit.intercept, values)
        return Trained(expansion, float(alpha), fit.held_out, fit.loss)


def _typical_alpha(normal_equations: NormalEquations, space: WeightSpace, weights: Array) -> float:
    """A penalty in the units of the kernel and of the weights, at which the loss is not flat."""
    spread = np.trace(normal_equations.gram) / (np.trace(space.metric) or 1.0)
    return float(10 * spread * weights.mean()) or 1.0
