from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.sampling import SurveyPass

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
