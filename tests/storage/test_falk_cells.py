"""FaLK's cells are checked as other arrays are, though they may be read long after loading."""

import shutil

import dask.array as da
import pytest
import zarr

import dxnv
from tests.support.stores import as_released, problem

X, TRUTH, _ = problem(360)


@pytest.fixture(scope="module")
def model():
    return dxnv.FaLKRegressor(20, cell_size=100, C=1, gamma=1, random_state=0).fit(X, TRUTH)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("how", ["swapped", "altered", "altered in 0.1.0's"])
def test_a_swapped_or_altered_cell_is_refused(tmp_path, model, shrink, how, is_lazy):
    if is_lazy:
        shrink(falk_held_model_bytes=0)
    dxnv.save(model, path := tmp_path / "m.zarr")
    first, second, *_ = sorted(path.glob("*.cells.*"))
    if how == "swapped":
        shutil.copytree(second, first, dirs_exist_ok=True)
    else:
        zarr.open_array(first, mode="r+")[300:900] = 7
    if how == "altered in 0.1.0's":
        as_released(path)
    with pytest.raises(OSError, match=r"m\.zarr/.*cells\.0 (was altered|is damaged)"):
        dxnv.load(path).predict(X)


def test_an_unwritable_store_is_found_before_any_row_is_read(tmp_path):
    def refuse(_):
        raise AssertionError("The rows were read.")

    (tmp_path / "file").touch()
    rows = da.from_array(X).map_blocks(refuse, meta=X[:0])
    with pytest.raises(OSError, match="Cannot write"):
        dxnv.FaLKRegressor(store=tmp_path / "file/store").fit(rows, TRUTH)


@pytest.mark.slow
def test_reading_a_cell_takes_two_requests_and_no_listing(bucket, model, shrink):
    shrink(falk_held_model_bytes=0)
    dxnv.save(model, f"{bucket.url}/m.zarr")
    bucket.denied = {"list"}
    cells = dxnv.load(f"{bucket.url}/m.zarr").predictor_.expansion.cells
    bucket.requests.clear()
    cells.read(0)
    assert bucket.requests == ["get", "get"]
