"""Ridge regression on any basis, over any number of labelled rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.engine.blas import blas_threads_for
from dxnv.engine.labels import LabelFormat
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.nystrom.variants import WeightSpace
from dxnv.inference.predictors import Expansion
from dxnv.numerics.blocks import Block
from dxnv.numerics.kernels.bases import Basis
from dxnv.numerics.kernels.kernels import OVERFLOW_MESSAGE
from dxnv.numerics.matrices import Array, as_matrix
from dxnv.numerics.solvers.bandwidth import tuning_rows
from dxnv.numerics.solvers.normal_equations import Examples, LabelledProducts
from dxnv.numerics.solvers.ridge import NormalEquations, Ridge, RidgeFit, descend
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.targets import ClassCoding, Coding

_ORIGIN_ROWS = 256
"""Rows whose mean centres the summed products. A rough mean is enough to limit rounding."""
_TYPICAL_ALPHA_FACTOR = 10
"""With no guess, the search for alpha starts at this many times one row's weighted variance."""
_MOST_ALPHA_DECADES = 10
"""The search for alpha walks at most this many powers of ten, before a last half step."""
_KEPT_FIT_BYTES = 2**24
"""The size of the alpha search's cache of fits. If the best was evicted, it is solved again."""


@dataclass(frozen=True)
class TrainedModel:
    """A fitted ridge regression, whose `expansion` predicts the coded targets.

    `held_out` is (n_examples, n_outputs): the leave-one-out predictions for the trainer's examples.
    `loss` is their weighted mean squared error.
    """

    expansion: Expansion
    alpha: float
    held_out: Array
    loss: float


@dataclass(frozen=True)
class Trainer:
    """Fits ridge regressions to the labelled `rows`, in one pass for each basis.

    `examples` are a uniform sample of those rows, on which leave-one-out error is measured. `dtype`
    is that of the kernel tiles. An `alpha` of None is chosen anew for each fit. The randomized
    variant keeps `least_rank` directions even where the rows supply few landmarks.
    """

    rows: Rows
    examples: Examples
    coding: Coding
    dtype: DTypeLike
    variant: str
    least_rank: int
    alpha: float | None
    seed: int

    def on_sample(self, sample: Sample) -> Self:
        """The same trainer, with a sample in memory as its only rows."""
        label_format = LabelFormat(classes=isinstance(self.coding, ClassCoding))
        rows = Rows.of(sample.X, sample.y, label_format, sample_weight=sample.weights)
        examples = Examples.of(sample, self.coding, tuning_rows(len(self.coding)))
        return replace(self, rows=rows, examples=examples)

    def _products(self, basis: Basis) -> LabelledProducts:
        values = basis.values(self.examples.X[:_ORIGIN_ROWS])
        return LabelledProducts(basis, self.coding, origin=values.mean(axis=0), dtype=self.dtype)

    def normal_equations(self, basis: Basis, title: str) -> NormalEquations:
        """Sum the normal equations of `basis` in one pass, whose progress is shown as `title`."""
        products = self._products(basis)
        result_bytes = products.result_bytes(len(basis), len(self.coding))
        summed = self.rows.one_block_per_core().reduce(products, title, result_bytes)
        return products.normal_equations(summed)

    def normal_equations_in_one_block(self, basis: Basis, title: str) -> NormalEquations:
        """`normal_equations` for rows in memory, in one thread, so that BLAS gets every core."""
        (part,) = self.rows.parts
        products = self._products(basis)
        report(title, 0, 1)
        summed = products.block(Block(0, as_matrix(part.X), part.labels))
        report(title, 1, 1)
        return products.normal_equations(summed)

    def fit(self, basis: Basis, title: str, alpha_guess: float | None = None) -> TrainedModel:
        """Fit a ridge regression on `basis`, in one pass.

        The search for an automatic alpha starts at `alpha_guess`. It solves the same normal
        equations again, so it needs no further pass.
        """
        equations = self.normal_equations(basis, title)
        targets = self.examples.targets
        with blas_threads_for(len(basis)):
            values = basis.values(self.examples.X)
            space = WeightSpace.of(basis, self.variant, seed=self.seed, least_rank=self.least_rank)
            if space.directions is not None:
                equations = equations.projected(space.directions)
            ridge = Ridge(
                space.coordinates(values), targets, equations=equations, metric=space.metric
            )

            fit_bytes = 8 * len(self.coding) * (len(basis) + len(values))

            @lru_cache(max(_KEPT_FIT_BYTES // fit_bytes, 1))
            def solve(alpha: float) -> RidgeFit | None:
                # alpha is set against the summed squared error, and `Ridge` takes the mean.
                return ridge.solve(alpha / ridge.weight)

            alpha = self.alpha
            if alpha is None:
                start = alpha_guess or _typical_alpha(equations, space, targets.weights)
                alpha = _best_alpha(solve, start)
            fit = solve(alpha)
        if fit is None or not np.isfinite(fit.loss):
            raise UserError(OVERFLOW_MESSAGE)
        weights = space.weights(fit.coefficients)
        expansion = Expansion.of(basis, weights, intercept=fit.intercept, values=values)
        return TrainedModel(expansion, alpha=float(alpha), held_out=fit.held_out, loss=fit.loss)


def _typical_alpha(equations: NormalEquations, space: WeightSpace, weights: Array) -> float:
    """A starting alpha on the scale of the kernel and the weights, where the loss is not flat."""
    variance = np.trace(equations.gram) / (np.trace(space.metric) or 1.0)
    return float(_TYPICAL_ALPHA_FACTOR * variance * weights.mean()) or 1.0


def _best_alpha(solve: Callable[[float], RidgeFit | None], start: float) -> float:
    """The alpha at a local minimum of leave-one-out error, in powers of ten from `start`."""

    def loss(power: float) -> float:
        fit = solve(start * 10.0**power)
        return np.inf if fit is None else fit.loss

    best_power = descend(loss, start=0, step=1, max_steps=_MOST_ALPHA_DECADES, halvings=1)
    return start * 10.0**best_power
