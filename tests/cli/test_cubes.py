import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.storage.writers import ArrayWriter
from tests.support.cubes import BANDS, landscape, plots, write_cube
from tests.support.stores import FAST

SET = "--set n_components=20 --set gamma=0.2 --set random_state=0"


@pytest.fixture
def cube(cli):
    cube = write_cube(landscape(), "cube.zarr")
    plots(cube).to_csv("plots.csv", index=False)
    return cube


def by_hand(cube, points):
    """The model of the decoded cells that have data, in C order."""
    X = np.column_stack([cube[name].values.ravel() for name in BANDS])
    y = xr.full_like(cube["red"], np.nan)
    for point in points.itertuples():
        cell = y.sel(y=point.y, x=point.x, method="nearest")
        y.loc[{"y": cell["y"], "x": cell["x"]}] = point.biomass
    present, grid = ~np.isnan(X).all(axis=1), np.full(len(X), np.nan)
    model = dxnv.XNVRegressor(**FAST).fit(X[present], y.values.ravel()[present])
    grid[present] = model.predict(X[present])
    return grid.reshape(y.shape)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("stacked", [False, True], ids=["variables", "a dimension"])
@pytest.mark.slow
def test_predictions_have_the_cubes_shape_coordinates_crs_and_gaps(cli, cube, zarr_format, stacked):
    data = landscape()
    if stacked:
        image = data[BANDS].to_dataarray("band").assign_attrs(grid_mapping="spatial_ref")
        data = (
            image.transpose("y", "band", "x")
            .to_dataset(name="image")
            .assign(spatial_ref=data["spatial_ref"])
        )
    write_cube(data, "c.zarr", zarr_format)
    assert (
        cli(f"fit xnv-regressor c.zarr m.zarr --labels plots.csv {SET} --json").json["labels"] == 80
    )
    assert cli("predict m.zarr c.zarr p.zarr").code == 0
    found = xr.open_zarr("p.zarr", decode_coords="all")["prediction"]
    assert_allclose(found, by_hand(cube, plots(cube)), atol=1e-6)
    assert_array_equal(found.isnull(), cube["red"].isnull())
    xr.testing.assert_identical(
        found.coords.to_dataset(),
        xr.open_zarr("cube.zarr", decode_coords="all").coords.to_dataset(),
    )
    assert found.encoding["grid_mapping"] == "spatial_ref"
    assert cli("predict m.zarr c.zarr p.zarr --overwrite").code == 0
    assert cli("inspect p.zarr --json").json["kind"] == "predictions"


def test_classes_go_through_many_tiles_on_workers(cli, cube, scheduler, shrink):
    shrink(window_cells=200)
    points = plots(cube)
    points.assign(biomass=np.where(points["biomass"] > 0, "forest", "open")).to_csv("plots.csv")
    there = f"--scheduler {scheduler}"
    assert cli(f"fit xnv-classifier cube.zarr m.zarr --labels plots.csv {SET} {there}").code == 0
    assert cli(f"predict m.zarr cube.zarr p.zarr --probability {there}").code == 0
    found, land = xr.open_zarr("p.zarr"), cube["red"].notnull().values
    assert found["prediction"].data.npartitions > 2
    X = np.column_stack([cube[name].values[land] for name in BANDS])
    expected = dxnv.load("m.zarr").predict_proba(X)
    assert_allclose(
        found["probability"].sel({"class": "open"}).values[land], expected[:, 1], atol=1e-6
    )
    assert_array_equal(found["prediction"].isnull(), ~land)
    assert (
        cli("evaluate m.zarr cube.zarr --labels plots.csv --folds 3 --json").json["accuracy"] > 0.8
    )
    cli("predict m.zarr cube.zarr p.csv")
    table = pd.read_csv("p.csv").set_index(["y", "x"])["prediction"].to_xarray().sel(y=cube["y"])
    assert_array_equal(table == "open", found["prediction"] == 1)


