"""Each kind of item, as Chromium shows it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from rasterio.transform import rowcol

import dxnv
from tests.support import cubes, scenes
from tests.support.animals import ITEMS, KINDS

COLOURS = {"cat": (200, 30, 30), "dog": (30, 200, 30), "fish": (30, 30, 200)}


def colour_shown(tab, selector, across=0.5, down=0.5):
    """The colour on the screen at a place in an image's frame."""
    tab.page.locator(f"{selector} img").first.wait_for()
    shot = Image.open(io.BytesIO(tab.page.locator(selector).first.screenshot())).convert("RGB")
    return shot.getpixel((int(across * shot.width), int(down * shot.height)))


def test_paths_are_shown_as_pictures(open_tab, serve):
    Path("data/photos").mkdir(parents=True)
    paths = {"cat": "photos/a cat.png", "dog": "photos\\dog.TIF", "fish": Path("f.bmp").resolve()}
    for kind, path in paths.items():
        Image.new("RGB", (60, 40), COLOURS[kind]).save(Path("data", str(path).replace("\\", "/")))
    ITEMS.assign(photo=[paths[kind] for kind in KINDS]).to_csv("data/t.csv", index=False)
    tab, seen = open_tab(serve("data/t.csv l.csv --id key --show photo")), set()
    while len(seen) < 3:
        assert colour_shown(tab, ".picture .frame") == COLOURS[KINDS[tab.row]]
        seen.add(KINDS[tab.label(KINDS, 1)[0]])


def test_a_picture_that_cannot_be_shown_gets_a_message_and_can_be_skipped(open_tab, serve):
    Path("notes.png").write_text("private words")
    Image.new("RGB", (60, 40)).save("cut.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:43])
    messages = {
        "gone.jpg": "The picture gone.jpg is missing",
        "notes.png": "notes.png cannot be shown as a picture",
        "cut.png": "cut.png cannot be shown as a picture",
        "http://127.0.0.1:1/a.png": "loads nothing from the network",
    }
    paths = np.resize(list(messages), 300)
    ITEMS.assign(photo=paths).to_csv("t.csv", index=False)
    tab, seen = open_tab(serve("t.csv l.csv --id key --show photo")), set()
    while len(seen) < len(messages):
        tab.shows("#item .problem", messages[paths[tab.row]])
        seen.add(paths[tab.press("?")])


def test_molecules_are_drawn_and_take_numbers(open_tab, serve):
    ends = ["O", "N", "Cl", "C(=O)O", "c1ccccc1"]
    smiles = ["C" * length + end for length in range(1, 13) for end in ends]
    values = [len(one) / 4 + 0.1 for one in smiles]
    pd.DataFrame({"smiles": smiles}).to_csv("library.csv", index=False)
    server = serve("library.csv l.xlsx --target logp --model m.zarr")
    tab = open_tab(server)
    tab.page.locator(".molecule img").wait_for()
    assert tab.text(".molecule figcaption") == smiles[tab.row]
    drawing = server.request(f"/images/{tab.row}/0")
    assert drawing.headers["Content-Type"] == "image/svg+xml"
    assert b"bond-0" in drawing.body

    rows = [tab.press("Enter", typed=str(values[tab.row])) for _ in range(22)]
    row = tab.row
    for entry, message in ("high", "'high' is not a number"), ("1,250", "decimals or thousands"):
        tab.page.keyboard.type(entry)
        tab.page.keyboard.press("Enter")
        tab.shows("#message.problem", message)
        assert (tab.row, tab.page.input_value("#entry")) == (row, entry)
        tab.page.keyboard.press("Escape")
    tab.shows("#score", "R²")
    tab.shows("#question", "The model expects")

    labels = dxnv.read("library.csv", target="logp", labels="l.xlsx").y.compute()
    assert labels[rows] == pytest.approx(np.take(values, rows))
    assert np.isfinite(labels).sum() == 22


def test_a_pixel_is_marked_in_its_scene_beside_its_bands_and_coordinates(open_tab, serve):
    names = ["red", "green", "blue"]
    classes = scenes.BANDS.argmax(axis=0)
    scenes.write_raster("scene.tif", np.eye(3, dtype="f4")[:, classes] + scenes.BANDS / 1e4, names)
    tab, cells = open_tab(serve("scene.tif l.csv")), []
    for _ in range(8):
        tab.shows("#item", "latitude")
        place = dict(zip(tab.texts(".identifiers dt"), tab.texts(".identifiers dd"), strict=True))
        row, column = map(int, rowcol(scenes.TRANSFORM, float(place["x"]), float(place["y"])))
        colour = colour_shown(tab, ".cutout .near")
        assert colour == pytest.approx(255 * np.eye(3)[classes[row, column]], abs=2)
        assert tab.page.locator(".profile circle").count() == 3
        tab.press("Shift+Enter", typed=f"/{names[classes[row, column]]}")
        cells.append((row, column))

    labels = scenes.labels_of("l.csv")
    assert [labels[cell] for cell in cells] == [names[classes[cell]] for cell in cells]
    assert pd.notna(labels).sum() == 8


@pytest.mark.parametrize("layout", ["south up", "a chunk for each date", "dates as rows"])
def test_a_cubes_cutout_has_north_up_and_is_clear_where_there_is_no_data(serve, layout):
    cube, dates = cubes.landscape(), pd.date_range("2020-01-01", periods=2, name="time")
    if layout == "south up":
        cubes.write_cube(cube.sortby("y"), "cube.zarr")
    elif layout == "dates as rows":
        cubes.write_cube(cube.assign(cube[cubes.BANDS].expand_dims(time=dates)), "cube.zarr")
    else:
        dated = xr.concat([cube["nir"], cube["red"]], dates).to_dataset(name="v")
        dated.to_zarr("cube.zarr", encoding={"v": {"chunks": (1, 30, 40)}}, consolidated=False)
    options = "--feature-dim time" if layout == "a chunk for each date" else ""
    server = serve(f"cube.zarr l.csv {options}")
    item = server.item()
    image = np.asarray(Image.open(io.BytesIO(server.request(f"/images/{item['row']}/0").body)))

    top = 40 - round((5e6 - float(item["identifiers"]["y"])) / 30)
    left = 40 - round((float(item["identifiers"]["x"]) - 4e5) / 30)
    scene, nir = image[top : top + 30, left : left + 40], cube["nir"].to_numpy()
    has_data = np.isfinite(nir)
    assert np.array_equal(scene[..., 3] > 0, has_data)
    assert np.count_nonzero(image[..., 3]) == has_data.sum()
    assert np.corrcoef(scene[has_data, 0], nir[has_data])[0, 1] > 0.98


def test_a_table_without_show_has_its_columns_as_they_were_written(serve):
    table = ITEMS[["a"]].round(1).assign(day="2021-03-04", size=np.resize(["S", "M"], 300))
    table.assign(secret=np.where(np.arange(300) < 9, KINDS, "")).to_csv("t.csv", index=False)
    item = serve("t.csv l.csv --target secret").item()
    shown = {field["name"]: field["text"] for field in item["fields"]}
    assert shown | {"a": float(shown["a"])} == table.loc[item["row"]].to_dict()
