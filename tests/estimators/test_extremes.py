"""Extreme and missing values in every estimator: the model, the results and the warnings."""

import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dxnv
from dxnv import (
    FaLKClassifier,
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
marks = pytest.mark.parametrize(("mark", "dtype"), [(-3.4028235e38, "f4"), (-9999, "f8")])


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
@marks
def test_marks_are_nan_in_fit_and_after_it(model, y, method, mark, dtype, tmp_path):
    with heard():
        expected = getattr(clone(model).fit(holding(np.nan, dtype), y), method)
        expected = expected(holding(np.nan, dtype))
    with heard() as messages, small_blocks():
        found = clone(model).fit(cut(holding(mark, dtype), [7, 8, 90]), y)
    assert found.n_imputed_ == 5
    (message,) = messages
    assert message.startswith(f"5 missing values (NaN, or marks such as {mark:g} in column ")
    dxnv.save(found, tmp_path / "m")
    for one in found, dxnv.load(tmp_path / "m"):
        assert_allclose(getattr(one, method)(holding(mark, dtype)), expected, atol=1e-3)


@pytest.mark.parametrize("model", [XNVRegressor(6), NystromRegressor(6), FaLKRegressor(12)])
def test_a_mark_that_fit_never_saw_is_nan_in_every_output(model):
    model = clone(model).fit(X, Y)

    def outputs(rows):
        return [
            *model.predict_interval(rows),
            model.novelty(rows),
            model.score(rows, TRUTH),
            model.suggest(rows[40:], 10),
            model.suggest(rows[40:], 10, goal="min"),
        ]

    with heard():
        for found, expected in zip(outputs(holding(-999)), outputs(holding(np.nan)), strict=True):
            assert_allclose(found, expected)


@pytest.mark.parametrize("model", [dxnv.AutoClassifier(), NystromClassifier(), FaLKClassifier()])
def test_a_rare_class_of_huge_amounts_is_learned(model):
    rng = np.random.default_rng(0)
    rows, is_huge = rng.uniform(1, 20, (1600, 2)), np.arange(1600) % 50 == 0
    rows[is_huge, 0] *= 3000
    model = clone(model).set_params(random_state=0).fit(rows[:600], is_huge[:600])
    assert_array_equal(model.predict(rows[600:]), is_huge[600:])


@pytest.mark.parametrize("model", [XNVRegressor(), NystromRegressor(), FaLKRegressor()])
@pytest.mark.parametrize("wild", [1e6, -1e30, 1e300])
def test_a_wild_cell_in_a_labelled_row_does_no_harm(model, wild):
    rows = X.copy()
    rows[3, 1] = wild
    model = clone(model).set_params(random_state=0).fit(rows[:90], TRUTH[:90])
    assert model.score(X[90:], TRUTH[90:]) > 0.9


def test_a_lone_extreme_does_not_bend_a_linear_function():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 2))
    y = 2 * rows[:, 0] + rows[:, 1] + 0.3 * rng.normal(size=600)
    errors = []
    for value in rows[0, 0], 1e30:
        rows[0, 0] = value
        model = XNVRegressor(random_state=0).fit(rows[:200], y[:200])
        errors.append(np.std(model.predict(rows[200:]) - y[200:]))
    assert errors[1] < 1.05 * errors[0]


def test_a_wild_query_is_predicted_within_the_range_of_the_labels():
    y = 2 * X[:, 0] + X[:, 1]
    model = NystromRegressor(random_state=0).fit(X, y)
    queries = np.array([[1e30, 0, 0], [-1e4, 0, 0], [4, 2, 0]])
    assert_allclose(model.predict(queries), [y.max(), y.min(), 10], rtol=0.02)


def test_a_mark_outside_the_samples_costs_no_pass(shrink):
    shrink(nystrom_sample_rows=2000)
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    y = np.sin(rows[:, 0])
    model = NystromRegressor(6, "linear", selection="uniform", random_state=0)
    rows[-1, 0] = np.nan
    with heard():
        expected = model.fit(rows, y).predict(X[:, :2])
        rows[-1, 0] = -9999
        counted = Counted(rows, 5000)
        model.fit(counted.lazy, y)
    assert counted.passes == 2
    assert_allclose(model.predict(X[:, :2]), expected, atol=1e-9)


