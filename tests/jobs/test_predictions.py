import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.storage.writers import ArrayWriter
from tests.support.scenes import write_raster
from tests.support.stores import FAST, problem, snapshot

X, TRUTH, Y = problem()
CODES = np.digitize(TRUTH, [-0.5, 0.5])
READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet}


@pytest.fixture(autouse=True)
def _small_blocks(shrink):
    shrink(fewest_block_rows=64)


def write(model, path, rows=X, **options):
    rows = da.from_array(rows, chunks=((5, 0, 251, 44, 300), (2, 1)))
    assert dxnv.predict(model, dxnv.Dataset(rows), path, overwrite=True, **options).n_rows == 600
    return path


@pytest.mark.parametrize("y", [Y, np.c_[Y, 1e9 + Y]], ids=["one target", "two"])
def test_a_store_holds_a_prediction_for_each_row_in_order(tmp_path, y):
    model = dxnv.XNVRegressor(**FAST).fit(X, y)
    stored = zarr.open_group(write(model, tmp_path / "p.zarr"), mode="r")["prediction"]
    assert stored.nchunks > 1
    assert_allclose(stored[:], model.predict(X), rtol=0, atol=1e-6)


def test_workers_write_the_same_store(tmp_path, client, monkeypatch):
    monkeypatch.delattr(ArrayWriter, "write")  # Now only other processes can write a chunk.
    model = dxnv.XNVRegressor(**FAST).fit(X, Y)
    stored = zarr.open_group(write(model, tmp_path / "p.zarr"), mode="r")["prediction"]
    assert_allclose(stored[:], model.predict(X), atol=1e-9)


@pytest.mark.parametrize("suffix", ["tif", "csv"])
def test_the_client_does_not_keep_what_it_has_written(suffix, tmp_path, client, shrink):
    shrink(block_bytes=2**18, window_cells=2**12)
    model = dxnv.XNVRegressor(**FAST).fit(X, np.tile(Y[:, None], 8))
    bands = np.random.default_rng(0).normal(size=(3, 1024, 1024)).astype(np.float32)
    tiles = {"tiled": True, "blockxsize": 64, "blockysize": 64}
    write_raster(tmp_path / "small.tif", bands[:, :8, :8])
    write_raster(tmp_path / "large.tif", bands, **tiles)
    dxnv.predict(model, tmp_path / "small.tif", tmp_path / f"for-imports.{suffix}")
    tracemalloc.start()
    try:
        dxnv.predict(model, tmp_path / "large.tif", tmp_path / f"p.{suffix}")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.75 * 8 * 8 * bands[0].size  # Each pixel has 8 outputs of 8 bytes.


def test_classes_are_stored_as_codes_with_their_names(tmp_path):
    model = dxnv.XNVClassifier(**FAST).fit(X, np.array(["z", "m", "a"])[CODES])
    group = zarr.open_group(write(model, tmp_path / "p.zarr", probability=True), mode="r")
    assert group.attrs["classes"] == group["prediction"].attrs["classes"] == ["a", "m", "z"]
    assert_array_equal(model.classes_[group["prediction"][:]], model.predict(X))
    assert_allclose(group["probability"][:], model.predict_proba(X))


@pytest.mark.parametrize("suffix", READERS)
def test_a_table_has_a_column_for_each_target(tmp_path, suffix):
    model = dxnv.XNVRegressor(**FAST).fit(X, np.c_[Y, -Y])
    table = READERS[suffix](write(model, tmp_path / f"p.{suffix}"))
    assert list(table) == ["prediction_0", "prediction_1"]
    assert_allclose(table, model.predict(X), atol=1e-9)


@pytest.mark.parametrize("suffix", READERS)
def test_a_table_holds_the_users_own_labels(tmp_path, suffix):
    model = dxnv.XNVClassifier(**FAST).fit(X, np.where(np.isnan(Y), np.nan, 10 * CODES - 2))
    table = READERS[suffix](write(model, tmp_path / f"p.{suffix}", probability=True))
    assert list(table) == ["prediction", "probability_-2", "probability_8", "probability_18"]
    assert_array_equal(table["prediction"], model.predict(X).astype(int), strict=True)


def test_labels_stay_text_in_a_spreadsheet_and_unchanged_in_parquet(tmp_path):
    names = ["=1+1", "-5", 'a,"b"\nc']
    model = dxnv.XNVClassifier(**FAST).fit(X, np.array(names)[CODES])
    assert set(pd.read_csv(write(model, tmp_path / "p.csv"))["prediction"]) == {"'=1+1", *names[1:]}
    assert set(pd.read_parquet(write(model, tmp_path / "p.parquet"))["prediction"]) == set(names)


@pytest.mark.parametrize("name", ["p.zarr", "p.csv"])
def test_imputed_values_are_counted_and_a_failure_keeps_the_old_output(tmp_path, name):
    model, rows = dxnv.XNVRegressor(**FAST).fit(X, Y), X.copy()
    rows[[3, 400], 1] = np.nan
    with pytest.warns(UserWarning, match="2 missing values"):
        write(model, tmp_path / name, rows)
    before = snapshot(tmp_path)
    rows[590, 2] = np.inf
    with pytest.raises(ValueError, match="row 590, column 2"):
        write(model, tmp_path / name, rows)
    assert snapshot(tmp_path) == before
