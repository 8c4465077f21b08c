"""Classes that are many, or rare."""

import dask.array as da
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from dxnv import FaLKClassifier, NystromClassifier, XNVClassifier, load, save


def blobs(y, n_columns, spread, seed):
    centres = np.random.default_rng(0).normal(size=(y.max() + 1, n_columns))
    return centres[y] + spread * np.random.default_rng(seed).normal(size=(len(y), n_columns))


@pytest.mark.parametrize("chunk_rows", [None, 700])
def test_every_class_has_a_landmark_however_few_the_components(chunk_rows):
    y = np.arange(3000) % 150
    X = blobs(y, 8, 0.1, seed=1)
    rows = da.from_array(X, (chunk_rows, -1)) if chunk_rows else X
    model = XNVClassifier(10, kernel="rbf", gamma=0.5, random_state=0).fit(rows, y)
    basis = model.predictor_.expansion.basis
    shared = basis.in_raw_units()[10:-10]
    assert sorted(KNeighborsClassifier(1).fit(X, y).predict(shared)) == list(range(150))
    assert model.score(blobs(y, 8, 0.1, seed=2), y) > 0.99


def test_a_class_of_weight_zero_gets_no_landmark():
    y = np.arange(600) % 30
    X = blobs(y, 8, 0.1, seed=1)
    model = XNVClassifier(5, kernel="rbf", gamma=0.5, class_weight={7: 0}, random_state=0).fit(X, y)
    shared = model.predictor_.expansion.basis.in_raw_units()[5:-5]
    assert set(KNeighborsClassifier(1).fit(X, y).predict(shared)) == set(range(30)) - {7}


@pytest.mark.parametrize(
    "model",
    [XNVClassifier(50), NystromClassifier(100, gamma=0.06, selection="margin")],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.slow
def test_a_class_of_eight_among_many_labels_is_recalled(model):
    y = np.r_[np.arange(20_000) % 3, [3] * 8]
    model.set_params(random_state=0).fit(blobs(y, 16, 0.4, seed=1), y)
    rare = np.full(300, 3)
    assert model.score(blobs(rare, 16, 0.4, seed=2), rare) > 0.85


def test_falk_shrinks_its_default_neighbourhoods_among_many_classes(tmp_path):
    y = np.arange(1200) % 300
    X, X_test = blobs(y, 8, 0.15, seed=1), blobs(y, 8, 0.15, seed=2)
    with pytest.warns(UserWarning, match="n_neighbors=125 and routing='point'"):
        model = FaLKClassifier(C=10, gamma=0.5, random_state=0).fit(X, y)
    assert model.n_neighbors_ == 125
    assert model.score(X_test, y) > KNeighborsClassifier(1).fit(X, y).score(X_test, y) - 0.02
    save(model, tmp_path / "model.zarr")
    assert (load(tmp_path / "model.zarr").predict(X_test) == model.predict(X_test)).all()


@pytest.mark.filterwarnings("error")
def test_falk_uses_any_other_neighbourhood_size_as_it_is_given():
    y = np.arange(400) % 100
    model = FaLKClassifier(399, C=10, gamma=0.5).fit(blobs(y, 8, 0.15, seed=1), y)
    assert (model.n_neighbors_, model.predictor_.expansion.routing) == (399, "blend")
