import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.metrics import r2_score

import dxnv
from tests.support.cubes import landscape, plots, write_cube

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "pipelines"
EXPECTED = {
    "digits": (1797, "accuracy", 0.92, "threads"),
    "checkerboard": (200_000, "accuracy", 0.9, "threads"),
    "spirals": (1_000_000, "accuracy", 0.95, "threads"),
    "quickstart": (3_000_000, "r2", 0.9, "a LocalCluster"),
}


@pytest.mark.parametrize(
    "example", [EXAMPLES / f"{name}.toml" for name in EXPECTED], ids=lambda path: path.stem
)
def test_an_example_predicts_every_row_and_scores_well_on_held_out_ones(tmp_path, example):
    n_rows, score, least, place = EXPECTED[example.stem]
    command = [sys.executable, "-m", "dxnv", "run", shutil.copy(example, tmp_path), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert f"Computing on {place}" in done.stderr
    result = json.loads(done.stdout)
    assert result["metrics"]["evaluation"] == "held-out"
    assert result["metrics"][score] > least
    predictions = zarr.open_group(Path(result["path"], "predictions.zarr"), mode="r")["prediction"]
    assert np.isfinite(predictions[:]).sum() == n_rows


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.toml")} == {
        *EXPECTED,
        "cube",
        "graphs",
        "molecules",
    }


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
    cube = write_cube(landscape(), tmp_path / "image.zarr")
    plots(cube).to_csv(tmp_path / "plots.csv")
    run = dxnv.run(shutil.copy(EXAMPLES / "cube.toml", tmp_path))
    found = xr.open_zarr(Path(run.path, "predictions.zarr"))["prediction"]
    assert run.metrics["r2"] > 0.9
    assert abs(found - cube["nir"] + np.sin(cube["red"])).mean() < 0.1
    assert (found.isnull() == cube["red"].isnull()).all()
