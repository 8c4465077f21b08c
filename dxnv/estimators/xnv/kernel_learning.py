"""Learning candidate kernels from the labelled rows, and weighting them by stacking."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from dxnv.engine.memory import local_threads
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp, WarpedLandmarks
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.gaussian_process import (
    GaussianProcess,
    Hyperparameters,
    fit_laplacian,
    fourth_root,
)
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.survey.groups import are_representatives
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.survey.splits import folds, holdout, out_of_fold
from dxnv.numerics.targets import Coding, Targets

# The candidates' names in `member_weights_`.
ISOTROPIC = "isotropic"
QUANTILES = "ranked"
PER_COLUMN = "per-column"
DIRECTIONS = "directions"
LAPLACIAN = "laplacian"

FEWEST_LABELS = 20
"""The fewest labels from which kernels are learned, since each fold must fit and validate them."""
_N_FOLDS = 5
"""Each fold learns the kernels again, so their cost grows with this."""
_MOST_CROSS_VALIDATED_ROWS = 600
"""With more labels, one validation set replaces cross-validation."""
_N_TRAINING_ROWS = 500
"""The rows that kernels are fitted on if there is one validation set. The cost is cubic in them."""
_MOST_MIXED_COLUMNS = 300
"""The most columns for a learned mixing matrix, whose cost per row is their square."""
_STACKING_RIDGE = 0.1
"""The fraction by which stacking raises the diagonal of the error covariance."""
_SMALLEST_WEIGHT = 0.05
"""A kernel of less stacking weight is dropped, since it costs `predict` as much as any other."""


def starting_warps(scaling: Scaling, sample: Array, *, scale: bool) -> dict[str, Warp]:
    """Each Matérn candidate's warp, before any length scale is fitted.

    `sample`, (n_rows, n_columns), is of all rows, labelled or not.
    """
    mean = scaling.mean
    sample = np.where(np.isnan(sample), mean, sample)
    by_range = Warp.to_ranges(sample, mean, scale=scale)
    ranked = Warp.to_ranks_and_ranges(sample, mean, scale=scale)

    # Like the slopes by range, these are 0 for a constant column.
    unscaled = np.where(by_range.slopes > 0, 1.0, 0.0)
    standardised = unscaled / scaling.scale
    quantiles = replace(ranked, slopes=np.zeros_like(mean)).standardised(sample, unscaled)
    return {
        ISOTROPIC: by_range,
        QUANTILES: ranked,
        PER_COLUMN: replace(quantiles, slopes=standardised if scale else by_range.slopes),
        DIRECTIONS: Warp(mean, standardised),
    }


@dataclass(frozen=True)
class LearnedKernel:
    """A learned kernel, as a basis without landmarks yet, and its fitted noise level."""

    basis: WarpedLandmarks
    noise: float

    @classmethod
    def of(cls, warp: Warp, scales: Hyperparameters, kernel: Kernel) -> Self:
        """`kernel`, on rows that go through `warp` and are divided by their length scales."""
        stretched = warp.stretched(scales.inverse_length_scales)
        return cls(WarpedLandmarks.through(stretched, kernel), scales.noise)

    def predict(self, examples: Examples, X: Array) -> Array:
        """The Gaussian process's posterior mean given `examples`, (n_rows, n_outputs)."""
        basis = self.basis.with_landmarks(examples.X)
        process = GaussianProcess.on(basis.points, examples.targets, basis.kernel.nu)
        covariance = process.label_covariance(basis.gram(), self.noise)
        duals = np.linalg.solve(covariance, process.residuals)
        return (basis.values(X) + 1) @ duals + process.mean


@dataclass(frozen=True)
class _KernelLearner:
    """Learns every candidate kernel, from its starting warp and its best isotropic length scale.

    An `isotropic` fit has only two parameters, too few to overfit, so all folds share it.
    """

    warps: dict[str, Warp]
    isotropic: dict[str, Hyperparameters]
    nu: float

    @classmethod
    def of(cls, warps: dict[str, Warp], examples: Examples, nu: float) -> Self:
        isotropic = {
            name: GaussianProcess.on(warp(examples.X), examples.targets, nu).fit_hyperparameters()
            for name, warp in warps.items()
        }
        return cls(warps, isotropic, nu)

    def learn(self, examples: Examples) -> dict[str, LearnedKernel]:
        """Every candidate by name, fitted to `examples`."""
        per_column = self._matern(self.warps[PER_COLUMN], self._fit_ard(PER_COLUMN, examples))
        return {
            ISOTROPIC: self._matern(self.warps[ISOTROPIC], self.isotropic[ISOTROPIC]),
            QUANTILES: self._matern(self.warps[QUANTILES], self.isotropic[QUANTILES]),
            PER_COLUMN: per_column,
            DIRECTIONS: self._directions(examples),
            LAPLACIAN: self._laplacian(per_column.basis.warp, examples),
        }

    def _directions(self, examples: Examples) -> LearnedKernel:
        """The kernel whose metric is learned from the average gradient outer product."""
        start = self.warps[DIRECTIONS]
        ard = self._fit_ard(DIRECTIONS, examples)
        if len(ard.inverse_length_scales) > _MOST_MIXED_COLUMNS:
            return self._matern(start, ard)
        # Only halfway to the ARD length scales, since the gradients will stretch the columns again.
        isotropic = self.isotropic[DIRECTIONS]
        halfway = Hyperparameters(
            np.sqrt(ard.inverse_length_scales * isotropic.inverse_length_scales),
            np.sqrt(ard.noise * isotropic.noise),
        )
        mixing = fourth_root(self._process(start, examples).gradient_outer_product(halfway))
        warp = replace(start.stretched(halfway.inverse_length_scales), mixing=mixing)
        return self._matern(warp, self._process(warp, examples).fit_hyperparameters())

    def _laplacian(self, warp: Warp, examples: Examples) -> LearnedKernel:
        hyperparameters = fit_laplacian(warp(examples.X), examples.targets.values)
        return LearnedKernel.of(warp, hyperparameters, Kernel("laplacian"))

    def _matern(self, warp: Warp, hyperparameters: Hyperparameters) -> LearnedKernel:
        return LearnedKernel.of(warp, hyperparameters, Kernel("matern", nu=self.nu))

    def _fit_ard(self, name: str, examples: Examples) -> Hyperparameters:
        process = self._process(self.warps[name], examples)
        return process.fit_hyperparameters(self.isotropic[name], each_column=True)

    def _process(self, warp: Warp, examples: Examples) -> GaussianProcess:
        return GaussianProcess.on(warp(examples.X), examples.targets, self.nu)


