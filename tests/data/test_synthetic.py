import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dxnv
from dxnv import XNVClassifier, XNVRegressor
from dxnv.data.synthetic import PROBLEMS, Synthetic
from dxnv.storage.staging import Destination
from dxnv.storage.writers import ArrayWriter


@pytest.fixture
def generate(tmp_path):
    def generate(*arguments, **options):
        Synthetic(*arguments, **options).write(
            Destination.claim(tmp_path, "dataset", overwrite=True)
        )
        return [array.compute() for array in dxnv.open_dataset(tmp_path)]

    return generate


@pytest.mark.parametrize("kind", ["regression", "checkerboard", "spirals"])
@pytest.mark.parametrize("labels", [0, 37, 999, None])
def test_the_shape_and_the_number_of_labels_are_exact(generate, shrink, kind, labels):
    shrink(synthetic_chunk_rows=300)
    X, y = generate(kind, 1000, 5, labels)
    assert (X.shape, X.dtype, len(np.unique(X, axis=0))) == ((1000, 5), np.float32, 1000)
    assert np.isfinite(y).sum() == (1000 if labels is None else labels)


def test_a_noiseless_checkerboard_has_the_colours_of_its_squares(generate):
    X, y = generate("checkerboard", 500, noise=0)
    assert_array_equal(y, (X[:, 0].astype(int) + X[:, 1].astype(int)) % 2)


@pytest.mark.parametrize(
    ("kind", "model"), [("regression", dxnv.XNVRegressor), ("spirals", dxnv.XNVClassifier)]
)
def test_another_seed_gives_new_rows_of_the_same_problem(generate, kind, model):
    (X, y), test = generate(kind, 3000, labels=300), generate(kind, 500, seed=1)
    assert not np.isin(test[0][:, 0], X[:, 0]).any()
    assert model(50, "matern", random_state=0).fit(X, y).score(*test) > 0.85


@pytest.mark.slow
def test_a_cluster_writes_the_same_rows_as_threads(generate, request, monkeypatch):
    expected = generate("spirals", 300_000, labels=50)
    request.getfixturevalue("client")
    monkeypatch.delattr(ArrayWriter, "write")  # Now only other processes can write a chunk.
    np.testing.assert_equal(generate("spirals", 300_000, labels=50), expected)


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_two_seeds_draw_from_one_learnable_problem(problem):
    train, test = (
        problem.draw(1000, problem.default_columns, 0.01, np.random.default_rng(seed))
        for seed in (0, 1)
    )
    assert (train.shape, train.dtype) == ((1000, problem.default_columns + 1), np.float32)
    model = (XNVClassifier if problem.classes else XNVRegressor)(60, "matern", random_state=0)
    assert model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1]) > 0.7
