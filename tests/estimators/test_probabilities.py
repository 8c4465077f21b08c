"""Every classifier's probabilities, for rare classes and for rows with missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits

import dxnv

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8000, 3))
DRAWS = RNG.random((8000, 1))
LOGITS = {
    "two classes": np.c_[np.zeros(8000), 2 * X[:, 0] - 4],
    "three classes": np.c_[2 * X[:, 1], -2 * X[:, 1], 2 * X[:, 0] - 3],
}
MODELS = {
    "xnv": dxnv.XNVClassifier(30, "matern", random_state=0),
    "nystrom": dxnv.NystromClassifier(30, selection="uniform", random_state=0),
    "falk": dxnv.FaLKClassifier(100, C=1, gamma=0.2, random_state=0),
    "falk ridge": dxnv.FaLKClassifier(100, local_model="ridge", random_state=0),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*imputed")


def drawn(probabilities):
    return (probabilities.cumsum(axis=1) < DRAWS).sum(axis=1)


def assert_methods_agree(model, rows):
    scores = model.decision_function(rows)
    by_score = scores.argmax(axis=1) if scores.ndim == 2 else scores > 0
    assert_array_equal(model.predict(rows), by_score)
    assert_array_equal(model.predict(rows), model.predict_proba(rows).argmax(axis=1))


@pytest.mark.parametrize("case", LOGITS)
def test_the_rows_likeliest_to_be_of_a_rare_class_get_their_true_risk(case, tmp_path):
    truth = softmax(LOGITS[case], axis=1)
    dxnv.save(clone(MODELS["nystrom"]).fit(X[:3000], drawn(truth)[:3000]), tmp_path / "m")
    model = dxnv.load(tmp_path / "m")
    given = model.predict_proba(X[3000:])[:, -1]
    top = np.argsort(given)[-500:]
    assert given[top].mean() == pytest.approx(truth[3000:][top, -1].mean(), rel=0.15)
    assert_methods_agree(model, X[3000:])


def test_a_class_weight_multiplies_the_odds():
    truth = softmax(LOGITS["two classes"], axis=1)
    model = clone(MODELS["nystrom"]).set_params(class_weight={1: 5})
    given = model.fit(X[:3000], drawn(truth)[:3000]).predict_proba(X[3000:])[:, 1]
    expected = softmax(LOGITS["two classes"] + np.log([1, 5]), axis=1)[3000:, 1]
    assert np.abs(given - expected).mean() < 0.04


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_row_without_the_telling_columns_gets_about_the_classes_shares(model, tmp_path):
    # The class at the columns' means is not the commonest.
    y = np.digitize(X[:400, 0], [-0.9, 0.1])
    dxnv.save(clone(model).fit(X[:400], y), tmp_path / "m")
    model, rows = dxnv.load(tmp_path / "m"), X[-300:]
    blind, idle = (np.where(np.arange(3) == column, np.nan, rows) for column in (0, 2))
    assert_allclose(model.predict_proba(blind).mean(axis=0), np.bincount(y) / 400, atol=0.1)
    assert np.abs(model.predict_proba(idle) - model.predict_proba(rows)).mean() < 0.05
    mixed = np.vstack([blind, rows])
    assert_allclose(model.predict_proba(mixed)[300:], model.predict_proba(rows), atol=1e-6)
    assert_methods_agree(model, mixed)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_confidence_matches_accuracy_however_many_pixels_are_missing(share):
    images, digits = load_digits(return_X_y=True)
    model = dxnv.AutoClassifier(0).fit(images[::9], digits[::9], X_unlabeled=images)
    rows = np.where(np.random.default_rng(0).random(images.shape) < share, np.nan, images)
    confidence = model.predict_proba(rows).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(rows, digits), abs=0.12)
