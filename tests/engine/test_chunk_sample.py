import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dxnv.engine.arrays import as_dask, in_stored_chunks, joined
from dxnv.engine.chunk_sample import ChunkSampler
from dxnv.engine.frames import realigned
from dxnv.engine.labels import LabelFormat
from dxnv.engine.rows import Rows
from dxnv.formats.columns.feature_encoding import Encoding
from tests.support.sources import cut

N_ROWS = 120_000
NUMBERS = np.arange(N_ROWS, dtype=float)


def read(rows):
    """The rows' values, and for each labelled row its value and its label."""
    blocks = list(rows.stream(lambda block: block, "Reading"))
    assert [block.first for block in blocks] == np.cumsum([0, *map(len, blocks)])[:-1].tolist()
    return (
        np.concatenate([block.X[:, 0] for block in blocks]),
        np.concatenate([block.X[block.labels.positions, 0] for block in blocks]),
        np.concatenate([block.labels.values for block in blocks]),
    )


@settings(max_examples=6)
@given(st.integers(0, 99), st.sets(st.integers(0, N_ROWS - 1), min_size=1, max_size=20))
def test_samples_of_uneven_chunks_keep_every_label_with_its_row(seed, labelled):
    cuts = np.random.default_rng(seed).integers(N_ROWS, size=300).tolist()
    X = cut(NUMBERS[:, None], [0, *cuts, *cuts[:20], *labelled, N_ROWS])
    y = np.where(np.isin(NUMBERS, list(labelled)), NUMBERS, np.nan)
    chunks = ChunkSampler.of(Rows.of(X, cut(y, [5, 70_000]), LabelFormat(classes=False)))
    capped = chunks.at_most(70_000, seed)
    assert 50_000 < len(capped.rows) <= 70_000
    for rows in chunks.sample(100, seed), capped.rows, capped.sample(100, seed):
        values, labelled_rows, labels = read(rows)
        assert len(values) == len(rows) < N_ROWS
        assert (np.diff(values) > 0).all()
        assert labelled_rows.tolist() == labels.tolist() == sorted(labelled)


def test_a_sample_meets_every_stretch_of_the_rows():
    X = cut(NUMBERS[:, None], range(100, N_ROWS, 100))
    values, *_ = read(ChunkSampler.of(Rows.of(X)).sample(10_000, seed=0))
    assert_array_equal(np.bincount((values // 1200).astype(int)), np.full(100, 100))


def test_classes_that_are_text_in_one_block_and_numbers_in_another_are_refused():
    y = np.full(N_ROWS, None)
    y[0], y[-1] = "a", 1
    X = cut(NUMBERS[:, None], range(100, N_ROWS, 100))
    with pytest.raises(ValueError, match="mixes text and numbers"):
        ChunkSampler.of(Rows.of(X, cut(y, [500]), LabelFormat(classes=True)))


def test_stored_chunks_are_known_through_matching_and_joining_but_not_through_other_steps():
    values = np.arange(120.0).reshape(60, 2)
    X = as_dask(zarr.create_array({}, data=values, chunks=(10, 2)))
    swapped = realigned(X, Encoding.of_numbers(["a", "b"]), Encoding.of_numbers(["b", "a"]), "X")
    both = joined([X, swapped])
    assert both.chunks[0] == (60, 60)
    assert in_stored_chunks(both).chunks[0] == (10,) * 12
    assert_array_equal(in_stored_chunks(both), np.vstack([values, values[:, ::-1]]))
    X[0] = -1
    assert_array_equal(in_stored_chunks(X)[0], [-1, -1])
