"""How much each scored label counts, so that a score is that of all the rows."""

from dataclasses import replace

import numpy as np

from dxnv.inference.coverage import Coverage
from dxnv.inference.label_weights import (
    confidence_strata,
    post_stratified,
    rows_stood_for,
    tempered,
)
from dxnv.inference.sampling_checks import Probe, sampling_faults
from dxnv.jobs.cross_validation import Scored
from dxnv.numerics.matrices import Array

_FEWEST_OTHERS = 100
"""Fewer unlabelled rows would give weights that are mostly noise."""
_MOST_NOVELTY = 2
"""No label stands for an unlabelled row whose novelty is above this."""
_NOTED_SHARE = 0.1
"""A note says so if this share of them is."""


def weighted(scored: Scored) -> tuple[Scored, list[str]]:
    """`scored` with the weights for its scores, times the user's own, and notes that explain them.

    If all its rows count alike, it is returned as it is.
    """
    sample, notes = scored.sample, []
    assert sample.weights is not None
    predictions = scored.other_predictions
    others = Probe(scored.gathered.unlabelled.X[: len(predictions)], predictions)
    if len(others) >= _FEWEST_OTHERS:
        novelty = Coverage.of(sample.X, others.X, groups=sample.groups)(others.X)
        others = others.take(np.flatnonzero(novelty <= _MOST_NOVELTY))
        if (share := 1 - len(others) / len(novelty)) >= _NOTED_SHARE:
            notes.append(
                f"{share:.0%} of the unlabelled rows are far from every label, and these scores "
                "say nothing of them."
            )
    weights, note = _weights(scored, others if len(others) >= _FEWEST_OTHERS else None)
    if np.ptp(weights) == 0:
        return scored, notes
    return replace(scored, sample=replace(sample, weights=sample.weights * weights)), [*notes, note]


def _weights(scored: Scored, others: Probe | None) -> tuple[Array, str]:
    """A weight for each scored row, and the rule in words. `others` are unlabelled rows."""
    samples, sample = scored.gathered, scored.sample
    others_per_label = samples.n_unlabelled / samples.n_labelled
    groups, weights = samples.groups, np.ones(len(sample))
    is_by_group = groups and groups.kind != "scaffolds" and not samples.covers_map
    if is_by_group:
        assert sample.groups is not None
        weights = 1 / np.bincount(sample.groups)[sample.groups]
    note = f"Each of the {groups} counts once, however many rows it has."
    if others is None:
        return weights, note

    has_classes = scored.classes is not None
    if is_by_group and has_classes and samples.is_map:
        # Plots are often placed class by class, and are too few for a test to show that. So they
        # are post-stratified by the map's classes (Olofsson et al., Remote Sensing of Environment
        # 148, 2014).
        classes = scored.predictions.argmax(axis=1), others.predictions.argmax(axis=1)
        weights = post_stratified(weights, *classes, others_per_label)
        note += " The weights are then matched to each class's share of the map."
    elif _are_unlike(scored, others):
        weights = rows_stood_for(sample.X, others.X, others_per_label)
        note = (
            "The labelled rows are unlike the others, as suggested rows are. So each counts for "
            "the rows that are nearest to it."
        )
    else:
        return weights, note
    if has_classes:
        strata = confidence_strata(scored.predictions, others.predictions)
        weights = post_stratified(weights, *strata, others_per_label)
    return tempered(weights, sample.groups), note


def _are_unlike(scored: Scored, others: Probe) -> bool:
    """Whether the scored rows, or one of each group, are plainly no random sample."""
    sample, samples, grouped_share = scored.sample, scored.gathered, 0.0
    labelled = Probe(sample.X, scored.predictions.reshape(len(sample), -1))
    others = replace(others, predictions=others.predictions.reshape(len(others), -1))
    if sample.groups is not None:
        labelled = labelled.take(np.sort(np.unique(sample.groups, return_index=True)[1]))
        grouped_share = samples.n_labelled / (samples.n_labelled + samples.n_unlabelled)
    return bool(sampling_faults(labelled, others, grouped_share))
