"""The table of doubtful labels: those that their held-out predictions contradict most."""

from collections.abc import Sequence

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.estimators.learners import Learner
from dxnv.formats.label_files import DOUBT, LABEL
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.label_doubt import MOST_REVIEWED, Doubter, Review, ReviewPass, class_evidence
from dxnv.jobs.cross_validation import Scored
from dxnv.jobs.predictions import table_columns
from dxnv.jobs.row_tables import apart_from, identifiers_among, kept_among, target_names
from dxnv.numerics.spellings import class_names
from dxnv.storage.staging import Destination

_REVIEWED_ROW_BYTES = 32
"""A row's number, label, prediction and doubt."""


def doubter_of(scored: Scored) -> Doubter:
    """What gives the doubts of the `scored` rows, and of any others like them."""
    assert scored.sample.y is not None
    evidence = None
    if scored.test_sets and scored.classes is not None:
        evidence = class_evidence(scored.gathered.labelled, scored.classes)
    return Doubter.of(scored.sample.y, scored.predictions, scored.classes, evidence)


def _review_labels(learner: Learner, data: Dataset, scored: Scored) -> Review:
    """Rank the labelled rows by how much their held-out predictions contradict their labels.

    The sampled rows already have predictions. Any others take one more pass.
    """
    sample, n_labelled, doubter = scored.sample, scored.gathered.n_labelled, doubter_of(scored)
    assert sample.y is not None
    reviews = [doubter(sample.numbers, sample.y, scored.predictions)]
    if len(scored.gathered.labelled) < n_labelled:
        assert scored.model
        rows, last_key = data.rows(learner.fitted_.label_format), scored.gathered.labelled.keys[-1]
        steps = ReviewPass(scored.model, doubter, learner.fitted_.seed, last_key, rows.tile_type)
        result_bytes = _REVIEWED_ROW_BYTES * min(n_labelled, MOST_REVIEWED)
        reviews += rows.without_X_unlabeled().reduce(steps, "Reviewing labels", result_bytes)
    if n_labelled > MOST_REVIEWED:
        warn(f"Only the {MOST_REVIEWED:,} most doubtful of {n_labelled:,} labels are listed.")
    return Review.merge(reviews)


def write_doubts(output: Destination, learner: Learner, data: Dataset, scored: Scored) -> None:
    """Write the labelled rows with their held-out predictions, the most doubtful first.

    Row numbers run on from the data through any second set that has labels.
    """
    review, sources = _review_labels(learner, data, scored), data.labelled_sets
    columns = identifiers_among(sources, review.numbers)
    labels = review.labels
    classes = [] if scored.classes is None else class_names(scored.classes)
    if classes and labels.dtype.kind == "f":
        labels = labels.astype(np.int64)
    names = target_names(learner, sources[0].options.get("target"))
    names = [LABEL] if names[0] in columns and len(names) == 1 else names
    found = table_columns({"prediction": review.predictions}, classes) | {DOUBT: review.doubts}
    columns |= kept_among(sources, review.numbers, [*columns, *names, *found])
    columns |= dict(zip(names, labels.reshape(len(labels), -1).T, strict=True))
    choices = {names[0]: classes} if classes else None
    write_table(output, columns | apart_from(names, found), choices)


def check_identifiable(sources: Sequence[Dataset]) -> None:
    """Refuse labelled sets whose rows one table could not tell apart."""
    data, *others = sources
    for other in others:
        if not (data.ids and other.ids) and not (data.gridded and other.gridded):
            raise UserError(
                f"Both {data.name} and {other.name} have labels, so a row's number would not say "
                f"which it is in. Name a column of ids with {option('id')}."
            )
