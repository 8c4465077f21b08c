"""`dxnv.evaluate`: a model's scores on rows that neither it nor a refit of it has seen."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.estimators.fitted import check_refittable, features_of, learner_of
from dxnv.estimators.learners import Learner
from dxnv.estimators.metrics import all_scores
from dxnv.estimators.validation import checked_column
from dxnv.formats.read_options import NONE, SCAFFOLD, ReadOptions
from dxnv.inference.scoring import Hits
from dxnv.jobs.arguments import as_source, claimed, loaded, opened
from dxnv.jobs.cross_validation import (
    Samples,
    Scored,
    check_enough_labels,
    cross_validate,
    gather_rows,
    predict_later,
    predict_sample,
    times_of,
)
from dxnv.jobs.doubts import check_identifiable, write_doubts
from dxnv.jobs.evaluation import Evaluation, later_record
from dxnv.jobs.label_layout import Layout, check_blocks
from dxnv.jobs.row_tables import check_kept, claim_table
from dxnv.jobs.score_weights import weighted
from dxnv.jobs.seen_rows import Seen, seen_rows, with_fitted_groups
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import class_names
from dxnv.numerics.targets import class_codes

_MOST_SEEN_SHARE = 0.5
"""If a model has seen this share of the rows, cross-validation scores more of them than it can."""
_MOST_UNLISTED_SHARE = 0.05
"""That share for a table of doubts, which should list the labels that the model has seen too."""


def evaluate(
    model: Any,
    data: Any,
    *,
    folds: int | None = None,
    groups: Any = None,
    blocks: float | None = None,
    time: str | None = None,
    output: Any = None,
    keep: str | list[str] | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a model on the labelled rows that are new to it, or else cross-validate its settings.

    A row is not new if the model was fitted to it, to a near copy, or to another row of its group.
    `folds`, `blocks` and any `groups` but "none" ask for cross-validation in any case, and so does
    a dataset that was read with `groups`. Labels that are unlike the unlabelled rows, as suggested
    ones are, are weighted by the rows that they stand for.

    Parameters
    ----------
    model : a fitted model, or the path of a saved one
    data : a `Dataset`, or anything that `read` takes
    folds : int, optional
        5 by default.
    groups : str or array-like, optional
        Keep each group in one fold: a column, "scaffold" for molecules, "polygon" on a map, or a
        group for each row. By default they are found, as in `fit`. "none" says that there are none.
    blocks : float, optional
        Keep each square of a map in one fold. This is its side, in the grid's units.
    time : str, optional
        The column that dates the rows, or "none". By default the model's, or the first date.
    output : path or URL, optional
        A .csv, .xlsx or .parquet for the scored labels, the most doubtful first.
    keep : str or list of str, optional
        Columns of the data to copy to that table.
    overwrite : bool, default=False

    Returns
    -------
    evaluation
        With the attributes `scores`, `kind`, `n_rows`, `groups`, `later`, `rare_class`, `folds`,
        `blocks` and `notes`.
    """
    if folds is not None and not (isinstance(folds, Integral) and int(folds) >= 2):
        raise UserError(f"folds must be a whole number of at least 2, not {folds!r}.")
    if not isinstance(time, str | None):
        raise UserError(f"time must be the name of a column, not a {type(time).__name__}.")
    check_kept(keep, output)
    source = as_source(data)
    destination = output and claimed(claim_table, output, model, source, overwrite)
    model = loaded(model)
    learner = learner_of(model)
    if groups is None and isinstance(source, Dataset) and source.origin:
        groups = source.origin.options.groups
    name = groups if isinstance(groups, str) else None
    has_groups = groups is not None and name != NONE
    with opened(
        source,
        model,
        needs_labels=True,
        check=lambda described: check_blocks(blocks, described, has_groups=has_groups),
        groups=name if has_groups else None,
        keep=ReadOptions.of({"keep": keep}).keep,
    ) as dataset:
        dataset = _dated(features_of(model, _grouped(dataset, groups, learner)), time, learner)
        if destination:
            check_identifiable(dataset.labelled_sets)
        most_seen = _MOST_UNLISTED_SHARE if destination else _MOST_SEEN_SHARE
        wants_folds = bool(folds or blocks or has_groups)
        evaluation = _evaluation(
            model, dataset, folds=folds, blocks=blocks, wants_folds=wants_folds, most_seen=most_seen
        )
        assert evaluation.scored
        if destination:
            write_doubts(destination, learner, dataset, evaluation.scored)
    path = destination.location if destination else None
    return replace(evaluation, path=path, scored=replace(evaluation.scored, model=None))


def _grouped(data: Dataset, groups: Any, learner: Learner) -> Dataset:
    """The data with any `groups` that were not read with it, or with none if `fit` was told so."""
    trace = learner.fitted_.trace
    if groups is None and data.groups is None and trace and trace.kind == NONE:
        groups = NONE
    if not isinstance(groups, str | None):
        data = data.grouped(checked_column(groups, "groups"))
    elif groups == NONE:
        data = data.grouped(NONE)
    elif data.groups is not None and not data.stored:
        data = data.grouped(checked_column(data.groups, "groups"))
    other = data.unlabelled
    lacks_groups = other and other.labels is not None and other.groups is None
    if other and lacks_groups and data.groups is not None and groups != SCAFFOLD:
        warn(f"The labelled rows of {other.name} have no groups, and so are not scored.")
        return replace(data, unlabelled=other.without_labels())
    return data


