"""A CSV file is predicted as it is parsed, with the results that its import gives."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.storage.scratch import Scratch
from tests.support.tables import shops

TABLE = shops(400).assign(key=np.arange(400) * 3)
FRAME = TABLE.drop(columns=["sales", "key"])


@pytest.fixture(scope="module")
def model():
    return dxnv.NystromRegressor(20, random_state=0).fit(dxnv.read(TABLE, target="sales", id="key"))


@pytest.fixture(autouse=True)
def _in_many_batches_and_with_no_copy(model, shrink, monkeypatch):
    shrink(text_bytes=2000, first_text_bytes=2000, block_bytes=20_000, chunk_rows=64)
    monkeypatch.setattr(Scratch, "at", None)


def written(table, folder):
    table.to_csv(path := folder / "shops.csv", index=False)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".zarr"])
def test_every_row_gets_its_outputs_in_order(suffix, model, tmp_path):
    out = tmp_path / f"out{suffix}"
    result = dxnv.predict(model, written(TABLE, tmp_path), out, interval=0.9, keep="town")
    found = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".zarr": zarr.open}[suffix](out)
    assert result.n_rows == len(TABLE)
    assert_allclose(found["prediction"][:], model.predict(FRAME), atol=1e-4)
    bounds = found["lower"][:], found["upper"][:]
    assert_allclose(bounds, model.predict_interval(FRAME, 0.9), atol=1e-4)
    assert_array_equal(found["id"][:], TABLE["key"])
    assert found["town"][:].tolist() == TABLE["town"].tolist()


@pytest.mark.parametrize("last", ["007", "A7"])
def test_ids_are_all_text_if_a_late_one_is(last, model, tmp_path):
    keys = [*map(str, TABLE["key"][:-1]), last]
    dxnv.predict(model, written(TABLE.assign(key=keys), tmp_path), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["id"].tolist() == keys


@pytest.mark.parametrize("name", ["out.csv", "out.zarr"])
def test_a_late_bad_value_leaves_no_output(name, model, tmp_path):
    path = written(TABLE.assign(staff=[*TABLE["staff"][:-1], "many"]), tmp_path)
    with pytest.raises(ValueError, match="'many'"):
        dxnv.predict(model, path, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


def test_a_table_without_rows_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match="no rows"):
        dxnv.predict(model, written(TABLE[:0], tmp_path), tmp_path / "out.csv")


def test_a_cluster_changes_nothing(client, model, tmp_path):
    dxnv.predict(model, written(TABLE, tmp_path), tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")["prediction"]
    assert_allclose(found, model.predict(FRAME), atol=1e-4)
