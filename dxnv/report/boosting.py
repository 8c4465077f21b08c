"""The report's comparison model: scikit-learn's gradient boosting, fitted to the same rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from dxnv.engine.memory import local_threads
from dxnv.engine.progress import report
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.splits import out_of_fold
from dxnv.numerics.targets import class_codes

_MOST_OUTPUTS = 30
"""Each class or target needs its own trees, so more would take longer than the rest of the run."""
_MOST_COLUMNS = 2000
"""Bounds the memory of the trees' histograms. Sparse rows are cut to their commonest columns."""
_MOST_SPARSE_VALUES = 2**22
"""Bounds the rows times those columns, since the trees need them dense."""
_WIDE_COLUMNS = 256
"""With more columns each gets fewer bins, which keeps the histograms small."""
_FEWEST_VALUES_FOR_THREADS = 2**21
"""Smaller fits use one thread. On a busy machine, several would wait minutes for each other."""
_FEWEST_TO_STOP_EARLY = 500
"""Fewer rows cannot spare a validation set, and get scikit-learn's default of 100 trees."""
_MOST_TREES = 1000
"""Early stopping nearly always ends sooner."""
_PATIENCE = 20
"""Early stopping ends after this many trees without an improvement."""


def can_boost(X: Matrix, n_outputs: int) -> bool:
    return n_outputs <= _MOST_OUTPUTS and (sparse.issparse(X) or X.shape[1] <= _MOST_COLUMNS)


def boosted_folds(
    sample: Sample, test_sets: Sequence[Array], classes: Array | None, seed: int
) -> Array:
    """The out-of-fold predictions of `sample`, as `boosted` gives them."""
    assert sample.y is not None
    return out_of_fold(
        test_sets,
        lambda training, test: boosted(sample.take(training), sample.X[test], classes, seed),
        row_shape=sample.y.shape[1:] if classes is None else classes.shape,
        progress=lambda n_done: report("Comparing with gradient boosting", n_done, len(test_sets)),
    )


def boosted(train: Sample, X: Matrix, classes: Array | None, seed: int) -> Array:
    """Fit to `train`, and predict `X`: values, or a probability for each of `classes`."""
    assert train.y is not None
    rows, X = _dense_columns(train.X, X)
    # Its validation rows are drawn one by one, so they would split any groups.
    can_stop = len(train) >= _FEWEST_TO_STOP_EARLY and train.groups is None
    if classes is not None:
        codes = class_codes(classes, train.y)
        present, sizes = np.unique(codes, return_counts=True)
        can_stop &= sizes.min() > 1  # The validation rows are stratified.
    settings = {
        "early_stopping": bool(can_stop),
        "max_iter": _MOST_TREES if can_stop else 100,
        "n_iter_no_change": _PATIENCE,
        # With few labels, the default of 20 would allow hardly any splits.
        "min_samples_leaf": int(np.clip(len(train) // 20, 1, 20)),
        "max_bins": 63 if rows.shape[1] > _WIDE_COLUMNS else 255,
        "random_state": seed % 2**32,
    }
    n_threads = local_threads() if rows.size >= _FEWEST_VALUES_FOR_THREADS else 1
    with threadpool_limits(n_threads, user_api="openmp"):
        if classes is None:
            targets = train.y.reshape(len(train), -1).T
            # Its tolerances are absolute, so it gets targets whose range is 1.
            values = [
                HistGradientBoostingRegressor(**settings).fit(rows, y / scale).predict(X) * scale
                for y, scale in zip(targets, np.ptp(targets, axis=1) + 1e-300, strict=True)
            ]
            return np.column_stack(values).reshape(len(X), *train.y.shape[1:])
        probabilities = np.zeros((len(X), len(classes)))
        probabilities[:, present] = 1.0
        if len(present) > 1:
            model = HistGradientBoostingClassifier(**settings).fit(rows, codes)
            probabilities[:, present] = model.predict_proba(X)
        return probabilities


def _dense_columns(train: Matrix, test: Matrix) -> tuple[Array, Array]:
    """Both as dense rows, of the columns that have a value in `train`."""
    if sparse.issparse(train):
        used, counts = np.unique(train.indices, return_counts=True)
        most = min(_MOST_COLUMNS, _MOST_SPARSE_VALUES // max(train.shape[0], test.shape[0]))
        kept = np.sort(used[np.argsort(-counts, kind="stable")[:most]])
        train, test = _take_columns(train, kept), _take_columns(sparse.csr_array(test), kept)
    has_value = ~np.isnan(train).all(axis=0)
    if not has_value.any():
        return np.zeros((len(train), 1)), np.zeros((test.shape[0], 1))
    return (train, test) if has_value.all() else (train[:, has_value], test[:, has_value])


def _take_columns(X: Matrix, columns: Array) -> Array:
    """`X[:, columns].toarray()`, without the memory that SciPy takes for every column of `X`."""
    dense = np.zeros((X.shape[0], len(columns)))
    entries = sparse.coo_array(X)
    is_kept = np.isin(entries.col, columns)
    places = np.searchsorted(columns, entries.col[is_kept])
    dense[entries.row[is_kept], places] = entries.data[is_kept]
    return dense
