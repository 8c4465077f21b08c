"""Every file in pipelines/ is run. A new one fails here until `EXPECTED` says what it must give."""

import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.metrics import r2_score

import dxnv
from tests.support import scenes
from tests.support.cubes import landscape, plots, write_cube

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "pipelines"


def write_cube_and_plots(folder):
    cube = write_cube(landscape(), folder / "image.zarr")
    plots(cube).to_csv(folder / "plots.csv")
    return cube


def write_scene_and_fields(folder):
    (folder / "scene").mkdir()
    for name, band in zip(scenes.NAMES, scenes.BANDS, strict=True):
        scenes.write_raster(folder / "scene" / f"{name}.tif", band)
    scenes.write_fields(folder / "fields.gpkg", "EPSG:4326")


def write_paths_and_rings(folder):
    """A TUDataset of 20 paths and 20 rings, which are its two classes."""
    edges, graph_of_node, classes = [], [], []
    for size in range(5, 25):
        for is_ring in False, True:
            nodes = [len(graph_of_node) + 1 + offset for offset in range(size)]
            following = [*nodes[1:], nodes[0]] if is_ring else nodes[1:]
            for one, other in zip(nodes, following, strict=False):
                edges += [f"{one}, {other}", f"{other}, {one}"]
            classes.append(int(is_ring))
            graph_of_node += [len(classes)] * size
    parts = {"A": edges, "graph_indicator": graph_of_node, "graph_labels": classes}
    with zipfile.ZipFile(folder / "MUTAG.zip", "w") as archive:
        for part, lines in parts.items():
            archive.writestr(f"MUTAG/MUTAG_{part}.txt", "".join(f"{line}\n" for line in lines))


def write_chains(folder):
    """144 molecules, half of them measured. The measurement is their share of oxygen atoms."""
    smiles = ["C" * left + "C(O)" * right for left in range(1, 13) for right in range(12)]
    shares = [text.count("O") / (text.count("O") + text.count("C")) for text in smiles]
    table = pd.DataFrame({"smiles": smiles, "measured": shares}).sample(frac=1, random_state=0)
    table[:72].to_csv(folder / "measured.csv")
    table[72:][["smiles"]].to_csv(folder / "library.csv")


@dataclass(frozen=True)
class Expected:
    """What an example must give. `write_inputs` makes the files that it asks its user for."""

    n_predictions: int
    score: str
    least: float
    place: str = "threads"
    evaluation: str = "held-out"
    write_inputs: Callable[[Path], object] | None = None


CELLS_WITH_DATA = int(landscape()["red"].notnull().sum())
FOLDS = "cross-validation"
EXPECTED = {
    "digits": Expected(1797, "accuracy", 0.92),
    "checkerboard": Expected(200_000, "accuracy", 0.9),
    "spirals": Expected(1_000_000, "accuracy", 0.95),
    "quickstart": Expected(3_000_000, "r2", 0.9, place="a LocalCluster"),
    # Made-up inputs, so that these run even where there is no public data.
    "cube": Expected(
        CELLS_WITH_DATA, "r2", 0.9, evaluation=FOLDS, write_inputs=write_cube_and_plots
    ),
    "graphs": Expected(40, "accuracy", 0.8, evaluation=FOLDS, write_inputs=write_paths_and_rings),
    "land-cover": Expected(
        scenes.COVER.size, "accuracy", 0.85, evaluation=FOLDS, write_inputs=write_scene_and_fields
    ),
    "molecules": Expected(72, "r2", 0.7, evaluation=FOLDS, write_inputs=write_chains),
}
NAMES = sorted({path.stem for path in EXAMPLES.glob("*.toml")} | set(EXPECTED))


@pytest.mark.parametrize("name", NAMES)
def test_an_example_predicts_every_row_and_scores_well_on_held_out_ones(tmp_path, name):
    expected = EXPECTED.get(name)
    if expected and expected.write_inputs:
        expected.write_inputs(tmp_path)
    example = shutil.copy(EXAMPLES / f"{name}.toml", tmp_path)
    command = [sys.executable, "-m", "dxnv", "run", example, "--json"]
    command += ["--workers", "2"] if name == "quickstart" else []  # As the README runs it.
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert expected, f"{name}.toml runs, but EXPECTED does not say what it must give."
    assert f"Computing on {expected.place}" in done.stderr
    result = json.loads(done.stdout)
    assert result["metrics"]["evaluation"] == expected.evaluation
    assert result["metrics"][expected.score] > expected.least
    predictions = zarr.open_group(Path(result["path"], "predictions.zarr"), mode="r")["prediction"]
    assert np.isfinite(predictions[:]).sum() == expected.n_predictions


def test_the_graph_example_classifies_mutag(tmp_path, public_data):
    shutil.copy(public_data / "graphs" / "MUTAG.zip", tmp_path)
    run = dxnv.run(shutil.copy(EXAMPLES / "graphs.toml", tmp_path))
    assert (run.metrics["evaluation"], run.metrics["scored_rows"]) == ("cross-validation", 188)
    assert run.metrics["accuracy"] > 0.8


def test_the_molecule_example_scores_a_library(tmp_path, public_data):
    table = pd.read_csv(public_data / "molecules" / "ESOL.csv.gz").sample(frac=1, random_state=0)
    table = table.rename(columns={"measured log solubility in mols per litre": "measured"})
    table[:300].to_csv(tmp_path / "measured.csv")
    table[300:][["smiles"]].to_csv(tmp_path / "library.csv")
    run = dxnv.run(shutil.copy(EXAMPLES / "molecules.toml", tmp_path))
    predictions = zarr.open_array(Path(run.path, "predictions.zarr", "prediction"), mode="r")[:]
    assert r2_score(table["measured"][300:], predictions) > 0.7


def test_the_cube_example_maps_the_land(tmp_path):
    cube = write_cube_and_plots(tmp_path)
    run = dxnv.run(shutil.copy(EXAMPLES / "cube.toml", tmp_path))
    found = xr.open_zarr(Path(run.path, "predictions.zarr"))["prediction"]
    assert run.metrics["r2"] > 0.9
    assert abs(found - cube["nir"] + np.sin(cube["red"])).mean() < 0.1
    assert (found.isnull() == cube["red"].isnull()).all()
