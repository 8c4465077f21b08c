import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

EXAMPLES = Path(__file__).parents[2] / "pipelines"
EXPECTED = {
    "digits": (1797, "accuracy", 0.92, "threads"),
    "checkerboard": (200_000, "accuracy", 0.9, "threads"),
    "spirals": (1_000_000, "accuracy", 0.95, "threads"),
    "quickstart": (3_000_000, "r2", 0.9, "a LocalCluster"),
}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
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
