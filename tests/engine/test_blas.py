from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from dxnv import XNVRegressor
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.rows import Rows
from tests.support.sources import cut, small_blocks

X = np.random.default_rng(0).random((60, 2))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


# Taken on collection, before any test could have left a limit behind.
UNLIMITED = blas_threads()
pytestmark = pytest.mark.skipif(max(UNLIMITED, default=1) == 1, reason="BLAS has one thread")


def test_tasks_have_one_blas_thread_after_a_fit_too():
    XNVRegressor(5).fit(X, X[:, 0])
    with small_blocks():
        assert list(Rows.of(cut(X, [2, 4])).stream(lambda _: blas_threads(), "")) == [{1}] * 3


def test_the_last_thread_to_leave_restores_the_limit_that_another_set():
    first = one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with one_blas_thread():
            other.submit(first.__exit__, None, None, None).result()
            assert blas_threads() == {1}
        assert blas_threads() == UNLIMITED


@pytest.mark.parametrize(
    ("y", "outcome"),
    [
        (np.arange(60.0), nullcontext()),
        (np.full(60, np.nan), pytest.raises(ValueError, match="label")),
    ],
    ids=["works", "fails"],
)
def test_limits_are_restored_after_a_fit(y, outcome):
    with small_blocks(), outcome:
        XNVRegressor(5).fit(cut(X, [20, 40]), y).predict(cut(X, [20, 40])).compute()
    assert blas_threads() == UNLIMITED
