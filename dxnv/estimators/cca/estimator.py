"""Canonical correlation analysis in one pass."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError, silenced
from dxnv.engine.mapping import transformed
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.base import Estimator
from dxnv.estimators.cca.covariance import JointPass, Projection, joint_basis
from dxnv.estimators.parameters import NONE, RULES, Rule, integer
from dxnv.estimators.surveying import count_attributes, warn_of_missing
from dxnv.estimators.validation import by_name, checked_column, column_names
from dxnv.numerics.kernels.bases import BATCH_BYTES
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.sketch import Sketch
from dxnv.numerics.survey.extremes import SAMPLE_ROWS
from dxnv.numerics.survey.sampling import SurveyPass

_SOLVER_COPIES = 6
"""Arrays the size of the moments to allow for, while the CCA is solved."""


@dataclass(eq=False, repr=False)
class StreamingCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Canonical correlation analysis between two sets of columns, in one pass over the rows.

    If there are missing values, such as NaN or -9999, a second pass imputes them with their
    column's mean. That pass also compresses any extreme values.

    Parameters
    ----------
    n_components : int or None, default=None
        Pairs of directions to keep. The default and the limit is the narrower view's width.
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
    _stored_keys = (
        *Estimator._stored_keys,
        *("correlations_", "x_mean_", "x_weights_", "y_mean_", "y_weights_"),
    )

    n_components: int | None = None
    _: KW_ONLY
    cca: str = "exact"
    cca_ridge: float = 0.0
    random_state: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Find the directions in which the views `X` and `y` correlate most.

        `X` is (n_rows, n_columns), and `y` is (n_rows,) or (n_rows, n_other_columns).
        """
        with self._fitting() as rng:
            data = self._dataset(X, reset=True).alone
            self.__dict__.pop("y_names_", None)
            if names := column_names(y):
                self.y_names_ = names
            data = replace(data, labels=_checked_second_view(y))
            with silenced():  # It would warn of lost labels, and these are none.
                data = data.without_invalid_rows()
            rows = Rows.of(data.X, second_view=data.y, names=data.column_names)
            n_first, n_second = data.X.shape[1], data.y.shape[1]
            _check_size(rows, n_first + n_second)

            # 1. Sum the second moments of [X, y]. NaN can be imputed only once the means are known.
            exact = self.cca == "exact"
            sketch = Sketch.plan(len(rows), n_first + n_second, exact=exact, seed=draw_seed(rng))
            # The sample has a fixed seed, so that exact CCA draws nothing at random.
            sampling = SurveyPass(
                len(rows), SAMPLE_ROWS, labelled_size=0, count_classes=False, seed=0
            )
            joint_pass = JointPass(sketch, sampling)
            joint = rows.reduce(joint_pass, "Correlating views")  # pass 1
            survey = joint.survey.compressed()
            columns, extremes = survey.columns, survey.extremes
            assert columns is not None
            assert extremes is not None
            columns.check_squares("X", data.column_names, slice(n_first))
            columns.check_squares("y", None, slice(n_first, None))
            is_far = (joint.columns.low < extremes.low) | (joint.columns.high > extremes.high)
            if survey.n_missing or is_far.any():
                imputing_pass = replace(joint_pass, mean=columns.mean, extremes=extremes)
                joint = rows.reduce(imputing_pass, "Imputing")  # pass 2
            names = [*(data.column_names or map("X{}".format, range(n_first)))]
            warn_of_missing(
                survey.n_missing, survey.marks, names + [f"y{at}" for at in range(n_second)]
            )
            self.__dict__.update(count_attributes(survey))
            self.x_extremes_ = extremes.of_columns(slice(n_first))
            self.y_extremes_ = extremes.of_columns(slice(n_first, None))

            # 2. Whiten each view, and decompose their cross-covariance.
            n_pairs = min(self.n_components or n_first, n_first, n_second)
            basis = joint_basis(joint, n_first, ridge=self.cca_ridge, n_pairs=n_pairs)
            self.x_mean_, self.y_mean_ = np.split(joint.columns.mean, [n_first])
            self.x_weights_, self.y_weights_ = basis.first, basis.second
            self.correlations_ = basis.correlations
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """The canonical scores of `X`, or with `y` a pair for both views; lazy for lazy input.

        The columns of a data frame are matched by name, in both views.
        """
        scores = self._first_scores(X, quiet=False)
        if y is None:
            return scores
        if hasattr(self, "y_names_"):
            y = by_name(y, self.y_names_, "y")
        y = _checked_second_view(y)
        if y.shape[1] != len(self.y_mean_):
            raise UserError(f"y has {y.shape[1]} columns, but had {len(self.y_mean_)} in fit.")
        projection = Projection(self.y_mean_, self.y_weights_, getattr(self, "y_extremes_", None))
        return scores, transformed(y, projection, self._n_features_out, name="y")

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, and then the scores of `X`, without repeating the warnings about it."""
        return self.fit(X, y)._first_scores(X, quiet=True)

    def _first_scores(self, X: Any, *, quiet: bool) -> Any:
        check_is_fitted(self)
        projection = Projection(self.x_mean_, self.x_weights_, getattr(self, "x_extremes_", None))
        return self._transformed(X, projection, quiet=quiet)

    @property
    def _n_features_out(self) -> int:
        return len(self.correlations_)


def _check_size(rows: Rows, n_columns: int) -> None:
    """Refuse too few rows to correlate, or too many columns for their moments to fit in memory."""
    if len(rows) < 2:
        raise UserError("X has only 1 sample, and a correlation needs two or more.")
    moment_bytes = Sketch.result_bytes(n_columns)
    rows.check_memory(
        MemoryEstimate(
            working=3 * max(BATCH_BYTES, moment_bytes),
            result=moment_bytes,
            hint="use fewer columns",
            here=_SOLVER_COPIES * moment_bytes,
        )
    )


def _checked_second_view(y: Any) -> Any:
    """`y` as a two-dimensional array of real numbers, lazy if it came so."""
    if y is None:
        raise UserError("StreamingCCA requires y to be passed, but the target y is None.")
    y = checked_column(y, "y", most_dimensions=2)
    if y.dtype.kind == "O":
        y = y.astype(np.float64)
    if y.dtype.kind not in "biuf":
        raise UserError(f"y is the second view, so it must hold real numbers, not {y.dtype}.")
    return y if y.ndim == 2 else y[:, None]
