import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

from dxnv import XNVClassifier, XNVRegressor
from dxnv.estimators.xnv.views import Views
from dxnv.numerics.kernels.kernels import KERNELS
from tests.support import oracles

PAPER = {
    "kernel": "rbf",
    "selection": "uniform",
    "cca": "exact",
    "cca_ridge": 0,
    "canonical_weight": 1,
    "average_views": False,
}


def problem(n_rows=600, n_labels=100):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    truth = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    return X, np.where(np.arange(n_rows) < n_labels, truth, np.nan), truth


def regressor(n_components=30, **parameters):
    return XNVRegressor(n_components, random_state=0, **parameters)


def classifier(n_components=30, **parameters):
    return XNVClassifier(n_components, random_state=0, **parameters)


def views_of(model, X, y):
    """Both views' features in plain NumPy. A model that averages the views keeps both draws."""
    model = XNVRegressor(**model.get_params() | {"average_views": True}).fit(X, y)
    basis, X = model.predictor_.expansion.basis, oracles.standardised(X)
    if model.views == "fourier":
        return np.hsplit(np.cos(X @ basis.frequencies.T + basis.phases), 2)
    assert np.abs(basis.points[:, None] - X).sum(axis=2).min(axis=1).max() < 1e-12
    return [oracles.nystrom_features(X, half, model.gamma) for half in np.split(basis.points, 2)]


@pytest.mark.parametrize("views", ["nystrom", "fourier"])
@pytest.mark.parametrize(
    ("n_rows", "n_labels", "weighted"),
    [(600, 100, False), (600, 8, True), (4000, 3000, False), (4000, 3000, True)],
)
def test_the_papers_settings_give_the_papers_algorithm(views, n_rows, n_labels, weighted):
    X, y, _ = problem(n_rows, n_labels)
    weights = np.random.default_rng(1).uniform(0.1, 3, n_rows) if weighted else None
    model = regressor(12, gamma=0.4, alpha=1e-3, views=views, **PAPER).fit(X, y, weights)
    predictions, correlations = oracles.xnv(*views_of(model, X, y), y, 1e-3, weights)
    assert model.n_labeled_ == n_labels
    assert_allclose(model.correlations_, correlations, atol=1e-8)
    assert_allclose(model.predict(X), predictions, atol=1e-7)


def test_randomized_cca_is_close_to_exact():
    X, y, truth = problem(40_000, 200)
    exact, sketched = (regressor(cca=cca).fit(X, y) for cca in ("exact", "randomized"))
    assert 0 < np.abs(exact.correlations_ - sketched.correlations_).max() < 0.05
    assert sketched.score(X, truth) == pytest.approx(exact.score(X, truth), abs=0.01)


def test_float32_rows_give_nearly_the_float64_model():
    X, y, _ = problem()
    single = regressor().fit(X.astype(np.float32), y).predict(X.astype(np.float32))
    assert_allclose(single, regressor().fit(X, y).predict(X), atol=0.01)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_kernel_learns_a_plane(kernel, form):
    X, y, _ = problem()
    truth = X @ [1, 2, 0]
    assert regressor(kernel=kernel).fit(form(X), truth + 0 * y).score(form(X), truth) > 0.8


def test_unlabelled_rows_may_come_apart():
    X, y, _ = problem()
    apart = regressor().fit(X[:100], y[:100], X_unlabeled=X[100:])
    assert_allclose(apart.predict(X), regressor().fit(X, y).predict(X), atol=1e-5)


def test_a_row_of_weight_zero_is_unlabelled():
    X, y, truth = problem()
    weighted = regressor().fit(X, truth, sample_weight=~np.isnan(y))
    assert_allclose(weighted.predict(X), regressor().fit(X, y).predict(X))


@pytest.mark.parametrize(
    "form", [np.ma.masked_invalid, lambda values: pd.Series(values, dtype="Float64")]
)
def test_a_weight_may_be_missing_only_where_the_label_is(form):
    X, y, truth = problem()
    weights = form(1 + 0 * y)
    assert regressor(5).fit(X, y, weights).n_labeled_ == 100
    with pytest.raises(ValueError, match="sample_weight is nan at row 100"):
        regressor(5).fit(X, truth, weights)


