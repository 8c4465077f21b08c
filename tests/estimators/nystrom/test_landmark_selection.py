import numpy as np
from numpy.testing import assert_allclose

from dxnv.estimators.nystrom.margins import MarginPass
from dxnv.inference.predictors import Expansion
from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.solvers.ridge import descend
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.targets import RealCoding


def test_rows_are_sampled_in_proportion_to_their_weighted_squared_residual():
    X, y, weights = np.arange(4.0)[:, None], np.array([1.0, -2, 0, 1]), np.array([1.0, 1, 1, 5])
    basis = Landmarks(Scaling.identity(1), Kernel("rbf"), X[:1])
    zero = Expansion(basis, np.zeros((1, 1)), np.zeros(1), needs_float64=False)
    block, coding = (
        Block(0, X, Labels(np.arange(4), y, weights)),
        RealCoding(np.zeros(1), np.ones(1)),
    )
    rankers = (
        MarginPass(("margin-sampled",), 1, zero, coding, float, seed) for seed in range(1000)
    )
    drawn = [int(ranker.block(block)["margin-sampled"].points[0, 0]) for ranker in rankers]
    assert_allclose(np.bincount(drawn) / 1000, [0.1, 0.4, 0, 0.5], atol=0.04)


def test_descent_finds_a_minimum_on_either_side_and_stays_within_reach():
    def walk(lowest):
        return descend(lambda x: 1 + (x - lowest) ** 2, start=0, step=1, max_steps=5, halvings=1)

    assert [walk(lowest) for lowest in (-3.4, 0, 2.6, 40)] == [-3.5, 0, 2.5, 5.5]
