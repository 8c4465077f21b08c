"""Every regressor's standard deviations and intervals."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import dxnv

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (8000, 3))
NOISE = RNG.normal(size=8000)
TRUTH = X[:, 0] + np.sin(X[:, 1])
N_LABELS = 2000

MODELS = {
    "xnv": dxnv.XNVRegressor(30, "matern"),
    "nystrom": dxnv.NystromRegressor(40, first_components=40),
    "nystrom learned": dxnv.NystromRegressor(40, selection="uniform", metric="learned"),
    "fourier": dxnv.NystromRegressor(60, variant="fourier"),
    "falk": dxnv.FaLKRegressor(200, cell_size=900),
    "falk by point": dxnv.FaLKRegressor(200, routing="point"),
    "falk ridge": dxnv.FaLKRegressor(200, cell_size=900, metric="learned", local_model="ridge"),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def fitted(model, y, rows=X, n_labels=N_LABELS):
    return clone(model).set_params(random_state=0).fit(rows[:n_labels], y[:n_labels])


@every_model
@pytest.mark.slow
def test_intervals_follow_noise_that_grows_with_the_prediction_or_with_another_column(model):
    causes = np.column_stack([TRUTH / 1.5, X[:, 2]])
    noise = 0.2 * np.exp(0.7 * causes)
    y = TRUTH[:, None] + noise * NOISE[:, None]
    model = fitted(model, y)
    lower, upper = model.predict_interval(X[N_LABELS:])
    is_covered = (lower <= y[N_LABELS:]) & (y[N_LABELS:] <= upper)
    assert_allclose(is_covered.mean(axis=0), 0.9, atol=0.035)
    _, std = model.predict(X[N_LABELS:], return_std=True)
    for target in 0, 1:
        for fifth in np.array_split(np.argsort(causes[N_LABELS:, target]), 5):
            assert is_covered[fifth, target].mean() > 0.8
        assert np.corrcoef(std[:, target], noise[N_LABELS:, target])[0, 1] > 0.85
    squared_errors = (model.predict(X[N_LABELS:]) - y[N_LABELS:]) ** 2
    assert_allclose((std**2).mean(axis=0), squared_errors.mean(axis=0), rtol=0.3)


@every_model
@pytest.mark.slow
def test_even_noise_gets_even_widths_and_far_rows_the_targets_own(model):
    y = TRUTH + 0.2 * NOISE
    model = fitted(model, y, n_labels=1000)
    _, std = model.predict(X[N_LABELS:], return_std=True)
    assert 0.15 < np.quantile(std, 0.1) < np.quantile(std, 0.9) < 0.32
    assert model.predict(X[:5] + 1000, return_std=True)[1].min() > 0.9 * y.std()


@every_model
def test_lazy_saved_and_command_line_results_are_the_same(cli, model):
    model = fitted(model, TRUTH + 0.2 * NOISE, n_labels=300)
    rows = X[-50:]
    expected = [*model.predict(rows, return_std=True), *model.predict_interval(rows, 0.8)]
    lazy = da.from_array(rows, (20, 3))
    found = [*model.predict(lazy, return_std=True), *model.predict_interval(lazy, 0.8)]
    assert all(isinstance(one, da.Array) for one in found)
    assert_allclose(da.compute(*found), expected, atol=1e-6)
    dxnv.save(model, "m.zarr")
    np.save("rows.npy", rows)
    assert cli("predict m.zarr rows.npy p.csv --std --interval 0.8").code == 0
    written = pd.read_csv("p.csv")[["prediction", "std", "lower", "upper"]]
    assert_allclose(written.T, expected, atol=1e-6)


@pytest.mark.parametrize("selection", ["auto", "greedy"])
@pytest.mark.slow
def test_landmarks_that_were_chosen_for_the_labels_do_not_narrow_the_intervals(selection):
    rows = np.random.default_rng(1).normal(size=(5000, 8))
    y = np.sin(rows).prod(axis=1, where=np.arange(8) < 3)
    model = dxnv.NystromRegressor(500, gamma=0.15, selection=selection)
    lower, upper = fitted(model, y, rows, 1500).predict_interval(rows[1500:])
    assert np.mean((lower <= y[1500:]) & (y[1500:] <= upper)) == pytest.approx(0.9, abs=0.04)


def test_sparse_rows_get_intervals():
    counts = sparse.csr_array(np.random.default_rng(1).poisson(0.3, (2000, 30)).astype(float))
    y = counts[:, :5].sum(axis=1) + 0.3 * NOISE[:2000]
    lower, upper = fitted(MODELS["nystrom"], y, counts, 1000).predict_interval(counts[1000:])
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) == pytest.approx(0.9, abs=0.05)


@every_model
@pytest.mark.parametrize(
    "y", [TRUTH[:2], TRUTH[:25], np.full(25, 7.0)], ids=["2", "25", "constant"]
)
def test_very_few_or_equal_labels_give_finite_intervals(model, y):
    lower, upper = fitted(model, y, n_labels=len(y)).predict_interval(X[:100])
    assert np.isfinite([lower, upper]).all()
    assert (lower <= upper).all()


def test_a_classifier_refuses_intervals(cli):
    dxnv.save(dxnv.NystromClassifier(5).fit(X[:30], TRUTH[:30] > 0), "m.zarr")
    np.save("rows.npy", X[:5])
    assert "needs a regressor" in cli("predict m.zarr rows.npy p.csv --std").err


def test_a_neighbourhood_may_hold_only_validation_rows():
    model = fitted(dxnv.FaLKRegressor(2), TRUTH, n_labels=100)
    assert np.isfinite(model.predict_interval(X[:100])).all()
