import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from dxnv.numerics.survey.histograms import Bins
from dxnv.numerics.survey.outliers import Outliers, marked_entries, without_outliers

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "offset": lambda rng, n: rng.normal(2000, 5, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-20,
    "pixels": lambda rng, n: rng.integers(0, 256, n),
    "binary": lambda rng, n: rng.integers(0, 2, n),
    "rare category": lambda rng, n: np.arange(n) == 0,
    "constant": lambda rng, n: np.full(n, 0.1),
    "rare amounts": lambda rng, n: np.where(np.arange(n) % 200, 0, rng.uniform(1e3, 1e5, n)),
    "rare 1 among rounding": lambda rng, n: (np.arange(n) == 0) + 1e-9 * rng.normal(size=n),
    "log-normal": lambda rng, n: rng.lognormal(3, 2, n),
    "pareto": lambda rng, n: 10 * rng.pareto(1.1, n),
    "with NaN": lambda rng, n: np.where(np.arange(n) % 4, rng.normal(size=n), np.nan),
}


def table(n_rows):
    rng = np.random.default_rng(0)
    return np.column_stack([draw(rng, n_rows) for draw in COLUMNS.values()])


@pytest.mark.parametrize("n_rows", [30, 1000, 50_000])
@pytest.mark.parametrize("wild", [-9999, 1e10, 3.4e38, -3.4e38, 8.2e162, -1.79e308])
def test_wild_rows_are_blanked_in_every_kind_of_column_and_nothing_else_is(n_rows, wild):
    X = table(n_rows)
    assert not Outliers.of(Bins.of(X))
    expected = X.copy()
    X[5::100] = wild
    expected[5::100] = np.nan
    assert_array_equal(without_outliers(X), expected)
    assert X[5, 0] == wild


def test_wild_values_of_many_sizes_and_both_signs_are_all_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 1))
    X[:100, 0] = rng.choice([-1, 1], 100) * 10 ** rng.uniform(4, 300, 100)
    (wild,) = Outliers.of(Bins.of(X)).columns
    assert (wild.count, wild.low, wild.high) == (100, X[100:].min(), X[100:].max())


@pytest.mark.parametrize(
    ("value", "count", "is_wild"),
    [(1000, 1, True), (1000, 150, False), (1e6, 150, True), (1e6, 300, False), (-9999, 900, True)],
)
def test_the_more_values_lie_beyond_a_gap_the_wider_it_must_be(value, count, is_wild):
    X = np.random.default_rng(0).normal(size=(10_000, 1))
    X[:count] = value
    assert len(Outliers.of(Bins.of(X))) == (count if is_wild else 0)


@pytest.mark.parametrize("sigma", [1, 2, 3])
def test_log_normal_tails_are_not_wild(sigma):
    X = np.random.default_rng(0).lognormal(5, sigma, (1000, 200))
    assert not Outliers.of(Bins.of(X))


def test_sparse_rows_show_their_marks_but_not_their_large_columns():
    X = np.ones((100, 3))
    X[0, 0] = 50_000
    X[7, 2] = 1e10
    X = sparse.csr_array(X)
    assert X.data[marked_entries(X)].tolist() == [1e10]
    assert not marked_entries(X[:0]).size


def test_no_public_table_has_a_wild_value(public_data, public_table):
    for path in sorted(public_data.glob("tabular/*.parquet")):
        X = public_table(path.stem).select_dtypes("number").to_numpy(float)
        assert not Outliers.of(Bins.of(X)), path.stem
