"""Choosing a Nyström model's `gamma` by leave-one-out error, on the survey's samples alone."""

from typing import NamedTuple

from dxnv.estimators.nystrom.training import Trainer
from dxnv.numerics.kernels.bases import random_basis
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.solvers.bandwidth import tuned_kernel
from dxnv.numerics.solvers.ridge import descend
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.survey.scaling import Scaling

_COARSE_FUNCTIONS = 200
"""The most basis functions in the grid search, which fits many models."""
_REFINING_FUNCTIONS = 2000
"""The most basis functions in the local search. A fit's cost grows with their square."""
_REFINING_ROWS = 10_000
"""The most labelled rows in the local search."""
_MOST_GAMMA_DOUBLINGS = 6
"""The local search doubles or halves gamma at most this many times."""


class Tuned(NamedTuple):
    """The kernel with its bandwidth chosen, and a good alpha for it."""

    kernel: Kernel
    alpha_guess: float


def search_gamma(
    kernel: Kernel,
    scaling: Scaling | None,
    survey: Survey,
    *,
    trainer: Trainer,
    n_components: int,
    fourier: bool,
) -> Tuned:
    """Search around `kernel`'s own gamma, for a model of `n_components` basis functions.

    A grid search with a small model finds the region. More landmarks can resolve a narrower
    kernel, so a local search with a larger model then starts from there.
    """
    coarse = tuned_kernel(
        kernel,
        scaling,
        trainer.examples,
        count=min(n_components, _COARSE_FUNCTIONS),
        fourier=fourier,
        seed=trainer.seed,
    )
    sample_trainer = trainer.on_sample(survey.labelled.take(slice(_REFINING_ROWS)))
    count = min(n_components, _REFINING_FUNCTIONS)
    losses: dict[float, float] = {}
    alphas: dict[float, float] = {}

    def loss(doublings: float) -> float:
        candidate = coarse.with_gamma_times(2**doublings)
        basis = random_basis(
            candidate, scaling, survey.sample.X, count=count, fourier=fourier, seed=trainer.seed
        )
        best_alpha = alphas[min(losses, key=lambda tried: losses[tried])] if losses else None
        model = sample_trainer.fit(basis, "Choosing gamma", best_alpha)
        losses[doublings], alphas[doublings] = model.loss, model.alpha
        return model.loss

    best = descend(loss, start=0, step=1, max_steps=_MOST_GAMMA_DOUBLINGS, halvings=0)
    return Tuned(coarse.with_gamma_times(2**best), alphas[best])
