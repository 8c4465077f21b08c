import os
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeClassifier

from dxnv import NystromClassifier, NystromFeatures, NystromRegressor
from dxnv.estimators.nystrom import estimator as nystrom
from tests.support import oracles
from tests.support.sizes import shrunk
from tests.support.sources import Counted, CountedOnDisk, cut, small_blocks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
TRUTH = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
Y = TRUTH + RNG.normal(0, 0.1, 400)
CLASSES = np.digitize(Y, [-0.5, 0.5])
WEIGHTS = RNG.uniform(0.5, 3, 400)
MORE = RNG.normal(size=(6000, 3))
MORE_Y = np.sin(2 * MORE[:, 0]) + MORE[:, 1] * MORE[:, 2] + RNG.normal(0, 0.1, 6000)
FIXED = {"kernel": "rbf", "gamma": 0.4, "alpha": 0.3, "scale": False, "random_state": 0}
SELECTIONS = ["uniform", "kmeans", "margin", "margin-sampled", "greedy", "auto"]
VARIANTS = ["standard", "ensemble", "randomized"]


@pytest.fixture(params=["gathered", "streamed"])
def _either_way(request):
    """Labelled rows beyond the survey's sample are read again by each pass."""
    if request.param == "gathered":
        yield
        return
    with small_blocks(), shrunk(nystrom_sample_rows=100, nystrom_tuning_rows=100):
        yield


either_way = pytest.mark.usefixtures("_either_way")


def rows_of(points, evaluate_scaled=X):
    distances = cdist(points, evaluate_scaled)
    assert distances.min(axis=1).max() < 1e-9
    return sorted(distances.argmin(axis=1))


