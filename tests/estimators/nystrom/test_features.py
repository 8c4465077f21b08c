import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist

from dxnv import FourierFeatures, NystromFeatures
from dxnv.numerics.kernels.kernels import KERNELS
from tests.support import oracles

X = np.random.default_rng(0).normal(2, 3, (120, 3))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dense", [True, False])
def test_nystrom_features_on_all_rows_reproduce_the_kernel(kernel, dense):
    seen = oracles.standardised(X)
    model = NystromFeatures(500, kernel, gamma=0.2, random_state=0)
    features = model.fit_transform(X if dense else sparse.csr_array(seen))
    assert (features.shape, model.n_components) == ((120, 120), 500)
    assert_allclose(
        features @ features.T, oracles.kernel_matrix(kernel, seen, seen, 0.2), atol=1e-4
    )


def test_nystrom_features_project_onto_landmarks_that_are_rows():
    model = NystromFeatures(15, gamma=0.05, scale=False, random_state=0).fit(X)
    features, expected = model.transform(X), oracles.nystrom_features(X, model.components_, 0.05)
    assert np.abs(model.components_[:, None] - X).sum(axis=2).min(axis=1).max() < 1e-12
    assert_allclose(features @ features.T, expected @ expected.T, atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "nu"), [("rbf", 1.5), ("laplacian", 1.5), ("matern", 0.5), ("matern", 2.5)]
)
@pytest.mark.parametrize("dense", [True, False])
def test_fourier_features_approximate_the_kernel(kernel, nu, dense):
    seen = oracles.standardised(X)
    model = FourierFeatures(10_000, kernel, gamma=0.2, nu=nu, random_state=0)
    features = model.fit_transform(X if dense else sparse.csr_array(seen))
    expected = oracles.kernel_matrix(kernel, seen, seen, 0.2, nu=nu)
    assert_allclose(features @ features.T, expected, atol=0.05)


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_the_default_gamma_is_one_over_the_median_distance(kernel, metric):
    expected = 1 / np.median(pdist(oracles.standardised(X), metric))
    assert NystromFeatures(5, kernel).fit(X).gamma_ == pytest.approx(expected)


def test_five_distinct_rows_give_finite_features_of_rank_five():
    rows = np.tile(np.column_stack([X[:5], np.ones(5)]), (40, 1))
    features = NystromFeatures(50, random_state=0).fit_transform(rows)
    assert np.isfinite(features).all()
    assert np.linalg.matrix_rank(features, tol=1e-8) == 5
