"""Additive models, and the penalised solver that fits them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from dxnv.inference.probabilities import per_class
from dxnv.numerics.solvers.additive import Hats
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.penalised import Fold, Validated, outputs_of, path
from dxnv.numerics.targets import ClassCoding, Targets

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
WEIGHTS = RNG.uniform(0.5, 2, 600)


class Linear:
    def design(self, X):
        return X

    def norm(self):
        return np.eye(4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_interpolates_between_its_knots_and_equals_its_design(dtype):
    rows = np.c_[X[:, :2], X[:, 2] > 0, np.ones(600), np.where(X[:, 3] > 1, X[:, 3], 0)]
    hats = Hats.for_rows(rows)
    solution = RNG.normal(size=(hats.sizes.sum() + 1, 3))
    model, queries = hats.model(solution), (1.5 * rows).astype(dtype)
    queries[::7, 1] = np.nan
    expected = solution[-1] + sum(
        np.transpose([np.interp(np.nan_to_num(x, nan=mean), knots, one) for one in values.T])
        for x, mean, knots, values in zip(
            queries.T.astype(float), model.mean, model.knots, model.values, strict=True
        )
    )
    assert hats.sizes[2:4].tolist() == [1, 0]
    assert_allclose(model(queries), expected, atol=1e-9)
    assert_allclose(outputs_of(hats.design(queries), solution), expected, atol=1e-9)


def test_the_penalty_is_that_of_a_random_walk_plus_a_trend():
    steps = np.arange(1, 5) / 4
    covariance = np.minimum.outer(steps, steps) + 4 * np.outer(steps, steps)
    hats = Hats.at([[0, 1, 3, 4, 9]], mean=np.zeros(1))
    assert_allclose(hats.norm(), np.linalg.inv(covariance), atol=1e-9)


def test_the_squared_loss_gives_ridge_regression():
    y = X @ RNG.normal(size=(4, 2)) + 3
    (solution,) = path(Linear(), Examples(X, Targets(y, WEIGHTS)), [50.0], is_logistic=False)
    assert_allclose(outputs_of(X, solution), Ridge(50).fit(X, y, WEIGHTS).predict(X), atol=1e-7)


@pytest.mark.parametrize(("n_classes", "C"), [(2, 4 / 5), (4, 1 / 5)])
def test_the_logistic_loss_gives_logistic_regression(n_classes, C):
    y = (X[:, :n_classes] + np.random.default_rng(1).gumbel(size=(600, n_classes))).argmax(axis=1)
    targets = ClassCoding(np.arange(n_classes), np.ones(n_classes)).encode(y, WEIGHTS)
    *_, solution = path(Linear(), Examples(X, targets), [20.0, 5.0, 5.0], is_logistic=True)
    expected = LogisticRegression(C=C, tol=1e-8).fit(X, y, WEIGHTS).predict_proba(X)
    assert_allclose(softmax(per_class(outputs_of(X, solution)), axis=1), expected, atol=0.01)


def test_the_path_ends_at_the_penalty_of_least_held_out_error():
    y = 0.3 * X[:, :1] + np.random.default_rng(1).normal(size=(600, 1))
    examples = Examples(X, Targets(y, np.ones(600)))
    fold = Fold(examples.take(slice(30)), examples.take(slice(30, None)))
    errors = {
        alpha: ((Ridge(alpha).fit(X[:30], y[:30, 0]).predict(X[30:]) - y[30:, 0]) ** 2).sum() / 2
        for alpha in 1024 / 4.0 ** np.arange(8)
    }
    best = Validated.of([Linear()], [fold], highest=1024, is_logistic=False)
    assert best.penalty == min(errors, key=errors.get)
    assert best.loss == pytest.approx(errors[best.penalty])
