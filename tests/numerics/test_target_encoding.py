"""Target encoding, and screening for relevant columns and gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dxnv.numerics.solvers.target_encoding import Encoder, Inputs, find_encoders
from dxnv.numerics.survey.relevance import informative_gaps, ranked_columns
from dxnv.numerics.targets import Targets


def targets_of(y):
    return Targets(y.reshape(len(y), -1), np.ones(len(y)))


def test_a_rows_effect_is_the_shrunk_mean_of_its_code_in_the_other_folds():
    rng = np.random.default_rng(0)
    codes, y = rng.choice([1, 5, 70, np.nan, *range(100, 130)], 200), rng.normal(size=200)
    folds = np.array_split(np.arange(200), 4)
    encoding, own = Encoder(0, 0, prior_weight=3).fit(codes, targets_of(y), folds)

    def expected(known, wanted):
        groups = pd.Series(y[known] - y.mean()).groupby(np.nan_to_num(codes[known]))
        return (groups.sum() / (groups.size() + 3)).reindex(np.nan_to_num(wanted), fill_value=0)

    for rows in folds:
        assert_allclose(own[rows], expected(np.delete(np.arange(200), rows), codes[rows]))
    new = np.array([5, 6, np.nan, 1e9])
    assert_allclose(encoding(new), expected(np.arange(200), new))


def test_only_whole_numbers_whose_neighbours_are_unalike_are_encoded():
    rng = np.random.default_rng(0)
    code, age, noise = rng.integers(200, size=(3, 2000))
    y = rng.normal(size=200)[code] + age / 50 + rng.normal(size=2000)
    X = np.c_[age, noise, code, code + 0.5, np.arange(2000), np.where(code, code, 1e4 + 0.1)]
    assert sorted(one.column for one in find_encoders(X, targets_of(y))) == [2, 5]


def test_inputs_are_the_same_from_sparse_rows():
    X = sparse.random_array((50, 40), density=0.3, format="csr", rng=0)
    inputs = Inputs(np.array([0, 7, 39]))
    assert_array_equal(inputs(X), X.toarray()[:, [0, 7, 39]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_screening_finds_a_trend_a_curve_and_a_rare_flag_and_drops_constants(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 500))
    X[:, 3], X[:, 4], X[:, 400] = 7, 0, rng.random(1000) < 0.03
    y = X[:, 10] + X[:, 200] ** 2 + 5 * X[:, 400] + rng.normal(size=1000)
    ranked, n_relevant = ranked_columns(form(X), targets_of(y), 1000)
    assert (sorted(ranked[:n_relevant]), len(ranked)) == ([10, 200, 400], 498)


def test_only_gaps_that_tell_of_the_labels_are_flagged_and_a_pattern_only_once():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 30)) < 0.2, np.nan, 1.0)
    X[:, 9] = X[:, 4]
    targets = targets_of(np.isnan(X[:, 4]) + rng.normal(size=500))
    assert informative_gaps(X, targets, n_independent=500).tolist() == [4]
    assert informative_gaps(X, targets, n_independent=10).tolist() == []
