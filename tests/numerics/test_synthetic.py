import numpy as np
import pytest

from dxnv import XNVClassifier, XNVRegressor
from dxnv.numerics.synthetic import PROBLEMS


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_two_seeds_draw_from_one_learnable_problem(problem):
    train, test = (
        problem.draw(1000, problem.default_columns, 0.01, np.random.default_rng(seed))
        for seed in (0, 1)
    )
    assert (train.shape, train.dtype) == ((1000, problem.default_columns + 1), np.float32)
    model = (XNVClassifier if problem.classes else XNVRegressor)(60, "matern", random_state=0)
    assert model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1]) > 0.7
