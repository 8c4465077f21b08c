import numpy as np
from numpy.testing import assert_allclose

from dxnv.inference.label_weights import post_stratified, rows_stood_for, tempered


def test_a_label_counts_for_itself_and_its_nearest_rows_which_equal_labels_share():
    labelled, others = np.c_[[0.0, 0, 100]], np.c_[[1.0, 2, 3, 4, 5, 6, 98, 99]]
    assert_allclose(rows_stood_for(labelled, others, others_per_label=8), [10, 10, 7])


def test_each_stratum_gets_its_share_of_all_the_rows():
    weights, strata = np.array([1.0, 3, 5]), np.array([0, 0, 1])
    found = post_stratified(weights, strata, others=np.array([0, 1, 1]), others_per_label=10)
    assert_allclose(found, [3, 9, 21])


def test_weights_are_flattened_only_if_a_few_labels_would_decide_the_score():
    usual, lopsided = np.arange(1.0, 101), np.r_[np.ones(99), 1e4]
    assert_allclose(tempered(usual, None), usual)
    flattened = tempered(lopsided, None)
    assert 20 <= flattened.sum() ** 2 / np.sum(flattened**2) < 40
