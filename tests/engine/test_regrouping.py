"""Regrouping, on a toy model whose parts are the whole numbers in the first column."""

import pickle
from dataclasses import dataclass, field

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dxnv.engine.mapping import map_rows
from dxnv.engine.regrouping import Spilled
from dxnv.inference.predictors import Router
from tests.support.sizes import shrunk
from tests.support.sources import Counted, cut

N_GROUPS = 6
X = np.random.default_rng(0).uniform(0, N_GROUPS, (600, 3))
ROUTER = Router(lambda X: X[:, 0].astype(int), N_GROUPS, release=lambda group: None)


@dataclass
class Model:
    """`loads` has an entry for each group that a call needed, and `sizes` one for each call."""

    loads: list = field(default_factory=list)
    sizes: list = field(default_factory=list)

    router = ROUTER

    def __call__(self, X):
        self.loads += set(ROUTER.groups_of(X))
        self.sizes.append(len(X))
        return {"products": X[:, 1:] * X[:, :1]}

    def map(self, rows):
        return map_rows(rows, self, {"products": np.dtype((float, (2,)))})["products"]


EXPECTED = Model()(X)["products"]


@settings(max_examples=10)
@given(st.lists(st.integers(0, 600), max_size=8), st.integers(1, 8), st.integers(5, 200))
def test_any_chunks_lanes_and_rounds_keep_the_rows_order(cuts, n_lanes, batch_rows):
    with shrunk(regrouping_lanes=n_lanes, most_block_rows=batch_rows):
        assert_array_equal(Model().map(cut(X, cuts)).compute(), EXPECTED)


def test_lazy_rows_are_read_once_when_computed_and_each_group_is_loaded_once():
    rows, model = Counted(X, 50), Model()
    results = model.map(rows.lazy)
    assert (rows.passes, model.loads, results.chunks[0]) == (0, [], rows.lazy.chunks[0])
    assert_array_equal(results.compute(), EXPECTED)
    assert (rows.passes, sorted(model.loads)) == (1, list(range(N_GROUPS)))


def test_rows_in_memory_are_regrouped_too(shrink):
    shrink(fewest_block_rows=1)
    model = Model()
    assert_array_equal(model.map(X), EXPECTED)
    assert sorted(model.loads) == list(range(N_GROUPS))


def test_chunks_of_unknown_size_stay_lazy():
    rows = Counted(X, 100)
    results = Model().map(rows.lazy[rows.lazy[:, 1] > 2])
    assert rows.passes == 0
    assert_array_equal(results.compute(), EXPECTED[X[:, 1] > 2])


def test_a_chunk_costs_only_its_round_and_no_call_outgrows_a_block(shrink):
    shrink(most_block_rows=10)
    rows, model = Counted(X, 10), Model()
    assert_array_equal(model.map(rows.lazy)[:10].compute(), EXPECTED[:10])
    assert rows.passes == 4 * N_GROUPS * 10 / len(X)
    assert max(model.sizes) <= 10


def test_sorted_rows_are_answered_by_their_own_blocks():
    order, model = np.argsort(X[:, 0]), Model()
    assert_array_equal(model.map(da.from_array(X[order], (50, 3))).compute(), EXPECTED[order])
    assert set(model.sizes) == {0, 50}


def test_spilled_values_travel_whole_and_their_files_close_with_them(shrink):
    shrink(regrouping_file_bytes=5000)
    values = [Spilled(X[at : at + 100]) for at in range(0, 600, 100)]
    sent = pickle.dumps(values)
    files = {value._home.file for value in values}
    del values
    assert len(files) > 1
    assert all(file.closed for file in files)
    assert_array_equal(np.concatenate([value.load() for value in pickle.loads(sent)]), X)


def test_an_unusable_temporary_folder_is_named(tmp_path, monkeypatch, shrink):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    shrink(regrouping_file_bytes=0)
    with pytest.raises(OSError, match=r"temporary file: .*absent.* TMPDIR"):
        Model().map(X)