def kernel_ridge(targets, weights, gamma, alpha):
    """Every row's prediction, with a free intercept."""
    kernel, ones = oracles.kernel_matrix("rbf", X, X, gamma), np.ones((len(X), 1))
    system = np.block([[kernel + np.diag(alpha / weights), ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.concatenate([targets, np.zeros_like(targets[:1])]))
    return kernel @ solution[:-1] + solution[-1]


@either_way
@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("weights", [np.ones(400), WEIGHTS], ids=["plain", "weighted"])
def test_with_every_row_a_landmark_it_is_kernel_ridge(selection, weights):
    model = NystromRegressor(400, selection=selection, **FIXED).fit(X, Y, weights)
    tolerance = 1e-2 if selection == "greedy" else 1e-4
    assert_allclose(model.predict(X), kernel_ridge(Y, weights, 0.4, 0.3), atol=tolerance)


@either_way
@pytest.mark.parametrize("selection", SELECTIONS)
def test_alpha_and_weights_mean_what_they_mean_in_scikit_learn(selection):
    parameters = {"class_weight": {0: 3.0, 1: 1.0, 2: 0.5}}
    model = NystromClassifier(25, selection=selection, **parameters, **FIXED)
    model.fit(X, CLASSES, WEIGHTS)
    features = oracles.nystrom_features(X, model.components_, 0.4)
    peer = RidgeClassifier(0.3, **parameters).fit(features, CLASSES, WEIGHTS)
    assert model.components_.shape == (25, 3)
    assert_allclose(model.decision_function(X), peer.decision_function(features), atol=1e-6)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_an_ensemble_is_ridge_on_five_smaller_feature_sets(selection):
    model = NystromRegressor(30, variant="ensemble", selection=selection, **FIXED).fit(X, Y)
    experts = [oracles.nystrom_features(X, part, 0.4) for part in np.split(model.components_, 5)]
    features = np.hstack(experts) / np.sqrt(5)
    assert_allclose(model.predict(X), Ridge(0.3).fit(features, Y).predict(features), atol=1e-6)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_randomized_variant_is_ridge_on_the_leading_half(selection):
    model = NystromRegressor(20, variant="randomized", selection=selection, **FIXED).fit(X, Y)
    features = oracles.nystrom_features(X, model.components_, 0.4)[:, -10:]
    assert_allclose(model.predict(X), Ridge(0.3).fit(features, Y).predict(features), atol=1e-6)


def test_the_randomized_variant_drops_nothing_from_fewer_landmarks_than_its_rank():
    model = NystromRegressor(50, variant="randomized", **FIXED).fit(X[:25], Y[:25])
    standard = NystromRegressor(50, **FIXED).fit(X[:25], Y[:25])
    assert_allclose(model.predict(X), standard.predict(X), atol=1e-6)


def test_randomized_features_approach_the_best_approximation_of_their_rank():
    model = NystromFeatures(100, gamma=0.4, variant="randomized", scale=False, random_state=0)
    features = model.fit_transform(X)
    best = oracles.nystrom_features(X, model.components_, 0.4)[:, -50:]
    assert features.shape == (400, len(model.get_feature_names_out())) == (400, 50)
    assert_allclose(features @ features.T, best @ best.T, atol=0.01)


def test_ensemble_features_average_their_experts():
    model = NystromFeatures(30, gamma=0.4, variant="ensemble", scale=False, random_state=0)
    features = model.fit_transform(X)
    experts = [oracles.nystrom_features(X, part, 0.4) for part in np.split(model.components_, 5)]
    assert_allclose(features @ features.T, sum(part @ part.T for part in experts) / 5, atol=1e-8)


def test_kmeans_features_approximate_the_kernel_better():
    def error(selection):
        model = NystromFeatures(30, gamma=0.4, selection=selection, scale=False, random_state=0)
        features = model.fit_transform(X)
        return np.linalg.norm(features @ features.T - oracles.kernel_matrix("rbf", X, X, 0.4))

    assert error("kmeans") < 0.7 * error("uniform")


@either_way
@pytest.mark.slow
def test_fourier_features_go_through_the_same_ridge():
    model = NystromRegressor(60, variant="fourier", **FIXED).fit(X, Y)
    waves = model.predictor_.expansion.basis
    features = np.sqrt(2 / 60) * np.cos((X - X.mean(axis=0)) @ waves.frequencies.T + waves.phases)
    assert_allclose(model.predict(X), Ridge(0.3).fit(features, Y).predict(features), atol=1e-6)
    with pytest.raises(ValueError, match="no landmarks for selection='margin'"):
        model.set_params(selection="margin").fit(X, Y)


def first_stage(learner, y, size):
    """The plain features of the landmarks that a first stage of this size draws."""
    landmarks = learner(size, selection="uniform", **FIXED).fit(X, y).components_
    return oracles.nystrom_features(X, landmarks, 0.4)


@either_way
@pytest.mark.parametrize("y", [CLASSES, CLASSES > 0], ids=["three", "two"])
def test_the_chosen_rows_have_the_highest_negative_margins(y):
    features = first_stage(NystromClassifier, y, 15)
    signs = np.where(y[:, None] == np.unique(y), 1, -1)
    margins = Ridge(0.3).fit(features, signs).predict(features)[signs > 0]
    model = NystromClassifier(40, selection="margin", first_components=15, **FIXED).fit(X, y)
    assert rows_of(model.components_) == sorted(np.argsort(margins)[:40])


@either_way
def test_a_regression_chooses_the_largest_residuals():
    features = first_stage(NystromRegressor, Y, 15)
    residuals = np.abs(Ridge(0.3).fit(features, Y).predict(features) - Y)
    model = NystromRegressor(40, selection="margin", first_components=15, **FIXED).fit(X, Y)
    assert rows_of(model.components_) == sorted(np.argsort(residuals)[-40:])


@either_way
@pytest.mark.parametrize("selection", ["margin", "margin-sampled", "greedy"])
def test_copies_of_a_hard_row_take_one_place(selection):
    rows, y = np.vstack([X, np.tile(X[:1], (2000, 1))]), np.r_[Y, np.resize([9, -9], 2000)]
    landmarks = NystromRegressor(20, selection=selection, **FIXED).fit(rows, y).components_
    assert len(np.unique(landmarks.round(9), axis=0)) == 20


@either_way
def test_auto_never_makes_a_landmark_of_a_row_for_its_label_and_then_judges_by_it():
    with mock.patch.object(nystrom.LandmarkSelector, "compare", autospec=True) as compare:
        compare.return_value = {}, {}
        with pytest.raises(ValueError, match="empty"):
            NystromRegressor(20, **FIXED).fit(X, Y)
    selector = compare.call_args.args[0]
    held = set(rows_of(selector.labelled.X[: len(selector.labelled) // 5]))
    candidates, _ = selector.compare()
    for name in "margin", "margin-sampled":
        assert held.isdisjoint(rows_of(candidates[name].in_raw_units()))


def test_auto_takes_the_least_held_out_loss_and_beats_uniform():
    rows = np.random.default_rng(1).normal(size=(6000, 4))
    y = np.sin(2 * rows[:, 0]) * rows[:, 1] + rows[:, 2] * rows[:, 3]
    auto, uniform = (
        NystromRegressor(60, selection=name, random_state=0).fit(rows[:4000], y[:4000])
        for name in ("auto", "uniform")
    )
    losses = auto.selection_losses_
    assert list(losses) == SELECTIONS[:-1]
    assert losses[auto.selection_] == min(losses.values())
    errors = [1 - model.score(rows[4000:], y[4000:]) for model in (auto, uniform)]
    assert errors[0] < 0.9 * errors[1]


def test_automatic_gamma_and_alpha_are_near_the_best_of_a_grid():
    def error(**settings):
        model = NystromRegressor(100, selection="uniform", random_state=0, **settings)
        return 1 - model.fit(MORE[:3000], MORE_Y[:3000]).score(MORE[3000:], MORE_Y[3000:])

    grid = [error(gamma=g, alpha=a) for g in (0.03, 0.1, 0.3, 1) for a in (1e-6, 1e-4, 1e-2, 1)]
    assert error() < 1.2 * min(grid)


def test_unlabelled_rows_serve_as_uniform_landmarks():
    model = NystromRegressor(100, selection="uniform", **FIXED)
    apart = clone(model).fit(X[:30], Y[:30], X_unlabeled=X[30:])
    model.fit(X, np.where(np.arange(400) < 30, Y, np.nan))
    features = oracles.nystrom_features(X, model.components_, 0.4)
    assert max(rows_of(model.components_)) >= 30
    assert_allclose(model.predict(X), Ridge(0.3).fit(features[:30], Y[:30]).predict(features), 1e-5)
    assert_allclose(apart.predict(X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("selection", "passes"),
    [("uniform", 2), ("kmeans", 2), ("margin", 4), ("greedy", 4), ("auto", 4)],
)
def test_the_passes_are_as_stated_whatever_is_automatic(selection, passes):
    model = NystromRegressor(10, selection=selection, first_components=10)
    rows = Counted(X, 100)
    model.fit(rows.lazy, Y)
    assert rows.passes == 1
    rows = Counted(X, 100)
    with shrunk(nystrom_sample_rows=100, nystrom_tuning_rows=100):
        model.fit(rows.lazy, Y)
    assert rows.passes == passes


@settings(max_examples=8)
@given(st.lists(st.integers(0, 400), max_size=5), st.sampled_from(SELECTIONS))
@pytest.mark.slow
def test_chunks_change_nothing_when_labelled_rows_are_streamed(cuts, selection):
    model = NystromClassifier(12, selection=selection, first_components=10, random_state=0)
    with shrunk(nystrom_sample_rows=100, nystrom_tuning_rows=100):
        expected = clone(model).fit(X, CLASSES).predict_proba(X)
        with small_blocks():
            model.fit(cut(X, cuts), cut(CLASSES, [17]))
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_sparse_rows_give_the_dense_model_and_sparse_landmarks(selection):
    rows = np.where(np.abs(X) > 0.3, X, 0)
    model = NystromRegressor(15, selection=selection, **FIXED)
    expected = clone(model).fit(rows, Y).predict(rows)
    assert sparse.issparse(model.fit(sparse.csr_array(rows), Y).components_)
    assert_allclose(model.predict(sparse.csr_array(rows)), expected, atol=1e-6)


def test_a_million_sparse_columns_are_never_made_dense():
    rows = sparse.csr_array((np.abs(X).ravel(), np.tile([3, 70, 999_999], 400), range(0, 1201, 3)))
    model = NystromClassifier(40, "tanimoto", random_state=0).fit(rows, np.abs(X).argmax(axis=1))
    assert "uniform" in model.selection_losses_
    assert "kmeans" not in model.selection_losses_
    assert model.score(rows, np.abs(X).argmax(axis=1)) > 0.9
    # Only a second fit is traced, because tracing slows compilation.
    tracemalloc.start()
    try:
        model.fit(rows, np.abs(X).argmax(axis=1)).predict(rows)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    dense_landmark_bytes = 8 * 40 * rows.shape[1]
    assert peak_bytes < dense_landmark_bytes / 2


@pytest.mark.parametrize("kernel", ["matern", "laplacian", "polynomial", "linear", "cosine"])
def test_every_kernel_learns_a_plane(kernel):
    model = NystromClassifier(30, kernel, first_components=20, random_state=0)
    assert model.fit(X[:300], X[:300, 0] > 0).score(X[300:], X[300:, 0] > 0) > 0.92


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_repeated_rows_and_constant_columns_give_a_usable_model(variant, selection):
    rows, y = np.tile(np.c_[X[:5], np.ones(5)], (40, 1)), np.tile([0, 1, 0, 1, 1], 40)
    model = NystromClassifier(50, variant=variant, selection=selection, random_state=0).fit(rows, y)
    assert np.isfinite(model.predict_proba(rows)).all()
    assert model.score(rows, y) == 1


@pytest.mark.parametrize("selection", SELECTIONS)
def test_rows_that_are_all_alike_predict_the_mean(selection):
    model = NystromRegressor(10, selection=selection).fit(np.ones_like(X), Y)
    assert_allclose(model.predict(np.ones((1, 3))), Y.mean(), atol=1e-6)


def test_more_landmarks_than_rows_are_clamped_and_the_parameter_is_kept():
    model = NystromRegressor(200).fit(X[:15], Y[:15])
    assert (model.n_components, len(model.components_)) == (200, 15)


def test_rows_sorted_by_class_are_as_good_as_shuffled():
    (rows, test), (y, truth) = np.split(MORE, 2), np.split(MORE_Y > 0, 2)
    order, model = np.argsort(y), NystromClassifier(40, first_components=40, random_state=0)
    shuffled = model.fit(rows, y).score(test, truth)
    with small_blocks():
        model.fit(cut(rows[order], [1000, 2000]), y[order])
    assert model.score(test, truth) > shuffled - 0.02 > 0.88


def test_the_units_of_columns_targets_and_weights_change_nothing():
    model = NystromRegressor(30, selection="margin", first_components=20, random_state=0)
    expected = clone(model).fit(X, Y, WEIGHTS).predict(X)
    rows = X * [1e3, 1, 1e-3] + 1e4
    assert_allclose(
        model.fit(rows, 1e6 * Y, 1e-4 * WEIGHTS).predict(rows) / 1e6, expected, atol=1e-4
    )


def test_a_gamma_that_zeroes_the_kernel_gets_a_warning():
    with pytest.warns(UserWarning, match=r"gamma=1e\+06 is so large"):
        NystromRegressor(10, gamma=1e6, selection="uniform").fit(X, Y)


def test_a_class_of_weight_zero_gives_no_landmark_and_is_never_predicted():
    model = NystromClassifier(30, selection="margin", class_weight={1: 0}, **FIXED).fit(X, CLASSES)
    assert_array_equal(np.unique(CLASSES[rows_of(model.components_)]), [0, 2])
    assert 1 not in model.predict(X)


def test_landmarks_beyond_a_workers_memory_are_refused_before_any_read(client, tmp_path):
    rows, y = CountedOnDisk(np.zeros((20_000, 2)), 20_000, tmp_path), np.zeros(20_000)
    with pytest.raises(ValueError, match=r"needs about .* limited to .* lower n_components"):
        NystromRegressor(10_000).fit(rows.lazy, y)
    assert rows.passes == 0
    # The control: a fit that is not refused reads on a worker, and that read is seen.
    NystromRegressor(10, selection="uniform", **FIXED).fit(rows.lazy, y)
    assert rows.passes == 1
    assert rows.readers <= set(client.run(os.getpid).values()) - {os.getpid()}


def test_a_target_whose_variance_would_underflow_is_refused():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(ValueError, match=r"y varies by only .* too small to fit"):
        NystromRegressor(10).fit(rows, 1e-200 * rows[:, 0])
