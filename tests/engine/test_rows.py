import os

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dxnv.engine import arrays
from dxnv.engine.labels import LabelFormat
from dxnv.engine.rows import Rows
from dxnv.numerics.matrices import as_dense
from tests.support.sources import cut, small_blocks

X = np.arange(100.0).reshape(50, 2)
cuts = st.lists(st.integers(0, 50), max_size=4)


def blocks_of(rows):
    return list(rows.stream(lambda block: block, "Reading"))


@given(cuts, st.none() | cuts, st.none() | cuts, cuts)
def test_labels_and_weights_stay_with_their_rows(X_cuts, y_cuts, weight_cuts, other_cuts):
    y, weights = np.where(np.arange(50) % 3, np.nan, X[:, 0]), X[:, 1]
    with small_blocks():
        rows = Rows.of(
            cut(X, X_cuts),
            y if y_cuts is None else cut(y, y_cuts),
            LabelFormat(classes=False),
            sample_weight=weights if weight_cuts is None else cut(weights, weight_cuts),
            X_unlabeled=cut(X + 100, other_cuts),
        )
    blocks = blocks_of(rows)
    assert_array_equal(np.concatenate([block.X for block in blocks]), np.vstack([X, X + 100]))
    assert sum(len(block.labels) for block in blocks) == 17
    for block in blocks:
        assert_array_equal(block.X[:, 0], 2 * (block.first + np.arange(len(block))))
        assert_array_equal(block.X[block.labels.positions, 0], block.labels.values)
        assert_array_equal(block.X[block.labels.positions, 1], block.labels.weights)


@pytest.mark.parametrize(
    "source",
    [X, cut(X, [5, 5, 6]), cut(X, [5, 5, 6]).map_blocks(sparse.csr_array), zarr.array(X)],
    ids=["numpy", "dask", "sparse", "zarr"],
)
def test_even_blocks_have_one_size(source):
    rows = Rows.of(source, numbers=np.arange(50)).in_equal_blocks(arrays.BLOCK_BYTES // 7)
    blocks = blocks_of(rows)
    assert rows.block_rows == 7
    assert [len(block) for block in blocks] == [7] * 7 + [1]
    assert_array_equal(np.concatenate([as_dense(block.X) for block in blocks]), X)
    assert_array_equal(np.concatenate([block.numbers for block in blocks]), np.arange(50))


def test_tiny_chunks_are_joined():
    assert len(blocks_of(Rows.of(da.from_array(X, chunks=1)))) == 1


def test_blocks_stay_distinct_when_dask_takes_all_calls_as_pure():
    with small_blocks(), dask.config.set(delayed_pure=True):
        assert_array_equal(np.concatenate([block.X for block in blocks_of(Rows.of(X))]), X)


@pytest.mark.usefixtures("client")
def test_only_lazy_rows_go_to_the_cluster():
    with small_blocks():
        here, there = (
            set(Rows.of(source).stream(lambda _: os.getpid(), "")) for source in (X, cut(X, [25]))
        )
    assert here == {os.getpid()}
    assert os.getpid() not in there


def test_stored_blocks_share_tasks_and_keep_their_order(tmp_path, shrink):
    shrink(fewest_block_rows=1, most_block_rows=2, fewest_tasks=1, cores=1)
    values = np.arange(4000.0).reshape(-1, 2)
    stored = zarr.create_array(tmp_path / "X.zarr", data=values, chunks=(2, 2))
    rows = Rows.of(stored)
    (part,) = rows.parts
    tasks = part.merged_tasks(lambda block: block.X, np.vstack, 0)
    assert len(tasks) <= len(part.sizes) / 4
    assert_array_equal(np.vstack(dask.compute(*tasks)), values)
    assert_array_equal(np.vstack([block.X for block in blocks_of(rows)]), values)
