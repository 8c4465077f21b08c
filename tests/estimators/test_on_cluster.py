import os
import pickle
import time

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

from dxnv import (
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
    StreamingCCA,
    XNVClassifier,
    XNVRegressor,
)
from tests.support.sources import CountedOnDisk

X = np.random.default_rng(0).normal(size=(40_000, 3))
TRUTH = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
Y = np.where(np.arange(40_000) % 200, np.nan, TRUTH)


def lazy(array):
    return da.from_array(array, chunks=(14_000, *array.shape[1:]))


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (XNVRegressor(20, random_state=0), Y, "predict"),
        (XNVClassifier(20, random_state=0), np.sign(Y), "predict_proba"),
        (NystromRegressor(20, selection="margin", random_state=0), TRUTH, "predict"),
        (NystromClassifier(20, random_state=0), TRUTH > 0, "predict_proba"),
        (NystromFeatures(20, random_state=0), Y, "transform"),
        (StreamingCCA(cca="randomized", random_state=0), X**3, "transform"),
    ],
    ids=["regressor", "classifier", "nystrom regressor", "nystrom classifier", "features", "cca"],
)
def test_workers_fit_the_model_that_threads_fit(model, y, method, client, tmp_path):
    expected = getattr(model.fit(X, y), method)(X)
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(5000, 3))
    labels = CountedOnDisk(y, 14_000, tmp_path)
    result = getattr(model.fit(stored, labels.lazy), method)(stored)
    assert_allclose(result.compute(), expected, atol=1e-4)
    # The labels show where the fit ran. A feature transformer never reads them.
    assert labels.readers or isinstance(model, NystromFeatures)
    assert labels.readers <= set(client.run(os.getpid).values())


def test_persisted_rows_serve_as_unlabelled_and_outlive_the_fit(client):
    rest, model = client.persist(lazy(X[200:])), XNVRegressor(20, random_state=0)
    expected = model.fit(X[:200], TRUTH[:200], X_unlabeled=X[200:]).score(X[200:], TRUTH[200:])
    model.fit(X[:200], TRUTH[:200], X_unlabeled=rest)
    assert model.score(rest, TRUTH[200:]) == pytest.approx(expected, abs=1e-6)


def test_a_chunk_whose_kernel_block_is_ten_times_a_workers_memory_runs(client):
    workers, n_rows = client.scheduler_info()["workers"], 3_200_000
    rows = da.random.default_rng(0).random((n_rows, 2), dtype=np.float32, chunks=-1)
    labelled = np.random.default_rng(1).random((100, 2), dtype=np.float32)
    model = XNVRegressor(200, "rbf", gamma=1.0, selection="uniform", random_state=0)
    model.fit(labelled, labelled[:, 0], X_unlabeled=rows)
    block_bytes = 8 * n_rows * len(model.predictor_.expansion.basis)
    assert block_bytes > 10 * max(worker["memory_limit"] for worker in workers.values())
    assert abs(model.predict(rows) - rows[:, 0]).mean().compute() < 0.02
    assert client.scheduler_info()["workers"].keys() == workers.keys()


def test_the_model_enters_the_graph_once(client):
    model = NystromFeatures(800, random_state=0).fit(X[:1000])
    model_bytes = len(pickle.dumps(model))
    assert model_bytes > 5e6
    for n_chunks in 4, 400:
        features = model.transform(da.ones((400, 3), chunks=(400 // n_chunks, 3)))
        # Tasks go to workers one by one, so pickle's sharing of objects must not help.
        tasks = dict(features.__dask_optimize__(features.dask, features.__dask_keys__()))
        assert sum(len(cloudpickle.dumps(task)) for task in tasks.values()) < 1.5 * model_bytes
    expected = model.transform(np.ones((1, 3)))
    assert_allclose(features.blocks[::100].compute(), np.repeat(expected, 4, axis=0), atol=1e-9)


def test_ten_fits_leave_no_keys(client):
    def keys():
        held = client.run(lambda dask_worker: list(dask_worker.data))
        known = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        return known + [key for keys in held.values() for key in keys]

    models = [XNVRegressor(5, gamma=1.0).fit(lazy(X[:20_000]), Y[:20_000]) for _ in range(10)]
    # Keys are released by messages that nothing waits for.
    deadline = time.monotonic() + 30
    while keys() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (len(models), keys()) == (10, [])


@pytest.mark.usefixtures("client")
def test_an_error_on_a_worker_names_the_row():
    broken = X.copy()
    broken[30_000, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 30000, column 1"):
        XNVRegressor(5).fit(lazy(broken), Y)
