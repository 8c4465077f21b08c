"""Auto's stack on degenerate rows and labels, and on any chunks."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dxnv

RNG = np.random.default_rng(0)
X = RNG.normal(size=(260, 3))
Y = X[:, 0] + 0.1 * RNG.normal(size=260)
N_LABELS = 60

ROWS = {
    "constant columns": np.c_[X, np.ones(260), np.zeros(260)],
    "an empty column": np.c_[X, np.full(260, np.nan)],
    "copied columns": np.tile(X, 40),
    "huge": X * 1e30,
    "tiny": X * 1e-30,
    "far from 0": X + 1e9,
    "whole numbers": (10 * X).astype(np.int16),
    "wide and sparse": sparse.hstack([X, sparse.csr_array((260, 10**6))], format="csr"),
}


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.filterwarnings("ignore:.*imputed")
def test_odd_columns_do_no_harm(rows):
    for cls, y in (dxnv.AutoRegressor, Y), (dxnv.AutoClassifier, Y > 0):
        model = cls(0).fit(rows[:N_LABELS], y[:N_LABELS])
        assert model.score(rows[N_LABELS:], y[N_LABELS:]) > 0.88


@pytest.mark.parametrize("rows", [np.ones((40, 2)), sparse.csr_array((40, 300))])
def test_rows_that_are_all_alike_give_the_mean_and_the_shares(rows):
    assert_allclose(dxnv.AutoRegressor(0).fit(rows, Y[:40]).predict(rows), Y[:40].mean(), atol=0.1)
    found = dxnv.AutoClassifier(0).fit(rows, np.arange(40) < 10).predict_proba(rows)
    assert_allclose(found[:, 1], 0.25, atol=0.08)


def test_a_constant_target_beside_a_varying_one_stays_constant():
    model = dxnv.AutoRegressor(0).fit(X[:N_LABELS], np.c_[1e9 * Y, np.full(260, 7)][:N_LABELS])
    varying, constant = model.predict(X).T
    assert_allclose(constant, 7)
    assert np.corrcoef(varying, X[:, 0])[0, 1] > 0.99
    assert_allclose(dxnv.AutoRegressor(0).fit(X[:40], np.full(40, 3.0)).predict(X), 3)


@pytest.mark.parametrize("weight", [1e-20, 1e20])
def test_the_weights_unit_does_not_matter(weight):
    weights, y = np.linspace(0.5, 2, N_LABELS), np.digitize(Y, [0, 1.8])[:N_LABELS]
    plain, scaled = (
        dxnv.AutoClassifier(0).fit(X[:N_LABELS], y, one).predict_proba(X)
        for one in (weights, weight * weights)
    )
    assert_allclose(scaled, plain, atol=0.01)


@pytest.mark.parametrize("is_regression", [True, False])
def test_chunks_do_not_change_the_stack(is_regression):
    cls, y = (dxnv.AutoRegressor, Y) if is_regression else (dxnv.AutoClassifier, Y > 0.5)
    y = np.where(np.arange(260) % 3, np.nan, y)
    whole, chunked = (cls(0).fit(rows, y) for rows in (X, da.from_array(X, (37, 3))))
    output = "predict" if is_regression else "predict_proba"
    assert_allclose(getattr(chunked, output)(X), getattr(whole, output)(X), atol=1e-5)
