"""Learning a metric: the descent's gradient, and what the learned map does to the columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from dxnv.engine.blas import one_blas_thread
from dxnv.numerics.solvers import metric_learning
from dxnv.numerics.solvers.metric_descent import (
    LocalKernel,
    Metric,
    MetricDescent,
    Patch,
    _Variables,
)
from dxnv.numerics.solvers.metric_learning import ColumnForms, learn_kernel, learn_metric
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.targets import Targets

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 6))


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with one_blas_thread():
        yield


def split(y):
    examples = Examples(X, Targets((y / y.std())[:, None], np.ones(len(y))))
    return examples.take(slice(800)), examples.take(slice(800, None))


def test_a_patchs_errors_are_those_of_refitting_without_each_row():
    points, y, weights = X[:30], np.sin(X[:30, :2]), np.linspace(0.5, 2, 30)
    r = np.sqrt(0.7 / points.var(axis=0).sum()) * cdist(points, points)
    gram = (1 + 0.4 * r) * np.exp(-r)
    errors = Patch.solved(points, weights, LocalKernel(0.7, 0.4, 0.1)).errors(y)
    y = y - y.mean(axis=0)
    for row in range(30):
        rest = np.arange(30) != row
        duals = np.linalg.solve(gram[rest][:, rest] + np.diag(0.1 / weights[rest]), y[rest])
        assert_allclose(errors[row], y[row] - gram[row, rest] @ duals)


def test_the_gradient_is_that_of_finite_differences():
    rng = np.random.default_rng(1)
    values = X[:40, :3]
    descent = MetricDescent(
        values,
        np.tanh(values),
        Targets(np.sin(values[:, :2]), rng.uniform(0.5, 2, 40)),
        start=Metric(np.full(3, 0.5), rng.uniform(1, 2, 3), rng.normal(size=(3, 3))),
    )
    variables = _Variables(*(0.5 * rng.normal(size=shape) for shape in (3, 3, 3, (3, 3))))
    loss, gradient = descent.gradient(variables, np.arange(40), knee=0.1)
    for part, derivatives in zip(variables, gradient, strict=True):
        for at in np.ndindex(part.shape):
            part[at] += 1e-6
            moved, _ = descent.gradient(variables, np.arange(40), knee=0.1)
            part[at] -= 1e-6
            assert (moved - loss) / 1e-6 == pytest.approx(derivatives[at], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("direction", [[1, 0, 0, 0, 0, 0], [0.5, -0.5, 0.5, 0.5, 0, 0]])
def test_the_metric_stretches_the_one_direction_that_matters(direction, local):
    examples = split(np.sin(2 * X @ direction))
    warp = learn_metric(*examples, X.mean(axis=0), scale=True, local=local).warp
    variances, components = np.linalg.eigh(np.cov(warp(X).T))
    assert variances.mean() == pytest.approx(1, abs=0.1)
    assert variances[-1] > 0.95 * variances.sum()
    assert abs(np.corrcoef(warp(X) @ components[:, -1], X @ direction)[0, 1]) > 0.99


def test_validation_chooses_the_candidate_that_suits_the_labels():
    def mixing(y):
        forms = ColumnForms.of(X, X.mean(axis=0), scale=True)
        return metric_learning._best_candidate(forms, *split(y)).mixing

    assert_allclose(mixing(np.random.default_rng(1).normal(size=1000)), np.eye(6))
    along_axes = mixing(np.sin(2 * X[:, 0]) * X[:, 1]).diagonal()
    assert along_axes[:2].min() > 1.5 * along_axes[2:].max()
    assert (mixing(np.sin(X.sum(axis=1))) > 0.05).all()


def test_wide_rows_get_a_diagonal_metric(shrink):
    shrink(mixed_columns=5)
    warp = learn_metric(*split(np.sin(2 * X[:, 3])), X.mean(axis=0), scale=True, local=True).warp
    assert warp.mixing is None
    assert warp(X).var(axis=0)[3] > 5.5


@pytest.mark.slow
def test_the_kernel_follows_the_labels_noise_and_smoothness():
    points, weights = X[:, :2].astype(np.float32), np.ones(1000)
    smooth = np.sin(points[:, :1])
    clean = learn_kernel(points, Targets(smooth, weights))
    noisy = learn_kernel(points, Targets(smooth + 0.5 * X[:, 5:], weights))
    assert clean.smoothness > 0.9
    assert noisy.noise > 100 * clean.noise
