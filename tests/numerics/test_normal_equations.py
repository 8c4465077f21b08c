import numpy as np
from numpy.testing import assert_allclose

from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.solvers.normal_equations import LabelledProducts
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.targets import ClassCoding


def test_products_over_several_panels_and_batches_give_the_weighted_covariances():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(1500, 2)), rng.integers(0, 700, 1500), rng.random(1500)
    basis = Landmarks(Scaling.identity(2), Kernel("rbf"), X[:600])
    coding = ClassCoding(np.arange(700), np.ones(700))
    products = LabelledProducts(basis, coding, basis.values(X[:9]).mean(axis=0), np.float64)
    summed = products.block(Block(0, X, Labels(np.arange(1500), y, weights)))
    assert summed.nbytes == LabelledProducts.result_bytes(600, 700)
    equations = products.normal_equations(summed)

    columns = np.hstack([basis.values(X), np.where(y[:, None] == np.arange(700), 1, -1)])
    covariance = np.cov(columns, rowvar=False, aweights=weights, ddof=0)
    assert_allclose(equations.gram, covariance[:600, :600], atol=1e-12)
    assert_allclose(equations.cross, covariance[:600, 600:], atol=1e-12)
    assert_allclose(equations.target_mean, np.average(columns, 0, weights)[600:])
