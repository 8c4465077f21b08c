"""`metric="learned"` and `local_model="ridge"`, on the inputs that trouble kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dxnv
from tests.support.sources import Counted, cut, small_blocks

X = np.random.default_rng(0).normal(size=(2000, 8))
Y = np.sin(2 * X[:, 0] + X[:, 1]) + 0.05 * np.random.default_rng(1).normal(size=2000)
LEARNED = {"metric": "learned", "random_state": 0}
MODELS = {
    "nystrom": dxnv.NystromRegressor(60, first_components=60, **LEARNED),
    "svm": dxnv.FaLKRegressor(150, **LEARNED),
    "ridge": dxnv.FaLKRegressor(150, local_model="ridge", **LEARNED),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def error(model, rows=X, y=Y, n_labels=1000):
    return 1 - clone(model).fit(rows[:n_labels], y[:n_labels]).score(rows[1000:], y[1000:])


@every_model
@pytest.mark.slow
def test_useless_columns_no_longer_blur_the_kernel(model):
    assert error(model) < 0.015 < 0.1 < error(clone(model).set_params(metric="euclidean"))


@pytest.mark.parametrize(
    "model",
    [
        dxnv.NystromClassifier(60, first_components=60, **LEARNED),
        dxnv.FaLKClassifier(150, **LEARNED),
        dxnv.FaLKClassifier(150, local_model="ridge", **LEARNED),
    ],
    ids=MODELS,
)
@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
@pytest.mark.slow
def test_classes_gain_too_and_their_probabilities_are_calibrated(model, edges):
    y = np.digitize(Y, edges)
    probabilities = clone(model).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    accuracy = np.mean(probabilities.argmax(axis=1) == y[1000:])
    assert 1 - accuracy < 0.5 * error(clone(model).set_params(metric="euclidean"), y=y)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


@every_model
@pytest.mark.slow
def test_units_offsets_constant_columns_and_holes_do_no_harm(model):
    rows = np.column_stack([X * np.logspace(-6, 6, 8) + 1e6, np.ones(2000), np.full(2000, np.nan)])
    rows[:1000:50, 5] = np.nan
    with pytest.warns(UserWarning, match="were imputed"):
        assert error(model, rows, 1e-9 * Y, n_labels=600) < 0.03


@every_model
@pytest.mark.slow
def test_chunks_change_nothing_and_no_pass_is_added(model):
    rows = np.where(np.arange(400)[:, None] == 7, np.nan, X[:400] + 100)
    counted = Counted(X[:400], 100)
    with pytest.warns(UserWarning, match="were imputed"):  # noqa: PT031
        expected = clone(model).fit(rows, Y[:400]).predict(X + 100)
        with small_blocks():
            found = clone(model).fit(cut(rows, [5, 5, 6, 250]), cut(Y[:400], [99]))
            clone(model).fit(counted.lazy, Y[:400])
    assert_allclose(found.predict(X + 100), expected, atol=1e-4)
    assert counted.passes <= 2


@every_model
def test_few_distinct_rows_and_far_queries_give_finite_answers(model):
    rows, y = np.tile(X[:5], (40, 1)), np.tile(Y[:5], 40)
    model = clone(model).fit(rows, y)
    assert_allclose(model.predict(X[:5]), Y[:5], atol=0.15)
    assert np.isfinite(model.predict(np.r_[X, np.full((1, 8), 1e300)], return_std=True)).all()


@every_model
def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    model = clone(model).fit(X[:200], Y[:200])
    dxnv.save(model, tmp_path / "m")
    assert_array_equal(dxnv.load(tmp_path / "m").predict_interval(X), model.predict_interval(X))


def test_without_scale_the_metric_starts_from_the_columns_own_units():
    rows = X * [1e-6, 1e-6, 1, 1, 1, 1, 1, 1]
    unscaled = clone(MODELS["ridge"]).set_params(scale=False)
    assert error(MODELS["ridge"], rows, n_labels=300) < 0.1 < 0.5 < error(unscaled, rows, Y, 300)


def test_nystrom_streams_the_rows_beyond_its_sample_through_the_metric(shrink):
    shrink(nystrom_sample_rows=500, nystrom_tuning_rows=500)
    assert error(MODELS["nystrom"]) < 0.015


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (MODELS["nystrom"], sparse.csr_array(X), "needs dense rows"),
        (dxnv.NystromRegressor(variant="fourier", **LEARNED), X, "needs landmarks"),
        (dxnv.FaLKRegressor(local_model="ridge", epsilon=0.1), X, "epsilon is for SVMs"),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, Y)


def test_landmarks_in_a_learned_space_are_not_passed_off_as_rows():
    assert not hasattr(clone(MODELS["nystrom"]).fit(X[:50], Y[:50]), "components_")
