"""Every regressor's standard deviations and intervals."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import clone

import dxnv
from dxnv.inference.conformal import ranked_scores, signed_quantiles
from dxnv.inference.local_error import fit_local_error
from dxnv.inference.uncertainty import PosteriorVariance
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.survey.scaling import Scaling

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
    # One seed's 400 calibration rows leave the coverage a standard deviation of 1.5 points.
    coverages = []
    for seed in 1, 0:
        model = clone(model).set_params(random_state=seed).fit(X[:N_LABELS], y[:N_LABELS])
        lower, upper = model.predict_interval(X[N_LABELS:])
        is_covered = (lower <= y[N_LABELS:]) & (y[N_LABELS:] <= upper)
        coverages.append(is_covered.mean(axis=0))
    assert_allclose(np.mean(coverages, axis=0), 0.9, atol=0.025)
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


def covered(model, rows, truth):
    lower, upper = model.predict_interval(rows)
    return np.mean((lower <= truth) & (truth <= upper))


def widths(model, rows):
    return np.ptp(model.predict_interval(rows), axis=0)


def test_skewed_errors_are_missed_as_often_above_as_below():
    y = TRUTH - np.exp(NOISE)
    lower, upper = fitted(MODELS["xnv"], y).predict_interval(X[N_LABELS:])
    assert_allclose(
        [np.mean(y[N_LABELS:] < lower), np.mean(y[N_LABELS:] > upper)], 0.05, atol=0.015
    )


@every_model
def test_results_stay_within_each_targets_limits(model):
    limits = np.array([[0, 0, 0, 1, -np.inf], [np.inf, 1, 100, 5, 0]])
    share = expit(3 * TRUTH + NOISE)
    counts = np.random.default_rng(1).poisson(np.exp(2 * X[:, 0] - 2))
    stars = np.round(3 + TRUTH + NOISE).clip(1, 5)
    y = np.column_stack([counts, share, 100 * share, stars, -np.exp(TRUTH + NOISE)])
    model = fitted(model, y, n_labels=300)
    results = np.stack([model.predict(X[-500:]), *model.predict_interval(X[-500:])])
    assert ((limits[0] <= results) & (results <= limits[1])).all()
    assert ((results[1] <= results[0]) & (results[0] <= results[2])).all()
    assert covered(model, X[-500:], y[-500:]) > 0.85


def test_the_lowest_rows_are_ranked_past_the_limit_and_written_within_it(cli):
    y = np.maximum(X[:, 0], 0)
    dxnv.save(fitted(dxnv.NystromRegressor(10, kernel="linear"), y, n_labels=200), "m.zarr")
    np.save("rows.npy", [[-2.0, 0, 0], [-4, 0, 0], [1, 0, 0], [-3, 0, 0]])
    assert cli("predict m.zarr rows.npy p.csv --top 2 --goal min").code == 0
    assert pd.read_csv("p.csv")[["row", "prediction"]].to_numpy().tolist() == [[1, 0], [3, 0]]


def test_a_target_that_is_far_above_zero_has_no_limit():
    model = fitted(dxnv.NystromRegressor(10, kernel="linear"), 6.5 + X[:, 0], n_labels=100)
    assert model.predict([[-7.5, 0, 0]]) == pytest.approx(-1, abs=0.1)


@every_model
def test_intervals_widen_by_what_a_missing_column_would_have_told(model):
    y = TRUTH + 0.2 * NOISE
    model, rows = fitted(model, y, n_labels=400), X[-1000:]
    without = [np.where(np.arange(3) == column, np.nan, rows) for column in range(3)]
    with pytest.warns(UserWarning, match="imputed"):
        assert covered(model, without[1], y[-1000:]) > 0.85
    with pytest.warns(UserWarning, match="imputed"):
        stds = [model.predict(one, return_std=True)[1].mean() for one in without]
    assert_allclose(stds, np.hypot(0.22, [X[:, 0].std(), np.sin(X[:, 1]).std(), 0]), rtol=0.3)


@pytest.mark.filterwarnings("ignore:.*imputed")
def test_missing_values_among_the_labels_do_not_widen_complete_rows_intervals():
    rows, y = X.copy(), TRUTH + 0.2 * NOISE
    rows[::3, 0] = np.nan
    model = fitted(dxnv.XNVRegressor(30), y, rows, n_labels=300)
    assert covered(model, rows[3000::3], y[3000::3]) == pytest.approx(0.9, abs=0.08)
    assert covered(model, X[3000:], y[3000:]) == pytest.approx(0.9, abs=0.07)


def dated(days):
    table = pd.DataFrame({"x": X[: len(days), 0]})
    return table.assign(date=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))


def without_time(model, rows, y):
    return clone(model).fit(dxnv.read(rows.assign(y=y), target="y", time="none"))


@pytest.mark.parametrize("name", ["xnv", "nystrom learned", "falk"])
def test_intervals_widen_only_after_the_last_label_of_a_drifting_target(name, tmp_path):
    days = 2 * np.arange(400)
    rows, y = dated(days), X[:400, 0] + (days / 300) ** 2 + 0.2 * NOISE[:400]
    dxnv.save(fitted(MODELS[name], y, rows, 300), tmp_path / "m")
    model = dxnv.load(tmp_path / "m")
    undated = without_time(model, rows[:300], y[:300])
    assert_allclose(widths(model, rows[:300]), widths(undated, rows[:300]), rtol=1e-6)
    assert covered(model, rows[300:], y[300:]) > max(0.8, covered(undated, rows[300:], y[300:]))


def test_intervals_hardly_widen_for_later_dates_without_drift():
    rows, ratios = dated(3 * np.arange(400)), []
    for noise in NOISE[:1200].reshape(4, 300):
        y = X[:300, 0] + 0.5 * noise
        model = fitted(MODELS["xnv"], y, rows, 300)
        undated = without_time(model, rows[:300], y)
        ratios.append(widths(model, rows[300:]).mean() / widths(undated, rows[300:]).mean())
    assert 1 <= np.mean(ratios) < 1.1


def test_a_falling_balance_may_pass_zero_and_a_decaying_amount_may_not():
    days = np.arange(300)
    y = np.column_stack([205.0 - days + NOISE[:300], 100 * np.exp(0.1 * NOISE[:300] - days / 60)])
    lower, _ = fitted(MODELS["xnv"], y, dated(days), 200).predict_interval(dated(days)[200:])
    assert lower[-1, 0] < 0
    assert lower[:, 1].min() == 0


def test_a_posterior_variance_leaves_out_whole_groups():
    groups, noise = np.random.default_rng(0).integers(12, size=40), 0.1
    known = Landmarks(Scaling.identity(3), Kernel("rbf", 0.3), X[:25])
    gram = np.exp(-0.3 * cdist(X[:40], X[:25], "sqeuclidean"))
    expected = []
    for row, group in zip(gram, groups, strict=True):
        others = np.flatnonzero(groups[:25] != group)
        covariance = gram[np.ix_(others, others)] + noise * np.eye(len(others))
        expected.append(1 - row[others] @ np.linalg.solve(covariance, row[others]))
    assert_allclose(PosteriorVariance(known, noise).held_out(X[:40], groups), expected, atol=1e-6)


def test_copying_a_row_within_its_group_does_not_change_the_local_error_model():
    errors, copies = np.exp(X[:60, 0]) * NOISE[:60], np.repeat(np.arange(60), 4)
    once = fit_local_error(X[:60, 0], X[:60, :0], errors, None)
    repeated = fit_local_error(X[copies, 0], X[copies, :0], errors[copies], copies)
    assert_allclose(repeated.held_out, once.held_out[copies], atol=0.1)


def test_conformal_quantiles_count_groups():
    scores, copies = NOISE[:30, None], np.r_[np.zeros(200, int), np.arange(30)]
    once = signed_quantiles(*ranked_scores(scores, np.ones(30)), 0.8)
    repeated = ranked_scores(scores[copies], 1 / np.bincount(copies)[copies])
    assert_allclose(signed_quantiles(*repeated, 0.8), once, rtol=0.02)


@pytest.mark.slow
def test_local_ridges_intervals_hold_for_a_target_without_noise():
    model = fitted(dxnv.FaLKRegressor(metric="learned", local_model="ridge"), TRUTH, n_labels=2500)
    assert covered(model, X[2500:], TRUTH[2500:]) > 0.86


def test_intervals_are_the_same_when_a_block_is_taken_in_batches(shrink):
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = dxnv.NystromRegressor(10, random_state=0).fit(X, np.c_[np.sin(X[:, 0]), X[:, 1] ** 2])
    whole = model.predict_interval(X)
    shrink(error_rows=30)
    np.testing.assert_allclose(model.predict_interval(X), whole, atol=1e-9)
