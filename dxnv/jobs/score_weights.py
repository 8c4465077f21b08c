"""How much each scored label counts, so that a score is that of all the rows."""

from dataclasses import replace

import numpy as np

from dxnv.inference.coverage import Coverage
from dxnv.inference.label_weights import post_stratified, rows_stood_for, tempered
from dxnv.inference.sampling_checks import Probe, sampling_faults
from dxnv.jobs.cross_validation import Scored
from dxnv.numerics.matrices import Array, Matrix

_FEWEST_OTHERS = 100
"""Fewer unlabelled rows would give weights that are mostly noise."""
_MOST_NOVELTY = 2
"""No label stands for an unlabelled row whose novelty is above this."""
_NOTED_SHARE = 0.1
"""A note says so if this share of them is."""


def weighted(scored: Scored) -> tuple[Scored, list[str]]:
    """`scored` with the weights for its scores, and notes on what those stand for.

    Labels that are unlike the unlabelled rows count for the rows that they stand for. Otherwise
    each group counts once. Those weights multiply the user's own.
    """
    samples, sample, notes = scored.gathered, scored.sample, []
    assert sample.weights is not None
    others, predictions = samples.unlabelled.X[:0], scored.other_predictions
    if len(predictions) >= _FEWEST_OTHERS:
        others = samples.unlabelled.X[: len(predictions)]
        is_covered = Coverage.of(sample.X, others, groups=sample.groups)(others) <= _MOST_NOVELTY
        others, predictions = others[np.flatnonzero(is_covered)], predictions[is_covered]
        if (share := 1 - is_covered.mean()) >= _NOTED_SHARE:
            notes.append(
                f"{share:.0%} of the unlabelled rows are far from every label, and these scores "
                "say nothing of them."
            )
    if others.shape[0] >= _FEWEST_OTHERS and _are_unlike(scored, others, predictions):
        weights = rows_stood_for(sample.X, others, samples.n_unlabelled / samples.n_labelled)
        if scored.classes is not None:
            confidences = scored.predictions.max(axis=1)
            weights = post_stratified(weights, confidences, predictions.max(axis=1))
        weights = tempered(weights)
        note = (
            "The labelled rows are unlike the others, as suggested rows are. So each counts for "
            "the rows that are nearest to it."
        )
    elif samples.groups and samples.groups.kind != "scaffolds" and not samples.covers_map:
        assert sample.groups is not None
        weights = 1 / np.bincount(sample.groups)[sample.groups]
        note = f"Each of the {samples.groups} counts once, however many rows it has."
    else:
        return scored, notes
    if np.ptp(weights) == 0:
        return scored, notes
    return replace(scored, sample=replace(sample, weights=sample.weights * weights)), [*notes, note]


def _are_unlike(scored: Scored, others: Matrix, predictions: Array) -> bool:
    """Whether the scored rows, or one of each group, are plainly no random sample of `others`."""
    sample, samples, grouped_share = scored.sample, scored.gathered, 0.0
    labelled = Probe(sample.X, scored.predictions.reshape(len(sample), -1))
    if sample.groups is not None:
        labelled = labelled.take(np.sort(np.unique(sample.groups, return_index=True)[1]))
        grouped_share = samples.n_labelled / (samples.n_labelled + samples.n_unlabelled)
    unlabelled = Probe(others, predictions.reshape(len(predictions), -1))
    return bool(sampling_faults(labelled, unlabelled, grouped_share))
