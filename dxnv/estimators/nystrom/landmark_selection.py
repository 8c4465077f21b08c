"""Choosing landmarks: without labels, from a first model's errors, or by a trial of them all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dxnv.engine.blas import blas_threads_for
from dxnv.estimators.kmeans import cluster_centres
from dxnv.estimators.nystrom.margins import RANKINGS, MarginPass, Ranked
from dxnv.estimators.nystrom.training import Trained, Trainer
from dxnv.numerics.bases import Landmarks
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.predictors import row_losses
from dxnv.numerics.sampling import Sample

SELECTIONS = ("uniform", "kmeans", *RANKINGS, "greedy")
MOST_GREEDY = 3000
"""With more landmarks, "auto" leaves out the greedy selection, whose pool would be too large."""

_FEWEST_POOLED, _MOST_POOLED = 500, 1500
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 5000
_DENSE_CENTRES = 2**24


def pool_share(count: int) -> int:
    """How many candidates each of the other selections gives the greedy one."""
    return max(min(count, _MOST_POOLED), _FEWEST_POOLED, count // 2)


@dataclass(frozen=True)
class LandmarkSelector:
    """Chooses up to `count` landmarks.

    `drawn` are uniform, from all rows. `labelled` is a uniform sample of the labelled rows, whose
    keys came from `key_seed`; if it is `complete`, it has them all. `guess` is a good alpha, if
    one is known.
    """

    trainer: Trainer
    drawn: Landmarks
    labelled: Sample
    complete: bool
    key_seed: int
    count: int
    first_count: int
    guess: float | None

    def choose(self, selection: str) -> Landmarks:
        if selection == "uniform":
            return self.drawn.take(slice(self.count))
        if selection == "kmeans":
            return self._at(cluster_centres(self.drawn.points, self.count))
        if selection in RANKINGS:
            ranked = self._rank((selection,), self.count, self.labelled, held_out=-1.0)
            return self._at(ranked[selection].first(self.count))
        return self._candidates(self.labelled, held_out=-1.0, greedy=True)["greedy"]

    def compare(self) -> tuple[dict[str, Landmarks], dict[str, float]]:
        """Every selection, and its loss on labelled rows that it was not chosen or fitted by."""
        assert self.labelled.y is not None
        weights = self.trainer.coding.encode(self.labelled.y, np.ones(len(self.labelled))).weights
        rows = np.flatnonzero(weights)
        size = min(int(_HELD_OUT_SHARE * len(rows)), _MOST_HELD_OUT)
        held, rest = self.labelled.take(rows[:size]), self.labelled.take(rows[size:])
        candidates = self._candidates(rest, held.keys[-1], greedy=self.count <= MOST_GREEDY)
        trainer = replace(self.trainer.on(rest), alpha=self._first_stage.alpha)
        judges = Examples.of(held, trainer.coding)
        losses = {}
        for name, basis in candidates.items():
            outputs = trainer.fit(basis, f"Trying {name}").expansion(judges.X, trainer.dtype)
            each = row_losses(outputs, judges.targets, trainer.coding)
            losses[name] = float(np.average(each, weights=judges.targets.weights))
        return candidates, losses

    def _at(self, points: Matrix) -> Landmarks:
        return replace(self.drawn, points=points)

    @cached_property
    def _first_stage(self) -> Trained:
        return self.trainer.fit(self.drawn.take(slice(self.first_count)), "First stage", self.guess)

    def _rank(
        self, rankings: tuple[str, ...], count: int, sample: Sample, held_out: float
    ) -> dict[str, Ranked]:
        """Ranks the rows with keys above `held_out`, of which `sample` is one."""
        trainer, first = self.trainer, self._first_stage
        if self.complete:
            trainer, held_out = trainer.on(sample), -1.0
        ranker = MarginPass(
            rankings, count, first.expansion, trainer.coding, trainer.dtype, self.key_seed, held_out
        )
        return trainer.rows.reduce(ranker, "Ranking rows")

    def _candidates(self, sample: Sample, held_out: float, *, greedy: bool) -> dict[str, Landmarks]:
        share = pool_share(self.count)
        ranked = self._rank(RANKINGS, max(self.count, share), sample, held_out)
        names = ["uniform", "kmeans"]
        if sparse.issparse(sample.X) and self.count * sample.X.shape[1] > _DENSE_CENTRES:
            names.remove("kmeans")
        found = {name: self.choose(name) for name in names}
        found |= {name: self._at(rows.first(self.count)) for name, rows in ranked.items()}
        if greedy:
            pool = [self.drawn.points[:share], *(rows.first(share) for rows in ranked.values())]
            pool += [found["kmeans"].points[:share]] if "kmeans" in found else []
            found["greedy"] = self._greedy(self._at(stack(pool)), sample)
        return found

    def _greedy(self, pool: Landmarks, sample: Sample) -> Landmarks:
        normal_equations = self.trainer.on(sample).normal_equations(pool, "Comparing landmarks")
        with blas_threads_for(len(pool)):
            matrix = pool.gram()
            matrix *= self._first_stage.alpha / normal_equations.weight
            matrix += normal_equations.gram
            return pool.take(forward_selection(matrix, normal_equations.cross, self.count))


# Below this share of its own size, what is left of a function is rounding.
_SPENT = 1e-10


def forward_selection(matrix: Array, cross: Array, count: int) -> Array:
    """Up to `count` positions, best first, for the normal equations `matrix @ w = cross`.

    This is a Cholesky factorisation whose next pivot is the function with the largest exact gain
    (Chen, Cowan and Grant 1991).
    """
    sizes, cross = np.diag(matrix).copy(), cross.copy()
    least = _SPENT * sizes
    factor = np.empty((count, len(matrix)))
    chosen: list[int] = []
    for step in range(count):
        if not (live := sizes > least).any():
            break
        gains = np.einsum("ij,ij->i", cross, cross) / np.where(live, sizes, 1)
        gains[~live] = -1
        # Copies of a function tie, and rounding must not decide between them.
        best = int((gains >= gains.max() * (1 - 1e-6)).argmax())
        pivot = np.sqrt(sizes[best])
        factor[step] = (matrix[best] - factor[:step, best] @ factor[:step]) / pivot
        cross -= np.outer(factor[step], cross[best] / pivot)
        sizes -= factor[step] ** 2
        sizes[best] = 0
        chosen.append(best)
    return np.array(chosen or [0], dtype=np.intp)
