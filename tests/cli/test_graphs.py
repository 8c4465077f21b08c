from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import dxnv

CHAINS = ["C" * length + end for length in range(1, 16) for end in ("O", "N")]


@pytest.fixture
def _molecules(cli):
    table = pd.DataFrame(
        {"smiles": CHAINS, "end": [text[-1] for text in CHAINS], "size": range(30)}
    )
    table.to_csv("m.csv", index=False)
    Path("new.smi").write_text("CCCCO\nnonsense\nCC(C)N\n")
    assert "row 1 (line 2, 'nonsense')" in cli("import new.smi new.zarr").err


@pytest.mark.usefixtures("_molecules")
@pytest.mark.slow
def test_classes_stay_aligned_with_the_rows_in_every_output(cli):
    imported = cli("import m.csv m.csv m.zarr --target end --json").json
    assert (imported["graphs"], imported["classes"]) == (60, ["N", "O"])
    assert cli("fit nystrom-classifier m.zarr model.zarr --set n_iter=2").code == 0
    step = dxnv.load("model.zarr")[0]
    assert (step.n_iter, step.n_features, step.edge_labels) == (2, 2**24, True)
    for name, read in ("p.csv", pd.read_csv), ("p.parquet", pd.read_parquet):
        assert cli(f"predict model.zarr new.zarr {name}").code == 0
        assert read(name)["prediction"].fillna("none").tolist() == ["O", "none", "N"]
    cli("predict model.zarr new.zarr p.zarr --probability")
    assert_array_equal(zarr.open_array("p.zarr/prediction", mode="r"), [1, -1, 0])
    assert_allclose(zarr.open_array("p.zarr/probability", mode="r")[:].sum(axis=1), [1, np.nan, 1])
    assert cli("evaluate model.zarr m.zarr --json").json["evaluation"] == "cross-validation"
    assert cli("evaluate model.zarr m.zarr --folds 3 --json").json["accuracy"] > 0.9


@pytest.mark.usefixtures("_molecules")
def test_graphs_and_rows_are_not_mixed_up(cli):
    cli("import m.csv m.zarr --target size")
    cli("generate regression rows.zarr --rows 50")
    cli("fit xnv-regressor rows.zarr rows-model.zarr")
    cli("fit xnv-regressor m.zarr model.zarr --unlabeled new.zarr")
    for line, message in {
        "predict model.zarr rows.zarr p.csv": "Expected graphs",
        "predict rows-model.zarr m.zarr p.csv": "holds graphs",
        "fit xnv-regressor rows.zarr x.zarr --set n_iter=2": "n_iter is for graphs",
        "fit falk-regressor m.zarr x.zarr": "Use NystromClassifier",
        "fit xnv-regressor m.csv x.zarr": "Name the column of labels",
        "import m.csv m.zarr": "--overwrite",
    }.items():
        result = cli(line)
        assert (result.code, message in result.err) == (2, True), result.err


def test_workers_parse_fit_and_predict_real_molecules(cli, scheduler, public_data, shrink):
    shrink(molecule_batch_rows=150, relabelling_block_size=20_000)
    table = pd.read_csv(public_data / "molecules" / "BBBP.csv.gz")
    table.assign(p_np=table["p_np"].where(table.index % 4 == 0)).to_csv("b.csv")
    there = f"--scheduler {scheduler}"
    assert cli(f"import b.csv b.zarr --target p_np {there} --json").json["invalid"] == 11
    assert cli(f"fit xnv-classifier b.zarr m.zarr --set random_state=0 {there}").code == 0
    assert cli(f"predict m.zarr b.zarr p.parquet --probability {there}").code == 0
    found = pd.read_parquet("p.parquet")["probability_1"]
    assert_array_equal(found.notna(), dxnv.read_graphs("b.zarr").valid)
    held_out = found.notna() & (table.index % 4 > 0)
    assert roc_auc_score(table["p_np"][held_out], found[held_out]) > 0.85
