"""Pruning gives a much smaller model that predicts like the whole one."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dxnv
from dxnv.estimators.xnv.anchor_graph import AnchorGraphModel
from dxnv.estimators.xnv.pruning import _RIDGE, _Candidates
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.survey.scaling import Scaling
from tests.support import oracles

N_LABELS = 120
RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(8000, 3))
X = FACTORS @ RNG.normal(size=(3, 12)) + 0.05 * RNG.normal(size=(8000, 12))
Y = np.sin(FACTORS[:, 0]) + FACTORS[:, 1] * FACTORS[:, 2] / 2 + 0.3 * RNG.normal(size=8000)
TRAIN, TEST = slice(3000), slice(3000, None)


def fitted(kind=dxnv.XNVRegressor, y=Y, rows=X, **settings):
    model = kind(random_state=0, **settings)
    return model.fit(rows[:N_LABELS], y[:N_LABELS], X_unlabeled=rows[TRAIN][N_LABELS:])


def members(model):
    expansion = model.predictor_.expansion
    return getattr(expansion, "members", [expansion])


def n_landmarks(model):
    return sum(len(member.basis) for member in members(model) if hasattr(member, "basis"))


def has_graph(model):
    return any(isinstance(member, AnchorGraphModel) for member in members(model))


def coverage(model):
    lower, upper = model.predict_interval(X[TEST], 0.9)
    return np.mean((lower <= Y[TEST]) & (Y[TEST] <= upper))


@pytest.fixture(scope="module")
def whole():
    return fitted(prune=False)


@pytest.fixture(scope="module")
def pruned():
    return fitted()


def test_selection_adds_the_landmark_that_lowers_the_squared_error_most():
    rng = np.random.default_rng(1)
    rows, targets = rng.normal(size=(80, 2)), rng.normal(size=(80, 2))
    basis = Landmarks(Scaling.identity(2), Kernel("rbf"), rows[:15])
    values = oracles.kernel_matrix("rbf", rows, rows[:15])

    def errors(columns):
        weights = np.linalg.lstsq(values[:60, columns], targets[:60], rcond=None)[0]
        return np.split((values[:, columns] @ weights - targets) ** 2, [60])

    chosen = []
    for choice in _Candidates.of([basis], rows, 60).selections(targets, range(1, 7), n_bases=1):
        others = set(range(15)) - set(chosen)
        chosen.append(min(others, key=lambda column: errors([*chosen, column])[0].sum()))
        assert choice.columns.tolist() == sorted(chosen)
        assert_allclose(choice.disagreement, errors(chosen)[1].mean(axis=0), rtol=1e-6)
    assert len(chosen) == 6


@pytest.mark.parametrize("gamma", [1, 1e-3], ids=["narrow", "nearly singular"])
def test_elimination_drops_the_landmark_that_is_missed_least(gamma):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(400, 3))
    targets = np.sin(rows[:, :1]) + rows[:, 1:2] * rows[:, 2:]
    basis = Landmarks(Scaling.identity(3), Kernel("matern", gamma), rows[:40])
    candidates = _Candidates.of([basis], rows, 300)
    values = oracles.kernel_matrix("matern", rows, rows[:40], gamma)
    penalty = np.sqrt(300 * _RIDGE * (values[:300] ** 2).mean(axis=0).max()) * np.eye(40)
    design, padded = np.r_[values[:300], penalty], np.r_[targets[:300], np.zeros((40, 1))]

    def solved(columns):
        return np.linalg.lstsq(design[:, sorted(columns)], padded, rcond=None)

    kept = set(range(40))
    for choice in candidates.eliminations(targets, [20, 10], n_bases=1):
        while len(kept) > len(choice.columns):
            kept.remove(min(kept, key=lambda column: solved(kept - {column})[1][0]))
        assert choice.columns.tolist() == sorted(kept)
        errors = values[300:, sorted(kept)] @ solved(kept)[0] - targets[300:]
        assert_allclose(choice.disagreement, np.mean(errors**2), rtol=1e-2)
    assert len(kept) == 10


def test_the_default_is_several_times_smaller_and_as_accurate(whole, pruned):
    assert n_landmarks(pruned) < n_landmarks(whole) / 5
    predictions = whole.predict(X[TEST])
    error = np.mean((predictions - Y[TEST]) ** 2)
    assert np.mean((pruned.predict(X[TEST]) - predictions) ** 2) < 0.03 * error
    assert np.mean((pruned.predict(X[TEST]) - Y[TEST]) ** 2) < 1.04 * error


def test_fitted_attributes_and_suggestions_are_those_of_the_whole_model(whole, pruned):
    assert pruned.member_weights_ == whole.member_weights_
    assert (pruned.kernel_, pruned.alpha_) == ("ensemble", whole.alpha_)
    assert_array_equal(pruned.correlations_, whole.correlations_)
    assert_array_equal(pruned.suggest(X[TRAIN], 5), whole.suggest(X[TRAIN], 5))


def test_intervals_need_fewer_labels_and_keep_their_coverage(whole, pruned):
    assert len(pruned.predictor_.error_model.variance.known) < N_LABELS
    assert coverage(pruned) == pytest.approx(coverage(whole), abs=0.03)
    stds = [model.predict(X[TEST], return_std=True)[1] for model in (pruned, whole)]
    assert np.sqrt(np.mean(np.log(stds[0] / stds[1]) ** 2)) < 0.25


def test_far_from_all_rows_it_predicts_as_the_whole_model_and_is_as_unsure(whole, pruned):
    far = 1e6 * X[:20]
    values, std = pruned.predict(far, return_std=True)
    assert_allclose(values, whole.predict(far), atol=0.01)
    assert (std > 0.99 * Y[:N_LABELS].std()).all()


@pytest.mark.parametrize("count", [1, 5, 50])
def test_a_number_is_the_number_of_landmarks_and_intervals_widen_to_match(count):
    model = fitted(n_components=60, prune=count)
    assert n_landmarks(model) == count
    assert 0.84 < coverage(model) < 0.97


def test_a_number_above_the_models_own_changes_nothing(whole):
    assert_array_equal(fitted(prune=10_000).predict(X[:50]), whole.predict(X[:50]))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_named_kernel_is_pruned_only_to_a_number(form):
    assert n_landmarks(fitted(rows=form(X), kernel="rbf", n_components=40)) == 160
    model = fitted(rows=form(X), kernel="rbf", n_components=40, prune=40)
    assert n_landmarks(model) == 40
    assert model.score(form(X[TEST]), Y[TEST]) > 0.7


def test_too_few_rows_to_check_it_on_leave_the_model_whole():
    models = [fitted(rows=X[:400], n_components=30, prune=prune) for prune in ("auto", False)]
    assert_array_equal(*(model.predict(X[:50]) for model in models))


def test_a_target_with_little_noise_is_not_lost_beside_a_noisy_one():
    y = np.c_[Y + RNG.normal(size=len(Y)), 1e-3 * np.sin(FACTORS[:, 0])]
    errors = [
        np.mean((fitted(y=y, prune=prune).predict(X[TEST]) - y[TEST]) ** 2, axis=0)
        for prune in ("auto", False)
    ]
    assert (errors[0] < 1.1 * errors[1]).all()


def test_kernels_replace_the_anchor_graph_and_a_rare_class_survives():
    rows, y = X.copy(), np.where(Y > 0, "high", "low")
    rare = np.r_[0:2, 200:8000:400]
    rows[rare], y[rare] = 6 + 0.2 * rows[rare], "rare"
    whole, pruned = (fitted(dxnv.XNVClassifier, y, rows, prune=prune) for prune in (False, "auto"))
    assert has_graph(whole)
    assert not has_graph(pruned)
    assert n_landmarks(pruned) < n_landmarks(whole) / 4
    assert pruned.score(rows[TEST], y[TEST]) > whole.score(rows[TEST], y[TEST]) - 0.01
    assert set(pruned.predict(rows[rare])) == {"rare"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_the_pruned_model_does_not_depend_on_chunks(dtype):
    rows, y = X.astype(dtype), np.where(np.arange(len(Y)) < N_LABELS, Y, np.nan)
    model = dxnv.XNVRegressor(random_state=0)
    expected = clone(model).fit(rows, y).predict(rows[:500], return_std=True)
    found = model.fit(da.from_array(rows, (2300, 12)), y).predict(rows[:500], return_std=True)
    assert_allclose(found, expected, atol=1e-3)


def test_a_pruned_model_is_saved_and_loaded(pruned, tmp_path):
    dxnv.save(pruned, tmp_path / "model.zarr")
    loaded = dxnv.load(tmp_path / "model.zarr")
    assert_array_equal(loaded.predict_interval(X[:99]), pruned.predict_interval(X[:99]))


@pytest.mark.parametrize("prune", [True, 0, 2.5, "yes", None])
def test_other_values_are_refused(prune):
    with pytest.raises(ValueError, match=r"'prune' parameter .* 'auto' or False or an integer"):
        fitted(prune=prune)


def test_fourier_views_have_no_landmarks_to_prune():
    with pytest.raises(ValueError, match="prune=20 needs landmarks"):
        fitted(views="fourier", prune=20)
