"""Finding wrong labels: every labelled row beside its held-out prediction."""

from dxnv._messages import warn
from dxnv.engine.rows import Rows
from dxnv.estimators.learners import Learner
from dxnv.inference.label_doubt import MOST_REVIEWED, Doubter, Review, ReviewPass
from dxnv.jobs.cross_validation import Scored

_REVIEWED_ROW_BYTES = 32
"""A row's number, label, prediction and doubt."""


def review_labels(learner: Learner, rows: Rows, scored: Scored) -> Review:
    """Rank the labelled `rows` by how much their held-out predictions contradict their labels.

    Rows in `scored.sample` already have predictions. Any others take one more pass.
    """
    sample = scored.sample
    assert sample.y is not None
    doubter = Doubter.of(sample.y, scored.predictions, scored.classes)
    reviews = [doubter(sample.numbers, sample.y, scored.predictions)]
    if len(sample) < scored.n_labelled:
        steps = ReviewPass(scored.model, doubter, learner._seed, sample.keys[-1], rows.tile_type)
        result_bytes = _REVIEWED_ROW_BYTES * min(scored.n_labelled, MOST_REVIEWED)
        reviews += rows.without_X_unlabeled().reduce(steps, "Reviewing labels", result_bytes)
    if scored.n_labelled > MOST_REVIEWED:
        warn(
            f"Only the {MOST_REVIEWED:,} most doubtful of {scored.n_labelled:,} labels are listed."
        )
    return Review.merge(reviews)
