"""Label files in each format that GDAL reads, with curves and coded domains, and at URLs."""

import gzip
import json
import os
import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio.raw
import pytest
import shapely
from numpy.testing import assert_array_equal
from pyproj import CRS as ProjCRS

import dxnv
from dxnv._messages import UserError
from tests.support.scenes import CRS, SHAPE, as_map, square, write_raster, write_vector, xy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CORNERS = [(2, 3, 6, 9), (20, 30, 25, 32)]
FIELDS = [square(*corners) for corners in CORNERS]
EXPECTED = np.full(SHAPE, None)
EXPECTED[2:6, 3:9], EXPECTED[20:25, 30:32] = "crop", "wood"


@pytest.fixture(autouse=True)
def _scene(cli):
    write_raster("scene.tif")


def labels_from(path, target="cover"):
    with dxnv.read("scene.tif", labels=path, target=target) as source:
        return as_map(source, source.labels[:])


def write(path, shapes=FIELDS, labels=("crop", "wood"), name="cover", kind="Polygon", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shapes = np.array([getattr(shape, "wkb", shape) for shape in shapes], object)
    labels = np.array(labels, object if isinstance(labels[0], str) else None)
    options = {"crs": CRS, "geometry_type": kind} | options
    pyogrio.raw.write(path, shapes, [labels], [name], **options)
    return path


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("f.fgb", "FlatGeobuf"),
        ("f.gml", "GML"),
        ("f.gdb", "OpenFileGDB"),
        ("f.tab", "MapInfo File"),
        ("f.mif", "MapInfo File"),
        ("f.shp", "ESRI Shapefile"),
        ("f.geojsonl", "GeoJSONSeq"),
        ("f.sqlite", "SQLite"),
    ],
)
def test_a_format_is_read_alone_by_its_folder_in_a_zip_and_at_a_url(name, driver, tmp_path):
    write(f"outer/inner/{name}", driver=driver)
    before = sorted(os.listdir("outer/inner"))
    zipped = shutil.make_archive("fields", "zip", "outer")
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put("outer/inner", url, recursive=True)
    fsspec.filesystem("memory").put(zipped, f"{url}.zip")
    for path in f"outer/inner/{name}", "outer", zipped, f"{url}/{name}", url, f"{url}.zip":
        assert_array_equal(labels_from(path), EXPECTED, err_msg=path)
    assert sorted(os.listdir("outer/inner")) == before


def test_a_path_may_have_the_marks_of_a_url():
    write("in/f.shp")
    os.rename("in", "done!")
    os.rename(write("f.gpkg"), "f;2!.gpkg")
    for path in "done!/f.shp", "f;2!.gpkg":
        assert_array_equal(labels_from(path), EXPECTED)


def test_gml_without_a_schema_gets_no_file_beside_it():
    os.remove(write("in/f.gml").replace(".gml", ".xsd"))
    assert_array_equal(labels_from("in/f.gml"), EXPECTED)
    assert os.listdir("in") == ["f.gml"]


def test_compressed_geojson_and_a_vector_vrt_are_read():
    Path("f.geojson.gz").write_bytes(gzip.compress(Path(write("f.geojson")).read_bytes()))
    source = '<SrcDataSource relativeToVRT="1">f.geojson</SrcDataSource>'
    Path("f.vrt").write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="f">{source}</OGRVRTLayer></OGRVRTDataSource>'
    )
    for path in "f.geojson.gz", "f.vrt":
        assert_array_equal(labels_from(path), EXPECTED)


def test_all_the_folders_of_kml_and_kmz_are_read():
    def folder(corners, name):
        ring = " ".join(f"{x},{y},0" for x, y in square(*corners, "EPSG:4326").exterior.coords)
        outline = f"<LinearRing><coordinates>{ring}</coordinates></LinearRing>"
        polygon = f"<Polygon><outerBoundaryIs>{outline}</outerBoundaryIs></Polygon>"
        place = f"<Placemark><name>{name}</name>{polygon}</Placemark>"
        return f"<Folder><name>{name}s</name>{place}</Folder>"

    folders = "".join(map(folder, CORNERS, ["crop", "wood"]))
    Path("earth").mkdir()
    Path("earth/doc.kml").write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>'
    )
    os.rename(shutil.make_archive("f", "zip", "earth"), "f.kmz")
    for path in "earth/doc.kml", "f.kmz":
        assert_array_equal(labels_from(path, "name"), EXPECTED)


def test_the_waypoints_of_gpx_are_read_and_not_its_track():
    lon, lat = xy(4.5, 7.5, "EPSG:4326")
    place = f'lat="{lat}" lon="{lon}"'
    track = f"<trk><name>walk</name><trkseg><trkpt {place}/><trkpt {place}/></trkseg></trk>"
    Path("f.gpx").write_text(f'<gpx version="1.1"><wpt {place}><name>oak</name></wpt>{track}</gpx>')
    found = labels_from("f.gpx", "name")
    assert (found[4, 7], pd.notna(found).sum()) == ("oak", 1)


