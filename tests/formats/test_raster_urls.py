"""Rasters at URLs. The same files on a disk are the oracle."""

import os
import shutil

import fsspec
import numpy as np
import pytest
import rasterio
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal

import dxnv
from tests.support.scenes import BANDS, NAMES, TRANSFORM, bands_of, write_raster, write_vrt

HOLE = BANDS[0] > 1


@pytest.fixture
def uploaded(tmp_path, monkeypatch):
    """A function that copies the working folder to a URL, and returns that."""

    def upload():
        fsspec.filesystem("memory").put(f"{tmp_path}/", f"/{tmp_path.name}", recursive=True)
        return f"memory://{tmp_path.name}"

    monkeypatch.chdir(tmp_path)
    return upload


def write_with_sidecars():
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster("a.tif", names=NAMES, mask=~HOLE, profile="baseline", tfw="yes")
    assert sorted(os.listdir()) == ["a.tfw", "a.tif", "a.tif.aux.xml", "a.tif.msk"]


@pytest.mark.parametrize("can_list", [True, False])
def test_a_world_file_a_mask_and_an_aux_xml_are_read(uploaded, monkeypatch, can_list):
    write_with_sidecars()
    if not can_list:
        monkeypatch.setattr("dxnv.formats.geo.gdal_files.listed_names", lambda folder: [])
    url = f"{uploaded()}/a.tif"
    assert_array_equal(bands_of(url), np.where(HOLE, np.nan, BANDS))
    scene, local = dxnv.read(url).gridded, dxnv.read("a.tif").gridded
    assert (scene.transform, scene.crs, scene.names) == (TRANSFORM[:6], local.crs, list(NAMES))


def test_a_sidecar_that_cannot_be_fetched_is_an_error(uploaded, monkeypatch):
    def failing(fs, path, *arguments, **options):
        if path.endswith(".msk"):
            raise ConnectionError("reset")
        return cat_file(fs, path, *arguments, **options)

    write_with_sidecars()
    cat_file, url = MemoryFileSystem.cat_file, uploaded()
    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
    with pytest.raises(OSError, match=r"a\.tif\.msk"):
        dxnv.open_dataset(f"{url}/a.tif")


def test_a_vrt_finds_its_sources_in_other_folders_and_within_an_archive(uploaded):
    os.makedirs("scene/views")
    write_raster("scene/a.tif", BANDS[0])
    write_vrt("scene/views/a.vrt", [("../a.tif", "Float32")])
    shutil.make_archive("all", "zip", ".", "scene")
    for url in f"{uploaded()}/scene/views/a.vrt", "zip://scene/views/a.vrt::all.zip":
        assert_array_equal(bands_of(url), BANDS[:1])


def test_a_small_file_is_read_from_a_server_that_ignores_ranges(uploaded, monkeypatch):
    write_raster("a.tif", np.tile(BANDS, (2, 1, 1)), tiled=True, blockxsize=16, blockysize=16)
    cat_file, url = MemoryFileSystem.cat_file, uploaded()
    monkeypatch.setattr(MemoryFileSystem, "cat_file", lambda fs, path, *_, **__: cat_file(fs, path))
    assert_array_equal(bands_of(f"{url}/a.tif")[3:], BANDS)


def test_a_file_that_is_cut_short_is_an_error(uploaded):
    write_raster("a.tif", tiled=True, blockxsize=16, blockysize=16)
    os.truncate("a.tif", os.path.getsize("a.tif") // 2)
    with pytest.raises((OSError, ValueError), match=r"a\.tif"):
        bands_of(f"{uploaded()}/a.tif")


def test_a_pass_fetches_a_raster_about_once(uploaded, monkeypatch):
    def counting(*arguments, **options):
        sizes.append(len(data := cat_file(*arguments, **options)))
        return data

    values = np.random.default_rng(0).random((1, 1024, 1024), np.float32)
    write_raster("a.tif", values, tiled=True)
    X, _ = dxnv.open_dataset(f"{uploaded()}/a.tif")
    sizes, cat_file = [], MemoryFileSystem.cat_file
    monkeypatch.setattr(MemoryFileSystem, "cat_file", counting)
    assert_array_equal(X.compute(), values.reshape(-1, 1))
    assert X.numblocks[0] >= 4
    assert values.nbytes <= sum(sizes) < 1.2 * values.nbytes
