"""A run on a map is stale after any change that GDAL reads, and after no other."""

import os
import shutil
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest
import rasterio
import rasterio.shutil

import dxnv
from dxnv.pipeline.input_fingerprints import InputFingerprints
from tests.support.scenes import BANDS, COVER, NAMES, TRANSFORM, square, write_raster, write_vector

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

NODATA = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>10</NoDataValue></PAMRasterBand>'
NODATA += "</PAMDataset>"


@pytest.fixture(autouse=True)
def _inputs(cli):
    for folder in "scene", "fields":
        os.makedirs(f"project/{folder}")
    os.chdir("project")
    write_raster("scene/image.tif", names=NAMES)
    write_raster("cover.tif", COVER.astype(np.uint8))
    rasterio.shutil.copy("scene/image.tif", "inner.vrt", driver="VRT")
    inner = Path("inner.vrt").read_text()
    Path("outer.vrt").write_text(inner.replace("scene/image.tif", "inner.vrt"))
    shapes = [square(0, 0, 9, 9), square(20, 20, 29, 29)]
    for name in "fields/f.gpkg", "f.tab", "f.shp":
        write_vector(name, shapes, cover=["a", "b"])


def run(path, labels, **options):
    data = {"path": path, "labels": labels}
    suggest = {"goal": "random", "n": 2}
    return dxnv.run({"output": "run", "data": data, "suggest": suggest}, **options)


def is_stale(path, labels):
    try:
        run(path, labels)
    except FileExistsError:
        return True
    return False


GIS = """import sqlite3
database = sqlite3.connect("fields/f.gpkg", isolation_level=None)
for name in "IsEmpty", "MinX", "MaxX", "MinY", "MaxY":  # The spatial index's triggers name these.
    database.create_function(f"ST_{name}", 1, len)
database.executescript("PRAGMA journal_mode = WAL; SELECT * FROM f")
if input("open\\n") == "edit":
    database.execute("UPDATE f SET cover = 'c' WHERE cover = 'a'")
    input("edited\\n")
"""


@contextmanager
def held_open():
    """Another process holds the GeoPackage open. Yields a function that makes it edit a label."""
    with Popen([sys.executable, "-c", GIS], stdin=PIPE, stdout=PIPE, text=True) as gis:

        def edit():
            print("edit", file=gis.stdin, flush=True)
            assert gis.stdout.readline() == "edited\n"

        assert gis.stdout.readline() == "open\n"
        yield edit
        gis.communicate("close\n")


def display(*paths):
    for path in paths:
        with rasterio.open(path) as file:
            file.stats()
    write_raster("scene/image.tif.ovr", BANDS[:, ::2, ::2], driver="GTiff")


def replace_bytes(path, old, new):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))


CHANGES = {
    "nodata": lambda: Path("scene/image.tif.aux.xml").write_text(NODATA),
    "mask": lambda: write_raster("scene/image.tif.msk", COVER.astype(np.uint8), driver="GTiff"),
    "source": lambda: write_raster("scene/image.tif", -BANDS, names=NAMES),
    "inner": lambda: replace_bytes("inner.vrt", b"<SourceBand>1", b"<SourceBand>2"),
    "label nodata": lambda: Path("cover.tif.aux.xml").write_text(NODATA),
    "attributes": lambda: replace_bytes("f.dat", b"b\0", b"c\0"),
}


@pytest.mark.parametrize(
    ("path", "labels", "change"),
    [
        ("scene/image.tif", "f.shp", "nodata"),
        ("scene/*.tif", "f.shp", "mask"),
        ("outer.vrt", "f.shp", "source"),
        ("outer.vrt", "f.shp", "inner"),
        ("scene", "cover.tif", "label nodata"),
        ("scene", "f.tab", "attributes"),
    ],
)
def test_a_change_that_gdal_reads_is_noticed(path, labels, change):
    run(path, labels)
    assert not is_stale(path, labels)
    CHANGES[change]()
    assert is_stale(path, labels)


def test_an_edited_world_file_is_noticed():
    write_raster("bare.tif", profile="baseline", tfw="yes")
    Path("bare.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    run("bare.tif", "f.shp")
    replace_bytes("bare.tfw", b"%d" % (TRANSFORM.c + 5), b"%d" % (TRANSFORM.c + 15))
    assert is_stale("bare.tif", "f.shp")


@pytest.mark.parametrize("labels", ["fields", "fields/f.gpkg"])
def test_an_open_geopackage_counts_only_once_it_is_edited(labels):
    run("scene", labels)
    with held_open() as edit:
        assert not is_stale("scene", labels)
        edit()
        assert is_stale("scene", labels)


@pytest.mark.parametrize("path", ["scene", "scene/image.tif", "outer.vrt"])
def test_displaying_the_rasters_or_moving_the_project_changes_nothing(path):
    run(path, "cover.tif")
    display("outer.vrt", "inner.vrt", "scene/image.tif", "cover.tif")
    assert Path("scene/image.tif.aux.xml").exists()
    assert not is_stale(path, "cover.tif")
    os.chdir(shutil.move(os.getcwd(), "../moved"))
    assert not is_stale(path, "cover.tif")


@pytest.mark.parametrize("change", ["nodata", "source", "log"])
def test_a_run_that_has_only_listings_resumes_until_a_file_changes(monkeypatch, change):
    inputs = "outer.vrt", "fields/f.gpkg"
    Path("scene/image.tif.aux.xml").write_text(NODATA.replace("10", "7"))
    with held_open() as edit:
        with monkeypatch.context() as earlier:
            of = InputFingerprints.of
            listings = staticmethod(
                lambda *args, **more: replace(of(*args, **more), uses_geo=False)
            )
            earlier.setattr(InputFingerprints, "of", listings)
            run(*inputs)
        assert not is_stale(*inputs)
        time.sleep(0.05)
        CHANGES.get(change, edit)()
        assert is_stale(*inputs)
