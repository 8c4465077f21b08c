"""Model selection (FaLK-SVMl): one C, gamma and neighbourhood size for all the local models.

They are chosen by cross-validating a few neighbourhoods, the trials of `trials.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dxnv._messages import warn
from dxnv.engine.execution import collect
from dxnv.estimators.falk.cover import CellIndex
from dxnv.estimators.falk.falk_memory import MOST_TRIAL_SCORES, USUAL_INNER_ROWS
from dxnv.estimators.falk.partition import CellPlan, as_points
from dxnv.estimators.falk.routing import Cells, LocalModels
from dxnv.estimators.falk.svm_training import SVMSettings
from dxnv.estimators.falk.trials import (
    NEIGHBOURHOOD_SIZES,
    Candidate,
    Probes,
    Trial,
    TrialDrawing,
    greedy_search,
    score_trial,
)
from dxnv.inference.predictors import row_losses
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import ClassCoding, Targets

_MOST_CELLS = 8
"""Bounds the cells that trials are drawn from, since each must be loaded with its halo."""

_MOST_PROBES = 256
"""Bounds the points, over all those cells, that are tried as a trial's centre."""

_ROWS_PER_TRIAL = 8000
"""Labelled rows per trial, which keeps model selection's cost in proportion to training's."""

_FEWEST_TRIALS = 4
"""Keeps the choice from resting on one or two places."""

_MOST_TRIALS = 32
"""Bounds the time that selection takes on many rows."""

_CALIBRATION_ROWS = 4000
"""Bounds the held-out rows that probabilities are calibrated on."""

_CALIBRATION_VALUES = 2**18
"""Bounds the calibration rows times the classes, since every candidate keeps its scores."""

_MOST_LOCAL_CLASSES = 64
"""A local model has a machine for each pair of its classes, so more make it far too large."""

_FEWEST_NEIGHBOURS = 50
"""Neighbourhoods are not halved to below this, however many classes they hold."""


@dataclass(frozen=True)
class ChosenSettings:
    """The result of model selection, with held-out scores for calibrating probabilities."""

    settings: SVMSettings
    n_neighbours: int
    routing: str
    held_out: Array  # (n_rows, n_outputs): some rows' scores under these settings
    targets: Targets  # those rows' coded targets
    model_bytes: int  # the mean size of the trials' local models

    def models(self, cells: Cells, plan: CellPlan) -> LocalModels:
        """The decision function of `cells` that were trained with these settings."""
        return LocalModels(
            scaling=plan.scaling,
            partition=plan.partition,
            cells=cells,
            routing=self.routing,
            degree=self.settings.degree,
            coef0=self.settings.coef0,
            n_scores=plan.n_scores,
            n_outputs=len(plan.coding),
            smoothness=self.settings.smoothness,
            additive=plan.additive,
        )


def _size_for_classes(trials: Sequence[Trial], size: int) -> int:
    """`size`, halved until the trials' neighbourhoods hold few enough classes on average."""
    while size >= 2 * _FEWEST_NEIGHBOURS:
        if np.mean([trial.n_classes(size) for trial in trials]) <= _MOST_LOCAL_CLASSES:
            break
        size //= 2
    return size


