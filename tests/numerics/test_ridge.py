import numpy as np
import pytest
from numpy.testing import assert_allclose

from dxnv.numerics.solvers.ridge import NormalEquations, Ridge, minimise
from dxnv.numerics.targets import Targets
from tests.support import oracles


def problem(n_rows, n_features):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(3, 1, (n_rows, n_features)), rng.normal(5, 1, (n_rows, 2))
    return features, targets, rng.uniform(0.2, 3, n_rows), rng.uniform(0.01, 1, n_features)


@pytest.mark.parametrize("shape", [(40, 5), (12, 12), (12, 30)], ids=["tall", "square", "wide"])
def test_fit_and_leave_one_out_error_match_brute_force(shape):
    features, targets, weights, penalties = arguments = problem(*shape)
    fit = Ridge(features, Targets(targets, weights)).solve(penalties)
    coefficients, intercept = oracles.ridge(*arguments)
    held_out = oracles.leave_one_out(*arguments)
    assert_allclose(fit.coefficients, coefficients, atol=1e-9)
    assert_allclose(fit.intercept, intercept)
    assert_allclose(fit.held_out, held_out)
    assert_allclose(fit.loss, np.average((targets - held_out) ** 2, axis=0, weights=weights).mean())


def test_a_sample_with_the_normal_equations_gives_the_fit_to_all_rows():
    features, targets, weights, penalties = arguments = problem(60, 5)
    origin = np.full(5, 2.5)
    design = np.column_stack([features - origin, np.ones(60)])
    products = np.triu(design.T * weights @ np.hstack([design, targets]))
    equations = NormalEquations.from_products(products, origin)
    fit = Ridge(features[:4], Targets(targets[:4], weights[:4]), equations).solve(penalties)
    assert_allclose(fit.coefficients, oracles.ridge(*arguments)[0])
    assert_allclose(fit.held_out, oracles.leave_one_out(*arguments)[:4])


def test_a_singular_problem_has_no_fit_and_an_infinite_loss():
    ridge = Ridge(np.ones((8, 2)), Targets(np.arange(8.0)[:, None], np.ones(8)))
    assert ridge.solve(0.0) is None
    assert ridge.loss(0.0) == np.inf


def test_minimise_refines_between_grid_points():
    assert minimise(lambda x: 1 + (x - 2.75) ** 2, range(0, 9, 2), halvings=3) == 2.75


def test_minimise_keeps_the_first_of_equal_points():
    assert minimise(lambda x: 1 + 1e-9 * x, range(8, -1, -2), halvings=2) == 8


@pytest.mark.parametrize("shape", [(40, 5), (12, 30)], ids=["tall", "wide"])
def test_leaving_a_group_out_matches_brute_force(shape):
    features, targets, weights, penalties = problem(*shape)
    groups = np.random.default_rng(0).integers(6, size=len(weights))
    fit = Ridge(features, Targets(targets, weights, groups)).solve(penalties)
    expected, squares = np.empty_like(targets), []
    for code in np.unique(groups):
        out, kept = groups == code, groups != code
        # The penalty is against the mean error of all the rows.
        scaled = penalties * weights.sum() / weights[kept].sum()
        slopes, intercept = oracles.ridge(features[kept], targets[kept], weights[kept], scaled)
        expected[out] = features[out] @ slopes + intercept
        errors = ((targets[out] - expected[out]) ** 2).mean(axis=1)
        squares.append([np.mean(weights[out] * errors), weights[out].mean()])
    assert_allclose(fit.held_out, expected, rtol=1e-6)
    assert_allclose(fit.loss, np.divide(*np.sum(squares, axis=0)), rtol=1e-6)