def test_several_targets_are_each_fitted_as_if_alone():
    X, y, _ = problem()
    targets = np.column_stack([y, 1000 * y**2 + 5])
    model = regressor(gamma=0.2, alpha=1e-4, canonical_weight=1)
    alone = np.column_stack([model.fit(X, target).predict(X) for target in targets.T])
    assert_allclose(model.fit(X, targets).predict(X), alone, rtol=1e-6, atol=1e-6)
    assert model.fit(X, targets[:, :1]).predict(X).shape == (600, 1)


@pytest.mark.parametrize("most", [0, 50])
def test_max_unlabeled_caps_the_rows_and_keeps_every_label(most):
    X, y, truth = problem()
    with mock.patch.object(
        Views, "canonical_basis", autospec=True, side_effect=Views.canonical_basis
    ) as cca:
        model = regressor(max_unlabeled=most).fit(X, y)
    _, moments, _ = cca.call_args.args
    assert moments.n_rows == model.n_samples_seen_
    assert model.n_labeled_ == 100
    assert 100 + 0.8 * most <= model.n_samples_seen_ <= 100 + most
    assert model.score(X, truth) > 0.85


@pytest.mark.parametrize(
    "form",
    [
        lambda y: np.ma.array(np.nan_to_num(y), mask=np.isnan(y)),
        lambda y: [None if np.isnan(value) else value for value in y],
        lambda y: pd.Series(y, dtype="Float64"),
        lambda y: pd.DataFrame({"y": y}, dtype="Float64"),
    ],
    ids=["masked", "none", "nullable", "frame"],
)
def test_every_marker_of_a_missing_target_works_like_nan(form):
    X, y, _ = problem()
    expected = regressor(10).fit(X, y).predict(X)
    assert_allclose(regressor(10).fit(X, form(y)).predict(X).ravel(), expected)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda y: [np.nan if name is None else name for name in y],
        lambda y: np.array([name or "" for name in y]),
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.Series(y, dtype="string"),
    ],
    ids=["none", "nan", "empty", "category", "string"],
)
def test_text_classes_come_back_as_text(form):
    X, codes = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    names = np.array(["oak", "ash", "willow"], dtype=object)[codes]
    model = classifier(10).fit(X, form(np.where(np.arange(300) < 40, names, None)))
    assert model.classes_.tolist() == ["ash", "oak", "willow"]
    assert_array_equal(model.predict(X), names)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_probabilities_and_classes_agree(n_classes):
    X, codes = make_blobs(900, centers=n_classes, cluster_std=2, random_state=0)
    model = classifier().fit(X, np.where(np.arange(900) < 200, 10 * codes, np.nan))
    scores, probabilities = model.decision_function(X), model.predict_proba(X)
    assert scores.shape == ((900,) if n_classes == 2 else (900, n_classes))
    assert_array_equal(model.predict(X), 10 * (scores > 0 if n_classes == 2 else scores.argmax(1)))
    assert_array_equal(model.predict(X), 10 * probabilities.argmax(axis=1))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X, 10 * codes), abs=0.06)
    assert log_loss(codes, probabilities) < 0.7 * np.log(n_classes)


def test_a_classifier_is_a_regression_on_signs():
    X, y, _ = problem()
    expected = regressor(kernel="matern").fit(X, np.sign(y)).predict(X)
    assert_allclose(
        classifier(kernel="matern").fit(X, np.sign(y)).decision_function(X), expected, atol=1e-6
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 4}, {"1": 4}, {"1": 9, 1: 4}])
def test_class_weights_are_sample_weights(class_weight):
    X, _, truth = problem(80)
    y = (truth > np.quantile(truth, 0.8)).astype(int)
    expected = classifier(10).fit(X, y, sample_weight=1 + 3 * y).decision_function(X)
    weighted = classifier(10, class_weight=class_weight).fit(X, y)
    assert_allclose(weighted.decision_function(X), expected, atol=1e-6)


