"""FaLK's local ridge regression, its additive stage, and the validation rows' held-out scores."""

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge

import dxnv
from dxnv.estimators.falk.held_out import train_models
from dxnv.estimators.falk.partition import example_type
from dxnv.estimators.falk.svm_training import Questions, SVMSettings

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (6000, 3))
Y = np.sin(3 * X[:, 0]) * X[:, 1] + 0.05 * RNG.normal(size=6000)
WEIGHTS = RNG.uniform(0.5, 2, 6000)
RIDGE = {"local_model": "ridge", "random_state": 0}


@pytest.mark.parametrize("kernel", ["auto", "rbf", "polynomial"])
def test_one_neighbourhood_is_kernel_ridge_on_the_additive_stages_residuals(kernel):
    rows, y, weights = X[:200], Y[:200] + 3 * X[:200, 2], WEIGHTS[:200]
    model = dxnv.FaLKRegressor(C=5, gamma=0.4, kernel=kernel, scale=False, **RIDGE)
    local = model.fit(rows, y, weights).predictor_.expansion

    def gram(queries):
        if kernel == "polynomial":
            return (0.4 * queries @ rows.T + 1) ** 3
        r = np.sqrt(0.4) * cdist(queries, rows)
        return np.exp(-(r**2)) if kernel == "rbf" else (1 + local.smoothness * r) * np.exp(-r)

    residuals = y - local.additive(rows)[:, 0]
    peer = KernelRidge(1 / 5, kernel="precomputed")
    peer.fit(gram(rows), residuals - residuals.mean(), weights)
    expected = peer.predict(gram(X[-99:])) + residuals.mean() + local.additive(X[-99:])[:, 0]
    assert_allclose(model.predict(X[-99:]), expected, atol=2e-3)


@pytest.mark.parametrize("is_ridge", [False, True])
def test_held_out_scores_are_those_of_a_model_without_the_row(is_ridge):
    examples = np.zeros(120, example_type(3, 1))
    examples["point"], examples["weight"] = X[:120], WEIGHTS[:120]
    examples["targets"][:, 0] = Y[:120]
    settings = SVMSettings(False, 0, 0.0, True, 0.5, False, 10.0, False, 0.01, False, is_ridge)
    points = np.ascontiguousarray(examples["point"])

    def scores(neighbourhood, rows, known):
        zeros = np.zeros(len(rows), int)
        questions = Questions(points[rows], known, np.arange(len(rows)), models=zeros, n_scores=1)
        places = {"centres": points[:1], "neighbourhoods": neighbourhood[None].astype(np.int32)}
        return train_models(settings, examples, questions=questions, **places).held_out[:, 0]

    rows = np.array([3, 50, 110])  # The last is outside the neighbourhood.
    found = scores(np.arange(100), rows, known=rows)
    for row, score in zip(rows, found, strict=True):
        others = np.setdiff1d(np.arange(100), row)
        assert score == pytest.approx(scores(others, [row], np.array([-1]))[0], abs=0.01)


@pytest.mark.slow
def test_the_additive_stage_catches_steps_that_the_kernel_smooths_over():
    rows = np.random.default_rng(1).uniform(size=(4000, 8))
    y = (np.floor(rows * 5) % 2).sum(axis=1)
    ridge = dxnv.FaLKRegressor(200, **RIDGE).fit(rows[:3000], y[:3000])
    svm = dxnv.FaLKRegressor(200, random_state=0).fit(rows[:3000], y[:3000])
    assert ridge.score(rows[3000:], y[3000:]) > 0.9 > 0.5 > svm.score(rows[3000:], y[3000:])


def test_cells_a_store_workers_and_threads_give_one_model(client, tmp_path):
    model = dxnv.FaLKRegressor(100, cell_size=2000, metric="learned", **RIDGE)
    with dask.config.set(num_workers=1):
        small = clone(model).fit(X[:1000], Y[:1000]).predict_interval(X[:500])
    assert_array_equal(clone(model).fit(X[:1000], Y[:1000]).predict_interval(X[:500]), small)
    expected = clone(model).fit(X, Y).predict_interval(X[:500])
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(700, 3))
    model.set_params(store=tmp_path / "store").fit(stored, Y)
    assert model.n_cells_ > 2
    assert_allclose(model.predict_interval(X[:500]), expected, atol=1e-6)
    assert [path.name[:6] for path in model.store.iterdir()] == ["cells-"]


@pytest.mark.slow
def test_copies_that_overfill_a_cell_still_give_honest_intervals():
    rows = np.where(np.arange(6000)[:, None] % 3, 0.0, X)
    y = np.sin(rows[:, 0]) + 0.2 * np.random.default_rng(1).normal(size=6000)
    model = dxnv.FaLKRegressor(100, cell_size=1000, metric="learned", **RIDGE)
    lower, upper = model.fit(rows[:4000], y[:4000]).predict_interval(rows[4000:])
    assert np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_class_weights_move_the_boundary_and_a_weight_of_zero_drops_a_class():
    y = np.digitize(X[:1500, 0] + np.random.default_rng(1).normal(size=1500), [-1, 1])

    def shares(weights):
        model = dxnv.FaLKClassifier(200, class_weight=weights, **RIDGE).fit(X[:1500], y)
        return np.bincount(model.predict(X[1500:]), minlength=3) / 4500

    assert shares({2: 5})[2] > shares(None)[2] + 0.1
    assert shares({1: 0})[1] == 0


def test_a_penalty_too_small_for_float32_is_raised_with_a_warning():
    model = dxnv.FaLKRegressor(C=1e12, gamma=0.01, kernel="rbf", **RIDGE)
    with pytest.warns(ConvergenceWarning, match="Lower C"):
        model.fit(X[:300], X[:300, 0] ** 2)
    assert model.score(X[300:], X[300:, 0] ** 2) > 0.9


def test_a_gamma_that_zeroes_the_kernel_gets_a_warning():
    with pytest.warns(UserWarning, match="gamma=1e.08 is so large"):
        dxnv.FaLKRegressor(gamma=1e8, **RIDGE).fit(X[:100], Y[:100])


def test_targets_whose_coefficients_would_overflow_are_refused():
    model = dxnv.FaLKRegressor(C=1e5, gamma=0.1, kernel="rbf", **RIDGE)
    with pytest.raises(ValueError, match="y is too large"):
        model.fit(X[:200], 1e37 * Y[:200])
