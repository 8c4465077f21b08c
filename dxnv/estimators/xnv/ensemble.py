"""Stacking an XNV model's *members*, which are its kernels and any anchor graph, into one model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dxnv.estimators.calibration import akaike_optimism, class_softmax, classification, regression
from dxnv.estimators.kmeans import cluster_centres
from dxnv.estimators.xnv.anchor_graph import N_NEAREST, AnchorGraphModel, Anchors
from dxnv.estimators.xnv.kernel_learning import Candidates, stacking_weights
from dxnv.estimators.xnv.pruning import pruned, pruned_variance
from dxnv.estimators.xnv.views import KernelFit, Views
from dxnv.inference.predictors import Ensemble, Expansion, Predictor
from dxnv.inference.uncertainty import HeldOut, PosteriorVariance, best_floors
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.targets import ClassCoding, Coding, group_shares

ANCHOR_GRAPH = "local"
"""The anchor graph's name in `member_weights_`."""

_FEWEST_ROWS_PER_ANCHOR = 3
"""With fewer sampled rows per anchor, k-means centres would be little more than single rows."""


@dataclass(frozen=True)
class Stacked:
    """The weighted sum of the members, with held-out predictions to calibrate it on.

    `held_out` is for the `examples` at `validation_rows`. Its squared errors are too small by a
    factor of `optimism`, which may differ by output.
    """

    weights: dict[str, float]
    model: Expansion | Ensemble
    examples: Examples
    validation_rows: Array | slice
    held_out: HeldOut
    optimism: Array | float

    def pruned(self, sample: Matrix, coding: Coding, count: int | None) -> Self:
        """The model pruned to `count` landmarks, or for None to as few as agree on `sample`."""
        targets = self.held_out.targets
        squares = (targets.values - self.held_out.outputs) ** 2
        result = pruned(
            self.model,
            labelled=self.examples.X,
            sample=sample,
            errors=np.average(squares, axis=0, weights=targets.validation_weights) * self.optimism,
            pooled=isinstance(coding, ClassCoding),
            count=count,
        )
        return replace(self, model=result.model, optimism=self.optimism * (1 + result.disagreement))

    def calibrated(
        self, variance: PosteriorVariance, survey: Survey, coding: Coding, *, prunes: bool
    ) -> Predictor:
        """The model, with probabilities or intervals. If it `prunes`, so does its `variance`."""
        held_out = self.held_out
        if isinstance(coding, ClassCoding):
            softmax = class_softmax(held_out.outputs, held_out.targets, survey, coding)
            return classification(self.model, softmax, held_out.X, survey, coding)
        if prunes:
            variance = pruned_variance(variance, self._plain_std, survey.sample.X)
        return regression(
            self.model.decoded(coding),
            held_out,
            survey,
            coding,
            variance=variance,
            variances=self._held_out_variances(variance),
            optimism=self.optimism,
        )

    def _held_out_variances(self, variance: PosteriorVariance) -> Array:
        examples = self.examples
        return variance.held_out(examples.X, examples.targets.groups)[self.validation_rows]

    def _plain_std(self, variance: PosteriorVariance, X: Matrix) -> Array:
        """The error's standard deviation at `X`, (n_rows, n_targets), from `variance` alone.

        It is a quick stand-in for the full error model, by which pruned variances are compared.
        """
        errors = self.held_out.targets.values - self.held_out.outputs
        variances = self._held_out_variances(variance)
        weights = group_shares(self.held_out.targets.groups, len(errors))
        floors = best_floors(variances, errors, weights)
        factors = np.average(errors**2 / (floors + variances[:, None]), 0, weights) + 1e-24
        return np.sqrt(factors * (floors + variance(X)[:, None]))


@dataclass(frozen=True)
class Members:
    """An XNV model's members before they are fitted: some kernels, and perhaps an anchor graph.

    `views` has each kernel's views by name, heaviest first. `variance_kernel` is the kernel of the
    posterior variance. `attributes` has the fitted model's `kernel_` and `gamma_`. `candidates` is
    None unless the kernels were learned.
    """

    views: dict[str, Views]
    variance_kernel: Landmarks
    attributes: dict[str, Any]
    candidates: Candidates | None = None
    anchors: Anchors | None = None

    def __len__(self) -> int:
        return len(self.views) + 1 if self.anchors else len(self.views)

    def stacked(
        self, kernel_fits: list[KernelFit], adjacency: Array | None, examples: Examples
    ) -> Stacked:
        """Fit any anchor graph, and weight all the members by their held-out predictions."""
        candidates = self.candidates
        validation_rows = candidates.validation_rows if candidates else slice(None)
        validation = examples.take(validation_rows)

        models: dict[str, Expansion | AnchorGraphModel] = {}
        held_out: dict[str, Array] = {}
        for name, fit in zip(self.views, kernel_fits, strict=True):
            models[name] = fit.expansion
            if candidates and name in candidates.overfitted:
                # The kernel was learned on these rows, so leave-one-out errors are far too small.
                held_out[name] = candidates.held_out[name]
            else:
                held_out[name] = fit.held_out[validation_rows]
        if self.anchors and adjacency is not None:
            graph_fit = self.anchors.fit(adjacency, examples)
            models[ANCHOR_GRAPH] = graph_fit.model
            held_out[ANCHOR_GRAPH] = graph_fit.held_out[validation_rows]

        all_weights = stacking_weights(list(held_out.values()), validation.targets).tolist()
        weights = {name: weight for name, weight in zip(models, all_weights, strict=True) if weight}
        weighted = [models[name].times(weight) for name, weight in weights.items()]
        predictions = np.sum([weight * held_out[name] for name, weight in weights.items()], axis=0)

        model: Expansion | Ensemble
        if candidates:
            model = Ensemble(weighted)
            optimism = 1.0
        else:
            assert isinstance(weighted[0], Expansion)
            model = weighted[0]
            optimism = akaike_optimism(validation.targets)
        return Stacked(
            weights=weights,
            model=model,
            examples=examples,
            validation_rows=validation_rows,
            held_out=HeldOut.of(validation, predictions),
            optimism=optimism,
        )


def place_anchors(warp: Warp, survey: Survey, most: int) -> Anchors | None:
    """Up to `most` anchors, at k-means centres of the survey's sample.

    None where an anchor graph would not help: with many labels, or too few unlabelled rows.
    """
    count = min(most, len(survey.sample) // _FEWEST_ROWS_PER_ANCHOR)
    n_unlabelled = survey.n_rows - survey.n_labelled
    if count <= N_NEAREST or not survey.has_all_labels or n_unlabelled < survey.n_labelled:
        return None
    centres = cluster_centres(warp(survey.sample.X), count)
    _, firsts = np.unique(centres.round(6), axis=0, return_index=True)
    distinct = centres[np.sort(firsts)]
    return Anchors(warp, distinct) if len(distinct) > N_NEAREST else None
