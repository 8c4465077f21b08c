"""Canonical correlation analysis in one pass."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dxnv.engine.mapping import map_rows
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.base import Estimator
from dxnv.estimators.cca.covariance import JointPass, Projection, joint_basis
from dxnv.estimators.parameters import NONE, RULES, Rule, integer
from dxnv.estimators.validation import checked_column, checked_rows
from dxnv.numerics.bases import BATCH_BYTES
from dxnv.numerics.matrices import Array, float_type
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.sketch import Sketch


class StreamingCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Canonical correlation analysis between two sets of columns, in one pass over the rows.

    Rows with NaN cost a second pass, in which it counts as its column's mean.

    Parameters
    ----------
    n_components : int or None, default=None
        Pairs of directions to keep; at most, and by default, the narrower view's columns.
    cca : {"exact", "randomized"}, default="exact"
        "randomized" sketches the rows before taking products, which pays for wide views. Its
        correlations are off by about `1 / sqrt(4000 + 4 * columns)`, and biased upwards.
    cca_ridge : float, default=0.0
        Added to each standardised column's variance, as a share of its view's total.
    random_state : int, generator or None, default=None
        Seeds the sketch.

    Attributes
    ----------
    correlations_ : ndarray of shape (n_components,)
        Largest first. Pairs beyond the views' rank have a correlation, and weights, of 0.
    x_weights_, y_weights_ : ndarray of shape (n_columns, n_components)
        They map centred rows to scores of unit variance.
    x_mean_, y_mean_ : ndarray of shape (n_columns,)

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import StreamingCCA
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 10_000))
    >>> StreamingCCA().fit(np.c_[a, b], np.c_[a + b, c]).correlations_.round(1)
    array([1., 0.])
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {"n_components": NONE | integer(1)}
    _stored_attributes: ClassVar[dict[str, str]] = Estimator._stored_attributes | {
        "correlations_": "correlations_",
        "x_mean_": "x_mean_",
        "x_weights_": "x_weights_",
        "y_mean_": "y_mean_",
        "y_weights_": "y_weights_",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        cca: str = "exact",
        cca_ridge: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.cca = cca
        self.cca_ridge = cca_ridge
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Find the directions in which the views `X` and `y` correlate most."""
        with self._fitting() as rng:
            X, y = checked_rows(self, X, reset=True), _second_view(y)
            rows, n_first = Rows.of(X, second_view=y), X.shape[1]
            if len(rows) < 2:
                raise ValueError("X has only 1 sample, and a correlation needs two or more.")
            width = n_first + y.shape[1]
            moments, hint = Sketch.result_bytes(width), "use fewer columns"
            rows.check(MemoryEstimate(3 * max(BATCH_BYTES, moments), moments, hint, 6 * moments))
            exact = self.cca == "exact"
            steps = JointPass(Sketch.plan(len(rows), width, exact=exact, seed=draw_seed(rng)))
            joint = rows.reduce(steps, "Correlating views")
            if joint.n_missing:
                joint = rows.reduce(replace(steps, mean=joint.columns.mean), "Imputing")
            self._record_rows(len(rows), joint.n_missing, "their columns' means")
            count = min(self.n_components or width, n_first, y.shape[1])
            basis = joint_basis(joint, n_first, self.cca_ridge, count)
            self.x_mean_, self.y_mean_ = np.split(joint.columns.mean, [n_first])
            self.x_weights_, self.y_weights_ = basis.first, basis.second
            self.correlations_ = basis.correlations
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """The scores of `X`; with `y`, those of both views. Lazy input gives dask arrays."""
        scores = _project(self._new_rows(X), self.x_mean_, self.x_weights_)
        if y is None:
            return scores
        if (y := _second_view(y)).shape[1] != len(self.y_mean_):
            raise ValueError(f"y has {y.shape[1]} columns, but had {len(self.y_mean_)} in fit.")
        return scores, _project(y, self.y_mean_, self.y_weights_)

    @property
    def _n_features_out(self) -> int:
        return len(self.correlations_)


def _second_view(y: Any) -> Any:
    if y is None:
        raise ValueError("StreamingCCA requires y to be passed, but the target y is None.")
    y = checked_column(y, "y", most_dimensions=2)
    if y.dtype.kind == "O":
        y = y.astype(np.float64)
    if y.dtype.kind not in "biuf":
        raise ValueError(f"y is the second view, so it must hold real numbers, not {y.dtype}.")
    return y if y.ndim == 2 else y[:, None]


def _project(X: Any, mean: Array, weights: Array) -> Any:
    return map_rows(X, Projection(mean, weights), weights.shape[1:], float_type(X.dtype))
