"""What Auto's stack learns: codes, gaps, a few columns among many, and many classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

import dxnv
from dxnv.inference.stacking import stack_weights
from dxnv.numerics.targets import ClassCoding, Targets
from tests.support.sources import Counted


def districts(n_rows, n_districts):
    """Each district has its own effect, of variance 1. The best R² is 0.96."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(n_districts, size=n_rows), rng.normal(size=n_rows)
    y = rng.normal(size=n_districts)[codes] + 0.3 * x + 0.2 * rng.normal(size=n_rows)
    return pd.DataFrame({"district": codes, "x": x}), y


def named(frame):
    return frame.assign(district=frame["district"].map("d{}".format))


@pytest.mark.parametrize("is_logistic", [False, True])
def test_the_weights_that_made_the_labels_are_found_and_noise_gets_none(is_logistic):
    rng = np.random.default_rng(0)
    members = rng.normal(size=(3, 20_000, 3))
    truth = 0.7 * members[0] + 0.3 * members[1]
    targets = Targets(truth + rng.normal(size=truth.shape), np.ones(20_000))
    if is_logistic:
        classes = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
        targets = ClassCoding(np.arange(3), np.ones(3)).encode(classes, targets.weights)
    weights = stack_weights(list(members), targets, is_logistic=is_logistic)
    assert_allclose(weights[:2], [0.7, 0.3], atol=0.03)
    assert weights[2] == 0


@pytest.mark.slow
@pytest.mark.parametrize("form", [named, pd.DataFrame])
def test_hundreds_of_categories_are_learned_as_text_or_as_numbers_and_saved(form, tmp_path):
    X, y = districts(4200, 700)
    X, test = form(X[:2100]), form(X[2100:])
    model = dxnv.AutoRegressor(0).fit(X, y[:2100], groups="none")
    dxnv.save(model, tmp_path / "m")
    known = test["district"].isin(X["district"]).to_numpy()
    assert model.score(test[known], y[2100:][known]) > 0.85
    assert_array_equal(dxnv.load(tmp_path / "m").predict(test[known]), model.predict(test[known]))
    lower, upper = model.predict_interval(test[known])
    assert 0.86 < np.mean((lower < y[2100:][known]) & (y[2100:][known] < upper)) < 0.97


@pytest.mark.slow
def test_labels_beyond_the_sample_count_in_the_encoding_for_one_more_pass(shrink):
    shrink(metric_rows=2000)
    X, y = districts(13_000, 1500)
    rows = Counted(X[:12_000].to_numpy(float), 4000)
    model = dxnv.AutoRegressor(0).fit(rows.lazy, y[:12_000], groups="none")
    # The sample alone lacks a quarter of the districts, and gives under 0.7.
    assert model.score(X[12_000:].to_numpy(float), y[12_000:]) > 0.9
    assert rows.passes == 3


def test_a_code_that_names_the_group_does_not_make_intervals_too_narrow():
    X, y = districts(3000, 120)
    is_seen = (X["district"] % 2 == 0).to_numpy()
    train = np.flatnonzero(is_seen)[:360]
    model = dxnv.AutoRegressor(0).fit(X.iloc[train], y[train], groups=X["district"].iloc[train])
    lower, upper = model.predict_interval(X[~is_seen])
    assert np.mean((lower < y[~is_seen]) & (y[~is_seen] < upper)) > 0.8


@pytest.mark.parametrize(("n_fitted", "n_stored"), [(900, 100), (900, 900), (200, 900)])
@pytest.mark.filterwarnings("ignore:.*none of the known ones")
def test_a_store_with_its_own_categories_gives_the_predictions_of_its_frame(
    n_fitted, n_stored, tmp_path
):
    X, y = districts(1800, 400)
    X, test = named(X[:n_fitted]), named(X[-n_stored:])
    model = dxnv.NystromRegressor(50, random_state=0).fit(X, y[:n_fitted], groups="none")
    with dxnv.read(test) as data:
        data.save(tmp_path / "d")
    with dxnv.read(tmp_path / "d") as stored:
        assert ("district:rank" in stored.feature_names) == (n_stored == 900)
        assert_allclose(model.predict(stored), model.predict(test), atol=1e-9)


@pytest.mark.parametrize("method", ["Auto", "XNV", "Nystrom", "FaLK"])
@pytest.mark.filterwarnings("ignore:.*imputed")
def test_every_method_learns_from_a_values_being_missing(method, tmp_path):
    rng = np.random.default_rng(0)
    X, is_missing = rng.normal(size=(1200, 3)), rng.random(1200) < 0.2
    y = X[:, 1] + 3 * is_missing + 0.2 * rng.normal(size=1200)
    X[is_missing, 0] = np.nan
    model = getattr(dxnv, f"{method}Regressor")(random_state=0).fit(X[:200], y[:200])
    dxnv.save(model, tmp_path / "m")
    model = dxnv.load(tmp_path / "m")
    assert model.score(X[200:], y[200:]) > 0.95
    assert model.n_features_in_ == getattr(model, "components_", X).shape[1] == 3
    assert_allclose(model.predict(sparse.csr_array(X).toarray()), model.predict(X))
    assert np.mean(model.novelty(X[200:]) > 1) < 0.12
    assert len(model.suggest(X, 3)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_three_useful_columns_among_two_thousand_are_found(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2000)).astype(np.float32)
    y = np.sin(X[:, 5]) + X[:, 900] ** 2 / 2 + X[:, 1999] + 0.1 * rng.normal(size=900)
    assert dxnv.AutoRegressor(0).fit(form(X[:400]), y[:400]).score(form(X[400:]), y[400:]) > 0.9


def test_many_classes_with_three_labels_each_beat_the_nearest_neighbour_and_near_the_centroids():
    rng = np.random.default_rng(0)
    y = np.arange(2300) % 100
    X = rng.normal(size=(100, 20))[y] + rng.normal(size=(2300, 20))
    models = dxnv.AutoClassifier(0), KNeighborsClassifier(1), NearestCentroid()
    found, nearest, ideal = (one.fit(X[:300], y[:300]).score(X[300:], y[300:]) for one in models)
    assert found > max(nearest + 0.1, ideal - 0.04)


def test_probabilities_of_noisy_classes_are_near_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5300, 6))
    logits = np.c_[X[:, 0], 2.0 * (X[:, 1] > 0.5), -np.abs(X[:, 2])]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    found = dxnv.AutoClassifier(0).fit(X[:300], y[:300]).predict_proba(X[300:])
    assert log_loss(y[300:], found) < 1.08 * log_loss(y[300:], softmax(logits[300:], axis=1))


def test_a_few_separable_labels_give_no_certainty_to_rows_between_them():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4030, 2))
    y = X[:, 0] + 0.3 * rng.normal(size=4030) > 0
    y[:30] = X[:30, 0] > 0
    found = dxnv.AutoClassifier(0).fit(X[:30], y[:30]).predict_proba(X[30:])
    assert log_loss(y[30:], found) < 0.45