@dataclass(frozen=True)
class SettingsSearch:
    """Draws trials from the cells, and searches for the settings that do best on them."""

    cell_index: CellIndex
    plan: CellPlan
    sample: Array  # (n_sampled, n_columns): uniform over the labelled rows, and not yet scaled
    in_process: bool  # keeps tasks off a cluster

    def select(
        self,
        first_settings: SVMSettings,
        *,
        n_neighbours: int,
        coverage: float,
        routing: str,
        tuned: set[str],
        may_shrink: bool,
    ) -> ChosenSettings:
        """Search from the given values, over those of "C", "gamma" and "n_neighbours" in `tuned`.

        The trials run even if nothing is tuned, because they supply the held-out scores. With
        `may_shrink`, neighbourhoods that hold too many classes are halved first.
        """
        sizes = NEIGHBOURHOOD_SIZES if "n_neighbours" in tuned else [n_neighbours]
        trials = self._draw_trials(sizes, n_inner=max(round(coverage * min(sizes)), 2))
        fewer = _size_for_classes(trials, n_neighbours) if may_shrink else n_neighbours
        if fewer < n_neighbours:
            # Among so many classes, a blend would ask models that never saw the query's class.
            routing = "point" if routing == "blend" else routing
            warn(
                f"Neighbourhoods of {n_neighbours:,} rows hold so many classes that the model "
                f"would be very large, so the fit used n_neighbors={fewer} and "
                f"routing={routing!r}. To prevent that, give FaLK another n_neighbors."
            )
            n_neighbours, tuned = fewer, tuned - {"n_neighbours"}
            trials = self._draw_trials([fewer], n_inner=max(round(coverage * fewer), 2))
        if len(trials[0].examples) <= min(sizes):
            tuned = tuned - {"n_neighbours"}  # Every size would take the same rows.
        validation = np.concatenate([trial.examples[: trial.n_inner] for trial in trials])
        targets = self._coded_targets(validation)
        n_calibrating = min(_CALIBRATION_ROWS, _CALIBRATION_VALUES // len(self.plan.local_coding))
        stride = math.ceil(len(validation) / max(n_calibrating, 1))
        held_out: dict[Candidate, Array] = {}
        model_bytes: dict[Candidate, int] = {}

        def losses_of(candidates: Sequence[Candidate]) -> list[Array]:
            scoring = partial(score_trial, trials, first_settings, candidates, self.plan.n_scores)
            by_trial = collect(
                scoring, len(trials), "Choosing settings", in_process=self.in_process
            )
            losses = []
            for at, candidate in enumerate(candidates):
                results = [by_candidate[at] for by_candidate in by_trial]
                scores = np.concatenate([result.scores for result in results])
                outputs = self._coded_outputs(scores, targets.weights)
                held_out[candidate] = outputs[::stride].copy()
                model_bytes[candidate] = sum(one.model_bytes for one in results) // len(results)
                losses.append(
                    targets.weights * row_losses(outputs, targets, self.plan.local_coding)
                )
            return losses

        first = Candidate(C_steps=0, gamma_steps=0, n_neighbours=n_neighbours)
        best = greedy_search(first, tuned, losses_of)
        return ChosenSettings(
            settings=best.applied_to(first_settings),
            n_neighbours=best.n_neighbours,
            routing=routing,
            held_out=held_out[best],
            targets=targets.take(slice(None, None, stride)),
            model_bytes=model_bytes[best],
        )

    def _draw_trials(self, sizes: Sequence[int], n_inner: int) -> list[Trial]:
        probes = self._probes()
        drawing = TrialDrawing(
            self.cell_index,
            probes,
            sizes=sizes,
            n_inner=n_inner,
            n_wanted_per_cell=math.ceil(self._n_trials(n_inner) / len(probes)),
            classification=isinstance(self.plan.local_coding, ClassCoding),
        )
        by_cell = collect(drawing, len(probes), "Drawing trials", in_process=self.in_process)
        trials = [trial for in_cell in by_cell for trial in in_cell]
        n_scores = sum(trial.n_inner for trial in trials) * self.plan.n_scores
        return trials[:: math.ceil(n_scores / MOST_TRIAL_SCORES)]

    def _probes(self) -> list[Probes]:
        """Sampled points in each of the first few cells that the sample falls in."""
        points = as_points(self.sample, self.plan.scaling)
        cell_numbers = self.plan.partition.cells_of(points)
        chosen = list(dict.fromkeys(cell_numbers.tolist()))[:_MOST_CELLS]
        per_cell = _MOST_PROBES // len(chosen)
        return [Probes(number, points[cell_numbers == number][:per_cell]) for number in chosen]

    def _n_trials(self, n_inner: int) -> int:
        """The number of trials with mixed classes to aim for."""
        n_rows = self.plan.n_rows
        usual = min(max(n_rows // _ROWS_PER_TRIAL, _FEWEST_TRIALS), _MOST_TRIALS)
        # Small neighbourhoods need more trials for as many rows, and few rows allow only a few.
        wanted = max(usual, usual * USUAL_INNER_ROWS // n_inner)
        return min(wanted, math.ceil(n_rows / n_inner), _MOST_PROBES)

    def _coded_targets(self, examples: Array) -> Targets:
        coding = self.plan.local_coding
        weights = examples["weight"].astype(np.float64)
        y = examples["targets"]
        if isinstance(coding, ClassCoding):
            y = coding.names[y[:, 0].astype(np.intp)]
        # The examples' weights already include their classes'.
        return Targets(coding.encode(y, weights).values, weights)

    def _coded_outputs(self, scores: Array, weights: Array) -> Array:
        """Local models' scores, in the columns and units of the coded targets."""
        coding = self.plan.local_coding
        outputs = scores[:, -len(coding) :]
        if isinstance(coding, ClassCoding):
            return outputs
        return coding.encode(outputs, weights).values
