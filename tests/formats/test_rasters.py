"""GeoTIFFs and VRTs as sources. rasterio's own reading is the oracle."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from dxnv.formats.read_options import ReadOptions
from dxnv.io.datasets import Source
from tests.support.scenes import BANDS, NAMES, SHAPE, TRANSFORM, as_map, write_raster, write_vrt

PACKED = (BANDS * 1000).astype(np.int16)
HOLE = np.indices(SHAPE).sum(axis=0) < 12


@pytest.fixture(autouse=True)
def _small_tiles_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dxnv.formats.cubes.grid._MOST_CELLS", 300)


def bands_of(path, reference=None, **options):
    source = Source.open(path, ReadOptions(**options), reference)
    return as_map(source, source.X.compute()).transpose(2, 0, 1)


@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "lzw"},
        {"interleave": "band", "blockysize": 7, "BIGTIFF": "yes", "ENDIANNESS": "big"},
        {"driver": "COG", "blocksize": 128},
        {"crs": None, "transform": None},
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_every_layout_gives_the_same_pixels(profile):
    assert_array_equal(bands_of(write_raster("a.tif", **profile)), BANDS)


def test_nodata_is_masked_before_the_scale_is_applied():
    values = np.where(HOLE & (np.arange(3) == 1)[:, None, None], -9999, PACKED).astype(np.int16)
    write_raster("a.tif", values, nodata=-9999, scales=([1e-3, 2e-3, 1], [0, 5, 0]))
    with rasterio.open("a.tif") as file:
        expected = file.read(masked=True).T * file.scales + file.offsets
    assert_allclose(bands_of("a.tif"), expected.T.filled(np.nan), rtol=1e-6)
    assert np.isnan(bands_of("a.tif")).sum() == HOLE.sum()
    assert not np.isnan(bands_of("a.tif", not_missing=["-9999"])).any()


def test_a_nodata_that_float32_rounds_is_still_found():
    write_raster("a.tif", np.where(HOLE, np.float32(-3.4e38), BANDS), nodata=-3.4e38)
    assert_array_equal(bands_of("a.tif"), np.where(HOLE, np.nan, BANDS))


def test_a_mask_and_an_alpha_band_hide_all_bands_unless_that_band_is_named_as_data():
    assert_array_equal(bands_of(write_raster("a.tif", mask=~HOLE)), np.where(HOLE, np.nan, BANDS))
    values = np.r_[PACKED % 200, [np.where(HOLE, 0, 255)]].astype(np.uint8)
    assert_array_equal(bands_of(write_raster("b.tif", values)), np.where(HOLE, np.nan, values))
    assert_array_equal(bands_of(write_raster("c.tif", values, ["b", "g", "r", "nir"])), values)


def test_files_are_stacked_and_named_by_description_or_else_by_file():
    Path("scene").mkdir()
    write_raster("scene/B2.tif", BANDS[0])
    write_raster("scene/B10.TIF", PACKED[1], ["thermal"], tiled=True, blockxsize=16, blockysize=16)
    write_raster("scene/june.tif", BANDS[:2], ["red", "nir"])
    write_raster("scene/may.tif", BANDS[1:], ["red", None])
    Path("scene/B2.tif.aux.xml").write_text("<PAMDataset/>")
    Path("scene/notes.txt").write_text("Cloudy.")
    with pytest.warns(UserWarning, match=r"not rasters: \S*notes.txt\.$"):
        names = Source.open("scene").encoding.names
    assert names == ["B2", "thermal", "june[red]", "nir", "may[red]", "may[2]"]
    assert_array_equal(bands_of("scene/B*.[tT][iI][fF]"), [BANDS[0], PACKED[1]])


def test_a_vrt_may_mix_types_and_notices_a_changed_or_absent_source():
    write_raster("a.tif", BANDS[0])
    write_raster("b.tif", PACKED[1])
    write_vrt("stack.vrt", [("a.tif", "Float32"), ("b.tif", "Int16")])
    assert_array_equal(bands_of("stack.vrt"), [BANDS[0], PACKED[1]])
    X, _ = dxnv.open_dataset("stack.vrt")
    write_raster("b.tif", PACKED[2])
    with pytest.raises(OSError, match=r"b\.tif changed while"):
        X.compute()
    os.remove("b.tif")
    with pytest.raises(UserError, match=r"b\.tif"):
        bands_of("stack.vrt")


@pytest.mark.parametrize(
    ("other", "shown"),
    [
        ({"transform": rasterio.Affine(10, 0, 465_005, 0, -10, 5_080_000)}, "465005"),
        ({"transform": rasterio.Affine(20, 0, 465_000, 0, -20, 5_080_000)}, "20 x -20"),
        ({"crs": "EPSG:32634"}, "EPSG:32634"),
        ({"values": BANDS[:, 1:]}, "50 x 39"),
    ],
)
def test_another_grid_is_refused_with_both_grids_and_the_way_to_align_them(other, shown):
    write_raster("a.tif")
    write_raster("b.tif", **other)
    with pytest.raises(UserError, match=f"{shown}.* against 50 x 40 .*EPSG:32633.*rio warp"):
        Source.open("*.tif")


def test_grids_that_differ_only_by_rounding_are_one():
    write_raster("a.tif")
    write_raster("b.tif", transform=rasterio.Affine(10 + 1e-9, *TRANSFORM[1:6]))
    assert len(bands_of("*.tif")) == 6


def test_what_cannot_be_read_is_named():
    write_raster("turned.tif", transform=rasterio.Affine(10, 1, 465_000, 1, -10, 5_080_000))
    write_raster("radar.tif", BANDS.astype(np.complex64))
    content = Path(write_raster("whole.tif", compress="deflate")).read_bytes()
    Path("cut.tif").write_bytes(content[: len(content) // 2])
    Path("page.tif").write_text("<html>Log in first.</html>")
    faults = {"turned": "gdalwarp", "radar": "complex", "cut": "read", "page": "GDAL cannot"}
    for name, fault in faults.items():
        with pytest.raises(UserError, match=fault):
            bands_of(f"{name}.tif")


def test_a_raster_is_known_by_its_content_too_and_is_read_from_a_url():
    content = Path(write_raster("a.tif")).read_bytes()
    Path("scene.dat").write_bytes(content)
    assert_array_equal(bands_of("scene.dat"), BANDS)
    fsspec.filesystem("memory").pipe_file("/rasters/a.tif", content)
    assert_array_equal(bands_of("memory://rasters/a.tif"), BANDS)
    reader = Source.open("memory://rasters/a.tif").stored.X
    read_alone = reader[:]
    with ThreadPoolExecutor(6) as threads:
        for rows in threads.map(lambda _: reader[:], range(60)):
            assert_array_equal(rows, read_alone)


def test_the_reader_goes_to_workers_without_any_pixels():
    reader = Source.open(write_raster("a.tif")).stored.X
    assert len(pickle.dumps(reader)) < BANDS.nbytes / 4
    assert_array_equal(pickle.loads(pickle.dumps(reader))[250:900], reader[:][250:900])


def test_bands_are_matched_by_name_and_by_position_only_if_asked_or_nameless():
    known = Source.open(write_raster("a.tif", names=NAMES)).reference
    write_raster("mixed.tif", BANDS[[2, 0, 1, 1]], ["SWIR", "red", "extra", "nir"])
    assert_array_equal(bands_of("mixed.tif", known), BANDS)
    assert_array_equal(bands_of(write_raster("bare.tif"), known), BANDS)

    write_raster("later.tif", names=["b4", "b8", "b11"])
    with pytest.raises(UserError, match=r"no column 'red'.*--by-position"):
        bands_of("later.tif", known)
    assert_array_equal(bands_of("later.tif", known, by_position=True), BANDS)
    with pytest.raises(UserError, match="has 4 features, where 3 are needed"):
        bands_of("mixed.tif", known, by_position=True)
    with pytest.warns(UserWarning, match="'nir' of .* is taken for 'red'"):
        bands_of(write_raster("turned.tif", names=["nir", "red", "b"]), known, by_position=True)


def test_a_pixel_is_empty_if_it_lacks_all_the_bands_that_the_model_uses():
    known = Source.open(write_raster("a.tif", BANDS[:2], NAMES[:2])).reference
    values = np.r_[np.where(HOLE, np.nan, BANDS[:2]), BANDS[2:]]
    source = Source.open(write_raster("b.tif", values, NAMES), reference=known)
    assert_array_equal(as_map(source, source.valid.compute()), ~HOLE)
