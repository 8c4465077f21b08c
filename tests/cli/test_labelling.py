"""Uncertainty and suggestions, as the command line gives them."""

import io

import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dxnv
from tests.support.cubes import landscape, plots, write_cube
from tests.support.stores import problem

SET = "--set n_components=20 --set gamma=0.2 --set random_state=0"
X, TRUTH, Y = problem()
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(key=[f"={row}x" for row in range(600)], y=Y)


@pytest.fixture
def model(cli):
    TABLE.to_csv("t.csv", index=False)
    cli(f"fit xnv-regressor t.csv m.zarr --target y --id key {SET}")
    return dxnv.load("m.zarr")


def test_std_and_bounds_are_those_of_python(cli, model):
    assert cli("predict m.zarr t.csv p.csv --std --interval 0.8").code == 0
    expected = [*model.predict(X, return_std=True), *model.predict_interval(X, 0.8)]
    assert_allclose(pd.read_csv("p.csv")[["prediction", "std", "lower", "upper"]].T, expected)
    cli("predict m.zarr t.csv p.zarr --interval 0.8")
    stored = zarr.open_group("p.zarr", mode="r")
    assert (set(stored), stored["upper"].attrs["level"]) == (
        {"prediction", "lower", "upper", "id"},
        0.8,
    )


def test_suggestions_are_filled_in_and_fed_back(cli, model):
    table = pd.read_csv(io.StringIO(cli("suggest m.zarr t.csv -n 12").out))
    assert list(table) == ["row", "id", "y"]
    assert table["row"].tolist() == model.suggest(X, 12, y=Y).tolist()
    assert table["id"].tolist() == [f"'={row}x" for row in table["row"]]
    table.assign(y=TRUTH[table["row"]]).to_csv("next.csv", index=False)
    again = cli(
        f"fit xnv-regressor t.csv n.zarr --target y --id key --labels next.csv {SET} --json"
    )
    assert again.json["labels"] == 132
    more = cli("suggest n.zarr t.csv --labels next.csv -n 5 --json").json["suggestions"]
    assert not {one["row"] for one in more} & set(table["row"])


def test_suggestions_in_a_cube_are_coordinates_of_cells_with_data(cli):
    plots(cube := write_cube(landscape(), "c.zarr")).to_csv("plots.csv", index=False)
    cli(f"fit xnv-regressor c.zarr m.zarr --labels plots.csv {SET}")
    assert cli("suggest m.zarr c.zarr -n 30 -o next.csv --json").json["rows"] == 30
    table = pd.read_csv("next.csv")
    assert list(table) == ["y", "x", "biomass"]
    assert cube["red"].sel(y=xr.DataArray(table["y"]), x=xr.DataArray(table["x"])).notnull().all()
    table.assign(biomass=1.0).to_csv("next.csv", index=False)
    again = cli(
        f"fit xnv-regressor c.zarr n.zarr --labels plots.csv --labels next.csv {SET} --json"
    )
    assert again.json["labels"] == 110