def stacking_weights(held_out: Sequence[Array], targets: Targets) -> Array:
    """Non-negative stacking weights that sum to 1, and minimise the held-out squared error.

    `held_out` has each member's predictions, (n_rows, n_outputs). The diagonal of the error
    covariance is raised by `_STACKING_RIDGE`, which spreads the weight.
    """
    root_weights = np.sqrt(targets.validation_weights)[:, None]
    errors = np.array([(root_weights * (member - targets.values)).ravel() for member in held_out])
    covariance = errors @ errors.T
    variances = np.diag(covariance) + 1e-12 * np.trace(covariance) + 1e-300
    # Minimising w @ C @ w - 2 * sum(w) gives the same weights up to a factor, and is plain NNLS.
    factor = np.linalg.cholesky(
        (covariance + _STACKING_RIDGE * np.diag(variances)) / variances.min()
    )
    weights, _ = nnls(factor.T, np.linalg.solve(factor, np.ones(len(factor))))
    return weights / weights.sum()


@dataclass(frozen=True)
class Candidates:
    """Learned kernels by name, with held-out predictions to weight them by.

    `held_out` has, for each, (n_validation_rows, n_outputs) predictions of the examples at
    `validation_rows`. With few labels those are all the examples, predicted by kernels that each
    fold learns again. With many, they are rows that `bases` were not learned from.
    `overfitted` names the kernels whose leave-one-out errors at those rows would be too small.
    """

    bases: dict[str, WarpedLandmarks]
    held_out: dict[str, Array]
    validation_rows: Array
    overfitted: Collection[str]

    @classmethod
    def learn(
        cls,
        warps: dict[str, Warp],
        labelled: Sample,
        coding: Coding,
        nu: float,
        progress: Callable[[int, int], None],
    ) -> Self:
        """Learn and validate every candidate, from `starting_warps` and rows that all have weight.

        The marginal likelihood takes rows as independent, so it gets few of each group. `progress`
        is called with the number of steps done, and their total.
        """
        examples = Examples.of(labelled, coding)
        teaches = are_representatives(labelled)
        cross_validate = teaches.sum() <= _MOST_CROSS_VALIDATED_ROWS
        n_steps = 1 + _N_FOLDS if cross_validate else 1
        progress(0, n_steps)
        n_training = len(labelled) * _N_TRAINING_ROWS // teaches.sum()
        split = holdout(labelled, 0 if cross_validate else len(labelled) - n_training, last=True)
        training = examples.take(split.training[teaches[split.training]])
        learner = _KernelLearner.of(warps, training, nu)
        kernels = learner.learn(training)
        bases = {name: kernel.basis for name, kernel in kernels.items()}

        def predict(others: Array, test: Array) -> Array:
            known = examples.take(others[teaches[others]])
            refitted = learner.learn(known).values()
            return np.stack([one.predict(known, examples.X[test]) for one in refitted], axis=1)

        if cross_validate:
            outputs = out_of_fold(
                folds(labelled, _N_FOLDS),
                predict,
                row_shape=(len(kernels), len(coding)),
                progress=lambda n_done: progress(1 + n_done, n_steps),
                n_threads=local_threads(),
            )
            held_out = {name: outputs[:, number] for number, name in enumerate(kernels)}
        else:
            progress(1, n_steps)
            X = examples.X[split.test]
            held_out = {name: kernel.predict(training, X) for name, kernel in kernels.items()}
        overfitted = set(kernels) if cross_validate else set()
        if labelled.groups is not None:
            # These have one length scale, and the folds' few rows of each group would undersell it.
            overfitted -= {ISOTROPIC, QUANTILES}
        return cls(bases, held_out, validation_rows=split.test, overfitted=overfitted)

    def best(self, examples: Examples, most: int) -> Self:
        """Up to `most` kernels, by descending stacking weight. Those of tiny weight are dropped."""
        names = list(self.bases)
        targets = examples.take(self.validation_rows).targets
        weights = stacking_weights([self.held_out[name] for name in names], targets).round(6)
        heaviest = np.argsort(-weights, kind="stable")[:most]
        kept = [names[number] for number in heaviest if weights[number] >= _SMALLEST_WEIGHT]
        return replace(
            self,
            bases={name: self.bases[name] for name in kept},
            held_out={name: self.held_out[name] for name in kept},
        )
