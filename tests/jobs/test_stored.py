"""Stores that each release wrote from synthetic data, beside the results that it gave."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dxnv
from tests.stored.results import results_of

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/*.zip"))
CASES = [
    pytest.param(archive, name, results, id=f"{archive.stem}-{name}")
    for archive in ARCHIVES
    for name, results in json.loads(zipfile.Path(archive, "expected.json").read_text()).items()
]
MODELS = [
    folder.name
    for folder in zipfile.Path(ARCHIVES[-1]).iterdir()
    if folder.name.startswith(("rows-", "counts-", "table-", "graphs-"))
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
        if name.startswith("graphs-") and key.startswith(("predict", "novelty")):
            # The last SMILES cannot be parsed. Only a release's commands gave it no prediction.
            values = np.array(values)
            values[..., -1] = np.nan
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
    newest = 4 if name in MODELS else 1
    assert f"has format version 99, and this dxnv reads up to {newest}. Upgrade" in refusal.err


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path for path in paths}


def keys_in(value):
    """The nested keys of some JSON, without its values. A later key is null in an older model."""
    if isinstance(value, dict):
        return {key: keys_in(part) for key, part in value.items() if part is not None}
    return [keys_in(part) for part in value] if isinstance(value, list) else None


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_written_with_the_keys_of_the_last_release(unpacked, tmp_path, name):
    released = unpacked / ARCHIVES[-1].stem / name
    dxnv.save(dxnv.load(released), tmp_path / "again")
    old, new = files_in(released), files_in(tmp_path / "again")
    assert new.keys() == old.keys()
    records = [json.loads(files["zarr.json"].read_text())["attributes"] for files in (old, new)]
    assert keys_in(records[1]) == keys_in(records[0])


def test_an_xnv_model_of_format_1_is_unpruned_and_refits_so(unpacked):
    assert dxnv.load(unpacked / "0.1.0" / "rows-xnv-regressor.zarr").prune is False


@pytest.mark.parametrize("method", ["nystrom", "falk"])
def test_a_regressor_that_kept_no_errors_says_so_when_asked_for_intervals(cli, unpacked, method):
    path = unpacked / "0.1.0" / f"rows-{method}-regressor.zarr"
    model = dxnv.load(path)
    assert model.metric == "euclidean"
    with pytest.raises(ValueError, match="For a std or an interval, fit it again"):
        model.predict_interval(np.eye(3))
    np.save("rows.npy", np.eye(3))
    assert "fit it again" in cli(f"predict {path} rows.npy out.csv --std").err


def test_a_model_that_kept_no_coverage_says_so_and_still_seeks_hits(unpacked):
    model = dxnv.load(unpacked / "0.1.0" / "rows-falk-regressor.zarr")
    for method in model.novelty, model.suggest:
        with pytest.raises(ValueError, match=r"what its labels cover\. Fit it again"):
            method(np.eye(3))
    assert model.suggest(np.eye(3), 1, goal="max") == model.predict(np.eye(3)).argmax()
