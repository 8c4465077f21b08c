"""`dxnv.evaluate`: a model's scores, and the labels that its held-out predictions contradict."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.engine.rows import Rows
from dxnv.estimators.fitted import check_refittable, features_of, learner_of
from dxnv.estimators.learners import Learner
from dxnv.estimators.validation import checked_column
from dxnv.estimators.wl.scaffolds import ScaffoldReader
from dxnv.formats.label_files import DOUBT, LABEL
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.label_doubt import MOST_REVIEWED, Doubter, Review, ReviewPass
from dxnv.jobs.arguments import as_source, claimed, loaded, opened
from dxnv.jobs.cross_validation import (
    Evaluation,
    Scored,
    cross_validate_sample,
    gather_rows,
    predict_sample,
    score_rows,
)
from dxnv.jobs.label_layout import Layout, check_blocks
from dxnv.jobs.predictions import table_columns
from dxnv.jobs.row_tables import apart_from, claim_table, identifiers_among, target_names
from dxnv.numerics.targets import class_names
from dxnv.storage.staging import Destination

_MOST_SEEN_SHARE = 0.05
"""The largest share of training rows in a test set whose predictions still count as held out."""
_REVIEWED_ROW_BYTES = 32
"""A row's number, label, prediction and doubt."""


def evaluate(
    model: Any,
    data: Any,
    *,
    folds: int | None = None,
    groups: Any = None,
    blocks: float | None = None,
    output: Any = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a model on labelled rows, or cross-validate its settings, as `dxnv evaluate` does.

    Any of `folds`, `groups` and `blocks` asks for cross-validation, and so does a dataset that was
    read with `groups` or `unlabeled`.

    Parameters
    ----------
    model : a fitted model, or the path of a saved one
    data : a `Dataset`, or anything that `read` takes
    folds : int, optional
        5 by default.
    groups : str or array-like, optional
        Keep each group in one fold: a column, "scaffold" for molecules, "polygon" on a map, or
        a group for each row.
    blocks : float, optional
        Keep each square of a map in one fold. This is its side, in the grid's units.
    output : path or URL, optional
        A .csv, .xlsx or .parquet for the labels, the most doubtful first. Doubts need held-out
        predictions, so this cross-validates too if the model was fitted to these rows.
    overwrite : bool, default=False

    Returns
    -------
    evaluation
        With the attributes `scores`, `kind`, `n_rows`, `folds`, `blocks` and `notes`.
    """
    if folds is not None and not (isinstance(folds, Integral) and int(folds) >= 2):
        raise UserError(f"folds must be a whole number of at least 2, not {folds!r}.")
    source = as_source(data)
    destination = output and claimed(claim_table, output, model, source, overwrite)
    model = loaded(model)
    learner = learner_of(model)
    if groups is None and isinstance(source, Dataset) and source.origin:
        groups = source.origin.options.groups
    is_named = isinstance(groups, str | None)
    with opened(
        source,
        model,
        needs_labels=True,
        check=lambda described: check_blocks(blocks, described, has_groups=groups is not None),
        groups=groups if is_named else None,
    ) as dataset:
        if not is_named:
            dataset = replace(dataset, groups=checked_column(groups, "groups"))
        has_groups = groups is not None
        dataset = features_of(model, _with_groups(dataset) if has_groups else dataset)
        evaluation = None
        if not (folds or has_groups or blocks or dataset.unlabelled):
            evaluation = score_rows(learner, dataset)
            if not destination:
                return evaluation
        if destination:
            _check_identifiable(dataset.labelled_sets)
        rows = dataset.rows(learner.fitted_.label_format)
        if evaluation and evaluation.seen_share <= _MOST_SEEN_SHARE:
            scored = predict_sample(learner, gather_rows(learner, dataset))
            evaluation = replace(evaluation, scored=scored)
        else:
            check_refittable(model)
            evaluation = _cross_validated(learner, dataset, folds, blocks)
        assert evaluation.scored
        if destination:
            _write_doubts(destination, learner, rows, evaluation.scored, dataset.labelled_sets)
    path = destination.location if destination else None
    return replace(evaluation, path=path, scored=replace(evaluation.scored, model=None))


def _with_groups(data: Dataset) -> Dataset:
    """Both sets with the groups that they were read with, or else with their scaffolds."""
    other = data.unlabelled
    if other and other.labels is not None:
        if data.groups is not None and other.groups is None:
            warn(f"The labelled rows of {other.name} have no groups, and so are not scored.")
            other = other.without_labels()
        else:
            other = _with_groups(other)
    is_scaffold = data.groups is None and isinstance(data.X, Graphs)
    groups = ScaffoldReader(data.X) if is_scaffold else data.groups
    return replace(data, groups=groups, unlabelled=other)


def _cross_validated(
    learner: Learner,
    data: Dataset,
    folds: int | None,
    blocks: float | None,
) -> Evaluation:
    """Cross-validate on a sample of the `rows`. `blocks` is the side of spatial block folds."""
    gathered = gather_rows(learner, data)
    layout = Layout.of(gathered, data.labelled_sets)
    if blocks:
        assert layout is not None
        sample = replace(gathered.labelled, groups=layout.squares(blocks))
        gathered = replace(gathered, labelled=sample)
    evaluation = cross_validate_sample(learner, gathered, folds)
    if layout and gathered.labelled.groups is None and (note := layout.clustering_note()):
        warn(note)
        evaluation.notes.append(note)
    return replace(evaluation, blocks=blocks)


def _review_labels(learner: Learner, rows: Rows, scored: Scored) -> Review:
    """Rank the labelled `rows` by how much their held-out predictions contradict their labels.

    Rows in `scored.sample` already have predictions. Any others take one more pass.
    """
    sample, n_labelled = scored.sample, scored.gathered.n_labelled
    assert sample.y is not None
    doubter = Doubter.of(sample.y, scored.predictions, scored.classes)
    reviews = [doubter(sample.numbers, sample.y, scored.predictions)]
    if len(sample) < n_labelled:
        assert scored.model
        steps = ReviewPass(
            scored.model, doubter, learner.fitted_.seed, sample.keys[-1], rows.tile_type
        )
        result_bytes = _REVIEWED_ROW_BYTES * min(n_labelled, MOST_REVIEWED)
        reviews += rows.without_X_unlabeled().reduce(steps, "Reviewing labels", result_bytes)
    if n_labelled > MOST_REVIEWED:
        warn(f"Only the {MOST_REVIEWED:,} most doubtful of {n_labelled:,} labels are listed.")
    return Review.merge(reviews)


def _write_doubts(
    output: Destination, learner: Learner, rows: Rows, scored: Scored, sources: Sequence[Dataset]
) -> None:
    """Write the labelled `rows` with their held-out predictions, the most doubtful first.

    Row numbers run on through the `sources`: the data, then any second set that has labels.
    """
    review = _review_labels(learner, rows, scored)
    columns = identifiers_among(sources, review.numbers)
    labels = review.labels
    classes = [] if scored.classes is None else class_names(scored.classes)
    if classes and labels.dtype.kind == "f":
        labels = labels.astype(np.int64)
    names = target_names(learner, sources[0].options.get("target"))
    names = [LABEL] if names[0] in columns and len(names) == 1 else names
    columns |= dict(zip(names, labels.reshape(len(labels), -1).T, strict=True))
    found = table_columns({"prediction": review.predictions}, classes) | {DOUBT: review.doubts}
    choices = {names[0]: classes} if classes else None
    write_table(output, [columns | apart_from(names, found)], choices)


def _check_identifiable(sources: Sequence[Dataset]) -> None:
    """Refuse labelled sets whose rows one table could not tell apart."""
    data, *others = sources
    for other in others:
        if not (data.ids and other.ids) and not (data.gridded and other.gridded):
            raise UserError(
                f"Both {data.name} and {other.name} have labels, so a row's number would not say "
                f"which it is in. Name a column of ids with {option('id')}."
            )
