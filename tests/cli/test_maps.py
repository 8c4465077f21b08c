"""From GeoTIFFs and plots to a GeoTIFF, with scores by blocks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import rasterio.shutil
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.jobs.maps import MapBands
from tests.support.scenes import (
    BANDS,
    BIOMASS,
    COVER,
    CRS,
    NAMES,
    SHAPE,
    TRANSFORM,
    clustered,
    plots,
    scattered,
    square,
    write_fields,
    write_raster,
    write_vector,
    write_vrt,
    xy,
)

SEA = np.indices(SHAPE).sum(axis=0) < 6
QUICK = "--set n_components=40 --set kernel=rbf --set selection=uniform --set random_state=0"
MODEL = {"method": "nystrom-classifier", "n_components": 40, "kernel": "rbf", "random_state": 0}


@pytest.fixture(autouse=True)
def _scene(cli, shrink):
    shrink(window_cells=600)
    values = np.where(SEA, np.nan, BANDS)
    write_raster("scene.tif", values, NAMES, tiled=True, blockxsize=16, blockysize=16)
    plots(scattered()).to_csv("cover.csv", index=False)
    plots(scattered(), BIOMASS).to_csv("biomass.csv", index=False)


def fit(cli, labels="cover.csv", data="scene.tif", task="classifier"):
    return cli(f"fit nystrom-{task} {data} m.zarr --labels {labels} {QUICK} --json").json


def read_map(path):
    """A map's bands by name, once it is known to lie on the scene's grid."""
    with rasterio.open(path) as file:
        assert (file.crs.to_string(), file.transform, file.shape) == (CRS, TRANSFORM, SHAPE)
        assert file.profile["tiled"]
        assert file.compression
        assert file.nodata is not None
        return dict(zip(file.descriptions, file.read(masked=True), strict=True))


def test_a_geotiff_and_a_geopackage_give_a_map_in_two_commands(cli):
    write_fields("fields.gpkg", "EPSG:4326")
    assert cli("fit auto-classifier scene.tif m.zarr --labels fields.gpkg").code == 0
    assert cli("predict m.zarr scene.tif map.tif").code == 0
    (found,) = read_map("map.tif").values()
    assert found.dtype == np.uint8
    assert_array_equal(found.mask, SEA)
    assert np.mean(found == COVER) > 0.9


def test_the_bands_hold_what_a_store_does_which_xarray_opens_on_the_grid(cli):
    fit(cli, "biomass.csv", task="regressor")
    for out in "map.tif", "p.zarr":
        assert cli(f"predict m.zarr scene.tif {out} --std --interval 0.8 --novelty").code == 0
    bands, stored = read_map("map.tif"), xr.open_zarr("p.zarr")
    assert list(bands) == ["prediction", "std", "lower", "upper", "novelty"]
    for name, band in bands.items():
        assert_allclose(band.filled(np.nan), stored[name], rtol=1e-6)
    assert np.abs(bands["prediction"] - BIOMASS).mean() < 0.1
    assert (stored["x"][0], stored["y"][1]) == xy(1.5, 0.5)
    assert rasterio.CRS.from_wkt(stored["prediction"]["spatial_ref"].crs_wkt) == CRS


def test_named_classes_get_numbers_and_a_legend(cli):
    names = np.where(COVER == 10, "forêt", np.where(COVER == 20, "=crop", "water"))
    plots(scattered(), names).to_csv("named.csv", index=False)
    fit(cli, "named.csv")
    printed = cli("predict m.zarr scene.tif map.tif --probability --json").json["classes"]
    with rasterio.open("map.tif") as file:
        legend = json.loads(file.tags()["classes"])
    assert legend == {str(number): name for name, number in printed.items()}
    found, *probabilities = (bands := read_map("map.tif")).values()
    assert list(bands)[1:] == [f"probability_{name}" for name in legend.values()]
    assert_array_equal(found[~SEA], np.argmax(probabilities, axis=0)[~SEA])
    assert np.mean(np.array(list(legend.values()))[found[~SEA].astype(int)] == names[~SEA]) > 0.85


@pytest.mark.parametrize(
    ("classes", "numbers"),
    [
        ([0, 254], [0, 254]),
        ([0, 255], [0, 255]),
        ([-1, 1], [-1, 1]),
        (["10", "2"], [10, 2]),
        (["01", "1"], [0, 1]),
        ([False, True], [0, 1]),
        ([1, 3301010101], [1, 3301010101]),
    ],
)
@pytest.mark.parametrize("others", [{}, {"novelty": ()}])
def test_whole_number_classes_keep_their_numbers_apart_from_nodata(classes, numbers, others):
    bands = MapBands({"prediction": ()} | others, classes, None)
    values = bands.values({"prediction": np.array([0, 1, -1]), "novelty": np.zeros(3)})[0]
    assert values[:2].tolist() == numbers
    assert_array_equal(values[2], bands.nodata)
    assert bands.nodata not in numbers


def test_a_cube_gives_a_map_whatever_the_order_of_its_dimensions(cli):
    fit(cli)
    cli("predict m.zarr scene.tif map.tif")
    cli("predict m.zarr scene.tif p.zarr")
    cube = xr.open_zarr("p.zarr").drop_vars("prediction").drop_encoding().drop_attrs(deep=False)
    cube = cube.assign({name: (("x", "y"), one.T) for name, one in zip(NAMES, BANDS, strict=True)})
    cube.expand_dims(time=[0]).to_zarr("c.zarr", consolidated=False, write_empty_chunks=True)
    assert cli("predict m.zarr c.zarr cube.tif").code == 0
    assert (read_map("cube.tif")["prediction"] == read_map("map.tif")["prediction"]).all()

    cube.expand_dims(time=[0, 1]).to_zarr("two.zarr", consolidated=False)
    assert "one for each time" in cli("predict m.zarr two.zarr no.tif").err
    pd.DataFrame(np.eye(3), columns=NAMES).to_csv("t.csv", index=False)
    assert "needs a raster or a cube" in cli("predict m.zarr t.csv no.tif").err


def test_a_failure_leaves_the_earlier_map_and_success_removes_its_statistics(cli):
    fit(cli)
    cli("predict m.zarr scene.tif map.tif")
    Path("map.tif.aux.xml").write_text("<PAMDataset/>")
    values = BANDS.copy()
    values[0, -1, -1] = np.inf
    write_raster("bad.tif", values, NAMES)
    before, content = sorted(os.listdir()), Path("map.tif").read_bytes()
    assert "--overwrite" in cli("predict m.zarr scene.tif map.tif").err
    assert cli("predict m.zarr bad.tif map.tif --overwrite").code == 2
    assert (sorted(os.listdir()), Path("map.tif").read_bytes()) == (before, content)
    assert cli("predict m.zarr scene.tif map.tif --overwrite").code == 0
    assert not Path("map.tif.aux.xml").exists()


def test_a_map_goes_to_a_url_but_never_over_a_source_of_its_vrt(cli):
    for name, band in zip(NAMES, BANDS, strict=True):
        write_raster(f"{name}.tif", band)
    write_vrt("s.vrt", [(f"{name}.tif", "Float32") for name in NAMES])
    fit(cli, data="s.vrt")
    assert "is the input" in cli("predict m.zarr s.vrt red.tif --overwrite").err
    assert cli("predict m.zarr s.vrt memory://maps/map.tif").code == 0
    fsspec.filesystem("memory").get_file("/maps/map.tif", "map.tif")
    assert np.mean(read_map("map.tif")["prediction"] == COVER) > 0.85


def run_after(prelude, line):
    program = f"import sys; {prelude}; from dxnv.cli.main import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", program, *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_a_full_disk_leaves_no_map(cli):
    fit(cli)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))"
    before = sorted(os.listdir())
    done = run_after(limit, "predict m.zarr scene.tif map.tif --probability")
    assert (done.returncode, sorted(os.listdir())) == (2, before)
    assert "Cannot write" in done.stderr


@pytest.mark.parametrize("damage", ["cut short", "a hole", "no last tile"])
def test_a_map_that_gdal_fails_to_write_in_silence_replaces_nothing(cli, monkeypatch, damage):
    def failing(plain, packed, **options):
        assert os.name != "posix" or Path(packed).parent.stat().st_mode & 0o077 == 0
        if damage == "no last tile":
            with rasterio.open(plain, "r+") as file:
                file.write(np.full((1, 1, 1), file.nodata), window=((39, 40), (49, 50)))
        copy(plain, packed, **options)
        content = Path(packed).read_bytes()
        rest = {"cut short": b"", "a hole": bytes(100)}.get(damage, content[-100:])
        Path(packed).write_bytes(content[:-100] + rest)

    fit(cli)
    cli("predict m.zarr scene.tif map.tif")
    before, content, copy = sorted(os.listdir()), Path("map.tif").read_bytes(), rasterio.shutil.copy
    monkeypatch.setattr(rasterio.shutil, "copy", failing)
    done = cli("predict m.zarr scene.tif map.tif --overwrite")
    assert (done.code, "Cannot write" in done.err) == (2, True)
    assert (sorted(os.listdir()), Path("map.tif").read_bytes()) == (before, content)


@pytest.mark.slow
def test_without_the_extra_a_tif_gets_the_install_command_and_a_cube_still_works(cli):
    fit(cli, "biomass.csv", task="regressor")
    cli("predict m.zarr scene.tif c.zarr --std")
    cube = xr.open_zarr("c.zarr").drop_encoding().drop_attrs(deep=False)
    cube.rename(prediction="a", std="b").to_zarr("cube.zarr", consolidated=False)
    plots(scattered(), BIOMASS, CRS, "xy").to_csv("own.csv", index=False)
    bare = "sys.modules.update(dict.fromkeys(['rasterio', 'pyproj', 'pyogrio', 'shapely']))"
    done = run_after(bare, "predict m.zarr scene.tif p.zarr")
    assert done.returncode == 2
    assert 'pip install ".[geo]"' in done.stderr
    assert "Traceback" not in done.stderr
    done = run_after(bare, "suggest cube.zarr --labels own.csv -n 2")
    assert done.stdout.splitlines()[0] == '"y","x","truth"', done.stderr


def test_suggestions_have_longitude_and_latitude_and_come_back_by_either_pair(cli):
    assert cli("suggest scene.tif -n 30 -o s.csv").code == 0
    table = pd.read_csv("s.csv")
    assert list(table) == ["y", "x", "longitude", "latitude", "label"]
    rows, columns = (
        np.array(one) for one in rasterio.transform.rowcol(TRANSFORM, table.x, table.y)
    )
    assert_allclose(table[["longitude", "latitude"]].T, xy(rows + 0.5, columns + 0.5, "EPSG:4326"))
    table["label"] = COVER[rows, columns]
    table.to_csv("both.csv", index=False)
    table.drop(columns=["x", "y"]).to_csv("degrees.csv", index=False)
    assert fit(cli, "both.csv")["labels"] == 30
    assert cli("evaluate m.zarr scene.tif --labels degrees.csv --json").json["scored_rows"] == 30


def test_time_and_band_are_features_and_another_year_needs_by_position(cli):
    def write_year(year, dims):
        values = np.stack([BANDS[:2], BANDS[1:] + 1]) * 1.0
        times = pd.to_datetime([f"{year}-05-01", f"{year}-08-01"])
        image = xr.DataArray(
            values, {"time": times, "band": ["red", "nir"]}, ["time", "band", "y", "x"]
        )
        image.transpose(*dims).to_dataset(name="s2").to_zarr(f"{year}.zarr", consolidated=False)

    write_year(2023, ["time", "band", "y", "x"])
    write_year(2024, ["y", "band", "x", "time"])
    y, x = scattered()
    pd.DataFrame({"y": y, "x": x, "cover": COVER[y, x]}).to_csv("cells.csv", index=False)
    assert fit(cli, "cells.csv --feature-dim time --feature-dim band", "2023.zarr")["columns"] == 4
    assert dxnv.load("m.zarr").feature_names_in_[1] == "s2[red][2023-08-01]"
    refused = cli("predict m.zarr 2024.zarr p.zarr")
    assert refused.code == 2
    assert "2023-05-01" in refused.err
    assert "--by-position" in refused.err
    assert cli("predict m.zarr 2024.zarr later.zarr --by-position").code == 0
    cli("predict m.zarr 2023.zarr same.zarr")
    later, same = (xr.open_zarr(f"{name}.zarr")["prediction"] for name in ("later", "same"))
    assert_array_equal(later, same)
    assert np.mean(np.array([10, 20, 40])[same.astype(int)] == COVER) > 0.85


def test_blocks_and_polygons_each_stay_within_one_fold(cli):
    """A field's pixels are alike, and say nothing of any other field's label."""
    rng = np.random.default_rng(0)
    write_raster("scene.tif", rng.normal(size=(3, 8, 10)).repeat(5, axis=1).repeat(5, axis=2))
    corners = [(row, column) for row in range(0, 40, 5) for column in range(0, 50, 5)]
    shapes = [square(row, column, row + 2, column + 2) for row, column in corners]
    write_vector("fields.gpkg", shapes, height=rng.normal(size=len(shapes)))
    settings = "--set n_components=80 --set gamma=5 --set selection=uniform --set random_state=0"
    cli(f"fit nystrom-regressor scene.tif m.zarr --labels fields.gpkg {settings}")
    line = "evaluate m.zarr scene.tif --labels fields.gpkg --json"
    assert cli(f"{line} --groups none").json["r2"] > 0.5
    kinds = {"": "polygons", "--blocks 100": "polygons", "--groups polygon": "groups"}
    for option, groups in kinds.items():
        found = cli(f"{line} {option}").json
        assert (found["folds"], found["groups"], found["r2"] < 0.1) == (5, f"80 {groups}", True)


def test_cells_that_touch_a_training_plot_are_not_scored(cli):
    def label(name, plots):
        is_plot = np.zeros(COVER.shape, bool)
        for row, column in plots:
            is_plot[row : row + 2, column : column + 2] = True
        write_raster(name, np.where(is_plot, BANDS[0], np.nan))

    corners = [(row, column) for row in range(10, 40, 8) for column in range(10, 50, 8)]
    label("train.tif", corners[:8])
    label("test.tif", [(row, column + 2) for row, column in corners[5:]])
    cli("fit nystrom-regressor scene.tif m.zarr --labels train.tif --set n_components=10")
    line = "evaluate m.zarr scene.tif --labels test.tif --json"
    found = cli(line).json
    assert (found["evaluation"], found["scored_rows"]) == ("held-out", 4 * 12)
    assert cli(f"{line} --groups none").json["scored_rows"] == 4 * 15
    write_raster("all.tif", BANDS[0])
    whole = cli("evaluate m.zarr scene.tif --labels all.tif --json").json
    assert (whole["evaluation"], whole["scored_rows"]) == ("held-out", np.sum(~SEA) - 8 * 16)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("--blocks 0", "above 0"),
        ("--blocks nan", "above 0"),
        ("--blocks 5", "a cell is 10 long"),
        ("--blocks 1000", "one square of 1000"),
        ("--blocks 100 --groups lon", "either --blocks"),
    ],
)
def test_blocks_that_cannot_work_are_refused(cli, options, fault):
    fit(cli)
    done = cli(f"evaluate m.zarr scene.tif --labels cover.csv {options}")
    assert (done.code, fault in done.err) == (2, True), done.err


def test_blocks_are_refused_for_a_table(cli):
    pd.DataFrame(BANDS[:, 0].T, columns=NAMES).assign(truth=COVER[0]).to_csv("t.csv", index=False)
    fit(cli)
    assert "needs a raster" in cli("evaluate m.zarr t.csv --blocks 100").err


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_a_run_writes_a_map_and_its_report_shows_one_and_names_blocks(cli):
    cells = clustered()
    shapes = [square(row, column, row + 1, column + 1) for row, column in zip(*cells, strict=True)]
    write_vector("plots.shp", shapes, cover=COVER[cells])
    data = {"path": "scene.tif", "labels": "plots.shp"}
    tables = {"output": "run", "data": data, "model": MODEL, "predict": {"probability": True}}
    dxnv.run(tables)
    cli("predict run/model.zarr scene.tif map.tif --probability")
    found, expected = read_map("run/map.tif"), read_map("map.tif")
    assert list(found) == list(expected)
    assert_array_equal(list(found.values()), list(expected.values()))
    page = Path("run/report.html").read_text()
    assert "plots, each kept whole" in page
    assert page.count('<svg class="map"') == 2

    small = json.loads(Path("run/diagnosis.json").read_text())["map"]
    marks, coverage = (np.array([*map(list, small[key])]) for key in ("predictions", "coverage"))
    assert_array_equal(marks == " ", SEA)
    for mark, _, label in small["prediction_keys"]:
        assert_array_equal(marks == mark, found["prediction"].filled(0) == int(label))
    assert set(zip(*np.nonzero(coverage == "0"), strict=True)) == {
        cell for cell in zip(*cells, strict=True) if not SEA[cell]
    }

    run = dxnv.run(tables | {"evaluate": {"blocks": 100}}, overwrite=True)
    assert (run.metrics["blocks"], run.metrics["groups"]) == (100, "7 plots")
    assert "whole squares, 100 on a side" in Path("run/report.html").read_text()
    # Editing a shapefile's attributes changes only the file beside the one that is named.
    write_vector("other.shp", shapes, cover=COVER[cells][::-1])
    Path("plots.dbf").write_bytes(Path("other.dbf").read_bytes())
    with pytest.raises(FileExistsError, match="other data or settings"):
        dxnv.run(tables | {"evaluate": {"blocks": 100}})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_workers_read_the_raster_and_the_polygons(cli, scheduler, client):
    write_fields("fields.gpkg", "EPSG:4326")
    data = {"path": "scene.tif", "labels": "fields.gpkg"}
    tables = {"output": "run", "data": data, "model": MODEL, "evaluate": {"groups": "polygon"}}
    run = dxnv.submit(tables, client).wait()
    assert run.metrics["accuracy"] > 0.85
    assert cli(f"predict run/model.zarr scene.tif map.tif --scheduler {scheduler}").code == 0
    assert_array_equal(read_map("map.tif")["prediction"], read_map("run/map.tif")["prediction"])
