"""The rows to label next, as a table that can be filled in and given back as labels."""

from typing import Any

import numpy as np

from dxnv.estimators.xnv import XNV
from dxnv.io.datasets import Source
from dxnv.io.models import final_learner
from dxnv.numerics.expansion import Regression
from dxnv.numerics.matrices import Array
from dxnv.storage.files.labels import LABEL, ROW


def suggestions(model: Any, data: Source, count: int) -> dict[str, Array]:
    """A cube's cells are known by their coordinates, and other rows by number and by any id."""
    learner, X = final_learner(model, data.rows)
    if not isinstance(learner, XNV):
        raise ValueError(f"Suggestions need an XNV model, and this is a {type(learner).__name__}.")
    rows = learner._suggest(X, count, data.y, data.valid)
    predictor, names = learner.predictor_, getattr(learner, "reading_", {}).get("target", [])
    n_targets = predictor.expansion.n_outputs if isinstance(predictor, Regression) else 1
    if len(names) != n_targets:
        names = [LABEL] if n_targets == 1 else [f"{LABEL}_{at}" for at in range(n_targets)]
    keys = ({} if data.cube else {ROW: rows}) | data.keys(rows)
    return keys | {name: np.ma.masked_all(len(rows)) for name in names}
