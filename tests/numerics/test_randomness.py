import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from dxnv.numerics.randomness import fingerprints, row_keys, signed_buckets, stratified_rows


def test_row_keys_are_the_published_splitmix64_stream():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert row_keys(np.arange(3), 0).tolist() == [(word >> 11) / 2**53 for word in published]


def test_row_keys_are_uniform():
    assert stats.kstest(row_keys(10**12 + np.arange(10_000), 7), "uniform").pvalue > 0.01


def test_each_run_of_rows_takes_every_bucket_once():
    buckets, signs = signed_buckets(64, 320, 32, 0)
    assert_array_equal(np.sort(buckets.reshape(10, 32)), np.tile(np.arange(32), (10, 1)))
    assert set(signs) == {-1, 1}


@given(st.integers(1, 500), st.integers(0, 600), st.floats(0, 1))
def test_spread_rows_are_as_many_as_asked_wherever_the_cut(n_rows, n_chosen, share):
    cut = int(share * n_rows)
    whole = stratified_rows(0, n_rows, n_rows, n_chosen, 0)
    halves = [stratified_rows(*span, n_rows, n_chosen, 0) for span in ((0, cut), (cut, n_rows))]
    assert len(set(whole)) == len(whole) == min(n_chosen, n_rows)
    assert_array_equal(np.concatenate(halves), whole)


def test_fingerprints_follow_the_values_and_not_their_form():
    X = np.array([[0.1, 0, 2], [0, 0.1, 2], [2, 0, 0.1], [0, 0, 0]])
    assert len(set(fingerprints(X))) == 4
    assert_array_equal(fingerprints(sparse.csr_array(X.astype(np.float32))), fingerprints(X))