def test_points_that_miss_share_a_cell_or_have_no_data_are_reported(cli, cube):
    points = plots(cube)
    odd = [
        [points["y"][0] + 1, points["x"][0], 5],
        [0, 0, 1],
        [cube["y"][0].item(), cube["x"][0].item(), 1],
    ]
    pd.concat([points, pd.DataFrame(odd, columns=points.columns)]).to_csv("plots.csv", index=False)
    result = cli(f"fit xnv-regressor cube.zarr m.zarr --labels plots.csv {SET} --json")
    assert result.json["labels"] == 80
    assert "1 of 83 labels are not near any cell" in result.err
    assert "line 83 of" in result.err
    assert "82 points fall in only 81 cells" in result.err
    assert "that have no data were left out: 1." in result.err
    strict = cli(f"fit xnv-regressor cube.zarr n.zarr --labels plots.csv --tolerance 0 {SET}")
    assert "82 of 83 labels" in strict.err


def test_time_is_a_dimension_of_cells_or_of_features(cli):
    times = pd.date_range("2024-01-01", periods=3)
    values = np.random.default_rng(0).normal(size=(3, 4, 6))
    coordinates = {"time": times, "lat": np.arange(4.0), "lon": np.arange(0, 360, 60.0)}
    data = xr.Dataset({"heat": (tuple(coordinates), values)}, coordinates)
    write_cube(data, "one.zarr")
    write_cube(data.assign(height=(("lon", "lat"), values[0].T)), "two.zarr")
    assert_allclose(
        dxnv.open_dataset("two.zarr")[0],
        np.c_[values.ravel(), np.tile(values[0].ravel(), 3)],
        atol=1e-3,
    )
    Path("p.csv").write_text("Date;Latitude;Longitude;v\n2 Jan 2024;1,2;-58;1\n3 Jan 2024;3;61;2\n")
    assert cli("fit xnv-regressor two.zarr m.zarr --labels p.csv --json").json["rows"] == 72
    cli("predict m.zarr two.zarr p.zarr")
    assert_array_equal(xr.open_zarr("p.zarr")["time"], times)
    assert "--feature-dim" in cli("fit xnv-regressor one.zarr n.zarr --labels p.csv").err
    fitted = cli(
        "fit xnv-regressor one.zarr n.zarr --labels p.csv --target v --feature-dim time --json"
    )
    assert (fitted.json["rows"], fitted.json["columns"]) == (24, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "has no labels"),
        ("--labels plots.csv --variables redd", "Did you mean 'red'"),
        ("--labels plots.csv --tolerance z=1", "Unknown dimension in the tolerance"),
        ("--labels other.csv", "has no column 'x'. Its labels need the coordinates of"),
        ("--labels degrees.csv", "states no CRS that PROJ knows"),
    ],
)
def test_a_wrong_request_is_named(cli, cube, flags, message):
    Path("other.csv").write_text("row,col,v\n1,2,3\n")
    Path("degrees.csv").write_text("lat,lon,v\n1,2,3\n")
    result = cli(f"fit xnv-regressor cube.zarr m.zarr {flags}")
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.slow
def test_a_run_records_its_misses_and_resumes_in_the_middle_of_a_map(
    cli, cube, monkeypatch, shrink
):
    def filling_up(writer, first, values, *corner):
        if corner:  # Only a map's chunks have a second axis.
            with lock:
                corners.append((first, *corner))
                if len(corners) == 3:
                    raise OSError("stopped")
        write(writer, first, values, *corner)

    corners, write, lock = [], ArrayWriter.write, threading.Lock()
    monkeypatch.setattr(ArrayWriter, "write", filling_up)
    shrink(window_cells=200, fewest_block_rows=1)
    Path("plots.csv").write_text(Path("plots.csv").read_text() + "0,0,1\n")
    tables = {"output": "run", "data": {"path": "cube.zarr", "labels": "plots.csv"}}
    tables["model"] = {"method": "xnv-regressor", **FAST}
    with pytest.warns(UserWarning, match="not near"), pytest.raises(OSError, match="stopped"):
        dxnv.run(tables)
    with pytest.warns(UserWarning, match="not near"):
        assert "not near any cell" in dxnv.run(tables).status["warnings"][0]
    assert len(corners) == len(set(corners)) + 1
    assert_array_equal(
        xr.open_zarr("run/predictions.zarr")["prediction"].isnull(), cube["red"].isnull()
    )


def test_a_damaged_chunk_is_named(cli, cube):
    Path("cube.zarr/red/c/1/1").write_bytes(b"not a chunk")
    result = cli("fit xnv-regressor cube.zarr m.zarr --labels plots.csv")
    assert (result.code, "Cannot read red of" in result.err) == (2, True), result.err
