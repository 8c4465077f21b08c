import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem.Scaffolds import MurckoScaffold

from dxnv.estimators.wl.scaffolds import scaffold_hashes
from dxnv.formats.graphs.molecules import parse_smiles

SMILES = [
    *("CCO", "CC(=O)N", "", "c1ccccc1", "Cc1ccccc1CCO", "O=Cc1ccccc1", "[Na+].[O-]c1ccccc1"),
    *("c1ccncc1", "Cc1ccncc1", "C1CCCCC1", "O=C1CCCCC1", "CC1CCCCC1=O", "C1=CCCCC1"),
    *("c1ccccc1Cc1ccccc1", "c1ccccc1C(C)c1ccccc1", "c1ccccc1C(=O)c1ccccc1", "c1ccccc1CCc1ccccc1"),
    *("Cn1ccnc1", "c1cnc[nH]1", "c1ccc2ccccc2c1"),
]


def beside_rdkit(strings):
    molecules = [Chem.MolFromSmiles(text) for text in strings]
    theirs = [MurckoScaffold.MurckoScaffoldSmiles(mol=one) for one in molecules]
    return pd.DataFrame({"ours": scaffold_hashes(parse_smiles(strings)), "theirs": theirs})


def test_molecules_are_grouped_as_rdkit_groups_them():
    table = beside_rdkit(SMILES)
    assert pd.factorize(table["ours"])[0].tolist() == pd.factorize(table["theirs"])[0].tolist()
    assert table["ours"][:3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["lipophilicity", "ESOL", "BBBP"])
def test_no_scaffold_of_a_real_set_is_split_and_few_are_joined(public_data, name):
    strings = pd.read_csv(public_data / "molecules" / f"{name}.csv.gz")["smiles"]
    table = beside_rdkit([text for text in strings if Chem.MolFromSmiles(text)])
    assert table.groupby("theirs")["ours"].nunique().max() == 1
    assert table["ours"].nunique() > 0.98 * table["theirs"].nunique()
