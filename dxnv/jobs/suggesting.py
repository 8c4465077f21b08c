"""`dxnv.suggest`: the first rows to label, when there is no model yet."""

from typing import Any

import numpy as np

from dxnv.data.graphs import are_graphs, as_graphs, valid_rows
from dxnv.engine.labels import LabelFormat
from dxnv.engine.rows import Rows
from dxnv.estimators.auto.estimator import as_rows, default_graph_features
from dxnv.estimators.base import Estimator
from dxnv.estimators.suggestions import first_batch, random_batch
from dxnv.estimators.validation import checked_rows
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import draw_seed


def suggest(X: Any, n: int = 50, *, random_state: Any = None) -> Array:
    """Choose the first rows to label, spread over all the data, small clusters included.

    It reads `X` once. Once these have labels, use a fitted model's `suggest` for the next batch.

    Parameters
    ----------
    X : rows of any kind that `fit` takes, or graphs
    n : int, default=50
        At most 2,000. Fewer are returned if `X` has too few distinct rows.
    random_state : int, generator or None, default=None
        With an integer, the rows do not depend on chunks or workers.

    Returns
    -------
    rows : ndarray of int
        Positions in `X`, the most useful first. They are not a random sample.

    Examples
    --------
    >>> import numpy as np
    >>> import dxnv
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> X[:15] += 30
    >>> bool(dxnv.suggest(X, 10, random_state=0).min() < 15)
    True
    """
    return FirstBatch(random_state).rows_of(X, n)


class FirstBatch(Estimator):
    """A minimal estimator, so that `suggest` checks its input and seed as `fit` does."""

    def __init__(self, random_state: Any = None) -> None:
        self.random_state = random_state

    def rows_of(
        self, X: Any, n: int, *, y: Any = None, valid: Any = None, is_random: bool = False
    ) -> Array:
        """`suggest`, among the `valid` rows. It keeps away from rows labelled in the lazy `y`.

        With `is_random`, the result is a uniform random sample, which may include labelled rows.
        """
        with self._fitting() as rng:
            X = as_graphs(X) if are_graphs(X) else X
            valid = valid_rows(X) if valid is None else valid
            X = checked_rows(self, as_rows(X, default_graph_features(X)), reset=True)
            label_format = None if y is None else LabelFormat(classes=y.dtype.kind == "O")
            rows = Rows.of(X, y, label_format, valid=valid, names=self._column_names)
            batch = random_batch if is_random else first_batch
            return np.asarray(batch(rows, n, draw_seed(rng)).numbers)
