"""Auto reads a sample of many unlabelled rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.engine.labels import LabelFormat
from dxnv.engine.rows import Rows
from dxnv.estimators.auto.row_sample import sampled
from tests.support.sources import Counted, small_blocks

N_CHUNKS, CHUNK_ROWS, N_SAMPLED = 1000, 100, 5000
N_ROWS = N_CHUNKS * CHUNK_ROWS
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N_ROWS, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RNG.normal(size=N_ROWS)


@pytest.fixture(autouse=True)
def _small_samples(shrink):
    shrink(auto_whole_rows=2 * N_SAMPLED, auto_sample_rows=N_SAMPLED)
    with small_blocks():
        yield


def labels_on(rows):
    return np.where(np.isin(np.arange(N_ROWS), rows), Y, np.nan)


def sample_of(X, y):
    """The labelled part, the sampled rows, and the share of all rows that was read."""
    source = Counted(X, CHUNK_ROWS)
    rows = Rows.of(source.lazy, y, LabelFormat(classes=False))
    labelled, others = sampled(rows, rows.counted_shape(may_read_X=True), seed=0).parts
    return labelled, others.X, source.passes


def test_shuffled_rows_need_few_chunks_and_keep_every_label():
    chosen = np.sort(RNG.choice(N_ROWS, 30, replace=False))
    labelled, others, passes = sample_of(X, labels_on(chosen))
    assert passes < 0.1
    assert_array_equal(labelled.X, X[chosen])
    assert len(others) == pytest.approx(N_SAMPLED, rel=0.1)
    assert len(np.unique(others, axis=0)) == len(others)
    assert not np.isin(others[:, 0], X[chosen, 0]).any()


def test_sorted_rows_are_sampled_evenly_even_if_the_labels_are_at_one_end():
    places = np.arange(N_ROWS) / N_ROWS
    _, others, _ = sample_of(np.c_[places, X], labels_on(np.arange(0, 20_000, 50)))
    shares = np.histogram(others[:, 0], bins=8, range=(0, 1))[0] / len(others)
    assert_allclose(shares, 1 / 8, atol=0.015)


def test_small_clusters_that_are_stored_together_are_all_found():
    clusters = np.arange(N_ROWS) // 200
    centres = 100 * RNG.normal(size=(clusters[-1] + 1, 3))
    _, others, _ = sample_of(centres[clusters] + X / 100, labels_on([5, 6]))
    found = np.linalg.norm(others[:, None] - centres, axis=2).argmin(axis=1)
    assert len(np.unique(found)) >= 0.99 * len(centres)


def test_auto_reads_a_part_and_is_as_accurate_as_xnv_which_reads_all():
    y, errors, passes = labels_on(np.arange(0, 4000, 40)), [], []
    for model in dxnv.AutoRegressor(0), dxnv.XNVRegressor(random_state=0):
        source = Counted(X, CHUNK_ROWS)
        model.fit(source.lazy, y)
        assert (model.n_samples_seen_, model.n_labeled_) == (N_ROWS, 100)
        errors.append(np.std(model.predict(X[-3000:]) - Y[-3000:]))
        passes.append(source.passes)
    assert passes[0] < 0.2 < 1 <= passes[1]
    assert errors[0] < 1.03 * errors[1]


def test_labels_keep_their_groups_and_weights():
    chosen = np.arange(0, N_ROWS, 1000)
    y, weights = labels_on(chosen), np.ones(N_ROWS)
    y[chosen[:20]], weights[chosen[:20]] = 50, 0
    model = dxnv.AutoRegressor(0).fit(X, y, sample_weight=weights, groups=np.arange(N_ROWS) // 4000)
    assert np.std(model.predict(X[:3000]) - Y[:3000]) < 0.4
    assert model.groups_.startswith("20 groups")
