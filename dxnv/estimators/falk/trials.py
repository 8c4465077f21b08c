"""Local model selection: cross-validating the inner rows of a few neighbourhoods.

The outer rows are always in training, because a local model answers only near its centre.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxnv.estimators.falk.cover import points_of
from dxnv.estimators.falk.neighbours import leaves_of, nearest
from dxnv.estimators.falk.partition import pick
from dxnv.estimators.falk.svm import SVMSettings, train
from dxnv.numerics.matrices import Array

NEIGHBOURS = (500, 1000, 2000, 4000)
"""The sizes that a search for one chooses among."""

_FOLDS = 3
_MIXED = 0.01
_PURE_PROBES = 32
_MOVES = 4
_C_STEP, _GAMMA_STEP = 5.0, 3.0
_DEVIATIONS = 1.5


@dataclass(frozen=True)
class Candidate:
    """Steps away from the first settings in C and gamma, and a neighbourhood size."""

    C: int
    gamma: int
    n_neighbours: int

    def applied_to(self, settings: SVMSettings) -> SVMSettings:
        gamma = settings.gamma * _GAMMA_STEP**self.gamma
        return settings._replace(C=settings.C * _C_STEP**self.C, gamma=gamma)

    def around(self, free: set[str]) -> list[Self]:
        steps = {name: [getattr(self, name) + step for step in (-1, 1)] for name in ("C", "gamma")}
        steps["n_neighbours"] = [k for k in NEIGHBOURS if k / self.n_neighbours in (0.5, 2)]
        return [replace(self, **{name: to}) for name in sorted(free) for to in steps[name]]


@dataclass(frozen=True)
class Trial:
    """A neighbourhood's examples, nearest first. The first `inner` are held out in turn."""

    examples: Array
    inner: int

    @classmethod
    def draw(
        cls,
        examples: Array,
        probes: Array,
        sizes: Sequence[int],
        inner: int,
        wanted: int,
        *,
        classes: bool,
    ) -> list["Trial"]:
        """Around the probes, large enough for all `sizes`, until `wanted` are mixed.

        Those of one class say nothing about the settings, but some are kept for calibration.
        """
        if min(sizes) >= len(examples):
            inner, probes = len(examples), probes[:1]
        inner -= inner % min(_FOLDS, inner)
        leaves, trials = leaves_of(points_of(examples)), []
        for at in range(len(probes)):
            rows = nearest(leaves, probes[at : at + 1], min(max(sizes), len(examples)))[0]
            codes = examples["targets"][rows[:inner], 0]
            mixed = not classes or np.bincount(codes.astype(int)).max() < (1 - _MIXED) * inner
            if mixed or at < _PURE_PROBES:
                trials.append(cls(pick(examples, rows), inner))
            if not (wanted := wanted - mixed):
                break
        return trials

    def scores(self, settings: SVMSettings, n_neighbours: int, n_scores: int) -> Array:
        """Each inner row's scores from a model that was trained without it."""
        rows, n_folds = np.arange(min(n_neighbours, len(self.examples))), min(_FOLDS, self.inner)
        folds = [rows[(rows >= self.inner) | (rows % n_folds != fold)] for fold in range(n_folds)]
        points = points_of(self.examples)
        svms, _ = train(settings, self.examples, points[[0] * n_folds], np.array(folds, np.int32))
        models, shares = rows[: self.inner, None] % n_folds, np.ones((self.inner, 1))
        return svms.scores(
            points, settings.degree, settings.coef0, points[: self.inner], models, shares, n_scores
        )


def search(
    first: Candidate, free: set[str], losses: Callable[[Sequence[Candidate]], Sequence[Array]]
) -> Candidate:
    """Moves from `first` only as long as a step lowers the rows' `losses` by more than chance."""
    best, known = first, dict[Candidate, Array]()
    for _ in range(_MOVES):
        nearby = [best, *best.around(free)]
        if new := [candidate for candidate in nearby if candidate not in known]:
            known.update(zip(new, losses(new), strict=True))
        rival = min(nearby, key=lambda candidate: known[candidate].mean())
        gains = known[best] - known[rival]
        if not gains.mean() > _DEVIATIONS * gains.std() / np.sqrt(len(gains)):
            break
        best = rival
    return best