def test_a_mark_among_the_unlabelled_rows_is_named_by_its_column():
    frame = pd.DataFrame(X, columns=NAMES).assign(soil=["clay", "sand"] * 60)[["soil", *NAMES]]
    model = XNVRegressor(6, "rbf", random_state=0)
    predictions = []
    for value in np.nan, -9999:
        frame.loc[100, "depth"] = value
        with heard() as messages:
            model.fit(frame[:40], Y[:40], X_unlabeled=frame[40:])
        predictions.append(model.predict(frame[:40]))
    assert_allclose(*predictions, atol=1e-9)
    assert "such as -9999 in column 'depth'" in messages[0]
    frame["depth"] *= 1e200
    with pytest.raises(ValueError, match="too large to square, in column 'depth'"):
        model.fit(frame[98:102], TRUTH[98:102])
    with pytest.raises(ValueError, match="infinity at row 0, column 'depth'"):
        model.predict(np.array([[0, 1, 0, np.inf, 0]]))


def test_cca_treats_marks_in_its_second_view_as_nan():
    with heard() as messages:
        found, expected = (StreamingCCA().fit(X**3, holding(one)) for one in (-9999, np.nan))
        scores = expected.transform(X, holding(np.nan))[1]
    assert "such as -9999 in column 'y0'" in messages[0]
    assert_allclose(found.transform(X, holding(-9999))[1], scores, atol=1e-9)


def test_true_values_that_equal_a_mark_are_fitted():
    rows = np.round(1000 * X)
    rows[:5, 0] = -999
    assert_allclose(StreamingCCA().fit(rows, TRUTH).x_mean_, rows.mean(axis=0))
    assert NystromRegressor(6).fit(X, rows[:, 0]).n_labeled_ == len(X)


def test_a_labelled_row_with_a_wild_value_is_not_suggested_again():
    rows = holding(8.2e162)[:50]
    rows[45, 1] = 8.2e162
    suggested = XNVRegressor(6, "rbf").fit(rows, Y[:50]).suggest(rows, 50)
    assert sorted(suggested) == list(range(40, 50))


def test_cross_validation_scores_marks_as_missing_without_a_warning():
    model = NystromRegressor(6, "linear", random_state=0).fit(X, Y)
    with heard() as messages:
        samples = [dxnv.Dataset(holding(value), Y) for value in (-9999, np.nan)]
        found, expected = (dxnv.evaluate(model, one, folds=2) for one in samples)
    assert found == expected
    assert not messages


def test_marks_in_sparse_rows_are_imputed_with_zero():
    model = NystromRegressor(6, "linear", random_state=0)
    zeroed, marked = (sparse.csr_array(holding(value)) for value in (0, -9999))
    expected = model.fit(zeroed, Y).predict(zeroed)
    with pytest.warns(UserWarning, match="5 missing values .* imputed with 0"):
        model.fit(marked, Y)
    assert_allclose(model.predict(marked), expected, atol=1e-9)


@pytest.mark.parametrize("mark", [-9999, -3.4028235e38, 1e20])
def test_a_mark_among_real_labels_is_never_fitted_scored_or_summed(mark):
    model = NystromRegressor(6).fit(X, TRUTH)
    y = np.where(np.arange(120) % 3 == 2, mark, TRUTH)
    for call in model.score, clone(model).fit, partial(dxnv.estimate, model):
        with pytest.raises(ValueError, match=r"at row 2 .* mark for a missing value"):
            call(X, y)


@pytest.mark.parametrize("model", [XNVRegressor(), NystromRegressor(), FaLKRegressor()])
def test_a_wild_label_is_clipped_to_the_range_of_the_others(model):
    model, y = clone(model).set_params(random_state=0), TRUTH.copy()
    y[5] = np.delete(y, 5).max()
    expected = model.fit(X, y).predict(X)
    y[5] = 1e12
    with pytest.warns(UserWarning, match=r"wild label 1e\+12"):
        assert_allclose(model.fit(X, y).predict(X), expected)


def test_a_wild_label_outside_the_sample_is_clipped_too(shrink):
    shrink(nystrom_sample_rows=2000)
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    y = np.append(rows[:-1, 0], 1e12)
    with pytest.warns(UserWarning, match="wild label"):
        model = NystromRegressor(6, "linear", selection="uniform", random_state=0).fit(rows, y)
    assert_allclose(model.predict(X[:, :2]), X[:, 0], atol=0.01)


@every_case
@pytest.mark.parametrize(("wild", "dtype"), [(1e30, "f4"), (-1e300, "f8")])
def test_a_wild_query_gets_a_finite_result_and_harms_no_other(model, y, method, wild, dtype):
    results_of = getattr(clone(model).fit(X, y), method)
    results = results_of(holding(wild, dtype))
    assert np.isfinite(results).all()
    others = np.delete(np.arange(120), [3, 7, 100])
    assert_array_equal(results[others], results_of(X.astype(dtype))[others])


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
