"""Stores that each release wrote from synthetic data, beside the results that it gave."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.stored.results import results_of

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/*.zip"))
CASES = [
    pytest.param(archive, name, results, id=f"{archive.stem}-{name}")
    for archive in ARCHIVES
    for name, results in json.loads(zipfile.Path(archive, "expected.json").read_text()).items()
]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for archive in ARCHIVES:
        shutil.unpack_archive(archive, folder / archive.stem)
    return folder


@pytest.mark.parametrize(("archive", "name", "expected"), CASES)
def test_an_earlier_store_gives_the_same_results(unpacked, archive, name, expected):
    found = results_of(unpacked / archive.stem, name)
    assert expected
    for key, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[key], values, atol=1e-5, err_msg=key)
        else:
            assert found[key] == values, key


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("dataset-table.zarr", "zarr.json"),
        ("graphs.zarr", "zarr.json"),
        ("rows-falk-classifier.zarr", "zarr.json"),
        ("run/predictions.zarr", "zarr.json"),
        ("run", "run.json"),
    ],
)
def test_a_newer_format_is_refused(cli, unpacked, name, file):
    path = Path(shutil.copytree(unpacked / ARCHIVES[0].stem / name, "newer"), file)
    record = json.loads(path.read_text())
    (record["attributes"]["dxnv"] if "attributes" in record else record)["format_version"] = 99
    path.write_text(json.dumps(record))
    refusal = cli("inspect newer")
    assert refusal.code == 2
    assert "has format version 99, and this dxnv reads up to 1. Upgrade dxnv" in refusal.err
