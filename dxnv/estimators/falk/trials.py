"""Local model selection: cross-validating a few neighbourhoods, and a greedy search over settings.

A *trial* is a neighbourhood that is cross-validated. Only its inner rows are ever held out, because
a local model answers only near its centre.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dxnv.estimators.falk.cover import CellIndex
from dxnv.estimators.falk.held_out import train_models
from dxnv.estimators.falk.neighbours import leaves_of, nearest
from dxnv.estimators.falk.partition import points_of, take_examples
from dxnv.estimators.falk.svm import UNANIMOUS, Routes
from dxnv.estimators.falk.svm_training import SVMSettings
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.splits import dealt_folds

NEIGHBOURHOOD_SIZES = (500, 1000, 2000, 4000)
"""What `n_neighbors="auto"` chooses among. Each is twice the last, which is one step."""

_FOLDS = 3
"""Each fold costs one more local model, for every trial and every candidate."""

_LEAST_MINORITY = 0.01
"""A trial is mixed if more than this share of its inner rows are outside the commonest class."""

_UNMIXED_PROBES = 32
"""The first probes in a cell, which give a trial even if it is not mixed, for calibration."""

_MOST_STEPS = 4
"""Bounds the search's time, and how far it can go from the first settings."""

_C_STEP = 5.0
"""The factor of one step in C. A larger one reaches further, and a smaller one is finer."""

_GAMMA_STEP = 3.0
"""The factor of one step in gamma, with the same trade-off."""

_STANDARD_ERRORS = 1.5
"""A step must lower the mean loss by this many standard errors, so that noise seldom takes one."""


@dataclass(frozen=True)
class Candidate:
    """A point on the search's grid: steps from the first C and gamma, and a neighbourhood size."""

    C_steps: int
    gamma_steps: int
    n_neighbours: int

    def applied_to(self, first: SVMSettings) -> SVMSettings:
        """The `first` settings, with C and gamma moved by this candidate's steps."""
        return first._replace(
            C=first.C * _C_STEP**self.C_steps, gamma=first.gamma * _GAMMA_STEP**self.gamma_steps
        )

    def adjacent(self, tuned: set[str]) -> list[Self]:
        """The candidates one step away, in one of the `tuned` parameters."""
        found = []
        if "C" in tuned:
            found += [replace(self, C_steps=self.C_steps + step) for step in (-1, 1)]
        if "gamma" in tuned:
            found += [replace(self, gamma_steps=self.gamma_steps + step) for step in (-1, 1)]
        if "n_neighbours" in tuned:
            sizes = [size for size in NEIGHBOURHOOD_SIZES if size / self.n_neighbours in (0.5, 2)]
            found += [replace(self, n_neighbours=size) for size in sizes]
        return found


class Validated(NamedTuple):
    """A trial's held-out `scores`, (n_inner, n_scores), and the size of its local model."""

    scores: Array
    model_bytes: int


@dataclass(frozen=True)
class Trial:
    """A neighbourhood's examples, nearest first, of which the first `n_inner` are validated."""

    examples: Array
    n_inner: int

    def n_classes(self, n_neighbours: int) -> int:
        """The number of classes among the nearest rows."""
        return len(np.unique(self.examples["targets"][:n_neighbours, 0]))

    def validate(self, settings: SVMSettings, n_neighbours: int, n_scores: int) -> Validated:
        """Score each inner row by a model that was trained without its fold."""
        rows = np.arange(min(n_neighbours, len(self.examples)))
        codes = self.examples["targets"][: len(rows), 0]
        if settings.classification and (codes == codes[0]).all():
            # Many trials of clean data have one class, which needs no training.
            scores = np.full((self.n_inner, n_scores), -UNANIMOUS)
            scores[:, int(codes[0])] = UNANIMOUS
            return Validated(scores, model_bytes=0)
        n_folds = min(_FOLDS, self.n_inner)
        fold_of = dealt_folds(rows, n_folds)
        outer = rows >= self.n_inner
        training_rows = [rows[outer | (fold_of != fold)] for fold in range(n_folds)]
        points = points_of(self.examples)
        trained = train_models(
            settings,
            self.examples,
            centres=np.repeat(points[:1], n_folds, axis=0),
            neighbourhoods=np.array(training_rows, np.int32),
        )
        routes = Routes(models=fold_of[: self.n_inner, None], weights=np.ones((self.n_inner, 1)))
        scores = trained.svms.scores(points[: self.n_inner], routes, points, settings, n_scores)
        # The folds' models lack a few rows, and so a few support vectors.
        n_trained = sum(map(len, training_rows))
        return Validated(scores, model_bytes=trained.svms.n_bytes * len(rows) // n_trained)


class Probes(NamedTuple):
    """Sampled points of one cell, (n_probes, n_columns), that may become the centres of trials."""

    cell_number: int
    points: Array


@dataclass(frozen=True)
class TrialDrawing:
    """A task for each entry of `probes`, which draws trials around them until enough are mixed.

    Each trial is large enough for all the neighbourhood `sizes`. Those of one class say nothing
    about the settings, but some are kept for calibration. In a regression, all count as mixed.
    """

    cell_index: CellIndex
    probes: Sequence[Probes]
    sizes: Sequence[int]
    n_inner: int
    n_wanted_per_cell: int
    classification: bool

    def __call__(self, number: int) -> list[Trial]:
        cell_number, probes = self.probes[number]
        examples = self.cell_index.with_halo(cell_number, max(self.sizes)).examples
        n_inner = self.n_inner
        if min(self.sizes) >= len(examples):
            # Every neighbourhood has all the rows, so one trial validates them all.
            n_inner = len(examples)
            probes = probes[:1]
        n_inner -= n_inner % min(_FOLDS, n_inner)  # The folds must be of one size.
        size = min(max(self.sizes), len(examples))
        leaves = leaves_of(points_of(examples))
        trials = []
        n_mixed = 0
        for at in range(len(probes)):
            rows = nearest(leaves, probes[at : at + 1], size)[0]
            mixed = True
            if self.classification:
                codes = examples["targets"][rows[:n_inner], 0].astype(int)
                mixed = np.bincount(codes).max() < (1 - _LEAST_MINORITY) * n_inner
            if mixed or at < _UNMIXED_PROBES:
                trials.append(Trial(take_examples(examples, rows), n_inner))
            if mixed:
                n_mixed += 1
            if n_mixed == self.n_wanted_per_cell:
                break
        return trials


def score_trial(
    trials: Sequence[Trial],
    first: SVMSettings,
    candidates: Sequence[Candidate],
    n_scores: int,
    at: int,
) -> list[Validated]:
    """The task that gives one trial's held-out scores under each candidate."""
    trial = trials[at]
    return [trial.validate(one.applied_to(first), one.n_neighbours, n_scores) for one in candidates]


def greedy_search(
    first: Candidate, tuned: set[str], losses_of: Callable[[Sequence[Candidate]], Sequence[Array]]
) -> Candidate:
    """Hill climbing from `first`, for as long as a step lowers the loss significantly.

    `losses_of` gives each candidate's loss on every held-out row, so the comparison is paired.
    """
    best = first
    losses: dict[Candidate, Array] = {}
    for _ in range(_MOST_STEPS):
        nearby = [best, *best.adjacent(tuned)]
        if untried := [candidate for candidate in nearby if candidate not in losses]:
            losses.update(zip(untried, losses_of(untried), strict=True))
        rival = min(nearby, key=lambda candidate: losses[candidate].mean())
        gains = losses[best] - losses[rival]
        significant = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
        if not significant:
            break
        best = rival
    return best
