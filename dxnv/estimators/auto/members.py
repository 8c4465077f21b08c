"""The models that Auto fits to the labelled sample, to stack with those of its methods.

The additive model pools all rows for each column, which suits noisy labels. The Laplacian kernel
adds interactions along the columns that the additive model found useful. The isotropic kernel takes
wide rows as they are, which suits embeddings and many classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dxnv.inference.predictors import Expansion, Scorer
from dxnv.inference.stacking import OnInputs
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import QuantileMap, Warp, WarpedLandmarks
from dxnv.numerics.matrices import Array, dense_columns
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.solvers.additive import HIGHEST_PENALTY, Hats
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.penalised import Fold, Validated, loss_and_gradient
from dxnv.numerics.solvers.ridge import Ridge
from dxnv.numerics.solvers.target_encoding import Encoder, Inputs
from dxnv.numerics.survey.groups import effective_size
from dxnv.numerics.survey.relevance import ranked_columns
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.scaling import ColumnStats, Scaling
from dxnv.numerics.survey.splits import Split, folds
from dxnv.numerics.targets import ClassCoding, Coding

MOST_INPUTS = 256
"""Of more columns, the additive model takes those that screening ranks highest."""
_FEW_RELEVANT = 0.1
"""If at most this share of its columns are clearly relevant, it also tries those alone."""
_ENCODING_FOLDS = 10
"""The folds of target encoding. With more, a row's encoding is more like that of a new row."""
_JITTER = 1e-5
"""Added to a kernel's diagonal, so that the weights of near copies do not magnify rounding."""

_MOST_KERNEL_INPUTS = 48
"""The Laplacian kernel takes this many inputs, the most important to the additive model."""
_MOST_LANDMARKS = 800
"""Bounds its landmarks, whose square is the cost of each row in the fit."""
MOST_KERNEL_VALUES = 2**24
"""Bounds them times the rows, and so the memory."""
_SHAPE_SHARE = 0.5
"""The share of an input's distance that follows its additive function. The rest follows ranks."""
_DECAY = 0.6
"""The mean distance between rows. So wide a kernel has mostly interactions of low order."""
_EASY_ROW_SHARE = 0.3
"""Landmarks are drawn in proportion to the additive model's errors, plus this share of the mean."""
_HIGHEST_KERNEL_PENALTY = 30.0
"""Where the kernel's path of penalties starts, against the summed loss."""

_MOST_SCALE_RATIO = 2.0
"""The isotropic kernel rescales only a column whose deviation is further from the median one."""
_ISOTROPIC_WIDTH = 1.7
"""Its gamma, times the mean squared distance between rows."""
_ISOTROPIC_PENALTY = 0.3
"""Its ridge penalty, against the summed squared error."""
_TYPICAL_ROWS = 100
"""The rows that show whether float32 is precise enough for it."""
_CLASS_SIZE_POWER = 0.4
"""Least squares favours large classes, so their scores are divided by their sizes to this power."""


@dataclass(frozen=True)
class Member:
    """A model to stack, with its `held_out` outputs, (n_sampled, n_outputs), or NaN where unknown.

    Those are in the units of the coded targets, or for classes are log probabilities. For new rows,
    they are `scorer(X) * slopes + intercept`. A member that `is_method` is one of dxnv's own.
    """

    name: str
    scorer: Scorer
    held_out: Array
    slopes: Array | float = 1.0
    intercept: Array | float = 0.0
    is_method: bool = False


