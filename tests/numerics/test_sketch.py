from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dxnv.numerics.solvers.sketch import Sketch

X = np.random.default_rng(0).normal(2, 1, (500, 3))
cuts = st.lists(st.integers(0, len(X)), max_size=6).map(lambda cuts: [0, *sorted(cuts), len(X)])


def add_to_buckets(rows, buckets, signs, out):
    np.add.at(out[:, : rows.shape[1]], buckets, signs[:, None] * rows)


def covariance(sketch, edges):
    """Each block is taken about an origin of its own."""
    parts = [
        sketch.moments(add_to_buckets, X[top:bottom] - top % 3, top, np.full(3, top % 3))
        for top, bottom in pairwise(edges)
    ]
    return sketch.merge([parts[0], sketch.merge(parts[1:])] if parts[1:] else parts).covariance()


@given(cuts)
def test_one_row_in_each_bucket_gives_the_covariance(edges):
    assert_allclose(covariance(Sketch(3, 1, seed=0), edges), np.cov(X.T, bias=True), atol=1e-11)


@given(cuts, st.integers(2, 20))
def test_blocks_do_not_change_the_sketch(edges, rows_per_bucket):
    sketch = Sketch(3, rows_per_bucket, seed=0)
    assert_allclose(covariance(sketch, edges), covariance(sketch, [0, len(X)]), atol=1e-11)


def test_the_sketch_of_sorted_and_periodic_rows_is_near_their_covariance():
    numbers = np.arange(128_000)
    rows = np.column_stack([numbers / 37_000, numbers % 32 / 9, numbers % 2 * 2])
    sketch = Sketch.plan(len(rows), 3, exact=False, seed=0)
    assert sketch.rows_per_bucket > 1
    assert_allclose(sketch.moments(add_to_buckets, rows, 0).covariance(), np.cov(rows.T), atol=0.1)
