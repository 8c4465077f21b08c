"""Wild and missing values in every estimator: the model, the results and the warnings."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dxnv
from dxnv import (
    FaLKRegressor,
    FourierFeatures,
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
    StreamingCCA,
    XNVClassifier,
    XNVRegressor,
)
from tests.support.sources import Counted, cut, small_blocks

X = np.random.default_rng(0).normal(size=(120, 3))
X[:, 2] = X[:, 2] > 0
TRUTH = np.sin(X[:, 0]) + X[:, 1]
Y = np.where(np.arange(120) < 40, TRUTH, np.nan)
NAMES = ["height", "depth", "wet"]

CASES = {
    "xnv": (XNVRegressor(6), Y, "predict"),
    "xnv polynomial": (XNVClassifier(6, "polynomial"), np.sign(Y), "predict_proba"),
    "nystrom linear": (NystromRegressor(6, "linear", scale=False), Y, "predict"),
    "nystrom laplacian": (NystromClassifier(6, "laplacian"), np.sign(Y), "decision_function"),
    "falk": (FaLKRegressor(12, C=1, gamma=0.3, kernel="polynomial"), Y, "predict"),
    "features": (NystromFeatures(6, "polynomial"), None, "transform"),
    "fourier": (FourierFeatures(6), None, "transform"),
    "cca": (StreamingCCA(), X[:, :2] ** 3, "transform"),
}
for case in CASES.values():
    case[0].set_params(random_state=0)
every_case = pytest.mark.parametrize(("model", "y", "method"), CASES.values(), ids=CASES)
extremes = pytest.mark.parametrize(("wild", "dtype"), [(3.4e38, "f4"), (-1.79e308, "f8")])


@contextmanager
def heard():
    """Yields a list, which afterwards holds the text of every warning."""
    messages = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield messages
    messages += [str(one.message) for one in caught]


def holding(value, dtype="f8"):
    """`X` with `value` in a labelled row, in an unlabelled one, and in the whole of another."""
    rows = X.astype(dtype)
    rows[3, 0] = rows[100, 2] = rows[7] = value
    return rows


@every_case
@extremes
def test_wild_values_give_the_model_that_nan_would_and_one_warning(model, y, method, wild, dtype):
    with heard():
        expected = clone(model).fit(holding(np.nan, dtype), y)
    with heard() as messages, small_blocks():
        found = clone(model).fit(cut(holding(wild, dtype), [7, 8, 90]), y)
    assert_allclose(getattr(found, method)(X), getattr(expected, method)(X), atol=1e-3)
    assert found.n_imputed_ == 5
    (message,) = messages
    assert f"column 2 (counting from 0) has 2, such as {wild:g} among values from 0 to 1" in message
    assert "--missing" in message


def test_a_wild_value_outside_the_samples_costs_no_pass(shrink):
    shrink(nystrom_sample_rows=2000)
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    y = np.sin(rows[:, 0])
    model = NystromRegressor(6, "linear", selection="uniform", random_state=0)
    rows[-1, 0] = np.nan
    with heard():
        expected = model.fit(rows, y).predict(X[:, :2])
        rows[-1, 0] = 1e10
        counted = Counted(rows, 5000)
        model.fit(counted.lazy, y)
    assert counted.passes == 2
    assert_allclose(model.predict(X[:, :2]), expected, atol=1e-9)


def test_a_wild_value_among_the_unlabelled_rows_is_named_by_its_column():
    frame = pd.DataFrame(X, columns=NAMES).assign(soil=["clay", "sand"] * 60)[["soil", *NAMES]]
    model = XNVRegressor(6, "rbf", random_state=0)
    predictions = []
    for value in np.nan, -9999:
        frame.loc[100, "depth"] = value
        with heard() as messages:
            model.fit(frame[:40], Y[:40], X_unlabeled=frame[40:])
        predictions.append(model.predict(frame[:40]))
    assert_allclose(*predictions, atol=1e-9)
    assert "column 'depth' has 1, such as -9999" in messages[0]
    frame.loc[100, "depth"] = 1e200
    with pytest.raises(ValueError, match="too large to square, in column 'depth'"):
        model.fit(frame[98:102], TRUTH[98:102])
    with pytest.raises(ValueError, match="infinity at row 0, column 'depth'"):
        model.predict(np.array([[0, 1, 0, np.inf, 0]]))


def test_cca_names_the_view_that_holds_a_wild_value():
    with heard():
        expected = StreamingCCA().fit(X**3, holding(np.nan))
    with pytest.warns(UserWarning, match="in y as missing: column 0 .* has 2"):
        found = StreamingCCA().fit(X**3, holding(1e10))
    assert_allclose(found.correlations_, expected.correlations_)


def test_a_labelled_row_with_a_wild_value_is_not_suggested_again():
    rows = holding(8.2e162)[:50]
    rows[45, 1] = 8.2e162
    with heard() as messages:
        suggested = XNVRegressor(6, "rbf").fit(rows, Y[:50]).suggest(rows, 50)
    assert sorted(suggested) == list(range(40, 50))
    assert len(messages) == 1


def test_cross_validation_scores_wild_values_as_missing_without_a_warning():
    model = NystromRegressor(6, "linear", random_state=0).fit(X, Y)
    with heard() as messages:
        samples = [dxnv.Dataset(holding(value), Y) for value in (1e10, np.nan)]
        found, expected = (dxnv.evaluate(model, one, folds=2) for one in samples)
    assert found == expected
    assert not messages


def test_sparse_rows_only_get_a_warning():
    with pytest.warns(UserWarning, match=r"1e\+10 in column \d .* used as they are"):
        assert NystromFeatures(6).fit(sparse.csr_array(holding(1e10))).n_imputed_ == 0


def test_wild_labels_get_a_warning_and_are_fitted_as_they_are():
    y = Y.copy()
    y[5] = -9999
    model = NystromRegressor(6, "linear", alpha=1.0, selection="uniform", random_state=0)
    with pytest.warns(UserWarning, match="Wild labels in y .*: 1, such as -9999"):
        model.fit(X, y)
    # A ridge regression with an intercept has residuals that sum to 0.
    assert model.predict(X[:40]).mean() == pytest.approx(y[:40].mean())


@every_case
@extremes
def test_a_wild_query_gets_a_finite_result_and_harms_no_other(model, y, method, wild, dtype):
    results_of = getattr(clone(model).fit(X, y), method)
    with heard() as messages:
        results = results_of(holding(wild, dtype))
    assert np.isfinite(results).all()
    others = np.delete(np.arange(120), [3, 7, 100])
    assert_array_equal(results[others], results_of(X.astype(dtype))[others])
    (message,) = messages
    assert "used as they are" in message


@every_case
def test_nan_in_queries_gets_one_warning_and_keeps_lazy_input_lazy(model, y, method):
    results_of = getattr(clone(model).fit(X, y), method)
    with heard() as messages, small_blocks():
        results_of(holding(np.nan))
        lazy = results_of(cut(holding(np.nan), [50]))
    assert messages == ["5 missing values (NaN) in X were imputed, as in the fit."]
    with heard() as messages:
        lazy.compute()
    (message,) = messages
    assert "in a chunk of X were imputed" in message


@pytest.mark.parametrize(
    "call",
    [
        lambda model, rows: model.predict_interval(rows),
        lambda model, rows: model.score(rows, TRUTH),
        lambda _, rows: FourierFeatures(6).fit_transform(rows),
        lambda _, rows: StreamingCCA().fit_transform(rows, TRUTH),
    ],
)
def test_a_call_counts_nan_once(call):
    model = XNVRegressor(6, gamma=0.3).fit(X, Y)
    with heard() as messages:
        call(model, holding(np.nan))
    (message,) = messages
    assert message.startswith("5 missing values")
