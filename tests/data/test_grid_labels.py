"""Points, polygons and rasters as the labels of a raster or a cube."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyproj import CRS as ProjCRS

import dxnv
from dxnv._messages import UserError
from tests.support.scenes import (
    BANDS,
    COVER,
    CRS,
    NAMES,
    SHAPE,
    as_map,
    plots,
    scattered,
    square,
    write_raster,
    write_vector,
    xy,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CELLS = scattered(30)
LAEA = "EPSG:3035"


@pytest.fixture(autouse=True)
def _scene_in_small_tiles(tmp_path, monkeypatch, shrink):
    monkeypatch.chdir(tmp_path)
    shrink(window_cells=300)
    write_raster("scene.tif", names=NAMES, tiled=True, blockxsize=16, blockysize=16)


def joined(*labels, data="scene.tif", column="labels", **options):
    with dxnv.read(data, labels=labels, **options) as source:
        return as_map(source, getattr(source, column)[:])


def only(cells, values=COVER):
    expected = np.full(SHAPE, np.nan)
    expected[cells] = values[cells]
    return expected


def points(crs):
    return shapely.points(*xy(CELLS[0] + 0.5, CELLS[1] + 0.5, crs))


def write_cube(path, **extra_dims):
    x, y = xy([0.5] * 50, np.arange(50) + 0.5)[0], xy(np.arange(40) + 0.5, [0.5] * 40)[1]
    variables = {name: (("y", "x"), band) for name, band in zip(NAMES, BANDS, strict=True)}
    cube = xr.Dataset(variables, {"y": y, "x": x}).expand_dims(extra_dims)
    cube["crs"] = ((), 0, {"crs_wkt": ProjCRS(CRS).to_wkt()})
    cube.to_zarr(path, consolidated=False, write_empty_chunks=True)
    return path


@pytest.mark.parametrize(
    ("names", "crs", "named"),
    [
        (("Longitude", "LATITUDE"), "EPSG:4326", None),
        (("lon", "lat"), LAEA, LAEA),
        (("x", "y"), CRS, None),
        (("Easting", "Northing"), LAEA, LAEA),
        (("x", "y"), "EPSG:4326", "WGS 84"),
    ],
)
def test_a_table_of_points_is_reprojected(names, crs, named):
    plots(CELLS, crs=crs, names=names).to_csv("p.csv", index=False)
    assert_array_equal(joined("p.csv", crs=named), only(CELLS))
    assert_array_equal(joined("p.csv", crs=named, data=write_cube("c.zarr")), only(CELLS))


def test_longitude_and_latitude_serve_where_x_and_y_are_of_another_grid():
    plots(CELLS).join(plots(CELLS, crs=LAEA, names="xy")[["x", "y"]]).to_csv("p.csv", index=False)
    assert_array_equal(joined("p.csv"), only(CELLS))


def test_a_point_on_a_border_is_in_the_pixel_that_rasterio_gives():
    x, y = xy([0, 7, 39], [0, 16, 49])
    pd.DataFrame({"x": x, "y": y, "label": 1}).to_csv("p.csv", index=False)
    with rasterio.open("scene.tif") as file:
        expected = [file.index(*point) for point in zip(x, y, strict=True)]
    assert_array_equal(np.argwhere(joined("p.csv") == 1), expected)


@pytest.mark.parametrize("name", ["p.gpkg", "p.geojson", "p.shp", "p.shp.zip"])
@pytest.mark.parametrize("crs", ["EPSG:4326", LAEA])
def test_the_points_of_a_vector_file_are_reprojected(name, crs):
    write_vector(name, points(crs), crs, cover=COVER[CELLS], depth=np.arange(30.0))
    assert_array_equal(joined(name, target=["cover"]), only(CELLS))


def test_a_shapefile_may_be_named_by_its_folder_and_geojson_by_any_suffix():
    Path("field").mkdir()
    write_vector("field/p.shp", points(CRS), cover=COVER[CELLS])
    assert_array_equal(joined("field"), only(CELLS))
    shutil.move(write_vector("p.geojson", points(CRS), cover=COVER[CELLS]), "p.json")
    assert_array_equal(joined("p.json"), only(CELLS))


def test_a_crs_is_for_files_that_state_none():
    write_vector("bare.shp", points(LAEA), None, cover=COVER[CELLS])
    assert_array_equal(joined("bare.shp", crs=LAEA), only(CELLS))
    with pytest.warns(UserWarning, match="states no CRS"), pytest.raises(UserError, match="--crs"):
        joined("bare.shp")

    content = json.loads(
        Path(write_vector("p.geojson", points(LAEA), LAEA, c=COVER[CELLS])).read_text()
    )
    Path("p.geojson").write_text(json.dumps(content | {"crs": None}))
    assert_array_equal(joined("p.geojson", crs=LAEA), only(CELLS))
    with pytest.raises(UserError, match=r"--crs .* does not apply"):
        joined(write_vector("p.gpkg", points(CRS), cover=COVER[CELLS]), crs=LAEA)
    with pytest.raises(UserError, match="must be a CRS such as"):
        joined("bare.shp", crs="utm")
    with pytest.raises(UserError, match="states no CRS that PROJ knows"):
        joined("p.gpkg", data=write_raster("lost.tif", crs=None))


def test_misses_are_counted_and_swapped_coordinates_are_named():
    table = plots(CELLS)
    table.rename(columns={"lon": "lat", "lat": "lon"}).to_csv("all.csv", index=False)
    with pytest.raises(UserError, match=r"30 of 30 labels .* probably swapped"):
        joined("all.csv")
    write_vector(
        "all.gpkg", shapely.points(table["lat"], table["lon"]), "EPSG:4326", c=COVER[CELLS]
    )
    with pytest.raises(UserError, match=r"feature 1 of .* probably swapped"):
        joined("all.gpkg")

    table.loc[[3, 4], ["lon", "lat"]] = table.loc[[3, 4], ["lat", "lon"]].to_numpy()
    table.to_csv("two.csv", index=False)
    with pytest.warns(UserWarning, match="2 of 30 labels .* line 5 .* probably swapped"):
        assert np.isfinite(joined("two.csv")).sum() == 28
    table.loc[[3, 4], "lat"] = [95, np.nan]
    table.to_csv("far.csv", index=False)
    with pytest.warns(UserWarning, match="2 of 30 labels .* centres span x 465005 to 465495"):
        joined("far.csv")


def test_a_coordinate_that_is_no_number_is_named_as_the_table_names_it():
    table = plots(CELLS).astype(str)
    table.loc[3, "lon"] = "see notes"
    table.to_csv("p.csv", index=False)
    with pytest.raises(UserError, match="column 'lon', the value on line 5"):
        joined("p.csv")


@given(st.integers(0, 10**6))
def test_a_polygon_labels_the_pixels_whose_centres_it_holds(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-10, 60, (5, 2))
    hull = shapely.convex_hull(shapely.multipoints(np.r_[corners, [[10, 10], [30, 10], [20, 30]]]))
    holed = hull.difference(shapely.box(18.2, 14.3, 21.7, 19.1))
    in_crs = shapely.transform(holed, lambda at: np.c_[xy(at[:, 1], at[:, 0], LAEA)])
    rows, columns = np.indices(SHAPE) + 0.5
    found = joined(write_vector("p.gpkg", [in_crs], LAEA, cover=[7])) == 7
    # Edges are straight in the file's CRS, so only centres that are clear of them are compared.
    is_clear = shapely.distance(holed.boundary, shapely.points(columns, rows)) > 0.01
    assert_array_equal(found[is_clear], shapely.contains_xy(holed, columns, rows)[is_clear])


def test_small_empty_crossed_and_distant_polygons_are_each_used_or_reported():
    bow_tie = shapely.Polygon(np.c_[xy([20, 20, 30, 30], [20, 30, 20, 30])])
    shapes = [square(3.1, 4.1, 3.4, 4.4), bow_tie, None, square(90, 0, 95, 5), square(-3, 0, 0, 5)]
    with pytest.warns(UserWarning, match="3 of 5 labels .* feature 3 .* feature 4 .* feature 5"):
        found = joined(write_vector("p.gpkg", shapes, cover=["pond", "wood", "a", "b", "c"]))
    assert np.argwhere(found == "pond").tolist() == [[3, 4]]
    assert found[21, 25] == found[28, 25] == "wood"
    assert found[25, 21] is None


def test_the_smaller_of_two_overlapping_polygons_counts_with_a_warning():
    shapes = [square(4, 4, 6, 6), square(0, 0, 20, 20), square(20, 0, 30, 20), square(0, 0, 3, 3)]
    with pytest.warns(UserWarning, match="overlap in 1 places, such as feature 1 .* feature 2"):
        found = joined(write_vector("p.gpkg", shapes, cover=[1, 2, 3, 2]))
    assert [(found == cover).sum() for cover in (1, 2, 3)] == [4, 396, 200]


def test_polygons_label_a_cube_at_their_own_dates():
    write_cube("c.zarr", time=pd.to_datetime(["2024-05-01", "2024-06-01"]))
    dates = ["2024-06-01", "2024-05-01"]
    write_vector("p.gpkg", [square(0, 0, 2, 3), square(0, 0, 4, 4)], date=dates, cover=[1, 2])
    found = joined("p.gpkg", data="c.zarr")
    assert np.nansum(found, axis=(1, 2)).tolist() == [32, 6]


def test_the_layer_with_the_target_is_chosen():
    write_vector("p.gpkg", [square(0, 0, 9, 9)], layer="study_area", name=["all"])
    write_vector("p.gpkg", points(CRS), layer="plots", cover=COVER[CELLS])
    assert_array_equal(joined("p.gpkg", target=["cover"]), only(CELLS))
    with pytest.raises(UserError, match="has the layers"):
        joined("p.gpkg")


def test_the_text_of_a_shapefile_follows_its_stated_encoding_or_the_option():
    write_vector("p.shp", [square(0, 0, 1, 1)], encoding="cp1251", cover=["лес"])
    assert joined("p.shp")[0, 0] == "лес"
    Path("p.cpg").write_text("UTF-8")
    with pytest.raises(UserError, match="--encoding"):
        joined("p.shp")
    assert joined("p.shp", encoding="cp1251")[0, 0] == "лес"


def test_a_raster_of_labels_must_be_on_the_grid_and_later_files_count_over_it():
    write_raster("cover.tif", np.where(COVER == 10, 0, COVER).astype(np.uint8), nodata=0)
    expected = np.where(COVER == 10, np.nan, COVER)
    assert_array_equal(joined("cover.tif"), expected)
    assert_array_equal(joined("cover.tif", data=write_cube("c.zarr")), expected)
    assert_array_equal(joined("cover.tif", missing=["20"]), only(COVER == 40))
    expected[:2, :2] = 5
    assert_array_equal(
        joined("cover.tif", write_vector("p.gpkg", [square(0, 0, 2, 2)], c=[5])), expected
    )

    with pytest.raises(UserError, match=r"not on the grid .*gdalwarp"):
        joined(write_raster("moved.tif", BANDS[0], crs="EPSG:23033"))
    with pytest.raises(UserError, match="has 3 bands"):
        joined(write_raster("three.tif"))
    assert_array_equal(joined("three.tif", target=["2"]), BANDS[1])


def test_a_raster_of_labels_is_never_a_feature_too():
    write_raster("cover.tif", COVER.astype(np.uint8))
    for options in {"labels": "cover.tif"}, {"target": ["cover"]}:
        with dxnv.read("*.tif", **options) as source:
            assert source.encoding.names == list(NAMES)
            assert_array_equal(as_map(source, source.labels[:]), COVER)


@pytest.mark.parametrize("labels", ["cover", "cover/*.tif"])
def test_nor_is_one_that_a_folder_or_a_pattern_names(labels):
    Path("cover").mkdir()
    write_raster("cover/tile.tif", COVER.astype(np.uint8))
    with dxnv.read(".", labels=labels) as source:
        assert source.encoding.names == list(NAMES)


def test_groups_come_from_a_column_of_each_file_or_from_the_polygon():
    shapes = [square(0, 0, 2, 2), square(5, 5, 7, 7), square(9, 9, 11, 11)]
    write_vector("p.gpkg", shapes, truth=[1, 1, 2], farm=["a", "b", "a"])
    plots((np.array([30, 31]),) * 2).assign(farm=["b", "c"]).to_csv("p.csv", index=False)
    corners = ([0, 5, 9, 30, 31],) * 2
    by_farm = joined("p.gpkg", "p.csv", groups="farm", column="groups")
    assert pd.factorize(by_farm[corners])[0].tolist() == [0, 1, 0, 1, 2]
    by_polygon = joined("p.gpkg", target=["truth"], groups="polygon", column="groups")
    assert np.unique(by_polygon[np.isfinite(by_polygon)], return_counts=True)[1].tolist() == [4] * 3
    with pytest.raises(UserError, match=r"no column 'polygon'.* --groups"):
        joined("p.csv", target=["truth"], groups="polygon")


def test_the_public_polygons_give_the_public_raster(public_data):
    folder = public_data / "rasters"
    found = joined(folder / "cover.gpkg", data=folder / "dem.tif", target=["LULC_ID"])
    with rasterio.open(folder / "cover.tif") as file:
        assert np.mean(np.nan_to_num(found) == file.read(1)) > 0.999
