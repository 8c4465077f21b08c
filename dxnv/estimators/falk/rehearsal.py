"""Model selection and calibration for related labels, by whole fits to the labelled sample.

A cell's examples do not know their groups, so trials and leave-one-out would test each row on its
own group. A *rehearsal* fits the sample without some groups, and predicts those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxnv.engine.progress import report, reporting
from dxnv.estimators.falk.cell_training import CellTraining
from dxnv.estimators.falk.cover import CellIndex, SpatialSort
from dxnv.estimators.falk.model_selection import ChosenSettings
from dxnv.estimators.falk.partition import CellPlan
from dxnv.estimators.falk.trials import Candidate, greedy_search
from dxnv.inference.predictors import row_losses
from dxnv.inference.uncertainty import HeldOut
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.survey.groups import effective_size, group_size
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.splits import folds, has_few_groups
from dxnv.numerics.targets import RealCoding

_MOST_ROWS = 8000
"""Bounds the rows that are rehearsed, since each candidate costs a fit."""
_MOST_COPIES = 20
"""Bounds them further to this many for each independent row that they are worth."""
_N_FOLDS = 5
_FEWEST_NEIGHBOURS = 30
"""A neighbourhood shrinks with the sampled share of each group, but not below this."""


@dataclass(frozen=True)
class Rehearsal:
    """A labelled `sample` with groups, and the positions that each fit holds out.

    Each of its rows stands for `thinning` rows of its own group.
    """

    sample: Sample
    test_sets: list[Array]
    plan: CellPlan
    thinning: float

    @classmethod
    def of(cls, labelled: Sample, validation: Sample, plan: CellPlan) -> Self:
        """The rehearsal for `plan`. No metric was learned from the groups of `validation`."""
        most = min(_MOST_ROWS, _MOST_COPIES * round(effective_size(labelled)))
        sample = labelled.take(slice(most))
        assert sample.groups is not None
        assert validation.groups is not None
        test_sets = [np.flatnonzero(np.isin(sample.groups, validation.groups))]
        if has_few_groups(validation):
            test_sets = folds(sample, _N_FOLDS)
        size = group_size(sample.groups)
        thinning = group_size(sample.groups, sampled_share=len(sample) / plan.n_rows) / size
        one_cell = CellPlan.from_sample(
            sample.X,
            scaling=plan.scaling,
            coding=plan.coding,
            n_rows=len(sample),
            cell_size=len(sample),
            seed=plan.seed,
        )
        return cls(sample, test_sets, replace(one_cell, additive=plan.additive), thinning)

    def select(
        self, first: ChosenSettings, coverage: float, tuned: set[str]
    ) -> tuple[ChosenSettings, HeldOut]:
        """The best settings near `first`, and their predictions for the held-out groups."""
        test = Examples.of(self.sample.take(np.concatenate(self.test_sets)), self.plan.coding)
        assert test.targets.groups is not None
        groups = np.unique(test.targets.groups, return_inverse=True)[1]
        outputs: dict[Candidate, Array] = {}

        def settings_of(candidate: Candidate) -> ChosenSettings:
            settings = candidate.applied_to(first.settings)
            return replace(first, settings=settings, n_neighbours=candidate.n_neighbours)

        def losses_of(candidates: Sequence[Candidate]) -> list[Array]:
            losses = []
            for number, candidate in enumerate(candidates):
                report("Choosing settings", number, len(candidates))
                chosen = settings_of(candidate)
                parts = [self._outputs(chosen, rows, coverage) for rows in self.test_sets]
                outputs[candidate] = np.concatenate(parts)
                by_row = row_losses(outputs[candidate], test.targets, self.plan.coding)
                losses.append(np.bincount(groups, test.targets.validation_weights * by_row))
            report("Choosing settings", len(candidates), len(candidates))
            return losses

        best = greedy_search(Candidate(0, 0, first.n_neighbours), tuned, losses_of)
        return settings_of(best), HeldOut.of(test, outputs[best])

    def _outputs(self, chosen: ChosenSettings, test: Array, coverage: float) -> Array:
        """The coded predictions for the rows `test`, by a fit to all the others."""
        training = self.sample.take(np.delete(np.arange(len(self.sample)), test))
        assert training.y is not None
        assert training.weights is not None
        examples = self.plan.examples(training.X, training.y, training.weights * self.thinning)
        examples, summary = SpatialSort(self.plan.seed)(0, examples)
        # A neighbourhood spans as many groups as it will among all the rows.
        fewest = min(chosen.n_neighbours, _FEWEST_NEIGHBOURS)
        job = CellTraining(
            CellIndex([examples].__getitem__, summary[None], len(examples)),
            chosen.settings,
            n_neighbours=max(round(chosen.n_neighbours / self.thinning), fewest),
            coverage=coverage,
            routing=chosen.routing,
            validation=None,
        )
        with reporting(None):
            cells, _ = job.run(None, in_process=True)
        outputs = chosen.models(cells, self.plan)(self.sample.X[test], np.float32)
        coding = self.plan.coding
        if isinstance(coding, RealCoding):
            return coding.encode(outputs, np.ones(len(test))).values
        return outputs
