"""Landmark selection: unsupervised, by a first model's errors, or the best on validation rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from dxnv.engine.blas import blas_threads_for
from dxnv.estimators.nystrom.margins import NO_VALIDATION_ROWS, RANKINGS, MarginPass, RankedRows
from dxnv.estimators.nystrom.training import TrainedModel, Trainer
from dxnv.inference.predictors import Expansion, row_losses
from dxnv.numerics.kernels.bases import Basis, Landmarks, batches, evaluate_scaled
from dxnv.numerics.matrices import Matrix, stack
from dxnv.numerics.solvers.forward_selection import forward_selection
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.splits import holdout, validation_size
from dxnv.numerics.targets import group_shares

UNSUPERVISED = ("uniform", "kmeans")
"""The selections that need no labels, and so no first model."""
SELECTIONS = (*UNSUPERVISED, *RANKINGS, "greedy")

MOST_GREEDY_LANDMARKS = 3000
"""With more landmarks, "auto" leaves out the greedy selection, whose pool would be too large."""
_FEWEST_POOLED = 500
"""The fewest candidates that each other selection adds to the greedy selection's pool."""
_MOST_POOLED = 1500
"""The most that each adds, since the pool's normal equations grow with its square."""
_WIDE_POOL_COLUMNS = 300
"""With more columns and outputs than this, candidates take more memory, so the pool shrinks."""
_WIDE_POOL_SHARE = 0.65
"""The factor by which it shrinks, so that a default fit runs on a 1 GB worker."""

_MOST_VALIDATION_ROWS = 5000
"""The most validation rows. They cost time, and cannot be ranked as landmarks."""
_LOSS_COPIES = 4
"""Arrays the size of the outputs that a loss takes."""

_ROUNDING_SHARE = 1e-10
"""A basis function is linearly dependent if less than this share of its squared norm remains."""
_TIE_TOLERANCE = 1e-6
"""Gains within this share of the best count as tied, so rounding never decides between copies."""


@dataclass(frozen=True)
class ChosenBasis:
    """The final model's basis, and the name of the selection that gave it.

    `losses` has the validation loss of each selection, if they were compared.
    """

    basis: Basis
    selection: str
    losses: dict[str, float] = field(default_factory=dict)


