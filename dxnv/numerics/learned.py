"""Learning a few kernels from the labelled rows, and how far each is to be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from dxnv.numerics.columns import Scaling
from dxnv.numerics.labelled import Examples
from dxnv.numerics.lenses import Lens, Ranks
from dxnv.numerics.likelihood import Process, Scales
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import Targets

FEWEST_LABELS = 20
PLAIN, RANKED, PER_COLUMN, DIRECTIONS = "isotropic", "ranked", "per-column", "directions"

_FOLDS, _MOST_FOLDED, _MOST_LEARNED_FROM = 5, 600, 500
_MOST_MIXED_COLUMNS = 300
_CAUTION, _LEAST_WEIGHT = 0.1, 0.05


def starting_lenses(scaling: Scaling, sample: Array, *, scale: bool) -> dict[str, Lens]:
    """The four ways to put the columns on one scale, which a sample of all rows decides.

    Dividing by the range keeps a column that seldom varies small, where standardising would not.
    """
    sample = np.where(np.isnan(sample), scaling.mean, sample)
    extents, mean = np.ptp(sample, axis=0), scaling.mean
    varies = extents > 0
    standard = varies / scaling.scale
    by_range = varies / np.where(varies, extents, 1.0) if scale else 1.0 * varies
    by_range = by_range / (np.sqrt((sample * by_range).var(axis=0).mean()) or 1.0)
    ranks = Lens(mean, np.zeros(len(mean)), Ranks.of(sample))
    spreads = np.maximum(ranks(sample).std(axis=0), 1e-3)
    return {
        PLAIN: Lens(mean, by_range),
        RANKED: replace(ranks.stretched(1.0 * varies), slopes=by_range),
        PER_COLUMN: replace(
            ranks.stretched(varies / spreads), slopes=standard if scale else by_range
        ),
        DIRECTIONS: Lens(mean, standard),
    }


@dataclass(frozen=True)
class _Learned:
    lens: Lens
    noise: float

    def predict(self, examples: Examples, X: Array, nu: float) -> Array:
        process = Process.on(self.lens(examples.X), examples.targets, nu)
        return process.predict(Scales(np.ones(1), self.noise), self.lens(X))


def _learn(name: str, lens: Lens, common: Scales, examples: Examples, nu: float) -> _Learned:
    """`common` is the best single scale. It is two numbers, so folds may share it."""
    if name in (PLAIN, RANKED):
        return _Learned(lens.stretched(common.factors), common.noise)
    scales = Process.on(lens(examples.X), examples.targets, nu).likeliest(common, each_column=True)
    if name == PER_COLUMN or len(scales.factors) > _MOST_MIXED_COLUMNS:
        return _Learned(lens.stretched(scales.factors), scales.noise)
    # Halfway to the columns' own scales, since the gradients will stretch those again.
    halfway = Scales(np.sqrt(scales.factors * common.factors), np.sqrt(scales.noise * common.noise))
    mixing = Process.on(lens(examples.X), examples.targets, nu).steep_directions(halfway)
    lens = replace(lens.stretched(halfway.factors), mixing=mixing)
    scales = Process.on(lens(examples.X), examples.targets, nu).likeliest()
    return _Learned(lens.stretched(scales.factors), scales.noise)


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
    """Learned lenses, with predictions for the `judges` from lenses that had not seen them.

    If the judges are not all the examples, no lens has seen them at all.
    """

    lenses: dict[str, Lens]
    held_out: dict[str, Array]
    judges: slice

    @classmethod
    def learn(cls, starts: dict[str, Lens], examples: Examples, nu: float) -> Self:
        """`examples` are in random order."""
        n_rows = len(examples.X)
        is_folded = n_rows <= _MOST_FOLDED
        teachers = examples if is_folded else examples.take(slice(_MOST_LEARNED_FROM))
        judges, lenses, held_out = slice(0 if is_folded else _MOST_LEARNED_FROM, None), {}, {}
        for name, start in starts.items():
            common = Process.on(start(teachers.X), teachers.targets, nu).likeliest()
            learned = _learn(name, start, common, teachers, nu)
            lenses[name] = learned.lens
            if not is_folded:
                held_out[name] = learned.predict(teachers, examples.X[judges], nu)
                continue
            held_out[name] = np.empty_like(examples.targets.values)
            for fold in range(_FOLDS):
                rest = examples.take(np.flatnonzero(np.arange(n_rows) % _FOLDS != fold))
                again = _learn(name, start, common, rest, nu)
                held_out[name][fold::_FOLDS] = again.predict(rest, examples.X[fold::_FOLDS], nu)
        return cls(lenses, held_out, judges)

    def best(self, examples: Examples, most: int) -> Self:
        """At `most` so many, heaviest first, and none that would hardly count."""
        names, targets = list(self.lenses), examples.take(self.judges).targets
        weights = stacking_weights([self.held_out[name] for name in names], targets).round(6)
        order = np.argsort(-weights, kind="stable")[:most]
        kept = [names[at] for at in order if weights[at] >= _LEAST_WEIGHT]
        return replace(self, lenses={name: self.lenses[name] for name in kept})
