"""Cubes, which xarray reads, are watched and reached as other stores are."""

import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dxnv
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def cube(value):
    return xr.Dataset({name: (("lat", "lon"), np.full((2, 3), float(value))) for name in "ab"})


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("mode", ["w", "r+"])
def test_a_cube_that_is_overwritten_after_opening_is_refused(tmp_path, zarr_format, mode):
    cube(1).to_zarr(path := tmp_path / "c.zarr", zarr_format=zarr_format)
    rows, _ = dxnv.open_dataset(path)
    cube(5).rename(a="c")[["c"]].to_zarr(path, mode="a")
    assert rows.sum().compute() == 12
    cube(2).to_zarr(path, mode=mode, zarr_format=zarr_format)
    with pytest.raises(OSError, match=r"c\.zarr/a has been changed"):
        rows.compute()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("absent", [404, 403])
def test_a_cube_opens_without_listings_if_it_is_consolidated(site, zarr_format, absent):
    site.absent = absent
    for consolidated in True, False:
        path = site.folder / f"{consolidated}.zarr"
        cube(1).to_zarr(path, zarr_format=zarr_format, consolidated=consolidated)
    assert dxnv.open_dataset(f"{site.url}/True.zarr")[0].sum().compute() == 12
    with pytest.raises(ValueError, match="consolidate_metadata"):
        dxnv.open_dataset(f"{site.url}/False.zarr")
    assert dxnv.open_dataset(shutil.make_archive(path, "zip", path))[0].sum().compute() == 12


@pytest.fixture
def predictions(tmp_path):
    """A map of predictions as xarray opens it. Its first cell has no prediction."""
    with writing(Destination(f"{tmp_path}/p.zarr", "predictions", overwrite=False)) as store:
        store.is_consolidated = True
        for name in "prediction", "b", "c":
            array = store.add(name, (2, 3), "i4", 2, {"_FillValue": -1}, dims=("y", "x"))
            array.write(0, np.arange(-1, 5).reshape(2, 3))
    return xr.open_zarr(tmp_path / "p.zarr")


@pytest.mark.parametrize("names", [["prediction", "b"], ["prediction", "b", "c"]])
def test_predictions_that_xarray_saved_again_get_advice(tmp_path, predictions, names):
    predictions[names].to_zarr(tmp_path / "c.zarr")
    with pytest.raises((OSError, ValueError), match=r"del dataset\.attrs\['dxnv'\]"):
        dxnv.open_dataset(tmp_path / "c.zarr")


@pytest.mark.parametrize("n_rows", [1, 2])
def test_predictions_within_a_cube_keep_their_missing_cells(tmp_path, predictions, n_rows):
    del predictions.attrs["dxnv"]
    predictions.isel(y=slice(n_rows)).to_zarr(tmp_path / "c.zarr")
    rows, _ = dxnv.open_dataset(tmp_path / "c.zarr")
    assert_array_equal(rows.compute()[:, -1], [np.nan, 0, 1, 2, 3, 4][: 3 * n_rows])
