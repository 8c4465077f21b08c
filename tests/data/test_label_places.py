"""Where labels land: across a seam of longitude, by two pairs of coordinates, and on each other."""

import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_array_equal
from pyproj import Transformer
from rasterio import Affine

import dxnv
from dxnv._messages import UserError
from tests.support.scenes import (
    COVER,
    CRS,
    SHAPE,
    as_map,
    plots,
    scattered,
    square,
    write_raster,
    write_vector,
    xy,
)

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("cli")]

DEGREES = "EPSG:4326"
CELLS = scattered(30)
EXPECTED = np.full(SHAPE, np.nan)
EXPECTED[CELLS] = COVER[CELLS]


def labels_from(path, grid=None, **options):
    write_raster("scene.tif", **(grid or {}))
    with dxnv.read("scene.tif", labels=path, **options) as source:
        return as_map(source, source.labels[:])


def world(west):
    transform = Affine(5, 0, west, 0, -5, 90)
    return {"values": np.ones((36, 72), np.float32), "crs": DEGREES, "transform": transform}


def in_crs(shape, crs):
    project = Transformer.from_crs(DEGREES, crs, always_xy=True).transform
    return shapely.transform(shape, project, interleaved=False)


@pytest.mark.parametrize("grid_west", [-180, 0, -360])
@pytest.mark.parametrize(
    ("west", "east", "crs"),
    [
        (-20, 20, DEGREES),
        (160, 200, DEGREES),
        (300, 340, DEGREES),
        (-150, 150, DEGREES),
        (-180, 180, DEGREES),
        (176, -176, DEGREES),
        (174, 186, "EPSG:32660"),
        (-120, 120, "EPSG:3857"),
    ],
)
def test_a_polygon_labels_its_longitudes_however_they_are_counted(grid_west, west, east, crs):
    write_vector("p.gpkg", [in_crs(shapely.box(west, 0, east, 10), crs)], crs, cover=[1])
    centres = grid_west + 2.5 + 5 * np.arange(72)
    expected = np.zeros((36, 72), bool)
    expected[16:18] = (centres - west) % 360 < ((east - west) % 360 or 360)
    assert_array_equal(labels_from("p.gpkg", world(grid_west)) == 1, expected)


def test_a_hole_across_the_seam_stays_a_hole():
    ring = shapely.box(170, 0, 190, 15).difference(shapely.box(176, 6, 184, 9))
    write_vector("p.gpkg", [in_crs(ring, "EPSG:3832")], "EPSG:3832", cover=[1])
    found = labels_from("p.gpkg", world(-180)) == 1
    assert found.sum() == 10
    assert found[16].nonzero()[0].tolist() == [1, 70]


def test_a_field_across_the_seam_is_no_stripe_on_a_mercator_grid():
    field = in_crs(shapely.box(179.9, -17, 180.1, -15), "EPSG:32760")
    transform = Affine(1000, 0, 20_037_508 - 50_000, 0, -1000, -1_800_000)
    write_vector("p.gpkg", [field], "EPSG:32760", cover=[1])
    found = labels_from("p.gpkg", {"crs": "EPSG:3857", "transform": transform}) == 1
    assert found.any(axis=0).nonzero()[0].tolist() == list(range(39, 50))


@pytest.mark.parametrize("east", [180.1, -179.9])
def test_a_field_that_a_sinusoidal_grid_tears_is_refused_and_works_when_split(east):
    grid = {"crs": "ESRI:54008", "transform": Affine(5000, 0, 19_100_000, 0, -5000, -1_700_000)}
    write_vector("p.gpkg", [shapely.box(179.9, -16.5, east, -16)], DEGREES, cover=[1])
    with pytest.raises(UserError, match="Split it there"):
        labels_from("p.gpkg", grid)
    halves = shapely.box(179.9, -16.5, 180, -16) | shapely.box(-180, -16.5, -179.9, -16)
    found = labels_from(write_vector("split.gpkg", [halves], DEGREES, cover=[1]), grid)
    assert 20 <= (found == 1).sum() <= 28


def test_a_polygon_around_a_pole_is_refused_and_works_in_degrees():
    write_vector("p.gpkg", [shapely.Point(0, 0).buffer(1e6)], "EPSG:3413", cover=[1])
    with pytest.raises(UserError, match="around a pole"):
        labels_from("p.gpkg", world(0))
    write_vector("cap.gpkg", [shapely.box(-180, 80, 180, 90)], DEGREES, cover=[1])
    assert (labels_from("cap.gpkg", world(0)) == 1).sum() == 2 * 72


@pytest.fixture
def table():
    return plots(CELLS).join(plots(CELLS, crs=CRS, names="xy")[["x", "y"]])


def from_table(table, **options):
    table.to_csv("p.csv", index=False)
    return labels_from("p.csv", **options)


