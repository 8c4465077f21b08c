"""XNV's learned kernels, its uncertainty and its suggestions."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.optimize import approx_fprime
from sklearn.datasets import make_moons
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import dxnv
from dxnv.estimators.xnv.kernel_learning import LearnedKernel, stacking_weights
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import QuantileMap, Warp
from dxnv.numerics.solvers.gaussian_process import GaussianProcess, Hyperparameters
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.targets import Targets
from tests.support.sources import small_blocks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 8))
Y = np.sin(X[:, 0] + X[:, 1]) + 0.2 * RNG.normal(size=3000)


def fitted(y=Y, n_labels=100, rows=X, **settings):
    model = dxnv.XNVRegressor(40, random_state=0, **settings)
    return model.fit(rows[:n_labels], y[:n_labels], X_unlabeled=rows[n_labels:])


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_process_is_scikit_learns_and_its_gradient_is_right(nu):
    weights = np.linspace(0.5, 1.5, 30)
    process, logs = (
        GaussianProcess.on(X[:30, :3], Targets(Y[:30, None], weights), nu),
        np.log([0.5, 0.2, 1, 0.1]),
    )
    kernel = Matern(1 / np.sqrt(2) / np.exp(logs[:3]), nu=nu) + ConstantKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0.1 / weights, optimizer=None)
    expected = peer.fit(X[:30, :3], process.residuals).predict(X[30:40, :3]) + process.mean
    warp, scales = Warp(np.zeros(3), np.ones(3)), Hyperparameters(np.exp(logs[:3]), 0.1)
    examples = Examples(X[:30, :3], Targets(Y[:30, None], weights))
    found = LearnedKernel.of(warp, scales, Kernel("matern", nu=nu)).predict(examples, X[30:40, :3])
    assert_allclose(found[:, 0], expected, atol=1e-6)

    def cost(values):
        return process._negative_log_likelihood(
            Hyperparameters(np.exp(values[:3]), np.exp(values[3]))
        )

    assert_allclose(
        np.r_[cost(logs)[1:]], approx_fprime(logs, lambda at: cost(at)[0], 1e-6), atol=1e-3
    )


def test_ranks_follow_a_heavy_tail_and_ties():
    rows = np.c_[np.exp(3 * X[:, 0]), np.maximum(X[:, 1], 0), np.ones(3000)]
    found = Warp(np.zeros(3), np.zeros(3), QuantileMap.of(rows))(rows)
    expected = ((stats.rankdata(rows, axis=0) - 0.5) / 3000 - 0.5) * np.sqrt(12)
    assert np.abs(found - expected).mean(axis=0).max() < 0.02


def test_stacking_shares_between_equals_and_drops_a_worse_copy():
    errors = X[:, :2, None].transpose(1, 0, 2)
    weights = stacking_weights(
        [*errors, 3 * errors[0]], Targets(np.zeros((3000, 1)), np.ones(3000))
    )
    assert_allclose(weights, [0.5, 0.5, 0], atol=0.03)


def test_learned_kernels_find_the_direction_that_matters(model):
    errors = [1 - one.score(X[100:], Y[100:]) for one in (model, fitted(kernel="matern"))]
    assert errors[0] < 0.5 * errors[1]
    assert (model.kernel_, model.gamma_) == ("ensemble", None)
    assert sum(model.member_weights_.values()) == pytest.approx(1)
    assert max(model.member_weights_, key=model.member_weights_.get) == "directions"


def test_the_laplacian_member_leads_on_a_sum_of_steps():
    y = (X[:, :6] > 0.3).sum(axis=1).astype(float)
    weights = fitted(y, 150).member_weights_
    assert max(weights, key=weights.get) == "laplacian"


def test_ranks_tame_a_skewed_column():
    rows = np.c_[np.exp(4 * X[:, 0]), X[:, 1]]
    ours, plain = (
        fitted(X[:, 0], 60, rows, kernel=name).score(rows, X[:, 0]) for name in ("auto", "matern")
    )
    assert 1 - ours < 0.5 * (1 - plain)


def test_labels_spread_along_unlabelled_rows():
    rows, y = make_moons(2000, noise=0.05, random_state=0)
    # Only the outer half of each moon has labels.
    known = np.flatnonzero(np.where(y, rows[:, 0] > 1.3, rows[:, 0] < -0.3))[:12]
    known = np.r_[known, np.flatnonzero(np.abs(rows[:, 0] - 0.5) < 1)[:10]]
    model = dxnv.XNVClassifier(60, random_state=0).fit(rows[known], y[known], X_unlabeled=rows)
    assert model.member_weights_["local"] > 0.5
    assert model.score(rows, y) > 0.99 > model.fit(rows[known], y[known]).score(rows, y)


@pytest.mark.parametrize("classes", [False, True])
def test_chunks_change_nothing_when_members_share_out_the_rows(shrink, classes, tmp_path):
    shrink(xnv_rows_per_member=500, fewest_block_rows=100)
    y = np.where(np.arange(3000) % 50 == 0, Y > 0 if classes else Y, np.nan)
    kind, method = (
        (dxnv.XNVClassifier, "predict_proba") if classes else (dxnv.XNVRegressor, "predict")
    )
    whole = kind(20, random_state=0).fit(X[:, :3], y)
    chunked = kind(20, random_state=0).fit(da.from_array(X[:, :3], ((5, 0, 1, 1001, 1993), 2)), y)
    assert len(whole.member_weights_) > 1
    dxnv.save(chunked, tmp_path / "m")
    assert_allclose(
        getattr(dxnv.load(tmp_path / "m"), method)(X[:, :3]),
        getattr(whole, method)(X[:, :3]),
        atol=1e-5,
    )


@pytest.mark.slow
def test_many_labels_are_all_used_and_calibrate_the_intervals():
    model = fitted(n_labels=2300)
    lower, upper = model.predict_interval(X[2300:], 0.8)
    # With a free intercept, the residuals average zero over exactly the rows that were fitted.
    whole = fitted(n_labels=2300, prune=False)
    assert np.mean(whole.predict(X[:2300]) - Y[:2300]) == pytest.approx(0, abs=1e-8)
    assert np.mean((model.predict(X[2300:]) - Y[2300:]) ** 2) < 1.2 * 0.2**2
    assert np.mean((lower <= Y[2300:]) & (Y[2300:] <= upper)) == pytest.approx(0.8, abs=0.05)


def test_intervals_allow_for_kernels_that_were_learned_from_noise():
    rng, covered = np.random.default_rng(1), []
    for _ in range(5):
        rows, y = rng.normal(size=(400, 25)), rng.normal(size=400)
        lower, upper = fitted(y, 60, rows).predict_interval(rows[60:])
        covered.append(np.mean((lower <= y[60:]) & (y[60:] <= upper)))
    assert 0.85 < np.mean(covered) < 0.96


def test_std_is_the_errors_size_is_lazy_and_grows_away_from_the_labels(model):
    values, std = model.predict(X[100:], return_std=True)
    assert 0.5 < np.mean(((values - Y[100:]) / std) ** 2) < 1.3
    assert model.predict(X[:9] + 100, return_std=True)[1].min() >= 0.99 * Y[:100].std()
    assert isinstance(model.predict(da.from_array(X, 1000), return_std=True)[1], da.Array)
    lazy = model.predict_interval(da.from_array(X[100:], 1000), 0.999)
    assert all(isinstance(bound, da.Array) for bound in lazy)
    assert_allclose(da.compute(*lazy), model.predict_interval(X[100:], 0.999))
    assert (lazy[1].compute() > model.predict_interval(X[100:], 0.95)[1]).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, 90)


@pytest.mark.parametrize(
    "settings", [{"kernel": "linear"}, {"views": "fourier"}, {"kernel": "tanimoto"}], ids=str
)
def test_every_kernel_gives_intervals_for_each_target(settings):
    rows = sparse.csr_array(np.abs(X)) if "tanimoto" in settings.values() else X
    y = np.c_[Y, 1e3 * X[:, 2] + Y * 300]
    lower, upper = fitted(y, 300, rows, **settings).predict_interval(rows[300:])
    assert_allclose(((lower <= y[300:]) & (y[300:] <= upper)).mean(axis=0), 0.9, atol=0.05)


def test_probabilities_match_how_often_they_come_true():
    y = np.digitize(X[:, 0] + 0.7 * np.random.default_rng(2).normal(size=3000), [-0.6, 0.6])
    model = dxnv.XNVClassifier(40, random_state=0).fit(X[:200], y[:200], X_unlabeled=X[200:])
    assert model.predict_proba(X[200:]).max(axis=1).mean() == pytest.approx(
        model.score(X[200:], y[200:]), abs=0.05
    )


def test_suggestions_are_doubtful_distinct_unlabelled_and_free_of_chunks():
    rows = np.tile(X[:1000, :2], (3, 1))
    y = np.where(np.arange(3000) < 40, rows[:, 0] > 0, np.nan)
    model = dxnv.XNVClassifier(20, gamma=0.5, random_state=0).fit(rows, y)
    chosen = model.suggest(rows, 20)
    assert len(set(chosen % 1000) - set(range(40))) == 20
    doubts = model.predict_proba(rows).min(axis=1)
    assert doubts[chosen].mean() > 2 * doubts.mean()
    assert np.ptp(rows[chosen, 1]) > 3
    with small_blocks():
        assert_array_equal(model.suggest(da.from_array(rows, ((7, 1993, 1000), 2)), 20), chosen)
    y[chosen] = 1
    assert not set(model.suggest(rows, 20, y=y)) & set(chosen)
    assert len(model.suggest(rows[35:45], 20)) == 5
    for call, message in ((rows, 0), "from 1 to 2,000"), ((rows[:40], 5), "Every row has a label"):
        with pytest.raises(ValueError, match=message):
            model.suggest(*call)


def test_each_suggestion_lowers_the_variance_most():
    model, pool = fitted(rows=X[:, :2], n_labels=10, kernel="rbf", gamma=1.0), X[10:60, :2]
    known, noise, chosen = model.fitted_.variance.known, model.fitted_.variance.noise, []

    def variance_left(extra):
        basis = known.with_landmarks(np.r_[X[:10, :2], pool[extra]])
        values = basis.values(pool)
        return -np.trace(
            values @ np.linalg.solve(basis.gram() + noise * np.eye(len(basis)), values.T)
        )

    for _ in range(4):
        chosen.append(
            min(set(range(50)) - set(chosen), key=lambda row: variance_left([*chosen, row]))
        )
    assert model.suggest(pool, 4).tolist() == chosen
