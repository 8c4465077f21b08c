"""Learning a few kernels from the labelled rows, and how far each is to be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from dxnv.estimators.xnv.gaussian_process import GaussianProcess, Scales, laplacian_scales
from dxnv.estimators.xnv.warping import QuantileMap, Warp, WarpedLandmarks
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.matrices import Array
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.scaling import Scaling
from dxnv.numerics.targets import Targets

FEWEST_LABELS = 20
PLAIN, RANKED, PER_COLUMN, DIRECTIONS = "isotropic", "ranked", "per-column", "directions"
LAPLACIAN = "laplacian"

_FOLDS, _MOST_FOLDED, _MOST_LEARNED_FROM = 5, 600, 500
_MOST_MIXED_COLUMNS = 300
_CAUTION, _LEAST_WEIGHT = 0.1, 0.05


def starting_warps(scaling: Scaling, sample: Array, *, scale: bool) -> dict[str, Warp]:
    """The four ways to put the columns on one scale, which a sample of all rows decides.

    Dividing by the range keeps a column that seldom varies small, where standardising would not.
    """
    sample = np.where(np.isnan(sample), scaling.mean, sample)
    extents, mean = np.ptp(sample, axis=0), scaling.mean
    varies = extents > 0
    standard = varies / scaling.scale
    by_range = varies / np.where(varies, extents, 1.0) if scale else 1.0 * varies
    by_range = by_range / (np.sqrt((sample * by_range).var(axis=0).mean()) or 1.0)
    quantiles = Warp(mean, np.zeros(len(mean)), QuantileMap.of(sample))
    spreads = np.maximum(quantiles(sample).std(axis=0), 1e-3)
    return {
        PLAIN: Warp(mean, by_range),
        RANKED: replace(quantiles.stretched(1.0 * varies), slopes=by_range),
        PER_COLUMN: replace(
            quantiles.stretched(varies / spreads), slopes=standard if scale else by_range
        ),
        DIRECTIONS: Warp(mean, standard),
    }


@dataclass(frozen=True)
class Learned:
    """A kernel, without landmarks yet, and the labels' noise under it."""

    basis: WarpedLandmarks
    noise: float

    @classmethod
    def of(cls, warp: Warp, scales: Scales, kernel: Kernel) -> Self:
        return cls(WarpedLandmarks.through(warp.stretched(scales.factors), kernel), scales.noise)

    def predict(self, examples: Examples, X: Array) -> Array:
        """The Gaussian process's mean."""
        basis = self.basis.placed(examples.X)
        process = GaussianProcess.on(basis.points, examples.targets, basis.kernel.nu)
        duals = np.linalg.solve(process.noisy(basis.gram(), self.noise), process.residuals)
        return (basis.values(X) + 1) @ duals + process.mean


def _learn(
    starts: dict[str, Warp], commons: dict[str, Scales], examples: Examples, nu: float
) -> dict[str, Learned]:
    """`commons` are the best single scales. Each is two numbers, so folds may share them."""

    def process(warp: Warp) -> GaussianProcess:
        return GaussianProcess.on(warp(examples.X), examples.targets, nu)

    scales = commons | {
        name: process(starts[name]).likeliest(commons[name], each_column=True)
        for name in (PER_COLUMN, DIRECTIONS)
    }
    warps, own, common = dict(starts), scales[DIRECTIONS], commons[DIRECTIONS]
    if len(own.factors) <= _MOST_MIXED_COLUMNS:
        # Halfway to the columns' own scales, since the gradients will stretch those again.
        halfway = Scales(np.sqrt(own.factors * common.factors), np.sqrt(own.noise * common.noise))
        mixing = process(starts[DIRECTIONS]).steep_directions(halfway)
        warps[DIRECTIONS] = replace(starts[DIRECTIONS].stretched(halfway.factors), mixing=mixing)
        scales[DIRECTIONS] = process(warps[DIRECTIONS]).likeliest()
    matern = Kernel("matern", nu=nu)
    learned = {name: Learned.of(warp, scales[name], matern) for name, warp in warps.items()}
    warp = learned[PER_COLUMN].basis.warp
    widths = laplacian_scales(warp(examples.X), examples.targets.values)
    return learned | {LAPLACIAN: Learned.of(warp, widths, Kernel("laplacian"))}


def stacking_weights(held_out: Sequence[Array], targets: Targets) -> Array:
    """Weights of at least 0 that sum to 1, and give the held-out predictions the least error.

    Each member's errors are taken as a little more its own than they look, to spread the weight.
    """
    roots = np.sqrt(targets.weights)[:, None]
    errors = np.array([(roots * (one - targets.values)).ravel() for one in held_out])
    products = errors @ errors.T
    sizes = np.diag(products) + 1e-12 * np.trace(products) + 1e-300
    factor = np.linalg.cholesky((products + _CAUTION * np.diag(sizes)) / sizes.min())
    weights = nnls(factor.T, np.linalg.solve(factor, np.ones(len(factor))))[0]
    return weights / weights.sum()


@dataclass(frozen=True)
class Candidates:
    """Learned kernels, with predictions for the `judges` from kernels that had not seen them.

    If the judges are not all the examples, no kernel has seen them at all.
    """

    bases: dict[str, WarpedLandmarks]
    held_out: dict[str, Array]
    judges: slice

    @classmethod
    def learn(
        cls,
        starts: dict[str, Warp],
        examples: Examples,
        nu: float,
        progress: Callable[[int, int], None],
    ) -> Self:
        """`examples` are in random order. `progress` hears the steps done, and their number."""
        n_rows = len(examples.X)
        is_folded = n_rows <= _MOST_FOLDED
        progress(0, n_steps := 1 + _FOLDS * is_folded)
        teachers = examples if is_folded else examples.take(slice(_MOST_LEARNED_FROM))
        commons = {
            name: GaussianProcess.on(start(teachers.X), teachers.targets, nu).likeliest()
            for name, start in starts.items()
        }
        learned = _learn(starts, commons, teachers, nu)
        bases = {name: one.basis for name, one in learned.items()}
        progress(1, n_steps)
        if not is_folded:
            others = examples.X[_MOST_LEARNED_FROM:]
            held_out = {name: one.predict(teachers, others) for name, one in learned.items()}
            return cls(bases, held_out, slice(_MOST_LEARNED_FROM, None))
        held_out = {name: np.empty_like(examples.targets.values) for name in learned}
        for fold in range(_FOLDS):
            rest = examples.take(np.flatnonzero(np.arange(n_rows) % _FOLDS != fold))
            for name, again in _learn(starts, commons, rest, nu).items():
                held_out[name][fold::_FOLDS] = again.predict(rest, examples.X[fold::_FOLDS])
            progress(fold + 2, n_steps)
        return cls(bases, held_out, slice(0, None))

    def best(self, examples: Examples, most: int) -> Self:
        """At `most` so many, heaviest first, and none that would hardly count."""
        names, targets = list(self.bases), examples.take(self.judges).targets
        weights = stacking_weights([self.held_out[name] for name in names], targets).round(6)
        order = np.argsort(-weights, kind="stable")[:most]
        kept = [names[at] for at in order if weights[at] >= _LEAST_WEIGHT]
        return replace(self, bases={name: self.bases[name] for name in kept})
