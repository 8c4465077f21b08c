"""Stored FaLK models that are several times as large as the cache of cells."""

import threading
import zipfile

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.estimators.falk import cell_store
from dxnv.storage.staging import Destination
from dxnv.storage.writers import ArrayWriter

RNG = np.random.default_rng(0)
X, QUERIES = RNG.random((3000, 2)), RNG.random((2400, 2))
Y, TRUTH = RNG.integers(0, 3, len(X)), RNG.integers(0, 3, len(QUERIES))
LAZY = da.from_array(QUERIES, (300, 2))


@pytest.fixture(scope="module")
def held():
    """The oracle: the same model, in memory."""
    return dxnv.FaLKClassifier(40, C=1, gamma=30, cell_size=200, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def saved(held, tmp_path_factory):
    path = tmp_path_factory.mktemp("falk") / "model.zarr"
    dxnv.save(held, path)
    return path


@pytest.fixture
def loads(saved, held, monkeypatch, shrink):
    """The numbers of the cells that are read, while the cache holds a quarter of them."""
    shrink(falk_held_model_bytes=0)
    cells = dxnv.load(saved).predictor_.expansion.cells
    n_bytes = sum(cells.read(number).n_bytes for number in range(len(cells)))
    shrink(falk_cache_bytes=n_bytes // 4)
    monkeypatch.setattr(cell_store, "_cache", {})
    shrink(fewest_block_rows=300)
    numbers, read = [], cell_store.StoredCells.read
    monkeypatch.setattr(
        cell_store.StoredCells, "read", lambda self, at: numbers.append(at) or read(self, at)
    )
    return numbers


@pytest.mark.parametrize("name", ["p.zarr", "p.csv"])
def test_the_command_loads_each_cell_once(cli, held, saved, loads, name):
    zarr.create_array("rows.zarr", data=QUERIES, chunks=(300, 2))
    assert cli(f"predict {saved} rows.zarr {name} --probability").code == 0
    assert sorted(loads) == list(range(held.n_cells_))
    assert not cell_store._cache
    if name == "p.csv":
        probabilities = pd.read_csv(name).filter(like="probability")
    else:
        probabilities = zarr.open_group(name, mode="r")["probability"][:]
    assert_allclose(probabilities, held.predict_proba(QUERIES), atol=1e-6)


def test_resumed_predictions_write_each_chunk_once(tmp_path, held, saved, loads, monkeypatch):
    def filling_up(writer, first, *others):
        with lock:  # Otherwise two threads could both take the last free place.
            if len(written) == n_free:
                raise OSError("The disk is full")
            write(writer, first, *others)
            written.append(first)

    written, n_free, write, lock = [], 2, ArrayWriter.write, threading.Lock()
    monkeypatch.setattr(ArrayWriter, "write", filling_up)
    output = Destination(str(tmp_path / "p.zarr"), "predictions", overwrite=False, resume="key")
    model = dxnv.load(saved)
    with pytest.raises(OSError, match="full"):
        dxnv.predict(model, dxnv.Dataset(LAZY), output)
    n_free = None
    dxnv.predict(model, dxnv.Dataset(LAZY), output)
    assert sorted(written) == list(range(0, len(QUERIES), 300))
    assert_array_equal(zarr.open_group(output.location)["prediction"][:], held.predict(QUERIES))


@pytest.mark.usefixtures("client", "loads")
def test_workers_exchange_the_rows_among_themselves(tmp_path, held, saved):
    for name in "p.parquet", "p.zarr":
        dxnv.predict(saved, dxnv.Dataset(LAZY), tmp_path / name)
    expected = held.predict(QUERIES)
    assert_array_equal(pd.read_parquet(tmp_path / "p.parquet")["prediction"], expected)
    assert_array_equal(zarr.open_group(tmp_path / "p.zarr")["prediction"][:], expected)


def test_cells_that_numpy_2_1_wrote_open(tmp_path, held, monkeypatch):
    def savez_of_2_1(file, **named):
        """It knew no option `allow_pickle`, and stored that as one more array."""
        savez(file, **named)
        with zipfile.ZipFile(file, "a") as archive, archive.open("allow_pickle.npy", "w") as entry:
            np.save(entry, False)

    savez = np.savez
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", savez_of_2_1)
        dxnv.save(held, tmp_path / "model.zarr")
    loaded = dxnv.load(tmp_path / "model.zarr")
    assert_array_equal(loaded.decision_function(QUERIES), held.decision_function(QUERIES))


@pytest.mark.parametrize("rows", [QUERIES, LAZY], ids=["in memory", "lazy"])
@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_shuffled_rows_load_each_cell_once(held, saved, loads, rows, method):
    results = getattr(dxnv.load(saved), method)(rows)
    assert type(results) is type(rows)
    assert_allclose(np.asarray(results), getattr(held, method)(QUERIES), atol=1e-6)
    assert sorted(loads) == list(range(held.n_cells_))


def test_scoring_loads_each_cell_once(held, saved, loads):
    y = np.where(np.arange(len(TRUTH)) < 500, np.nan, TRUTH)
    expected = np.mean(held.predict(QUERIES[500:]) == TRUTH[500:])
    assert dxnv.load(saved).score(LAZY, y) == pytest.approx(expected)
    assert sorted(loads) == list(range(held.n_cells_))


def test_seeking_hits_and_exploring_load_each_cell_once(held, saved, loads):
    model = dxnv.load(saved)
    chances = held.predict_proba(QUERIES)[:, 1]
    assert_allclose(chances[model.suggest(LAZY, 20, label=1)], np.sort(chances)[:-21:-1], atol=1e-6)
    assert sorted(loads) == list(range(held.n_cells_))
    assert_array_equal(model.suggest(LAZY, 6), held.suggest(QUERIES, 6))
