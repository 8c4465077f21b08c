"""Screening a block finds the wild values that histograms of all its columns would."""

import numpy as np
import pytest

from dxnv.numerics.survey.histograms import Bins
from dxnv.numerics.survey.outliers import Outliers
from dxnv.numerics.survey.screening import Screening, _suspect_columns


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_quick_test_of_a_column_hides_no_wild_value(dtype):
    n_found = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n_rows = rng.choice([5, 60, 3000])
        draws = rng.normal, rng.random, rng.lognormal, rng.exponential, rng.standard_cauchy
        X = np.column_stack([draw(size=n_rows) for draw in draws]) * 10.0 ** rng.integers(4, size=5)
        X = np.c_[X, rng.random(n_rows) < 0.05, np.full(n_rows, 2000)].astype(dtype)
        X[rng.random(X.shape) < rng.choice([0, 0.1, 0.9])] = np.nan
        cells = rng.integers(n_rows, size=3), rng.integers(7, size=3)
        X[cells] = rng.choice([-999, -9999, -32768, 1e5, 1e10, -3e38], size=3)
        expected = Outliers.of(Bins.of(X))
        assert Screening.of(X) == Screening(np.isnan(X).sum(), expected)
        n_found += len(expected)
    assert n_found > 60


def test_large_ordinary_values_are_spared_the_histogram():
    X = np.random.default_rng(0).normal(3000, 1000, size=(5000, 4))
    X[7, 2] = 1e7
    assert _suspect_columns(X).tolist() == [2]
