"""`Evaluation`, the result of `dxnv.evaluate`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dxnv._display import Shown
from dxnv.data.dataset import Dataset
from dxnv.formats.columns.feature_encoding import DATE, NUMBER
from dxnv.jobs.cross_validation import Scored

_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True, repr=False)
class Evaluation(Shown):
    """A model's scores, and how they were measured.

    Attributes
    ----------
    scores : dict
        "r2", "rmse" and "mae"; or "accuracy", "balanced_accuracy", "roc_auc" and
        "average_precision". One that is undefined is None.
    kind : {"held-out", "cross-validation"}
    n_rows : int
        The labelled rows that were scored.
    groups : str or None
        The groups of related labels, such as "70 plots".
    later : dict or None
        For dated rows, the same scores for those after all that a model was fitted to. "from" is
        the first of their dates, and "scored_rows" their number.
    rare_class
        Of two classes, the rarer, which average precision is for. Otherwise None.
    folds, blocks
        For cross-validation: the number of folds, and the side of any squares held out whole.
    notes : list of str
        Which rows were left out or weighted, and why.
    """

    kind: str
    n_rows: int
    scores: dict[str, float | None]
    notes: list[str] = field(default_factory=list)
    folds: int | None = None
    blocks: float | None = None
    groups: str | None = None
    later: dict[str, Any] | None = None
    rare_class: Any = None
    path: str | None = None  # That of any table of doubtful labels.
    scored: Scored | None = field(default=None, compare=False)

    def facts(self) -> dict[str, Any]:
        return self.record() | ({"path": self.path} if self.path else {})

    def record(self) -> dict[str, Any]:
        """The evaluation as a dict, for JSON and for tables."""
        how = {"folds": self.folds, "blocks": self.blocks, "groups": self.groups}
        besides = {"average_precision_class": self.rare_class, "later": self.later}
        how, besides = (
            {key: value for key, value in facts.items() if value is not None}
            for facts in (how, besides)
        )
        facts = {"evaluation": self.kind, **how, "scored_rows": self.n_rows}
        return {**facts, **self.scores, **besides, "notes": self.notes}


def later_record(data: Dataset, later: Scored) -> dict[str, Any]:
    """The scores of the `later` rows of `data`, with their number and their first date."""
    assert data.encoding
    feature = data.time_feature
    kind = next(column.kind for column, span in data.encoding.spans() if span.start == feature)
    first: Any = float(later.sample.X[:, [feature]].min())
    if kind != NUMBER:
        time = np.datetime64(round(first * _SECONDS_PER_DAY), "s")
        first = str(time.astype("datetime64[D]") if kind == DATE else time)
    elif first.is_integer():
        first = int(first)
    return {"from": first, "scored_rows": len(later.sample), **later.scores()}