class _Prepared(NamedTuple):
    """A split's rows as their `inputs`, which were learned from its training rows alone.

    `relevant` has the positions of the inputs that are clearly so.
    """

    inputs: Inputs
    fold: Fold
    relevant: Array

    @classmethod
    def of(cls, sample: Sample, split: Split, coding: Coding, encoders: Sequence[Encoder]) -> Self:
        own = sample.take(split.training)
        training, test = Examples.of(own, coding), Examples.of(sample.take(split.test), coding)
        targets, n_independent = training.targets, effective_size(own)
        ranked, n_relevant = ranked_columns(own.X, targets, n_independent)
        columns = np.sort(ranked[:MOST_INPUTS]) if len(ranked) else np.arange(1)

        inner = folds(own, _ENCODING_FOLDS) if encoders else []
        fits = [one.fit(own.X[:, one.column], targets, inner) for one in encoders]
        inputs = Inputs(columns, [encoding for encoding, _ in fits])
        X = np.column_stack([dense_columns(own.X, columns), *(effects for _, effects in fits)])
        weights = targets.weights * n_independent / targets.weights.sum()
        training = Examples(X.astype(float, copy=False), replace(targets, weights=weights))
        test = Examples(inputs(test.X).astype(float), test.targets)
        is_relevant = np.r_[np.isin(columns, ranked[:n_relevant]), np.ones(len(fits), bool)]
        return cls(inputs, Fold(training, test), np.flatnonzero(is_relevant))

    def take(self, positions: Array) -> "_Prepared":
        """The same rows, with only the inputs at these ascending `positions`."""
        fold = Fold(*(replace(one, X=one.X.take(positions, axis=1)) for one in self.fold))
        return _Prepared(self.inputs.take(positions), fold, np.arange(len(positions)))


