import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from dxnv.numerics.survey.extremes import Extremes, tame_range

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "offset": lambda rng, n: rng.normal(2000, 5, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-20,
    "pixels": lambda rng, n: rng.integers(0, 256, n),
    "binary": lambda rng, n: rng.integers(0, 2, n),
    "rare category": lambda rng, n: np.arange(n) == n - 1,
    "constant": lambda rng, n: np.full(n, 0.1),
    "rare amounts": lambda rng, n: np.where(np.arange(n) % 20, 0, rng.uniform(5e4, 1e5, n)),
    "log-normal": lambda rng, n: rng.lognormal(10, 1, n),
    "two sites": lambda rng, n: rng.normal(size=n) + 100 * (np.arange(n) % 3 == 0),
    "with NaN": lambda rng, n: np.where(np.arange(n) % 4, rng.normal(size=n), np.nan),
}


def table(n_rows, dtype="f8"):
    rng = np.random.default_rng(0)
    return np.column_stack([draw(rng, n_rows) for draw in COLUMNS.values()]).astype(dtype)


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_ordinary_rows_are_not_even_copied(n_rows):
    X = table(n_rows)
    assert Extremes.of(X)(X) is X


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.9])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mark", [-999, -999.9, -9999, -32768, -3.4028235e38, -3.4e38, 9.96921e36])
def test_a_mark_is_missing_at_any_share_of_any_column(mark, dtype, share):
    X = table(1000, dtype)
    is_marked = np.random.default_rng(1).random(X.shape) < share
    extremes = Extremes.of(np.where(is_marked, mark, X))
    is_marked[0] = True
    marked = np.where(is_marked, mark, X)
    assert_array_equal(np.isnan(extremes(marked)), is_marked | np.isnan(X))
    assert not np.isnan(marked[0]).any()


def test_a_true_value_that_equals_a_mark_is_kept():
    X = np.random.default_rng(0).integers(-2000, 2000, (500, 1)).astype(float)
    X[:3] = -999
    assert_array_equal(Extremes.of(X)(np.array([[-999.0], [-99999]])), [[-999], [np.nan]])


@pytest.mark.parametrize("n_wild", [0, 1, 50, 300])
def test_far_values_keep_their_order_and_come_near_the_rest(n_wild):
    X = table(1000)
    wild = X.copy()
    wild[:n_wild] = 1e30
    far = 10.0 ** np.array([7, 8, 12, 30, 200, 308])
    values = np.repeat(np.r_[-far[::-1], far][:, None], X.shape[1], axis=1)
    mapped = Extremes.of(wild)(np.r_[values, X[n_wild:-1]])
    assert_array_equal(mapped[len(values) :], X[n_wild:-1])
    assert (np.diff(mapped[: len(values)], axis=0) > 0).all()
    spans = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
    assert (np.ptp(mapped[: len(values)], axis=0) < 25 * np.where(spans > 0, spans, 1)).all()


def test_infinity_is_left_for_the_caller_to_refuse():
    X = np.array([[np.inf], [-np.inf]])
    assert_array_equal(Extremes.of(table(100)[:, :1])(X), X)


def test_sparse_rows_lose_their_marks_and_keep_their_zeros():
    X = np.random.default_rng(0).poisson(1, (300, 4)).astype(float)
    X[::3, 1], X[1, 2] = -9999, 1e30
    extremes = Extremes.of(sparse.csr_array(X))
    mapped = extremes(sparse.csr_array(X)).toarray()
    assert_array_equal(mapped, extremes(X))
    assert 5 < mapped[1, 2] < 100
    X[::3, 1], X[1, 2] = np.nan, mapped[1, 2]
    assert_array_equal(mapped, X)


@pytest.mark.parametrize(
    ("far", "is_wild"),
    [([500], True), ([-1e30, 1e6], True), ([20], False), ([500] * 3, False), ([1e6] * 20, False)],
)
def test_only_a_few_labels_far_beyond_the_rest_are_wild(far, is_wild):
    usual = np.random.default_rng(0).normal(size=200)
    y = np.r_[usual, far]
    kept = usual if is_wild else y
    assert tame_range(y).tolist() == [kept.min(), kept.max()]


def test_the_few_amounts_among_labels_of_zero_are_not_wild():
    assert tame_range(np.r_[np.zeros(200), 5, 8000]).tolist() == [0, 8000]


@pytest.mark.parametrize("width", [1, 3, 64])
def test_a_single_extreme_value_is_found_in_any_place(width):
    centres = 1000.0 * np.arange(width)
    X = centres + np.random.default_rng(0).uniform(-1, 1, (70, width))
    extremes = Extremes.of(X)
    assert extremes(X) is X
    for place in np.ndindex(X.shape):
        changed = X.copy()
        changed[place] += 500 if sum(place) % 2 else -500
        assert_array_equal(np.argwhere(extremes(changed) != changed), [place])
