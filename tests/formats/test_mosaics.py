"""Several rasters as one scene: stacks and tiles. The uncut scene is the oracle."""

import os
import warnings
from itertools import product

import numpy as np
import pytest
import rasterio.warp
from numpy.testing import assert_array_equal

import dxnv
from dxnv._messages import UserError
from tests.support.scenes import (
    BANDS,
    COVER,
    CRS,
    NAMES,
    SHAPE,
    TRANSFORM,
    bands_of,
    follow_advice,
    labels_of,
    write_raster,
    write_tile,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUARTERS = {
    "0_0": (0, 0, 25, 32),
    "0_1": (0, 32, 25, 50),
    "1_0": (25, 0, 40, 32),
    "1_1": (25, 32, 40, 50),
}


@pytest.fixture(autouse=True)
def _small_windows_in_a_new_folder(tmp_path, monkeypatch, shrink):
    monkeypatch.chdir(tmp_path)
    shrink(window_cells=300)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("EPSG:25833+7837", "EPSG:25833"),
        ("+proj=utm +zone=33 +ellps=GRS80 +towgs84=0,0,0 +units=m", "EPSG:25833"),
        ("+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +datum=WGS84", CRS),
        ("+proj=utm +zone=33 +ellps=intl +towgs84=-84,-107,-120", "EPSG:23033"),
        (None, CRS),
    ],
)
def test_one_grid_in_other_words_is_one_grid(first, second):
    write_raster("a.tif", BANDS[:1], crs=first)
    write_raster("b.tif", BANDS[1:], crs=second)
    assert_array_equal(bands_of("*.tif"), BANDS)
    assert "VERT" not in dxnv.read("*.tif").gridded.crs
    assert_array_equal(labels_of("a.tif", "b.tif"), BANDS[0])


def test_a_grid_may_differ_by_rounding_or_run_from_the_south():
    write_raster("a.tif", BANDS[0])
    write_raster("b.tif", BANDS[1], transform=rasterio.Affine(10 + 1e-9, *TRANSFORM[1:6]))
    write_raster("c.tif", BANDS[2, ::-1], transform=rasterio.Affine(10, 0, 465e3, 0, 10, 5_079_600))
    assert_array_equal(bands_of("*.tif"), BANDS)


@pytest.mark.parametrize(
    ("other", "shown"),
    [
        ({"transform": rasterio.Affine(10, 0, 465_004, 0, -10, 5_080_000)}, "465004"),
        ({"transform": rasterio.Affine(20, 0, 465_100, 0, -20, 5_080_000)}, "20 x -20"),
        ({"transform": rasterio.Affine(10, 0, 465_100, 0, -10, 5_080_000)}, "465100"),
        ({"crs": "EPSG:23033"}, "EPSG:23033"),
    ],
)
def test_another_grid_is_refused_with_advice_that_keeps_its_values_and_adds_none(other, shown):
    write_raster("a.tif", np.r_[BANDS, BANDS])
    # GDAL calls the last of these alpha, and gdalwarp would drop what it hides.
    values = np.full((4, *SHAPE), 50, np.uint8)
    values[3] = np.arange(50) % 5 * 2
    write_raster("b.tif", values, scales=([0.5] * 4, [0] * 4), **other)
    with pytest.raises(UserError, match=f"b.tif is not on .*{shown}.* against 50 x 40") as refusal:
        dxnv.read("?.tif")
    follow_advice(refusal.value, "gdalwarp")
    os.replace("aligned.tif", "b.tif")
    found = bands_of("?.tif")
    assert_array_equal(found[:3], BANDS)
    assert set(found[6][~np.isnan(found[6])]) == {25}
    assert set(found[9][~np.isnan(found[6])]) == {0, 1, 2, 3, 4}


def test_a_tile_in_another_zone_is_advised_to_keep_its_own_extent():
    write_tile("a.tif", 0, 0, 40, 25)
    east = rasterio.warp.transform(CRS, "EPSG:32634", [465_260], [5_080_000])
    place = rasterio.Affine(10, 0, east[0][0], 0, -10, east[1][0])
    write_raster("b.tif", np.ones((3, 40, 25), np.int16), crs="EPSG:32634", transform=place)
    with pytest.raises(UserError, match="EPSG:32634") as refusal:
        dxnv.read("?.tif")
    follow_advice(refusal.value, "gdalwarp")
    os.replace("aligned.tif", "b.tif")
    with warnings.catch_warnings(action="ignore"):  # The two overlap a little.
        assert np.sum(bands_of("?.tif")[0] == 1) == pytest.approx(1000, abs=30)


@pytest.mark.parametrize("names", [None, NAMES])
def test_tiles_of_any_size_are_one_scene_and_a_gap_is_empty(names):
    for name, extent in QUARTERS.items():
        write_tile(f"scene/{9 - int(name[0])}{name}.tif", *extent, names=names)
    assert_array_equal(bands_of("scene"), BANDS)
    scene = dxnv.read("scene")
    assert scene.gridded.transform == TRANSFORM[:6]
    assert scene.encoding == dxnv.read(write_raster("whole.tif", names=names)).encoding
    os.remove("scene/90_0.tif")
    expected = BANDS.copy()
    expected[:, :25, :32] = np.nan
    assert_array_equal(bands_of("scene"), expected)