@dataclass(frozen=True)
class _Laplacian:
    """The `Space` of a Laplacian kernel's `basis`, on some of the additive model's inputs."""

    basis: WarpedLandmarks
    rows: _Prepared

    @classmethod
    def following(cls, hats: Hats, solution: Array, rows: _Prepared, *, is_logistic: bool) -> Self:
        """The kernel that is shaped by an additive model's `solution` for these `rows`."""
        X, targets = rows.fold.training.X, rows.fold.training.targets
        additive = hats.model(solution)
        lengths = np.linalg.norm(np.diff(additive.values, axis=1, prepend=0), axis=2).cumsum(axis=1)
        ranks = np.arange(lengths.shape[1]) / np.maximum(hats.sizes, 1)[:, None]
        shapes = lengths / np.maximum(lengths[:, -1:], 1e-300)
        heights = _SHAPE_SHARE * shapes + (1 - _SHAPE_SHARE) * ranks.clip(max=1)

        probes = X[: 2 * _MOST_LANDMARKS]
        probes = np.where(np.isnan(probes), hats.mean, probes)
        importances, spreads = np.empty((2, X.shape[1]))
        for k, (column, knots) in enumerate(zip(probes.T, hats.knots, strict=True)):
            effects = [np.interp(column, knots, values) for values in additive.values[k].T]
            importances[k] = np.sqrt(np.var(effects, axis=1).sum())
            spreads[k] = np.interp(column, knots, heights[k]).std()
        kept = np.sort(np.argsort(-importances.round(9), kind="stable")[:_MOST_KERNEL_INPUTS])
        # Only halfway to equal spreads, or a rare value would outweigh every other input.
        stretches = importances / np.sqrt(np.maximum(spreads, 1e-3))
        curves = QuantileMap.of(probes[:, kept]).following(hats.knots[kept], heights[kept])
        warp = Warp(hats.mean[kept], np.zeros(len(kept)), curves).stretched(stretches[kept])
        distance = np.abs(np.diff(warp(probes[:, kept]), axis=0)).sum(axis=1).mean()
        warp = warp.stretched(_DECAY / (distance or 1.0))

        slopes = loss_and_gradient(
            additive(X), targets.values, targets.weights, is_logistic=is_logistic
        )[1]
        errors = np.abs(slopes).sum(axis=1)
        chances = errors + _EASY_ROW_SHARE * errors.mean() + 1e-300
        # The smallest of these keys are a weighted sample without replacement.
        keys = -np.log1p(-row_keys(np.arange(len(X)), seed=0)) / chances
        chosen = np.sort(np.argsort(keys)[: min(_MOST_LANDMARKS, MOST_KERNEL_VALUES // len(X))])
        basis = WarpedLandmarks.through(warp, Kernel("laplacian"))
        return cls(basis.with_landmarks(X[chosen][:, kept]), rows.take(kept))

    def design(self, X: Array) -> Array:
        values = np.empty((len(X), len(self.basis)), np.float32)
        for span in batches(len(X), 2 * len(self.basis)):
            values[span] = self.basis.values(X[span])
        return values

    def norm(self) -> Array:
        return self.basis.gram() + _JITTER * np.eye(len(self.basis))


def column_members(
    sample: Sample, splits: Sequence[Split], coding: Coding, encoders: Sequence[Encoder]
) -> list[Member]:
    """The additive model and the Laplacian kernel, validated on the `splits` of `sample`."""
    is_logistic = isinstance(coding, ClassCoding)
    everything = Split(training=np.unique(np.concatenate(splits[0])), test=np.arange(1))
    *prepared, whole = (
        _Prepared.of(sample, one, coding, encoders) for one in (*splits, everything)
    )

    def additive(each: Sequence[_Prepared]) -> tuple[list[Hats], Validated]:
        spaces = [Hats.for_rows(one.fold.training.X) for one in each]
        rows = [one.fold for one in each]
        return spaces, Validated.of(spaces, rows, highest=HIGHEST_PENALTY, is_logistic=is_logistic)

    def in_order(validated: Validated) -> Array:
        outputs = np.full((len(sample), len(coding)), np.nan)
        outputs[np.concatenate([split.test for split in splits])] = np.vstack(validated.outputs)
        return outputs

    spaces, by_additive = additive(prepared)
    has_few = len(whole.relevant) <= _FEW_RELEVANT * whole.fold.training.X.shape[1]
    if has_few and all(len(one.relevant) for one in (*prepared, whole)):
        *narrow, narrow_whole = (one.take(one.relevant) for one in (*prepared, whole))
        narrow_spaces, by_narrow = additive(narrow)
        if by_narrow.loss < by_additive.loss:
            prepared, whole, spaces, by_additive = narrow, narrow_whole, narrow_spaces, by_narrow
    hats = Hats.for_rows(whole.fold.training.X)
    solution = by_additive.refitted(hats, whole.fold.training)

    *kernels, kernel = (
        _Laplacian.following(*one, is_logistic=is_logistic)
        for one in zip(
            (*spaces, hats), (*by_additive.solutions, solution), (*prepared, whole), strict=True
        )
    )
    rows = [one.rows.fold for one in kernels]
    by_kernel = Validated.of(
        kernels, rows, highest=_HIGHEST_KERNEL_PENALTY, is_logistic=is_logistic
    )
    weights = by_kernel.refitted(kernel, kernel.rows.fold.training)
    expansion = Expansion.of(kernel.basis, weights[:-1], weights[-1], kernel.basis.gram())
    return [
        Member("additive", OnInputs(whole.inputs, hats.model(solution)), in_order(by_additive)),
        Member("laplacian", OnInputs(kernel.rows.inputs, expansion), in_order(by_kernel)),
    ]


def isotropic_member(sample: Sample, rows: Array, coding: Coding) -> Member:
    """Exact RBF kernel ridge regression on some `rows` of a dense `sample`, nearly unscaled.

    Those get leave-one-out outputs. For classes, these are scores that are yet to be calibrated.
    """
    own = sample.take(rows)
    examples = Examples.of(own, coding)
    columns = ColumnStats.of(examples.X)
    deviations = np.sqrt(columns.squares / len(examples.X))
    usual = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
    wanted = deviations.clip(usual / _MOST_SCALE_RATIO, usual * _MOST_SCALE_RATIO)
    scale = usual * np.where(deviations > 0, deviations / wanted, 1)
    gamma = _ISOTROPIC_WIDTH / (2 * ((deviations / scale) ** 2).sum() or 1.0)
    scaling = Scaling(columns.mean, columns.mean, scale)
    basis = Landmarks(scaling, Kernel("rbf", float(gamma)), scaling.apply(examples.X))

    gram = basis.gram()
    typical = gram[:_TYPICAL_ROWS].copy()
    gram[np.diag_indices_from(gram)] += _JITTER
    n_independent = effective_size(own)
    features = cholesky(gram.T, lower=True, overwrite_a=True)
    fit = Ridge(features, examples.targets).solve(_ISOTROPIC_PENALTY / n_independent)
    assert fit
    weights = solve_triangular(features, fit.coefficients, trans="T", lower=True)
    expansion = Expansion.of(basis, weights, fit.intercept, typical)
    outputs = np.full((len(sample), len(coding)), np.nan)
    outputs[rows] = fit.held_out
    if not isinstance(coding, ClassCoding) or len(coding) == 1:
        return Member("isotropic", expansion, outputs)
    sizes = np.maximum((examples.targets.values > 0).sum(axis=0), 1)
    factors = (sizes.mean() / sizes) ** _CLASS_SIZE_POWER
    return Member("isotropic", expansion, (outputs + 1) * factors, factors, factors)
