import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dxnv.numerics.survey.scaling import ColumnStats


@given(st.lists(st.integers(0, 100), max_size=5), st.sampled_from([0, 1e9]))
def test_merged_blocks_give_the_mean_and_deviation_of_the_values_present(cuts, offset):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((100, 3)) < 0.3, np.nan, rng.normal(offset, 1, (100, 3)))
    stats = ColumnStats.merge([ColumnStats.of(block) for block in np.split(X, sorted(cuts))])
    scaling = stats.scaling(centre=True, scale=True)
    assert_allclose(scaling.mean - offset, np.nanmean(X - offset, axis=0), atol=1e-6)
    assert_allclose(scaling.scale, np.nanstd(X - offset, axis=0), rtol=1e-6)


def test_constant_and_empty_columns_scale_to_zero():
    X = np.tile([0.1, np.nan], (7, 1))
    assert_array_equal(ColumnStats.of(X).scaling(centre=True, scale=True).apply(X), 0)


def test_values_too_large_to_square_are_refused_by_column():
    stats = ColumnStats.of(np.array([[0, 1], [1, -1.7e308]]))
    with pytest.raises(ValueError, match=r"too large to square, in column 1 \(counting from 0\)"):
        stats.check_squares("X", names=None)
    with pytest.raises(ValueError, match="too large to square, in column 'b'"):
        stats.check_squares("X", names=["a", "b"])


def test_only_a_column_that_is_clipped_takes_its_statistics_from_the_sample():
    X = np.array([[1, 1e300], [2, 2], [6, 3]])
    stats = ColumnStats.of(X).clipped(np.zeros(2), np.full(2, 10.0), sample=X[:2])
    scaling = stats.scaling(centre=True, scale=True)
    assert_allclose([scaling.mean, scaling.scale], [[3, 6], [X[:, 0].std(), 4]])


def test_a_column_is_binary_despite_nan():
    X = np.array([[0, 0, 0, 1], [1, 1, 0.5, 1.5], [1, np.nan, 1, 1]])
    assert ColumnStats.of(X).are_binary().tolist() == [True, True, False, False]
