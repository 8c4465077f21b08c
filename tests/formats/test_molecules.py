"""Parsed molecules equal those of the plain reader, whose labels stored models know."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from rdkit import Chem

from dxnv.formats.graphs.molecules import parse_smiles
from tests.support.molecules import plain_graphs

VALID = {
    "aromatic": "c1ccccc1 c1cc[nH]c1 c1ccccc1c1ccccc1 c1ccc1 O=c1cc[nH]cc1 c1cc[se]c1 [te]1cccc1 "
    "b1ccccc1 p1ccccc1 Cn1ccnc1 Sc1ccsc1 Clc1ccccc1Br c1ccc2cccc2cc1 c1ccccc#1 C:C c1:c:c:c:c:c1",
    "kekule": "C1=CC=CC=C1 C1=CNC=C1 C1=CC=C2C=CC=CC2=C1 O=C1C=CC(=O)C=C1 C1=C[Se]C=C1 "
    "C1=CC=CC=CC=C1 C1=CC=C[CH+]C=C1 C1:C:C:C:C:C:1",
    "hydrogens": "[H]C([H])([H])O[H] [2H]C [3H]O[2H] [H][H] [H+] [H-].[Na+] [HH] [#1]C [13CH4] "
    "[H]n1cccc1 [H]N1C=CC=C1 [H]* [H][Fe] [He] [Hg] C[H:1]",
    "stereo": r"[H]/N=C/C [H]/C(F)=C/C [H][C@](F)(Cl)Br N[C@@H](C)C(=O)O F/C=C\F C[S@](=O)CC "
    r"C[C@H](C)C F/C(\F)=C/F Cl[Pt@SP1](Cl)(N)N [H][Pt@SP2](F)(Cl)Br",
    "charges": "[NH4+] CC(=O)[O-] [Fe+3] [O--] C[n+]1ccccc1 [cH-]1cccc1 [C-]#[O+] [N+0](C)(C)C",
    "radicals": "[CH3] [O][O] C[N]C [c]1ccccc1 [N]1C=CC=C1 CC1(C)CCCC(C)(C)N1[O]",
    "metals": "N->[Fe] [Pt]<-N CN(C)(C)[Fe] C1=CC=CC=N1[Cu] c1ccccn1->[Cu] [Mo]$[Mo] C[Mg]Br "
    "N1CCN->[Cu]<-1 CC1=[O+][Cu-3]2([O+]=C(C)C1)[O+]=C(C)CC(C)=[O+]2",
    "cleaned up": "CN(=O)=O C1=CC=CC=C1N(=O)=O CN=N#N O=n1ccccc1 C=P(=O)C OCl(=O)(=O)=O OI(=O)=O",
    "dummies": "* *C [*:1]CC[2*] *1ccccc1 [#0]C",
    "no order": "C~C N~[Pt](~N)(Cl)Cl C1CCCC~1 c1ccccc1~O.Cl",
    "numbers": "[#6][#7] [CH3:7]O C%10CC%10 C%(123)CC%(123) C=1CCC1 C12C3C4C1C5C2C3C45",
    "salts": "[Na+].[Cl-] CC(=O)[O-].[K+].O C1.C1 Cl.Cl.NCCN B.Br.I",
}
EXTENDED = [
    "CC |$a;b$|",
    "[CH2]C |^1:0|",
    "CC |^1:0|",
    "CC |(0,0,;1,0,)|",
    "C[C@H](N)O |&1:1|",
    "N[Fe] |C:0.0|",
    "CO[H].O |$;;;$|",
    "*C |$_R1;$|",
    "CC ||",
    "CO[H]O=C |H:2.2|",
    " CCO\n",
]
INVALID = [
    *["c1cccc1", "c1ccnc1", "cc", "C(C)(C)(C)(C)C", "FF(F)"],
    *["C(", "C1CC", "[Xx]", "[C", "Cr", "X", "?", "[]", "C?C", "C11", "C=", "é", "Cé"],
    *["", " ", "C C", "CC ethane", "C\tC", "CC |", "CC |$a;b$", None, np.nan, 7],
]


def assert_as_plain(strings):
    found, expected = parse_smiles(strings), plain_graphs(strings)
    if found.whole:
        rows = np.flatnonzero(found.whole.valid)
        found = replace(found, whole=None).replacing(rows, found.whole.take(rows))
    for name, values in vars(expected).items():
        assert_array_equal(getattr(found, name), values, err_msg=name, strict=True)
    return found


@pytest.mark.parametrize("kind", VALID)
def test_hard_cases_are_read_as_the_plain_reader_does(kind):
    assert assert_as_plain(VALID[kind].split()).valid.all()


def test_cxsmiles_and_padding_are_read_as_the_plain_reader_does():
    assert assert_as_plain(EXTENDED).valid.all()


def test_invalid_smiles_have_no_nodes():
    graphs = assert_as_plain(INVALID)
    assert not graphs.valid.any()
    assert not graphs.offsets.any()


@pytest.mark.parametrize("strings", [[], ["C"], ["C.C", "O"]])
def test_a_batch_may_have_no_bonds(strings):
    assert not assert_as_plain(strings).indices.size


def test_a_molecule_may_have_more_atoms_than_rdkit_matches_by_default():
    assert assert_as_plain(["CO", "C1=CC=C(C=C1)" * 200, "OC"]).offsets[-1] == 1204


def test_spliced_smiles_are_read_as_the_plain_reader_does():
    """Valid and invalid ones alternate, over many of the groups that are parsed together."""
    rng = np.random.default_rng(0)
    cases = " ".join(VALID.values()).split() + EXTENDED
    strings = []
    for host, guest in rng.choice(cases, (3000, 2)).tolist():
        at = rng.integers(len(host) + 1)
        strings.append(host[:at] + guest + host[at + rng.integers(2) :])
    assert 0.1 < assert_as_plain(strings).valid.mean() < 0.9


def test_smiles_that_are_cut_into_pieces_are_read_as_the_plain_reader_does(shrink):
    shrink(cut_smiles_characters=3, whole_smiles_characters=3)
    rng = np.random.default_rng(1)
    cases = " ".join(VALID.values()).split() + EXTENDED + ["CC(C)C", "NCC(=O)", "C(", "C1"] * 9
    chains = ["C".join(parts) for parts in rng.choice(cases, (1500, 3)).tolist()]
    assert 0.1 < assert_as_plain(cases + chains).valid.mean() < 0.9


def test_only_unusual_smiles_take_the_whole_parser(monkeypatch):
    whole, parse = [], Chem.MolFromSmiles

    def recording(text, options):
        if options.sanitize:
            whole.append(text)
        return parse(text, options)

    monkeypatch.setattr(Chem, "MolFromSmiles", recording)
    parse_smiles(["Clc1cc[nH]c1Br", r"F/C=C\[C@H](N)C#N.[Na+]", "C%10CC%10N(=O)=O", "[H]OC"])
    assert whole == ["[H]OC"]


@pytest.mark.parametrize("name", ["BBBP", "ESOL", "lipophilicity", "MOSES_train"])
def test_public_molecules_are_read_as_the_plain_reader_does(public_data, name):
    table = pd.read_csv(public_data / "molecules" / f"{name}.csv.gz", nrows=10_000)
    strings = table.rename(columns=str.lower)["smiles"].tolist()
    assert assert_as_plain(strings).valid.mean() > 0.99
