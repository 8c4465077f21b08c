"""Stores that an earlier version wrote from synthetic data, beside the results it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dxnv

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_an_earlier_store_gives_the_same_results(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    graphs = tmp_path / "graphs.zarr"
    X = dxnv.read_graphs(graphs) if graphs.exists() else np.array(expected.pop("X"))
    if "y" in expected:
        rows, labels = dxnv.open_dataset(tmp_path / "data.zarr")
        assert_array_equal(rows.compute(), X)
        assert_array_equal(labels.compute(), expected["y"])
    else:
        ((method, values),) = expected.items()
        assert_allclose(getattr(dxnv.load(tmp_path / "model.zarr"), method)(X), values, atol=1e-5)
