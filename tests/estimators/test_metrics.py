import numpy as np
import pytest
from sklearn import metrics

import dxnv
from dxnv import XNVClassifier, XNVRegressor
from tests.support.sizes import shrunk
from tests.support.sources import cut, small_blocks

rng = np.random.default_rng(0)
X, NOISE, WEIGHTS = rng.normal(size=(300, 2)), rng.normal(size=(300, 2)), rng.uniform(0.1, 2, 300)


NEAR = X + rng.normal(scale=0.5, size=X.shape)


def scores_in_blocks(model, y):
    """The scores of a pass over all the rows, as there are too many to sample."""
    with small_blocks(), shrunk(evaluated_labels=50):
        return dxnv.evaluate(model, dxnv.Dataset(cut(X, [1, 1, 3, 200]), y, weights=WEIGHTS)).scores


@pytest.mark.parametrize("targets", [0, slice(None)], ids=["one", "two"])
def test_regression_scores_match_scikit_learn(targets):
    y = ((X + NOISE) * [1, 50] + 1e6)[:, targets]
    model = XNVRegressor(5, gamma=0.3, random_state=0).fit(NEAR, y)
    expected = {
        name: metric(y, model.predict(X), sample_weight=WEIGHTS)
        for name, metric in [
            ("r2", metrics.r2_score),
            ("rmse", metrics.root_mean_squared_error),
            ("mae", metrics.mean_absolute_error),
        ]
    }
    assert scores_in_blocks(model, y) == pytest.approx(expected)
    assert model.score(X, y, WEIGHTS) == pytest.approx(expected["r2"])


@pytest.mark.parametrize("edges", [[0.5], [-0.5], [-1, 0.5]], ids=["rare 1", "rare 0", "three"])
def test_classification_scores_match_scikit_learn(edges):
    y = np.digitize((X + NOISE)[:, 0], edges)
    model = XNVClassifier(5, gamma=0.3, random_state=0).fit(NEAR, y)
    classes, ranks, truth = model.predict(X), model.predict_proba(X), np.eye(len(edges) + 1)[y]
    if len(edges) == 1:
        rarer = np.bincount(y).argmin()
        ranks, truth = ranks[:, rarer], y == rarer
    expected = {
        "accuracy": metrics.accuracy_score(y, classes, sample_weight=WEIGHTS),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, classes, sample_weight=WEIGHTS),
        "roc_auc": metrics.roc_auc_score(truth, ranks, sample_weight=WEIGHTS),
        "average_precision": metrics.average_precision_score(truth, ranks, sample_weight=WEIGHTS),
    }
    assert scores_in_blocks(model, y) == pytest.approx(expected)
    assert model.score(X, y, WEIGHTS) == pytest.approx(expected["accuracy"])


def test_ranking_scores_are_undefined_for_one_class():
    scores = scores_in_blocks(
        XNVClassifier(5, gamma=0.3).fit(NEAR, X[:, 0] > 0), np.ones(300, bool)
    )
    assert (scores["roc_auc"], scores["average_precision"]) == (None, None)


def test_a_class_unseen_at_fit_counts_as_a_miss():
    assert XNVClassifier(5, gamma=0.3).fit(X, (X[:, 0] > 0) * 1).score(X, np.full(300, 7)) == 0


def test_score_skips_unlabelled_rows():
    y = (X + NOISE)[:, 0]
    model = XNVRegressor(5, gamma=0.3).fit(X, y)
    expected = metrics.r2_score(y[::2], model.predict(X[::2]))
    assert model.score(X, np.where(np.arange(300) % 2, np.nan, y)) == pytest.approx(expected)
