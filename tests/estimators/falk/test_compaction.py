"""Auto keeps compact local models only where they are as accurate as large ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dxnv
from dxnv.estimators.falk import estimator
from dxnv.estimators.falk.compaction import COMPACT_NEIGHBOURS

pytestmark = pytest.mark.slow


def test_a_rough_function_gets_compact_models_and_only_those_are_stored(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (10_000, 2))
    y = np.sign(np.sin(8 * X[:, 0]) * np.sin(8 * X[:, 1])) + 0.3 * rng.normal(size=len(X))
    model = dxnv.AutoRegressor(0, store=tmp_path / "cells").fit(X[:6000], y[:6000])
    assert model.n_neighbors_ == COMPACT_NEIGHBOURS
    assert len(list((tmp_path / "cells").iterdir())) == 1
    dxnv.save(model, tmp_path / "model.zarr")
    assert_allclose(dxnv.load(tmp_path / "model.zarr").predict(X), model.predict(X))

    monkeypatch.setattr(estimator, "COMPACTED_ROWS", ())
    large = dxnv.AutoRegressor(0).fit(X[:6000], y[:6000])
    errors = [1 - one.score(X[6000:], y[6000:]) for one in (model, large)]
    assert errors[0] < 1.02 * errors[1]


def test_a_smooth_function_keeps_its_large_models():
    X = np.random.default_rng(0).normal(size=(5000, 8))
    y = np.sin(X[:, :4].sum(axis=1)) * X[:, 4] + X[:, 5] * X[:, 6] * np.cos(X[:, 7])
    assert dxnv.AutoRegressor(0).fit(X, y).n_neighbors_ > COMPACT_NEIGHBOURS
