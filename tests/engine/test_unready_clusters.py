"""The steps of a fit that come before its first pass, on clusters that cannot run them yet."""

import dask.array as da
import numpy as np
import pytest

from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from tests.support.clusters import pause, threaded_cluster

pytestmark = pytest.mark.slow

X = da.from_array(np.arange(20.0).reshape(10, 2), chunks=(5, 2))


def test_counting_rows_does_not_wait_for_ever_on_paused_workers(shrink):
    shrink(look_seconds=0.05, held_seconds=0.3)
    with threaded_cluster(1) as client:
        assert len(Rows.of(X[X[:, 0] > 3])) == 8
        client.run(pause)
        with pytest.raises(OSError, match="Every worker is paused"):
            Rows.of(X[X[:, 0] > 5])


def test_memory_is_checked_on_a_cluster_that_starts_with_no_workers():
    with threaded_cluster(0, memory_limit="4GB") as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        with pytest.raises(ValueError, match="on each worker"):
            Rows.of(X).check_memory(MemoryEstimate(working=10**10))