@pytest.mark.parametrize("encoding", ["WKB", "polygon"])
@pytest.mark.parametrize("crs", [CRS, None])
def test_geoparquet_is_read(encoding, crs):
    shapes = [square(*corners, crs or "EPSG:4326") for corners in CORNERS]
    rings = [[[{"x": x, "y": y} for x, y in shape.exterior.coords]] for shape in shapes]
    column = [shape.wkb for shape in shapes] if encoding == "WKB" else rings
    facts = {"encoding": encoding} | ({"crs": ProjCRS(crs).to_json_dict()} if crs else {})
    geo = json.dumps({"primary_column": "shape", "columns": {"shape": facts}})
    table = pa.table({"cover": [None, "crop", "wood"], "shape": [None, *column]})
    pq.write_table(table.replace_schema_metadata({"geo": geo}), "f.parquet")
    assert_array_equal(labels_from("f.parquet"), EXPECTED)


def test_a_table_stays_a_table_when_zipped_or_named_like_mapinfo():
    x, y = xy([4.5], [7.5])
    table = pd.DataFrame({"x": x, "y": y, "cover": 3})
    table.to_csv("p.tab", sep="\t", index=False)
    table.to_csv("p.csv.zip", index=False)
    table.to_parquet("p.parquet")
    for path in "p.tab", "p.csv.zip", "p.parquet":
        assert np.argwhere(labels_from(path) == 3).tolist() == [[4, 7]]


def test_what_gdal_cannot_read_is_named():
    Path("f.json").write_text('{"plots": 3}')
    os.remove(write("f.shp").replace(".shp", ".shx"))
    Path("f.gpkg").write_bytes(Path(write("whole.gpkg")).read_bytes()[:5000])
    os.truncate(write("cut.shp"), os.path.getsize("cut.shp") - 20)
    for path in "f.json", "f.shp", "f.gpkg", "cut.shp":
        with pytest.raises(UserError, match=f"GDAL cannot read .*{path}"):
            labels_from(path)


def test_two_shapefiles_in_a_zip_are_told_apart_by_the_target():
    write("all/fields.shp")
    write("all/roads.shp", name="surface")
    assert_array_equal(labels_from(shutil.make_archive("all", "zip", "all")), EXPECTED)
    write("all/older.shp")
    with pytest.raises(UserError, match="has the layers 'fields', 'older'"):
        labels_from(shutil.make_archive("all", "zip", "all"))


@pytest.mark.parametrize("name", ["f.gpkg", "f.gml", "f.fgb"])
def test_a_circle_in_a_multisurface_labels_the_pixels_within_it(name):
    ends = np.c_[xy([20, 20, 20], [17.7, 32.3, 17.7])]
    circle = struct.pack("<BII", 1, 8, 3) + ends.tobytes()
    multisurface = struct.pack("<BIIBII", 1, 12, 1, 1, 10, 1) + circle
    found = labels_from(write(name, [multisurface], [5], kind="Unknown"))
    rows, columns = np.indices(SHAPE) + 0.5
    assert_array_equal(found == 5, np.hypot(rows - 20, columns - 25) < 7.3)


def test_a_coded_domain_gives_every_code():
    write("f.gpkg", [*FIELDS, square(30, 0, 31, 1)], np.array([1, 2, 3], np.int32))
    with closing(sqlite3.connect("f.gpkg")) as database:
        database.executescript("""
            CREATE TABLE gpkg_data_columns
                (table_name, column_name, name, title, description, mime_type, constraint_name);
            INSERT INTO gpkg_data_columns VALUES ('f', 'cover', NULL, NULL, NULL, NULL, 'kinds');
            CREATE TABLE gpkg_data_column_constraints (constraint_name, constraint_type, value,
                min, min_is_inclusive, max, max_is_inclusive, description);
            INSERT INTO gpkg_data_column_constraints VALUES
                ('kinds', 'enum', '1', NULL, NULL, NULL, NULL, 'crop'),
                ('kinds', 'enum', '2', NULL, NULL, NULL, NULL, NULL);
        """)
    found = labels_from("f.gpkg")
    assert [(found == code).sum() for code in (1, 2, 3)] == [24, 10, 1]


def test_a_boolean_field_with_a_null_stays_boolean():
    content = json.loads(Path(write_vector("f.geojson", FIELDS, cover=[True, True])).read_text())
    content["features"][1]["properties"]["cover"] = None
    Path("f.geojson").write_text(json.dumps(content))
    found = labels_from("f.geojson")
    assert found[2, 3] is True
    assert pd.notna(found).sum() == 24


def test_an_empty_shape_is_not_blamed_on_the_crs():
    write_vector("f.gpkg", [*FIELDS, None, shapely.Polygon()], cover=["crop", "wood", "a", "b"])
    with pytest.warns(UserWarning, match="2 of 4 labels have blank coordinates, such as feature 3"):
        assert_array_equal(labels_from("f.gpkg"), EXPECTED)
