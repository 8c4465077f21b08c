"""FaLK-SVMl: choosing one setting for all local models, by trials in a few neighbourhoods."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxnv.engine.execution import collect
from dxnv.estimators.falk.cover import CellIndex
from dxnv.estimators.falk.partition import CellPlan, as_points
from dxnv.estimators.falk.svm import SVMSettings
from dxnv.estimators.falk.tasks import Probing, Trying
from dxnv.estimators.falk.trials import NEIGHBOURS, Candidate, Trial, search
from dxnv.numerics.matrices import Array
from dxnv.numerics.predictors import row_losses
from dxnv.numerics.targets import ClassCoding, Targets

_MOST_CELLS, _MOST_PROBES = 8, 256
_FEWEST_TRIALS, _MOST_TRIALS, _ROWS_PER_TRIAL = 4, 32, 8000
_CALIBRATION_ROWS = 4000


@dataclass(frozen=True)
class ChosenSettings:
    """`held_out` are the chosen settings' scores for some rows, whose truth is in `targets`."""

    settings: SVMSettings
    n_neighbours: int
    held_out: Array
    targets: Targets


@dataclass(frozen=True)
class SettingsSearch:
    """`sample` is uniform over the `n_rows` labelled rows. `local` keeps tasks off a cluster."""

    cell_index: CellIndex
    layout: CellPlan
    sample: Array
    n_rows: int
    local: bool

    def select(
        self, settings: SVMSettings, n_neighbours: int, coverage: float, free: set[str]
    ) -> ChosenSettings:
        """Varies those of "C", "gamma" and "n_neighbours" that are `free`."""
        coding, sizes = self.layout.coding, NEIGHBOURS if "n_neighbours" in free else [n_neighbours]
        trials = self._trials(sizes, max(round(coverage * min(sizes)), 2))
        if len(trials[0].examples) <= min(sizes):
            free = free - {"n_neighbours"}
        judged = np.concatenate([trial.examples[: trial.inner] for trial in trials])
        targets = self._targets(judged)
        outputs: dict[Candidate, Array] = {}

        def losses(candidates: Sequence[Candidate]) -> list[Array]:
            trying = Trying(trials, settings, candidates, self.layout.n_scores)
            found = collect(trying, len(trials), "Choosing settings", local=self.local)
            for candidate, parts in zip(candidates, zip(*found, strict=True), strict=True):
                scores = np.concatenate(parts)[:, -len(coding) :]
                if not isinstance(coding, ClassCoding):
                    scores = coding.encode(scores, targets.weights).values
                outputs[candidate] = scores
            return [
                targets.weights * row_losses(outputs[one], targets, coding) for one in candidates
            ]

        best = search(Candidate(0, 0, n_neighbours), free, losses)
        few = slice(None, None, -(-len(judged) // _CALIBRATION_ROWS))
        targets = Targets(targets.values[few], targets.weights[few])
        return ChosenSettings(
            best.applied_to(settings), best.n_neighbours, outputs[best][few], targets
        )

    def _trials(self, sizes: Sequence[int], inner: int) -> list[Trial]:
        points = as_points(self.sample, self.layout.scaling)
        homes = self.layout.partition.cells_of(points)
        numbers = list(dict.fromkeys(homes.tolist()))[:_MOST_CELLS]
        probes = [(n, points[homes == n][: _MOST_PROBES // len(numbers)]) for n in numbers]
        wanted = np.clip(self.n_rows // _ROWS_PER_TRIAL, _FEWEST_TRIALS, _MOST_TRIALS)
        # Small neighbourhoods need more trials for as many rows, and few rows allow only a few.
        wanted = min(max(wanted, wanted * 500 // inner), -(-self.n_rows // inner), _MOST_PROBES)
        classes = isinstance(self.layout.coding, ClassCoding)
        probing = Probing(
            self.cell_index, probes, sizes, inner, -(-int(wanted) // len(probes)), classes
        )
        found = collect(probing, len(probes), "Drawing trials", local=self.local)
        return [trial for trials in found for trial in trials]

    def _targets(self, examples: Array) -> Targets:
        coding, weights = self.layout.coding, examples["weight"].astype(np.float64)
        y = examples["targets"]
        if isinstance(coding, ClassCoding):
            y = coding.names[y[:, 0].astype(np.intp)]
        # The examples' weights already include their classes'.
        return Targets(coding.encode(y, weights).values, weights)
