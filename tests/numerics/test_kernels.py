from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from dxnv.numerics.kernels.bases import FourierBasis, Landmarks
from dxnv.numerics.kernels.kernel_tiles import PANEL_COLUMNS, TILE_ROWS
from dxnv.numerics.kernels.kernels import KERNELS, Kernel
from dxnv.numerics.survey.scaling import Scaling
from tests.support import oracles

VARIANTS = [
    *(Kernel(name, gamma=0.3) for name in KERNELS),
    *(Kernel("matern", gamma=0.3, nu=nu) for nu in (0.5, 2.5)),
    *(Kernel("polynomial", gamma=0.3, degree=degree, coef0=0.5) for degree in (1, 2, 4)),
]


def rows(count, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 6)) * (rng.random((count, 6)) < 0.7)


@pytest.mark.parametrize("kernel", VARIANTS, ids=lambda k: f"{k.name}-{k.degree}-{k.nu}")
@pytest.mark.parametrize("form", ["float64", "float32", "sparse"])
def test_kernel_matches_its_formula_across_tiles_and_panels(kernel, form):
    X, points = rows(TILE_ROWS + 3, 0), rows(PANEL_COLUMNS + 5, 1)
    X[0] = points[0] = 0
    parameters = asdict(kernel)
    expected = oracles.kernel_matrix(parameters.pop("name"), X, points, **parameters)
    if form == "sparse":
        values = Landmarks(None, kernel, sparse.csr_array(points)).values(sparse.csr_array(X))
    else:
        values = Landmarks(Scaling.identity(6), kernel, points).values(X, np.dtype(form))
    tolerance = 1e-4 if form == "float32" else 1e-10
    assert_allclose(values, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_fourier_features_are_cosines(dtype, tolerance):
    X = rows(300, 0)
    fourier_basis = FourierBasis.draw(Scaling.identity(6), Kernel("rbf"), 40, 6, seed=0)
    expected = np.cos(X @ fourier_basis.frequencies.T + fourier_basis.phases)
    assert_allclose(fourier_basis.values(X, dtype), expected, atol=tolerance)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fitted_dense", [True, False])
def test_combining_and_adding_to_buckets_equal_products_with_the_values(form, fitted_dense):
    X, points, rng = rows(600, 0), rows(20, 1), np.random.default_rng(2)
    basis = Landmarks(Scaling.identity(6), Kernel("rbf"), points)
    if not fitted_dense:
        basis = Landmarks(None, Kernel("rbf"), sparse.csr_array(points))
    values, weights = oracles.kernel_matrix("rbf", X, points), rng.normal(size=(20, 3))
    assert_allclose(basis.combine(form(X), weights, np.float64), values @ weights, atol=1e-12)

    buckets, signs, out = rng.integers(7, size=600), rng.choice([-1.0, 1.0], 600), np.zeros((7, 20))
    basis.add_to_buckets(form(X), buckets, signs, out, np.float64)
    assert_allclose(out, (np.eye(7)[buckets].T * signs) @ values, atol=1e-12)


def test_a_large_offset_does_not_reach_float32_tiles():
    X, points, offset = rows(50, 0), rows(10, 1), np.full(6, 1e9)
    basis = Landmarks(Scaling(offset, offset, np.ones(6)), Kernel("rbf"), points)
    expected = oracles.kernel_matrix("rbf", X, points)
    assert_allclose(basis.values(X + offset, np.float32), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["rbf", "matern", "laplacian"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_far_outlier_has_a_kernel_of_zero(name, dtype):
    basis = Landmarks(Scaling.identity(6), Kernel(name), rows(10, 1))
    assert_allclose(basis.values(np.full((1, 6), 1e300), dtype), 0, atol=1e-12)


@pytest.mark.parametrize("form", [np.float32, np.asfortranarray, sparse.csr_array])
def test_rows_that_are_converted_in_several_parts_keep_their_places(form):
    X, points = rows(20_000, 0).astype(np.float32).astype(float), rows(5, 1)
    basis = Landmarks(Scaling.identity(6), Kernel("rbf"), points)
    expected = oracles.kernel_matrix("rbf", X, points)
    assert_allclose(basis.values(form(X)), expected, atol=1e-12)
    weights = np.arange(5.0)[:, None]
    assert_allclose(basis.combine(form(X), weights, np.float64), expected @ weights, atol=1e-12)


@pytest.mark.parametrize("nu", [0.5, 1.5])
def test_the_mixture_for_counts_is_minmax_and_a_weighted_matern(nu):
    counts = np.random.default_rng(0).poisson(np.geomspace(5, 0.02, 30), (90, 30)).astype(float)
    counts[[3, 70]] = 0
    sample, rows = counts[:20], sparse.csr_array(counts)
    kernel = Kernel.for_counts(rows[:20], nu, minmax_share=0.3).with_gamma_times(0.05)
    shares = (sample > 0).mean(axis=0)
    deviations = np.sqrt(np.maximum(sample.var(axis=0), shares / 4))
    weights = np.sqrt(np.divide(shares, deviations, out=np.zeros(30), where=shares > 0))
    assert 0 in weights
    assert_allclose(kernel.column_weights.toarray()[0], weights)

    # These landmarks lack some columns that have a weight, and have some that have none.
    basis = Landmarks(None, kernel, rows[60:72])
    expected = oracles.kernel_matrix(A=counts, B=counts[60:72], **vars(kernel))
    assert_allclose(basis.values(rows), expected, atol=1e-6)
    assert_allclose(basis.values(counts), expected, atol=1e-6)
    assert_allclose(basis.gram().diagonal(), 1, atol=1e-6)
