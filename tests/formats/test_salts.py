"""Salts as their parent molecules, bonds without an order, and limits on a molecule's size."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rdkit import Chem

import dxnv
from dxnv import Graphs, WeisfeilerLehman
from tests.support.molecules import plain_graphs

CITRATE = "OC(=O)CC(O)(CC(=O)O)C(=O)O"
METFORMIN = "CN(C)C(=N)NC(=N)N"
CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
PARENTS = {
    f"{CAFFEINE}.{CITRATE}": CAFFEINE,
    f"{CITRATE}.{METFORMIN}": METFORMIN,
    "CC([NH3+])Cc1ccccc1.Cc1ccc(cc1)S(=O)(=O)[O-]": "CC(N)Cc1ccccc1",
    "CC(N)Cc1ccccc1.NC(C)Cc1ccccc1.OS(=O)(=O)O": "CC(N)Cc1ccccc1",
    f"{CAFFEINE}.OC(=O)CS": CAFFEINE,
    f"{ASPIRIN}.O.O.CCOC(C)=O": ASPIRIN,
    "CC(=O)[O-].[Na+]": "CC(=O)O",
    "CC(=O)O[Na]": "CC(=O)O",
    "CC(=O)O.[Na]": "CC(=O)O",
    f"{CITRATE}.O": CITRATE,
    "C[N+](C)(C)CCOC(C)=O.[Cl-]": "C[N+](C)(C)CCOC(C)=O",
    "[K+].[O-]c1ccccc1[N+](=O)[O-]": "Oc1ccccc1[N+](=O)[O-]",
    f"{ASPIRIN}.{CAFFEINE}.O": f"{ASPIRIN}.{CAFFEINE}",
}
WITHOUT_PARENT = ["[Na+].[Cl-]", "[Li+].[Li+].[O-]C([O-])=O", "CC(=O)[O-]", "C1.C1", "CO.[Na]"]
WITHOUT_PARENT += ["[Fe+2].c1cc[cH-]c1.c1cc[cH-]c1"]

EARLIER = Path(__file__).parent / "data" / "salts-0.2.0.zip"
"""Models that dxnv 0.2.0 fitted to salts and to the bond `~`, and what it predicted with them."""


def features(graphs, **parameters):
    step = WeisfeilerLehman(n_features=2**14, edge_labels=True, **parameters)
    rows = step.fit_transform(graphs)
    return (rows.compute() if hasattr(rows, "compute") else rows).toarray()


def as_written(strings):
    return features(Graphs._of(plain_graphs(strings)))


def test_a_salt_is_its_parent_and_what_has_no_parent_stays():
    found = features(Graphs.from_smiles([*PARENTS, *WITHOUT_PARENT]))
    assert_array_equal(found, as_written([*PARENTS.values(), *WITHOUT_PARENT]))


def test_a_store_gives_parents_or_whole_salts_for_any_of_its_rows(cli, shrink):
    shrink(molecule_batch_rows=4)
    plain = ["C" * n for n in range(1, 10)]
    written, parents = [*plain, *PARENTS, *plain], [*plain, *PARENTS.values(), *plain]
    pd.DataFrame({"smiles": written}).to_csv("m.csv", index=False)
    assert cli("import m.csv m.zarr").code == 0
    for graphs in dxnv.read_graphs("m.zarr"), dxnv.read_graphs("m.csv"):
        assert_array_equal(features(graphs), as_written(parents))
        for rows in slice(7, None), np.array([25, 10, 3, 12]):
            found = features(graphs[rows], molecules="whole", partition_size=60)
            assert_array_equal(found, as_written(written)[rows])


def test_a_bond_without_an_order_is_an_edge():
    for text in "C~C", "N~[Pt](~N)(Cl)Cl", "CC~N":
        assert Graphs.from_smiles(text).n_edge_ends == 2 * Chem.MolFromSmiles(text).GetNumBonds()
    assert len(np.unique(features(Graphs.from_smiles(["C~C", "CC", "C=C"])), axis=0)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["command.zarr", "auto.zarr", "vocabulary.zarr"])
def test_an_earlier_model_predicts_salts_as_it_did(cli, name):
    shutil.unpack_archive(EARLIER)
    expected = json.loads(Path("expected.json").read_text())[name]
    dxnv.save(dxnv.load(name), "again.zarr")
    graphs = Graphs.from_smiles(pd.read_csv("probe.csv")["smiles"])
    for model in name, "again.zarr":
        assert_allclose(dxnv.load(model).predict(graphs), expected, atol=1e-5)
    assert cli("import probe.csv new.zarr").code == 0
    for data in "probe.csv", "probe.zarr", "new.zarr":
        assert cli(f"predict {name} {data} out.csv --overwrite").code == 0
        assert_allclose(pd.read_csv("out.csv")["prediction"], expected, atol=1e-5)


@pytest.mark.slow
def test_a_new_model_reads_parents_after_it_is_saved_too(cli):
    amines = ["C" * n + "N" for n in range(1, 20)]
    pd.DataFrame({"smiles": amines, "y": range(19)}).to_csv("m.csv", index=False)
    assert cli("fit nystrom-regressor m.csv command.zarr --target y").code == 0
    auto = dxnv.AutoRegressor(0).fit(Graphs.from_smiles(amines), np.arange(19.0))
    dxnv.save(auto, "auto.zarr")
    for model in auto, dxnv.load("auto.zarr"), dxnv.load("command.zarr"):
        base, salt = model.predict(Graphs.from_smiles(["CCCN", f"CCCN.{CITRATE}"]))
        assert salt == pytest.approx(base)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("CCl" + "[Si]" * 29_999, "30,001 atoms, and the limit is 30,000"),
        ("O.CC1" + "C" * 1999 + "C1C1CC1", "2,001 atoms in one system of rings"),
    ],
    ids=["atoms", "rings"],
)
def test_a_molecule_beyond_a_limit_is_refused(text, fault):
    with pytest.raises(ValueError, match=fault):
        Graphs.from_smiles(["CCO", text])


def test_a_polymer_may_have_any_number_of_separate_rings():
    polymer = Graphs.from_smiles("CC(c1ccccc1)" * 400)
    assert (polymer.n_nodes, polymer.n_edge_ends // 2) == (3200, 3599)