def pooled_per_selection(count: int, n_columns_and_outputs: int) -> int:
    """The candidates that each other selection adds to the greedy pool, for `count` landmarks.

    It is at least `count // 2`, even beyond the cap, so that the pool is larger than `count`.
    """
    offered = min(count, _MOST_POOLED)
    if n_columns_and_outputs > _WIDE_POOL_COLUMNS:
        offered = int(_WIDE_POOL_SHARE * offered)
    return max(offered, _FEWEST_POOLED, count // 2)


@dataclass(frozen=True)
class LandmarkSelector:
    """Supervised selection of up to `count` landmarks, from the errors of a `first_stage` model.

    `sampled` is a uniform sample of all rows, and `centres` are any k-means centres. `labelled` is
    a uniform sample of the labelled rows, whose keys came from `key_seed`. If it `has_all_labels`,
    the data is not read again. Each selection offers the greedy one `n_pooled` candidates.
    """

    trainer: Trainer
    first_stage: TrainedModel
    sampled: Landmarks
    centres: Landmarks | None
    labelled: Sample
    has_all_labels: bool
    key_seed: int
    count: int
    n_pooled: int

    def choose(self, selection: str) -> ChosenBasis:
        """The landmarks of one of the `RANKINGS`, of "greedy" or of "auto", in one ranking pass."""
        if selection != "auto":
            return ChosenBasis(self.chosen_among(self.labelled, selection), selection)
        candidates, losses = self.compare()
        best = min(candidates, key=lambda name: losses[name])
        return ChosenBasis(candidates[best], best, losses)

    def chosen_among(self, training: Sample, selection: str) -> Landmarks:
        """The landmarks of one selection. `training` is the labelled sample, or part of it."""
        if selection == "greedy":
            return self._candidates(training, greedy=True)["greedy"]
        ranked = self._rank((selection,), self.count, training)[selection]
        return self._landmarks_at(ranked.top_points(self.count))

    def compare(self) -> tuple[dict[str, Landmarks], dict[str, float]]:
        """Each selection's landmarks, and each one's loss on validation rows.

        Those rows are never ranked, and no candidate is fitted to them.
        """
        usable = weighty(self.labelled, self.trainer.coding)
        split = holdout(usable, validation_size(usable, _MOST_VALIDATION_ROWS))
        training, validation = usable.take(split.training), usable.take(split.test)
        # A sample is in key order, so one key tells the validation rows from all the others.
        candidates = self._candidates(
            training,
            greedy=self.count <= MOST_GREEDY_LANDMARKS,
            last_validation_key=validation.keys[-1],
        )

        trainer = replace(self.trainer.on_sample(training), alpha=self.first_stage.alpha)
        losses = {
            name: _loss(trainer.fit(landmarks, f"Trying {name}").expansion, validation, trainer)
            for name, landmarks in candidates.items()
        }
        return candidates, losses

    def _landmarks_at(self, points: Matrix) -> Landmarks:
        return replace(self.sampled, points=points)

    def _rank(
        self,
        rankings: tuple[str, ...],
        count: int,
        training: Sample,
        last_validation_key: float = NO_VALIDATION_ROWS,
    ) -> dict[str, RankedRows]:
        """Run the ranking pass over the labelled rows with keys above `last_validation_key`.

        `training` is the sample of those rows. Where it has them all, it is ranked in memory.
        """
        rows = self.trainer.rows
        if self.has_all_labels:
            rows = self.trainer.on_sample(training).rows
            # These rows are numbered anew, so have other keys, and none is a validation row.
            last_validation_key = NO_VALIDATION_ROWS
        margin_pass = MarginPass(
            rankings=rankings,
            count=count,
            model=self.first_stage.expansion,
            coding=self.trainer.coding,
            dtype=self.trainer.dtype,
            key_seed=self.key_seed,
            last_validation_key=last_validation_key,
        )
        return rows.reduce(margin_pass, "Ranking rows")

    def _candidates(
        self, training: Sample, *, greedy: bool, last_validation_key: float = NO_VALIDATION_ROWS
    ) -> dict[str, Landmarks]:
        """The landmarks of each selection, by name. "greedy" chooses from a pool of the others'."""
        n_pooled = self.n_pooled
        n_ranked = max(self.count, n_pooled)
        ranked = self._rank(RANKINGS, n_ranked, training, last_validation_key=last_validation_key)

        candidates = {"uniform": self.sampled.take(slice(self.count))}
        if self.centres:
            candidates["kmeans"] = self.centres
        for name, rows in ranked.items():
            candidates[name] = self._landmarks_at(rows.top_points(self.count))

        if greedy:
            pool = [self.sampled.points[:n_pooled]]
            pool += [rows.top_points(n_pooled) for rows in ranked.values()]
            if self.centres:
                pool.append(self.centres.points[:n_pooled])
            candidates["greedy"] = self._greedy(self._landmarks_at(stack(pool)), training)
        return candidates

    def _greedy(self, pool: Landmarks, training: Sample) -> Landmarks:
        """The landmarks of `pool` that, one at a time, lower the ridge loss on `training` most."""
        trainer = self.trainer.on_sample(training)
        # The matrix is large, so it is never held twice: not by two threads, nor for the penalty.
        with blas_threads_for(len(pool)):
            equations = trainer.normal_equations_in_one_block(pool, "Comparing landmarks")
            matrix = equations.gram
            penalty = self.first_stage.alpha / equations.weight
            parameters = pool.kernel_parameters()
            for span in batches(len(pool), len(pool)):
                matrix[span] += penalty * evaluate_scaled(pool.points[span], parameters)
            steps = forward_selection(
                matrix,
                equations.cross,
                self.count,
                least_share=_ROUNDING_SHARE,
                tie_share=_TIE_TOLERANCE,
            )
            # A model needs one function, even if every one is zero.
            return pool.take(np.array([step.positions[-1] for step in steps] or [0]))


def _loss(model: Expansion, validation: Sample, trainer: Trainer) -> float:
    """The weighted mean of `row_losses` on the validation rows."""
    total = weight = 0.0
    shares = group_shares(validation.groups, len(validation))
    for span in batches(len(validation), _LOSS_COPIES * model.n_outputs):
        examples = Examples.of(validation.take(span), trainer.coding)
        losses = row_losses(model(examples.X, trainer.dtype), examples.targets, trainer.coding)
        weights = examples.targets.weights * shares[span]
        total += losses @ weights
        weight += weights.sum()
    return float(total / weight)
