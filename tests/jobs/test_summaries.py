import json
import subprocess
import sys

import numpy as np
import pytest

import dxnv
from dxnv.jobs.model_summaries import model_summary
from tests.support.tables import shops


def test_a_fitted_classifier_has_class_counts_and_a_loaded_one_has_none(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.repeat([7, 3, np.nan], [12, 5, 13])
    model = dxnv.NystromClassifier(5, gamma=1.0).fit(X, y, sample_weight=np.full(30, 2))
    summary = model_summary(model)
    assert summary.pop("class_counts") == {3: 5, 7: 12}
    dxnv.save(model, tmp_path / "model.zarr")
    assert model_summary(dxnv.load(tmp_path / "model.zarr")) == summary


@pytest.mark.parametrize("kind", [dxnv.AutoClassifier, dxnv.XNVRegressor, dxnv.FaLKClassifier])
def test_a_stored_model_is_described_as_when_it_is_loaded(kind, cli):
    X = np.random.default_rng(0).normal(size=(40, 2))
    dxnv.save(kind(random_state=0).fit(X, np.sign(X[:, 0])), "model.zarr")
    model, found = dxnv.load("model.zarr"), cli("inspect model.zarr --json").json
    expected = json.loads(json.dumps(model_summary(model)))
    assert {key: found[key] for key in expected} == expected
    assert found["parameters"].items() <= model.get_params().items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (["inspect", "m.zarr"], {"sklearn", "numba", "dask", "distributed"}),
        (["predict", "m.zarr", "rows.csv", "out.csv"], {"sklearn", "distributed"}),
        (["fit", "auto-regressor", "rows.csv", "new.zarr", "--target", "sales"], {"distributed"}),
    ],
)
def test_small_commands_import_only_what_they_use(words, unused, tmp_path):
    (table := shops()).to_csv(tmp_path / "rows.csv", index=False)
    dxnv.save(dxnv.AutoRegressor(0).fit(dxnv.read(table, target="sales")), tmp_path / "m.zarr")
    command = [sys.executable, "-X", "importtime", "-m", "dxnv", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = set(done.stderr.split())
    assert "zarr" in imported
    assert not unused & imported
