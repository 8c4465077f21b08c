"""What CF's attributes say of a cube: missing values, axes, units and calendars."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from tests.support.scenes import (
    BANDS,
    COVER,
    CRS,
    TRANSFORM,
    labels_of,
    plots,
    scattered,
    write_raster,
    xy,
)

NAN = np.nan
X, _ = xy(np.zeros(50), np.arange(50) + 0.5)
_, Y = xy(np.arange(40) + 0.5, np.zeros(40))
UTM = {key: value for key, value in pyproj.CRS(CRS).to_cf().items() if key != "crs_wkt"}

pytestmark = pytest.mark.usefixtures("cli")


def write_row(values, attributes):
    variable = ("y", "x"), values[None], attributes
    xr.Dataset({"a": variable, "b": variable, "t": variable}).to_zarr("c.zarr", consolidated=False)


@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "expected"),
    [
        ("i2", [-1, -2, 3], {"_Unsigned": "true", "_FillValue": -1}, [NAN, 65534, 3]),
        ("i1", [-1, -2, 3], {"_Unsigned": "true", "missing_value": 254}, [255, NAN, 3]),
        ("u1", [255, 254, 3], {"_Unsigned": "false", "_FillValue": 255}, [NAN, -2, 3]),
        ("i2", [-5, -6, 0], {"_Unsigned": "true", "valid_range": [0, -6]}, [NAN, 65530, 0]),
        ("u1", [0, 100, 101], {"valid_range": [0, 100], "scale_factor": 0.1}, [0, 10, NAN]),
        ("u1", [0, 100, 101], {"valid_range": [0.0, 100.0], "scale_factor": 0.1}, [0, 10, NAN]),
        ("i2", [0, 7, 8], {"valid_max": 7, "scale_factor": -0.3}, [0, -2.1, NAN]),
        ("i2", [-1, 0, 9], {"valid_min": 0, "_FillValue": 9}, [NAN, 0, NAN]),
        ("i2", [-1, 0, 9], {"valid_range": [200.0, 300.5], "add_offset": 200.0}, [NAN, 200, 209]),
        ("f4", [0.1, 0.2, -9], {"valid_max": 0.1}, [0.1, NAN, -9]),
        ("u1", [0, 1, 255], {"valid_range": [1, 300]}, [NAN, 1, 255]),
    ],
)
def test_marks_and_valid_ranges_apply_to_features_and_targets(dtype, stored, attributes, expected):
    write_row(np.array(stored, dtype), attributes)
    source = dxnv.read("c.zarr", target="t")
    assert_allclose(source.X.compute().T, [expected, expected], rtol=1e-6)
    assert_allclose(source.y.compute(), expected, rtol=1e-6)


def test_a_code_outside_the_valid_range_can_be_kept():
    write_row(np.array([5, 250, 254], "u1"), {"valid_range": [0, 100], "scale_factor": 0.5})
    source = dxnv.read("c.zarr", not_missing=250)
    assert_array_equal(source.X.compute()[:, 0], [2.5, 125, NAN])


def write_scene(east, north, mapping=UTM, pointer="crs"):
    """The scene with x first. `east` and `north` are each a name, values and attributes."""
    dims = east[0], north[0]
    variables = {f"b{at}": (dims, BANDS[at].T, {"grid_mapping": pointer}) for at in range(3)}
    variables[pointer.partition(":")[0]] = (), 0, mapping
    cube = xr.Dataset(variables, {east[0]: east, north[0]: north})
    cube.to_zarr("c.zarr", consolidated=False)
    rows = BANDS.reshape(3, -1).T[::20]
    dxnv.save(dxnv.NystromRegressor(5, kernel="rbf", gamma=0.1).fit(rows, rows[:, 0]), "m.zarr")


def in_units(units, length):
    return ("x", X / length, {"units": units}), ("y", Y / length, {"units": units})


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        (("i", X, {"axis": "X"}), ("j", Y, {"standard_name": "projection_y_coordinate"})),
        (("i", X), ("j", Y, {"axis": "Y"})),
        (("xc", X), ("yc", Y)),
        in_units("km", 1000),
        in_units("100 m", 100),
        (*in_units("km", 1000), UTM | {"false_easting": 500}),
        (*in_units("feet", 0.3048), pyproj.CRS(CRS).to_cf(), "utm: x y"),
    ],
)
def test_maps_and_labels_are_placed_by_the_axes_and_their_units(cli, arguments):
    write_scene(*arguments)
    assert cli("predict m.zarr c.zarr map.tif").code == 0
    with rasterio.open("map.tif") as file:
        assert_allclose(file.transform[:6], TRANSFORM[:6], atol=1e-6)
        place = pyproj.Transformer.from_crs(file.crs.to_wkt(), CRS).transform(X[0], Y[0])
        assert_allclose(place, [X[0], Y[0]], atol=1e-3, rtol=0)
    plots(cells := scattered()).to_csv("plots.csv", index=False)
    assert_array_equal(labels_of("plots.csv", "c.zarr").T[cells], COVER[cells])
    assert_array_equal(labels_of(write_raster("cover.tif", COVER * 1.0), "c.zarr").T, COVER)


def test_scan_angles_are_placed_by_the_satellites_height(cli):
    crs = pyproj.CRS("+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80")
    write_scene(*in_units("rad", 35_786_023), crs.to_cf())
    assert cli("predict m.zarr c.zarr map.tif").code == 0
    with rasterio.open("map.tif") as file:
        assert_allclose(file.transform[:6], TRANSFORM[:6], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (in_units("degrees", 1e6), "do not suit its CRS"),
        ((("x", X), ("y", Y), {"crs_wkt": "nonsense"}), "no CRS that PROJ knows"),
    ],
)
def test_a_map_that_could_not_be_placed_is_refused(cli, arguments, message):
    write_scene(*arguments)
    done = cli("predict m.zarr c.zarr map.tif")
    assert (done.code, message in done.err) == (2, True), done.err


def test_a_curved_grid_gives_no_geotiff(cli):
    write_scene(("x", X), ("y", Y), {})
    curved = xr.open_zarr("c.zarr", consolidated=False).assign_coords(lon=(("y", "x"), BANDS[0]))
    curved.to_zarr("curved.zarr", consolidated=False)
    assert "evenly spaced" in cli("predict m.zarr curved.zarr map.tif").err


def test_a_crs_that_geotiff_cannot_hold_goes_beside_the_map(cli):
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    pole["grid_mapping_name"] = "rotated_latitude_longitude"
    write_scene(("rlon", np.arange(50) / 10), ("rlat", np.arange(40) / 10), pole)
    assert "map.tif.aux.xml" in cli("predict m.zarr c.zarr map.tif").err
    Path("map.tif").chmod(0o600)
    Path("map.tif.aux.xml").unlink()
    assert cli("predict m.zarr c.zarr map.tif --overwrite").code == 0
    assert Path("map.tif.aux.xml").stat().st_mode == Path("map.tif").stat().st_mode
    with rasterio.open("map.tif") as file:
        to_degrees = pyproj.Transformer.from_crs(file.crs.to_wkt(), 4326, always_xy=True)
        assert_allclose(to_degrees.transform(*file.xy(0, 0)), [18, 50.75])


def test_a_label_raster_meets_a_cube_that_runs_north_and_from_0_to_360():
    values = np.arange(32.0).reshape(4, 8)
    coordinates = {
        "row": ("row", [-67.5, -22.5, 22.5, 67.5], {"units": "degrees_north"}),
        "column": ("column", 22.5 + 45 * np.arange(8), {"units": "degrees_east"}),
    }
    cube = xr.Dataset(dict.fromkeys("ab", (("row", "column"), values + 1)), coordinates)
    cube.to_zarr("c.zarr", consolidated=False)
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(45, 0, -180, 0, -45, 90)}
    write_raster("cover.tif", np.roll(values[::-1], 4, axis=1), **place)
    assert_array_equal(labels_of("cover.tif", "c.zarr"), values)


@pytest.mark.parametrize(
    ("units", "calendar", "second"),
    [
        ("days since 2000-01-01", "noleap", "2000-03-01"),
        ("days since 2000-01-01", "360_day", "2000-02-30"),
        ("months since 2000-01-01", "standard", "59"),
    ],
)
def test_a_models_calendar_is_read_and_written(cli, units, calendar, second):
    time = "time", [0, 59, 90], {"units": units, "calendar": calendar}
    variables = dict.fromkeys("ab", (("time", "y", "x"), BANDS[:, :2, :2]))
    xr.Dataset(variables, {"time": time}).to_zarr("c.zarr", consolidated=False)
    Path("p.csv").write_text(f"time,y,x,t\n{second},0,1,7\n")
    assert np.argwhere(labels_of("p.csv", "c.zarr") == 7).tolist() == [[1, 0, 1]]
    dxnv.save(dxnv.NystromRegressor(2, gamma=1).fit(np.eye(3, 2), [0.5, 1, 2]), "m.zarr")
    for output in "out.zarr", "out.csv":
        assert cli(f"predict m.zarr c.zarr {output}").code == 0
    stored = xr.open_zarr("out.zarr", decode_times=False)["time"]
    assert (stored.values.tolist(), stored.calendar) == ([0, 59, 90], calendar)
    assert pd.read_csv("out.csv", dtype=str)["time"][4].startswith(second)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 10**6, 10**6), "1,000,000 x 1,000,000 cells"),
        ((10**9, 2, 2), "1,000,000,000 columns"),
        ((2, 2, 10**9), "1,000,000,000 cells long"),
    ],
)
def test_a_cube_that_declares_a_huge_size_is_refused(shape, message):
    chunks = [min(size, 2000) for size in shape]
    zarr.create_group("c.zarr").create_array(
        "a", shape=shape, chunks=chunks, dtype="f4", fill_value=NAN, dimension_names=["band", *"yx"]
    )
    with pytest.raises(ValueError, match=rf"c\.zarr .*{message}, and the limit"):
        dxnv.open_dataset("c.zarr")