def _dated(data: Dataset, time: str | None, learner: Learner) -> Dataset:
    time = time or data.options.get("time") or getattr(learner, "reading_", {}).get("time")
    return replace(data, options=data.options | {"time": time}) if time else data


def _evaluation(
    model: Any,
    data: Dataset,
    *,
    folds: int | None,
    blocks: float | None,
    wants_folds: bool,
    most_seen: float,
) -> Evaluation:
    """Score the rows that are new to the model, unless cross-validation is wanted or needed."""
    learner, time_feature = learner_of(model), data.time_feature
    samples = gather_rows(learner, data)
    if not samples.n_labelled:
        raise UserError("y has no labels to score against.")
    notes = []
    if not wants_folds:
        seen = seen_rows(learner.fitted_, data, samples)
        obstacle = _obstacle_to_folds(model, samples)
        if seen.leaves_unseen and (obstacle or seen.mask.mean() < most_seen):
            return _held_out(learner, data, samples, seen)
        cause = "The model was fitted to these rows or to related ones"
        if obstacle:
            raise UserError(f"{cause}, so it cannot score them. {obstacle} Give it new rows.")
        notes.append(f"{cause}, so its settings were cross-validated.")
    check_refittable(model)
    samples = with_fitted_groups(learner.fitted_, data, samples)
    squares = None
    if blocks:
        layout = Layout.of(samples, data.labelled_sets)
        assert layout is not None
        squares = layout.squares(blocks, samples.labelled.groups)
    scored, weight_notes = weighted(cross_validate(learner, samples, folds, squares))
    if squares is not None:
        scored = replace(scored, sample=replace(scored.sample, groups=squares))
    if len(scored.sample) < samples.n_labelled:
        notes.append(
            f"The folds share a sample of {len(scored.sample):,} of the {samples.n_labelled:,} "
            "labelled rows, so the model itself, which used them all, may do better."
        )
    later = None if time_feature is None else predict_later(learner, scored, time_feature)
    found = _summary("cross-validation", data, scored, later, notes + weight_notes)
    return replace(found, folds=len(scored.test_sets or ()), blocks=blocks)


def _obstacle_to_folds(model: Any, samples: Samples) -> str | None:
    try:
        check_refittable(model)
        check_enough_labels(samples.labelled)
    except UserError as error:
        return str(error)
    return None


def _held_out(learner: Learner, data: Dataset, samples: Samples, seen: Seen) -> Evaluation:
    """The model's own scores on the rows that it has not `seen`.

    If there are more than the sample, and all count alike, they are scored in one more pass.
    """
    fitted, notes = learner.fitted_, list(seen.notes)
    if seen.mask.any():
        notes.append(
            f"{seen.mask.sum():,} of {len(seen.mask):,} labelled rows were left out, since the "
            "model was fitted to them or to related ones."
        )
    unweighted = predict_sample(learner, samples, np.flatnonzero(~seen.mask))
    scored, weight_notes = weighted(unweighted)
    later = None
    if data.time_feature is not None and fitted.trace and fitted.trace.highest is not None:
        is_later = (
            times_of(scored.sample, data.time_feature) > fitted.trace.highest[data.time_feature]
        )
        later = scored.take(np.flatnonzero(is_later)) if is_later.any() else None
    found = _summary("held-out", data, scored, later, notes + weight_notes)

    outcome = scored.outcome()
    if len(samples.labelled) < samples.n_labelled:
        if seen.mask.any() or scored is not unweighted:
            found.notes.append(
                f"These rows are a sample of the {samples.n_labelled:,} with labels."
            )
        else:
            tally = fitted.tally(data, skips_training_rows=not seen.by_chance)
            assert tally.outcome
            outcome, scores = tally.outcome, all_scores(tally.outcome, scored.rare_code)
            found = replace(found, n_rows=tally.n_rows, scores=scores)
    if isinstance(outcome, Hits):
        found.notes.extend(_classification_notes(outcome, found.n_rows, learner.classes_))
    return found


def _summary(
    kind: str, data: Dataset, scored: Scored, later: Scored | None, notes: list[str]
) -> Evaluation:
    groups, rare_class = scored.gathered.groups, None
    if scored.classes is not None and scored.rare_code is not None:
        rare_class = class_names(scored.classes)[scored.rare_code]
    return Evaluation(
        kind,
        len(scored.sample),
        scored.scores(),
        notes,
        groups=str(groups) if groups else None,
        later=later_record(data, later) if later else None,
        rare_class=rare_class,
        scored=scored,
    )


def _classification_notes(hits: Hits, n_rows: int, fitted_classes: Array) -> list[str]:
    """Caveats on a classifier's scores: sampled rows, and classes that `fit` never saw."""
    notes = []
    if len(hits.ranked) < n_rows:
        notes.append(f"ROC AUC and average precision use {len(hits.ranked):,} sampled rows.")
    unseen = hits.classes.names[class_codes(fitted_classes, hits.classes.names) < 0]
    if unseen.size:
        notes.append(
            f"{unseen.size} of these classes, such as {unseen[0].item()!r}, had no label in "
            "fit. Their rows count as errors."
        )
    return notes
