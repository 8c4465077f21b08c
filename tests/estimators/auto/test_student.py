"""Auto replaces a classifier of wide rows by a small student, if that predicts alike."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import dxnv
from dxnv.estimators.auto import student

pytestmark = pytest.mark.slow
N_ROWS, N_LABELS = 12_000, 200


@pytest.fixture(autouse=True)
def _small_samples(shrink):
    shrink(auto_whole_rows=8000, auto_sample_rows=8000)


def embeddings(n_classes):
    """Overlapping classes in eight dimensions, which are turned into 128."""
    rng = np.random.default_rng(n_classes)
    classes = rng.integers(n_classes, size=N_ROWS)
    points = 0.9 * rng.normal(size=(n_classes, 8))[classes] + rng.normal(size=(N_ROWS, 8))
    X = points @ rng.normal(size=(8, 128)) + 0.1 * rng.normal(size=(N_ROWS, 128))
    return X.astype("f4"), classes, np.where(np.arange(N_ROWS) < N_LABELS, classes, np.nan)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_student_is_as_accurate_as_its_teacher_and_can_be_saved(n_classes, monkeypatch, tmp_path):
    X, classes, y = embeddings(n_classes)
    model = dxnv.AutoClassifier(0).fit(X, y)
    monkeypatch.setattr(student, "_MOST_REGRET", -1)
    teacher = dxnv.AutoClassifier(0).fit(X, y)
    assert model.method_ == f"{teacher.method_}; distilled"
    X, classes = X[N_LABELS:], classes[N_LABELS:]
    assert model.score(X, classes) > teacher.score(X, classes) - 0.005
    found, expected = (one.predict_proba(X) for one in (model, teacher))
    assert log_loss(classes, found) < 1.03 * log_loss(classes, expected)
    assert_array_equal(model.predict(X), found.argmax(axis=1))
    assert_allclose(model.novelty(X), teacher.novelty(X))
    dxnv.save(model, tmp_path / "model.zarr")
    assert_array_equal(dxnv.load(tmp_path / "model.zarr").predict_proba(X), found)


def test_a_student_allows_for_missing_and_extreme_values():
    X, _, y = embeddings(5)
    model = dxnv.AutoClassifier(0).fit(X, y)
    assert model.method_.endswith("distilled")
    clean, spoiled = X[-500:], X[-500:].copy()
    spoiled[:250, :3], spoiled[250:, 0] = np.nan, 1e30
    assert_allclose(model.predict_proba(spoiled).sum(axis=1), 1, atol=1e-5)
    assert np.mean(model.predict(spoiled[:250]) == model.predict(clean[:250])) > 0.95
