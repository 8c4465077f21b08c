"""The fused loop, against the kernels' formulas."""

import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dxnv.inference.predictors import Expansion
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import QuantileMap, Warp, WarpedLandmarks
from dxnv.numerics.survey.scaling import Scaling
from tests.support import oracles

KERNELS = [
    Kernel("rbf", 0.1),
    Kernel("laplacian", 0.2),
    *(Kernel("matern", 0.1, nu=nu) for nu in (0.5, 1.5, 2.5)),
]
TOLERANCES = {np.float32: 1e-4, np.float64: 1e-11}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: f"{kernel.name}-{kernel.nu}")
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_sums_match_the_formula_at_any_shape(kernel, dtype):
    rng = np.random.default_rng(0)
    parameters = asdict(kernel)
    name = parameters.pop("name")
    for shape in (1, 1, 1, 1), (33, 2, 3, 2), (70, 5, 128, 4), (64, 8, 261, 7), (17, 35, 40, 1):
        n_rows, n_columns, n_landmarks, n_outputs = shape
        scaling = Scaling(*rng.uniform(1, 2, size=(3, n_columns)))
        X = rng.normal(size=(n_rows, n_columns)).astype(dtype)
        X[::3, 0] = np.nan
        points = rng.normal(size=(n_landmarks, n_columns))
        weights = rng.normal(size=(n_landmarks, n_outputs))
        rows = (np.where(np.isnan(X), scaling.mean, X) - scaling.centre) / scaling.scale
        expected = oracles.kernel_matrix(name, rows, points, **parameters) @ weights

        fused = Landmarks(scaling, kernel, points).fused(weights, dtype)
        tolerance = TOLERANCES[dtype]
        assert_allclose(fused(X), expected, atol=tolerance)
        norms = (expected**2).sum(axis=1, keepdims=True)
        assert_allclose(fused(X, squared=True), norms, rtol=10 * tolerance, atol=tolerance)
        assert fused(X[:0]).shape == (0, n_outputs)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("n_dimensions", [None, 2, 7])
def test_a_warp_inside_the_loop_is_the_warp(n_dimensions, dtype):
    rng = np.random.default_rng(1)
    X = np.c_[rng.lognormal(size=(300, 4)), rng.integers(3, size=(300, 2)), np.ones(300)]
    mixing = rng.normal(size=(7, n_dimensions)) / 3 if n_dimensions else None
    warp = Warp(X.mean(axis=0), rng.random(7), QuantileMap.of(X), mixing)
    points, weights = warp(X[:20]), rng.normal(size=(20, 2))
    X[:3, 0] = np.nan, 1e30, -1e30
    X = X.astype(dtype)
    basis = WarpedLandmarks(Scaling.identity(points.shape[1]), Kernel("rbf", 0.1), points, warp)
    expected = oracles.kernel_matrix("rbf", warp(X), points, gamma=0.1) @ weights
    assert_allclose(basis.fused(weights, dtype)(X), expected, atol=TOLERANCES[dtype])


def test_a_large_offset_and_large_units_cost_float32_no_precision():
    rng = np.random.default_rng(2)
    unit_rows, unit_points = rng.normal(size=(2, 50, 3))
    weights = rng.normal(size=(50, 1))
    expected = oracles.kernel_matrix("rbf", unit_rows, unit_points, gamma=0.3) @ weights
    scaling = Scaling(np.zeros(3), centre=np.full(3, 1e22), scale=np.ones(3))
    basis = Landmarks(scaling, Kernel("rbf", 0.3e-26), 1e13 * unit_points)
    assert_allclose(basis.fused(weights, np.float32)(1e22 + 1e13 * unit_rows), expected, atol=1e-4)


def test_float32_rows_are_centred_as_exactly_as_in_float64():
    rng = np.random.default_rng(5)
    X, centre = (1e6 + rng.normal(size=(50, 3))).astype(np.float32), np.full(3, 1e6 + 0.03)
    points, weights = rng.normal(size=(9, 3)), rng.normal(size=(9, 1))
    X[0, 0] = np.nan
    basis = Landmarks(Scaling(centre, centre, np.ones(3)), Kernel("rbf"), points)
    expected = oracles.kernel_matrix("rbf", np.nan_to_num(X - centre), points) @ weights
    assert_allclose(basis.fused(weights, np.float32)(X), expected, atol=1e-5)
    assert_allclose(basis.fused(weights, np.float64)(X), expected, atol=1e-12)


def test_a_rows_result_does_not_depend_on_its_place_in_a_block():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(100, 6)).astype(np.float32)
    basis = Landmarks(Scaling.identity(6), Kernel("matern"), rng.normal(size=(30, 6)))
    fused = basis.fused(rng.normal(size=(30, 2)), np.float32)
    assert_array_equal(np.concatenate([fused(X[:1]), fused(X[1:38]), fused(X[38:])]), fused(X))


def test_other_kernels_and_sparse_rows_take_the_tiles_and_use_changes_no_pickle():
    rng = np.random.default_rng(4)
    X, points, weights = rng.normal(size=(9, 3)), rng.normal(size=(5, 3)), rng.normal(size=(5, 1))
    basis = Landmarks(Scaling.identity(3), Kernel("rbf"), points)
    assert replace(basis, kernel=Kernel("linear")).fused(weights, np.float64) is None
    expansion = Expansion(basis, weights, intercept=np.ones(1), needs_float64=False)
    expected = oracles.kernel_matrix("rbf", X, points) @ weights + 1
    for rows in X, sparse.csr_array(X):
        assert_allclose(expansion(rows, np.float64), expected)
    copy = pickle.loads(pickle.dumps(expansion))
    assert not copy._fused
    assert_allclose(copy(X, np.float64), expected)
