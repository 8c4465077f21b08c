from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.survey.sampling import GatherPass, Sample, SurveyPass

NUMBERS = np.arange(1000)
LABELLED = NUMBERS[::10]


@given(st.lists(st.integers(0, 1000), max_size=6))
def test_samples_are_the_rows_with_the_lowest_keys_however_they_are_cut(cuts):
    X, labels = NUMBERS[:, None] * 1.0, Labels(LABELLED, LABELLED % 3, np.ones(100))
    survey_pass = SurveyPass(1000, 20, 15, count_classes=True, thinning=None, seed=5)
    edges = pairwise([0, *sorted(cuts), 1000])
    blocks = [Block(top, X[top:bottom], labels.between(top, bottom)) for top, bottom in edges]
    survey = survey_pass.merge([survey_pass.block(block) for block in blocks])
    chosen = LABELLED[row_keys(LABELLED, 6).argsort()[:15]]
    assert (survey.n_rows, survey.n_labelled) == (1000, 100)
    assert_array_equal(survey.sample.X[:, 0], row_keys(NUMBERS, 5).argsort()[:20])
    assert_array_equal(survey.labelled.X[:, 0], chosen)
    assert_array_equal(survey.labelled.y, chosen % 3)
    assert_array_equal(survey.classes.weights, [34, 33, 33])


@given(st.lists(st.integers(0, 1000), max_size=6), st.sampled_from([2, 20, 200]))
def test_a_stratified_sample_has_the_lowest_keys_of_every_class(cuts, size):
    y = np.array(["common", "rare", "usual"], object)[
        np.where(NUMBERS % 400 == 7, 1, NUMBERS % 2 * 2)
    ]
    X, labels = NUMBERS[:, None] * 1.0, Labels(NUMBERS, y, np.ones(1000))
    survey_pass = SurveyPass(1000, 5, 5, True, thinning=None, seed=5, stratified_size=size)
    edges = pairwise([0, *sorted(cuts), 1000])
    blocks = [Block(top, X[top:bottom], labels.between(top, bottom)) for top, bottom in edges]
    sample = survey_pass.merge([survey_pass.block(block) for block in blocks]).stratified
    by_key = row_keys(NUMBERS, 6).argsort()
    per_class = {2: 1, 20: 6, 200: 8}[size]
    for name in "common", "rare", "usual":
        assert_array_equal(sample.X[sample.y == name, 0], by_key[y[by_key] == name][:per_class])


def test_counted_labels_give_the_same_sample_from_smaller_results():
    X, labels = NUMBERS[:, None] * 1.0, Labels(NUMBERS, NUMBERS * 1.0, np.ones(1000))
    blocks = [Block(top, X[top : top + 50], labels.between(top, top + 50)) for top in NUMBERS[::50]]
    survey_pass = SurveyPass(1000, 5, 50, False, thinning=None, seed=5, n_labelled=1000)
    parts = [survey_pass.block(block) for block in blocks]
    assert sum(len(part.labelled) for part in parts) < 200
    assert_array_equal(survey_pass.merge(parts).labelled.y, row_keys(NUMBERS, 6).argsort()[:50])


@pytest.mark.parametrize(
    "span", [slice(None), slice(3), slice(2, None), slice(4, 2), slice(-3, 99), slice(0, 9, 2)]
)
def test_a_slice_of_a_sparse_sample_has_those_rows(span):
    X = sparse.random_array((9, 20), density=0.3, format="csr", random_state=0)
    taken = Sample(np.arange(9.0), X).take(span)
    assert_array_equal(taken.X.toarray(), X.toarray()[span])


def test_most_of_a_sparse_sample_is_taken_without_a_copy():
    X = sparse.random_array((9, 20), density=0.3, format="csr", random_state=0)
    assert np.shares_memory(Sample(np.arange(9.0), X).take(slice(1, None)).X.data, X.data)


@given(st.lists(st.integers(1, 199), max_size=5, unique=True))
def test_gathered_sparse_rows_stop_at_their_bytes_whatever_the_blocks(cuts):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((200, 50)) < rng.random((200, 1)) ** 4, dtype=float)
    gathering = GatherPass(200, 200, most_bytes=16 * 300, fewest=2, seed=0)
    parts = []
    for start, stop in pairwise([0, *sorted(cuts), 200]):
        rows = np.arange(stop - start)
        labels = Labels(rows, rows + float(start), np.ones(len(rows)))
        parts.append(gathering.block(Block(start, X[start:stop], labels)))
    gathered = gathering.merge(parts).labelled

    order = np.argsort(row_keys(np.arange(200), 0))
    sizes = np.diff(X.indptr)[order]
    expected = order[np.cumsum(sizes) - sizes <= 300]
    assert 2 < len(expected) < 100
    assert_array_equal(gathered.y, expected)
    assert_array_equal(gathered.X.toarray(), X.toarray()[expected])