def test_each_tile_has_its_own_order_of_bands_and_its_own_packing():
    values = np.round(BANDS * 8)
    write_tile("a.tif", 0, 0, 40, 20, values, NAMES)
    packed = (values[::-1] * 2).astype(np.int16)
    write_tile("b.tif", 0, 20, 40, 50, packed, NAMES[::-1], scales=([0.5] * 3, [0] * 3))
    assert_array_equal(bands_of("*.tif"), values)
    assert_array_equal(bands_of("*.tif", variables=["swir"]), values[2:])


@pytest.mark.parametrize("pattern", ["{band}_{tile}", "{band}/{tile}", "T{tile}/2024_{band}"])
def test_tiles_of_several_bands_are_told_apart_by_their_paths(pattern):
    for (tile, extent), (at, band) in product(QUARTERS.items(), enumerate(["1", "2"])):
        write_tile(f"scene/{pattern.format(band=band, tile=tile)}.tif", *extent, BANDS[at])
    write_raster("scene/zenith.tif", BANDS[2])
    assert dxnv.read("scene").encoding.names == ["1", "2", "zenith"]
    assert_array_equal(bands_of("scene"), BANDS)


def test_where_tiles_overlap_the_last_with_a_value_counts():
    collared = BANDS.copy()
    collared[:, :, 20:24] = -1
    write_tile("a.tif", 0, 0, 40, 30)
    write_tile("b.tif", 0, 20, 40, 48, collared, nodata=-1)
    write_tile("c.tif", 0, 40, 40, 50)  # Most of it is in b.tif too.
    assert_array_equal(bands_of("*.tif"), BANDS)
    write_tile("a.tif", 0, 0, 40, 30, BANDS + 1)
    with pytest.warns(UserWarning, match="differ where they overlap"):
        assert_array_equal(bands_of("*.tif"), np.where(np.arange(50) < 24, BANDS + 1, BANDS))


def test_two_dates_with_nearly_the_same_extent_are_no_mosaic():
    write_tile("june.tif", 0, 0, 38, 48, names=NAMES)
    write_tile("may.tif", 2, 2, 40, 50, BANDS + 1, NAMES)
    for name, cause in ("june.tif", "mostly the same ground"), ("may.tif", "same extent"):
        with pytest.raises(UserError, match=cause) as refusal:
            dxnv.read("*.tif")
        assert follow_advice(refusal.value, "gdalwarp")[-2].endswith(name)
        os.replace("aligned.tif", name)
    assert_array_equal(bands_of("*.tif")[:, 2:38, 2:48], np.r_[BANDS, BANDS + 1][:, 2:38, 2:48])


@pytest.mark.parametrize(("scale", "program"), [(1, "gdalwarp"), (2, "gdalbuildvrt")])
def test_the_advice_to_join_tiles_that_mostly_overlap_leaves_their_gaps_empty(scale, program):
    ones, scales = np.ones((3, *SHAPE), np.int16), ([scale] * 3, [0] * 3)
    write_tile("a.tif", 0, 0, 38, 48, ones, NAMES, scales=scales)
    write_tile("b.tif", 2, 2, 40, 50, 3 * ones, NAMES, scales=scales)
    with pytest.raises(UserError, match="mostly the same ground") as refusal:
        dxnv.read("*.tif")
    follow_advice(str(refusal.value).replace("FILES", "a.tif b.tif"), program, 0)
    found = bands_of("mosaic.*", variables=["nir"])
    assert_array_equal(np.unique(found), [scale, 3 * scale, np.nan])


def test_tiles_with_other_bands_or_far_apart_are_refused():
    write_tile("a.tif", 0, 0, 40, 25, names=NAMES)
    write_tile("b.tif", 0, 25, 40, 50, BANDS[:2], NAMES[:2])
    with pytest.raises(UserError, match="every tile needs the same bands"):
        dxnv.read("*.tif")
    write_raster("b.tif", names=NAMES, transform=rasterio.Affine(10, 0, 9e5, 0, -10, 4e6))
    with pytest.raises(UserError, match="too far apart"):
        dxnv.read("*.tif")


def test_a_tile_of_open_water_takes_its_infrared_for_what_the_others_do():
    values = (np.r_[BANDS, BANDS[:1]] * 30 % 255).astype(np.uint8)
    values[3, :, :20] = 0
    write_tile("a.tif", 0, 0, 40, 20, values)
    write_tile("b.tif", 0, 20, 40, 50, values)
    assert_array_equal(bands_of("*.tif"), values)


def test_label_rasters_may_be_tiles_or_reach_past_the_scene():
    write_raster("scene.tif")
    for name in "0_0", "1_1":
        write_tile(f"cover/{name}.tif", *QUARTERS[name], COVER.astype(np.uint8))
    rows, columns = np.indices(SHAPE)
    assert_array_equal(labels_of("cover"), np.where((rows < 25) == (columns < 32), COVER, np.nan))
    part = write_tile("part.tif", 30, 0, 40, 40)
    assert_array_equal(labels_of(write_raster("all.tif", BANDS[0]), part), BANDS[0, 30:, :40])
    with pytest.warns(UserWarning, match=r"0_0\.tif gives no labels"):
        assert np.isfinite(labels_of("cover", part)).sum() == 80