def test_a_plot_needs_only_one_of_two_pairs(table):
    table.loc[:9, ["x", "y"]] = table.loc[10:19, ["lon", "lat"]] = table.loc[20, "y"] = np.nan
    assert_array_equal(from_table(table), EXPECTED)


@pytest.mark.parametrize(
    "decimals", [{"lon": 3, "lat": 3}, {"lon": 1, "lat": 1}, {"x": -2, "y": -2}, {"x": 0, "y": -3}]
)
def test_the_pair_that_was_not_rounded_is_used(table, decimals):
    assert_array_equal(from_table(table.round(decimals)), EXPECTED)


@pytest.mark.parametrize(("column", "shift"), [("x", 30), ("lat", 0.0005), ("lat", 2)])
def test_two_pairs_that_contradict_each_other_are_refused(table, column, shift):
    table.loc[4, column] += shift
    with pytest.raises(UserError, match=r"line 6 .* x and y give another place than lon and lat"):
        from_table(table)
    table.loc[4, ["x", "y"] if column == "x" else ["lon", "lat"]] = np.nan
    assert_array_equal(from_table(table), EXPECTED)


def test_a_second_pair_that_cannot_be_used_is_needed_only_where_the_first_is_blank(table):
    table.to_csv("p.csv", index=False)
    assert_array_equal(labels_from("p.csv", {"crs": None}), EXPECTED)
    assert_array_equal(from_table(table.assign(lon="14°33'E")), EXPECTED)
    table.loc[3, "x"] = np.nan
    table.to_csv("p.csv", index=False)
    with pytest.raises(UserError, match="states no CRS"):
        labels_from("p.csv", {"crs": None})


def test_degrees_that_are_coarser_than_the_cells_get_a_warning():
    with pytest.warns(UserWarning, match="few decimals"):
        from_table(plots((np.array([20]), np.array([25]))).round(3))


def test_blank_coordinates_are_named_as_such(table):
    table.loc[[2, 5], ["x", "lat"]] = np.nan
    with pytest.warns(UserWarning, match="2 of 30 labels have blank coordinates, such as line 4"):
        assert np.isfinite(from_table(table)).sum() == 28


def test_a_mark_of_zero_does_not_blank_greenwich():
    pd.DataFrame({"lon": [0, 12], "lat": [51, 0], "cover": 1}).to_csv("p.csv", index=False)
    assert np.nansum(labels_from("p.csv", world(-180), missing=["0"])) == 2


def test_a_tie_between_classes_in_one_cell_labels_nothing():
    x, y = xy([0.5] * 5, [0.5, 0.5, 1.5, 1.5, 1.5])
    with pytest.warns(UserWarning, match="5 points fall in only 2 cells.* 1 with a tie"):
        found = from_table(pd.DataFrame({"x": x, "y": y, "cover": list("abbab")}))
    assert found[0, :2].tolist() == [None, "b"]


def test_copies_of_a_polygon_give_it_their_mean():
    shapes = [square(0, 0, 2, 2), square(5, 5, 6, 6), square(0, 0, 2, 2).reverse()]
    with pytest.warns(UserWarning, match="3 polygons have only 2 outlines"):
        found = labels_from(write_vector("p.gpkg", shapes, biomass=[1.0, 7.0, 2.0]))
    assert found[np.isfinite(found)].tolist() == [1.5] * 4 + [7]


def test_a_point_keeps_its_label_within_a_polygon():
    shapes = [shapely.Point(xy(1.5, 2.5)), square(0, 0, 4, 4)]
    found = labels_from(write_vector("p.gpkg", shapes, cover=["well", "crop"]))
    assert (found[1, 2], (found == "crop").sum()) == ("well", 15)


def test_the_overlaps_of_a_heap_of_polygons_are_not_all_counted():
    shapes = [square(0, 0, 5 + at / 10, 5 + at / 10) for at in range(100)]
    with pytest.warns(UserWarning, match="overlap in at least 500 places"):
        found = labels_from(write_vector("p.gpkg", shapes, cover=np.arange(100)))
    assert found[0, 0] == 0


@pytest.mark.parametrize(
    ("fields", "points", "expected"),
    [
        ([1, 2], ["1", "other"], {"1": 5, "2": 4, "other": 1}),
        ([True, False], ["TRUE", "FALSE"], {True: 5, False: 5}),
    ],
)
def test_polygons_and_then_a_workbook_share_their_classes(fields, points, expected):
    write_vector("p.gpkg", [square(0, 0, 2, 2), square(5, 5, 7, 7)], cover=fields)
    x, y = xy([20.5, 21.5], [20.5, 21.5])
    with pd.ExcelWriter("p.xlsx") as book:
        pd.DataFrame({"notes": ["Sunny"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"x": x, "y": y, "cover": points}).to_excel(book, index=False)
    with pytest.warns(UserWarning, match="not 'About'"):
        source = dxnv.read(write_raster("scene.tif"), labels=["p.gpkg", "p.xlsx"])
    assert pd.Series(source.labels[:]).value_counts().to_dict() == expected
