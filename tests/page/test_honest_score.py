"""The interval of the page's accuracy."""

import numpy as np
import pytest
from scipy.stats import binomtest

import dxnv
from dxnv.page.honest_score import score_record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def record_of(classes):
    """The score of labels whose classes lie far apart."""
    X = 20 * np.eye(classes.max() + 1)[classes]
    X += np.random.default_rng(0).normal(size=X.shape)
    model = dxnv.NystromClassifier(n_components=30, random_state=0).fit(X, classes)
    return score_record(dxnv.evaluate(model, dxnv.Dataset(X, classes), folds=5, groups="none"))


def test_a_few_labels_that_are_all_predicted_rightly_get_wilsons_interval():
    record, interval = record_of(np.arange(20) % 2), binomtest(20, 20).proportion_ci(0.95, "wilson")
    assert (record["value"], record["lower"], record["upper"]) == pytest.approx((1, *interval))


def test_the_only_label_of_a_class_lowers_the_score_but_not_its_upper_bound():
    record = record_of(np.r_[np.arange(20) % 2, 2:12])
    lower = binomtest(20, 30).proportion_ci(0.95, "wilson").low
    assert (record["value"], record["lower"], record["upper"]) == pytest.approx((2 / 3, lower, 1))
