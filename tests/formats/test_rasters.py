"""GeoTIFFs and VRTs as sources. rasterio's own reading is the oracle."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from dxnv.formats.geo import raster_files, strips
from tests.support.scenes import (
    BANDS,
    NAMES,
    SHAPE,
    TRANSFORM,
    as_map,
    bands_of,
    follow_advice,
    write_raster,
    write_vrt,
)

PACKED = (BANDS * 1000).astype(np.int16)
HOLE = np.indices(SHAPE).sum(axis=0) < 12


@pytest.fixture(autouse=True)
def _small_tiles_in_a_new_folder(tmp_path, monkeypatch, shrink):
    monkeypatch.chdir(tmp_path)
    shrink(window_cells=300)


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


@pytest.mark.parametrize(
    ("name", "profile"),
    [("a.jp2", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}), ("a.img", {})],
)
def test_jpeg_2000_and_erdas_are_read_as_they_are(name, profile):
    assert_array_equal(bands_of(write_raster(name, PACKED, **profile)), PACKED)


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


@pytest.mark.parametrize("nodata", [-3.40282e38, -3.4028230607370965e38, -3.4e38, 0.1, 1e20])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nodata_with_fewer_digits_than_the_pixels_is_matched_as_gdal_does(nodata, dtype):
    fill = np.finfo(np.float32).min if nodata < 0 else np.nextafter(np.float32(nodata), np.inf)
    write_raster("a.tif", np.where(HOLE, fill, BANDS).astype(dtype), nodata=nodata)
    with rasterio.open("a.tif") as file:
        assert_array_equal(bands_of("a.tif"), file.read(masked=True).filled(np.nan))


def test_a_mask_hides_all_bands():
    assert_array_equal(bands_of(write_raster("a.tif", mask=~HOLE)), np.where(HOLE, np.nan, BANDS))


@pytest.mark.parametrize(
    ("n_bands", "dtype", "opaque"),
    [(3, "uint8", 255), (3, "uint8", 1), (1, "uint8", 255), (5, "uint16", 65535), (3, "f4", 1)],
)
def test_an_alpha_band_is_a_mask_and_no_feature(n_bands, dtype, opaque):
    alpha = np.where(HOLE, 0, opaque).astype(dtype)
    alpha[-1] = max(opaque // 2, 1)  # A feathered edge.
    values = (np.tile(PACKED, (2, 1, 1))[:n_bands] % 200).astype(dtype)
    write_raster("a.tif", np.r_[values, [alpha]], alpha=n_bands + 1, nodata=7)
    assert_array_equal(bands_of("a.tif"), np.where(HOLE | (values == 7), np.nan, values))


def test_a_model_that_has_the_alpha_band_as_a_feature_still_gets_it():
    values = np.r_[PACKED % 200, [np.where(HOLE, 0, 255)]].astype(np.uint8)
    expected = np.where(HOLE, np.nan, values)
    write_raster("bare.tif", values)
    assert_array_equal(bands_of("bare.tif", dxnv.read(np.ones((1, 4)))), expected)
    assert_array_equal(bands_of("bare.tif", dxnv.read(np.ones((1, 3)))), expected[:3])
    write_raster("named.tif", values, ["r", "g", "b", "Alpha"])
    known = dxnv.read(write_raster("a.tif", BANDS[:2], ["r", "Alpha"]))
    assert_array_equal(bands_of("named.tif", known), expected[[0, 3]])


def test_infrared_that_gdal_calls_alpha_is_a_feature_and_hides_no_water():
    values = np.r_[PACKED % 200, np.where(HOLE, 0, PACKED[:1] % 256)].astype(np.uint8)
    assert_array_equal(bands_of(write_raster("a.tif", values)), values)
    values[3] = np.where(HOLE, 0, 255)
    assert_array_equal(bands_of(write_raster("b.tif", values, ["b", "g", "r", "nir"])), values)


def test_files_are_stacked_and_named_by_description_or_else_by_file():
    Path("scene").mkdir()
    write_raster("scene/B2.tif", BANDS[0])
    write_raster("scene/B10.TIF", PACKED[1], ["thermal"], tiled=True, blockxsize=16, blockysize=16)
    write_raster("scene/june.tif", BANDS[:2], ["red", "nir"])
    write_raster("scene/may.tif", BANDS[1:], ["red", None])
    Path("scene/B2.tif.aux.xml").write_text("<PAMDataset/>")
    Path("scene/notes.txt").write_text("Cloudy.")
    with pytest.warns(UserWarning, match=r"not rasters: \S*notes.txt\.$"):
        names = dxnv.read("scene").encoding.names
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


def test_a_tiff_of_several_pages_is_refused_with_the_way_to_split_it():
    write_raster("a.tif", BANDS[0])
    for band in BANDS[1:]:
        write_raster("a.tif", band, APPEND_SUBDATASET="yes")
    with pytest.raises(UserError, match=r"a\.tif has 3 pages") as refusal:
        bands_of("a.tif")
    follow_advice(refusal.value, "gdal_translate")
    assert_array_equal(bands_of("page_*.tif"), BANDS)


def test_the_advice_for_a_rotated_raster_keeps_its_values_and_adds_none():
    turned = rasterio.Affine(10, 3, 465_000, 3, -10, 5_080_000)
    write_raster(
        "a.tif", np.full(SHAPE, 50, np.uint8), ["red"], scales=([2], [0]), transform=turned
    )
    with pytest.raises(UserError, match="rotated") as refusal:
        bands_of("a.tif")
    follow_advice(refusal.value, "gdalwarp")
    assert_array_equal(np.unique(bands_of("aligned.tif", variables=["red"])), [100, np.nan])


@pytest.mark.parametrize(
    ("dtype", "interleave"), [("uint8", "pixel"), ("uint8", "band"), ("float32", "band")]
)
def test_one_strip_is_decoded_once_however_many_windows_read_it(
    dtype, interleave, monkeypatch, shrink
):
    def counting(dataset, planes, region):
        stored = read_planes(dataset, planes, region)
        sizes.extend(values.size for values in stored.values())
        return stored

    sizes, read_planes = [], raster_files.read_planes
    monkeypatch.setattr(raster_files, "read_planes", counting)
    monkeypatch.setattr(strips, "read_planes", counting)
    shrink(strip_slab_values=4000)
    # GDAL streams a strip of bytes if it has over 2,000 rows.
    values = np.random.default_rng(0).integers(0, 9, (2, 2001, 3)).astype(dtype)
    layout = {"blockysize": 2001, "compress": "deflate", "interleave": interleave}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster("a.tif", values, mask=values[0] > 0, **layout)
    assert_array_equal(bands_of("a.tif"), np.where(values[0] > 0, values, np.nan))
    assert sum(sizes) == 3 * values[0].size
    assert len(sizes) <= 12


def test_without_its_copy_one_strip_is_read_directly_with_a_warning():
    source = dxnv.read(write_raster("a.tif", BANDS[0], blockysize=SHAPE[0], compress="lzw"))
    shutil.rmtree(source.gridded.copies.scratch.location)
    with pytest.warns(UserWarning, match="decoded again .* TMPDIR"):
        assert_array_equal(as_map(source, source.X.compute())[..., 0], BANDS[0])


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({"width": 10**6, "height": 10**6, "blockysize": 100}, "1,000,000 x 1,000,000 cells"),
        ({"width": 10**8, "height": 1}, "100,000,000 cells long"),
        ({"count": 30_000}, "30,000 bands"),
        ({"width": 30_000, "height": 30_000, "blockysize": 30_000}, "1,800,000,000 bytes"),
    ],
)
def test_a_raster_that_declares_a_huge_size_is_refused(size, message):
    profile = {"width": 2, "height": 2, "count": 1, "dtype": "uint16", "compress": "lzw"} | size
    rasterio.open("a.tif", "w", transform=TRANSFORM, sparse_ok=True, **profile).close()
    with pytest.raises(UserError, match=rf"a\.tif .*{message}.* the limit is"):
        dxnv.open_dataset("a.tif")


def test_vrts_may_nest_but_not_without_end():
    def nest(n_levels, n_uses=1):
        for level in range(n_levels):
            write_vrt(f"{level + 1}.vrt", [(f"{level}.vrt" if level else "a.tif", "Float32")])
            text = Path(f"{level + 1}.vrt").read_text()
            source = text[text.index("<SimpleSource>") : text.index("</VRTRasterBand>")]
            Path(f"{level + 1}.vrt").write_text(text.replace(source, source * n_uses))
        return f"{n_levels}.vrt"

    write_raster("a.tif", BANDS[0])
    assert_array_equal(bands_of(nest(3)), BANDS[:1])
    parts = dxnv.read("3.vrt").gridded.all_parts
    assert [Path(part).name for part in parts] == ["3.vrt", "2.vrt", "1.vrt", "a.tif"]
    write_vrt("own.vrt", [("own.vrt", "Float32")])
    for make in lambda: nest(9), lambda: nest(5, 30), lambda: "own.vrt":
        with pytest.raises(UserError, match=r"vrt has a VRT that refers to itself, or is over"):
            dxnv.open_dataset(make())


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
    reader = dxnv.read("memory://rasters/a.tif").stored.X
    read_alone = reader[:]
    with ThreadPoolExecutor(6) as threads:
        for rows in threads.map(lambda _: reader[:], range(60)):
            assert_array_equal(rows, read_alone)


def test_the_reader_goes_to_workers_without_any_pixels():
    reader = dxnv.read(write_raster("a.tif")).stored.X
    assert len(pickle.dumps(reader)) < BANDS.nbytes / 4
    assert_array_equal(pickle.loads(pickle.dumps(reader))[250:900], reader[:][250:900])


def test_bands_are_matched_by_name_and_by_position_only_if_asked_or_nameless():
    known = dxnv.read(write_raster("a.tif", names=NAMES))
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
    known = dxnv.read(write_raster("a.tif", BANDS[:2], NAMES[:2]))
    values = np.r_[np.where(HOLE, np.nan, BANDS[:2]), BANDS[2:]]
    source = dxnv.read(write_raster("b.tif", values, NAMES), like=known)
    assert_array_equal(as_map(source, source.valid.compute()), ~HOLE)