def test_minus_one_as_the_majority_must_be_declared():
    X, y, truth = problem()
    y = np.where(np.isnan(y), -1, truth > 0)
    with pytest.raises(ValueError, match="unlabeled_value=-1"):
        classifier(5, gamma=1.0).fit(X, y)
    model = classifier(5, unlabeled_value=-1).fit(X, y)
    assert (model.classes_.tolist(), model.n_labeled_) == ([0, 1], 100)
    assert model.score(X, y) == np.mean(model.predict(X[:100]) == y[:100])


def test_classes_that_differ_only_in_spelling_are_joined_with_one_warning():
    X, _, _ = problem(80)
    y = np.repeat(["sandal", "Sandal", "boot", "boot.", "bag"], [30, 2, 27, 1, 20])
    with pytest.warns(UserWarning, match="read as one") as caught:
        model = classifier(5, gamma=1.0).fit(X, y, sample_weight=np.full(80, 0.5))
    assert model.classes_.tolist() == ["bag", "boot", "sandal"]
    (message,) = [str(one.message) for one in caught]
    assert "'boot.' as 'boot'; 'Sandal' as 'sandal'." in message


def test_a_true_minus_one_among_nan_is_a_label():
    X, y, truth = problem(n_labels=30)
    y[0] = -1
    assert regressor(5).fit(X, y).n_labeled_ == 30
    with warnings.catch_warnings(action="error"):
        model = classifier(5).fit(X, np.where(truth > 0.5, 1, -1) + 0 * y)
    assert (model.classes_.tolist(), model.n_labeled_) == ([-1, 1], 30)


@pytest.mark.parametrize("parameters", [{}, PAPER, {"views": "fourier"}], ids=str)
def test_repeated_rows_and_constant_columns_give_a_usable_model(parameters):
    X, _, truth = problem(5)
    X, y = np.tile(np.column_stack([X, np.full(5, 0.1)]), (40, 1)), np.tile(truth, 40)
    model = regressor(50, **parameters).fit(X, y)
    assert model.score(X, y) > 0.99
    assert ((model.correlations_ >= 0) & (model.correlations_ <= 1)).all()


@pytest.mark.parametrize("parameters", [{}, PAPER, {"kernel": "linear"}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_rows_that_are_all_alike_predict_the_mean(parameters, form, value):
    X = form(np.full((20, 2), value))
    assert_allclose(regressor(**parameters).fit(X, np.arange(20.0)).predict(X), 9.5, atol=1e-3)


def test_a_constant_target_is_predicted():
    X, y, _ = problem()
    assert_allclose(regressor(10).fit(X, 0 * y + 0.1).predict(X), 0.1)


def test_more_landmarks_than_rows_are_clamped_and_the_parameter_is_kept():
    X, y, _ = problem(15)
    model = regressor(200).fit(X, y)
    assert model.n_components == 200
    assert np.count_nonzero(model.correlations_ > 1e-3) < 15
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize(("scale", "factors"), [(True, [1e3, 1, 1e-3]), (False, 1e3)])
def test_the_default_width_adapts_to_the_columns_units(scale, factors):
    X, y, _ = problem()
    expected = regressor(scale=scale).fit(X, y).predict(X)
    model = regressor(scale=scale).fit(X * factors, y)
    assert_allclose(model.predict(X * factors), expected, atol=1e-4)


@pytest.mark.parametrize("gamma", [1e5, 1e-12])
def test_a_useless_gamma_gets_a_warning_that_names_it(gamma):
    X, y, _ = problem()
    with pytest.warns(UserWarning, match=f"gamma={gamma:g}".replace("+", r"\+")):
        assert np.isfinite(regressor(gamma=gamma).fit(X, y).predict(X)).all()


def test_fourier_views_refuse_a_kernel_without_a_spectrum():
    with pytest.raises(ValueError, match="not 'cosine'"):
        regressor(views="fourier", kernel="cosine").fit(*problem()[:2])
