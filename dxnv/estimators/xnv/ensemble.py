"""The members of an XNV model: which there are, and how much each counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.estimators.kmeans import cluster_centres
from dxnv.estimators.xnv.anchor_graph import NEAREST, Anchors
from dxnv.estimators.xnv.kernel_learning import Candidates, stacking_weights
from dxnv.estimators.xnv.uncertainty import ErrorModel, PosteriorVariance
from dxnv.estimators.xnv.views import CanonicalFit, Views
from dxnv.estimators.xnv.warping import Warp
from dxnv.numerics.bases import Landmarks
from dxnv.numerics.matrices import Array
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.predictors import Ensemble, Expansion
from dxnv.numerics.sampling import Survey
from dxnv.numerics.targets import RealCoding, Targets

LOCAL = "local"
_ROWS_PER_ANCHOR = 3
_TUNED_VALUES = 3


@dataclass(frozen=True)
class Solved:
    """One kernel's model."""

    expansion: Expansion
    correlations: Array
    solution: CanonicalFit


@dataclass(frozen=True)
class Stacked:
    """The weighted members, with held-out predictions for the `judges`, which have `targets`.

    The predictions' squared errors are too small by a factor of `optimism`.
    """

    weights: dict[str, float]
    model: Expansion | Ensemble
    judges: slice
    targets: Targets
    held_out: Array
    optimism: float

    def error_model(
        self, variance: PosteriorVariance, examples: Examples, coding: RealCoding
    ) -> ErrorModel:
        errors = (self.targets.values - self.held_out) * np.sqrt(self.optimism)
        posterior_variances = variance.held_out(examples.X)[self.judges]
        return ErrorModel.calibrated(variance, posterior_variances, errors, coding.scale)


@dataclass(frozen=True)
class Members:
    """Each kernel's views, heaviest first. `similarity` tells how alike two rows are."""

    views: dict[str, Views]
    similarity: Landmarks
    candidates: Candidates | None = None
    anchors: Anchors | None = None

    def stacked(self, solved: list[Solved], links: Array | None, examples: Examples) -> Stacked:
        """Weighs them by their predictions for rows that had no part in them."""
        named, candidates = dict(zip(self.views, solved, strict=True)), self.candidates
        models: dict[str, Any] = {name: one.expansion for name, one in named.items()}
        held_out = {name: one.solution.fit.held_out for name, one in named.items()}
        if self.anchors and links is not None:
            models[LOCAL], held_out[LOCAL] = self.anchors.fit(links, examples)
        judges = candidates.judges if candidates else slice(None)
        held_out = {name: values[judges] for name, values in held_out.items()}
        if candidates and not judges.start:
            # The kernels have seen these rows, so their leave-one-out errors are far too small.
            held_out |= {name: candidates.held_out[name] for name in named}
        targets = examples.take(judges).targets
        found = stacking_weights(list(held_out.values()), targets).tolist()
        weights = {name: weight for name, weight in zip(held_out, found, strict=True) if weight}
        parts = [models[name].times(weight) for name, weight in weights.items()]
        blended = np.sum([weight * held_out[name] for name, weight in weights.items()], axis=0)
        if candidates:
            return Stacked(weights, Ensemble(parts), judges, targets, blended, 1)
        # Akaike's allowance, for the few values that were tuned on these errors.
        optimism = (len(blended) + _TUNED_VALUES) / max(len(blended) - _TUNED_VALUES, 1)
        return Stacked(weights, parts[0], judges, targets, blended, optimism)


def place_anchors(warp: Warp, survey: Survey, most: int) -> Anchors | None:
    """None where unlabelled rows are too few to show anything, or labels are plenty."""
    count = min(most, len(survey.sample) // _ROWS_PER_ANCHOR)
    if count <= NEAREST or not survey.has_all_labels or survey.n_rows < 2 * survey.n_labelled:
        return None
    centres = cluster_centres(warp(survey.sample.X), count)
    centres = centres[np.sort(np.unique(centres.round(6), axis=0, return_index=True)[1])]
    return Anchors(warp, centres) if len(centres) > NEAREST else None
