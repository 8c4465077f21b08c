"""The parent molecule of a salt or a solvate, by RDKit's standardiser."""

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

_COUNTER_IONS = {
    "formate": "O=CO",
    "acetate": "CC(=O)O",
    "carbonate": "OC(=O)O",
    "ethanolamine": "NCCO",
    "diethylamine": "CCNCC",
    "mesylate": "CS(=O)(=O)O",
    "esylate": "CCS(=O)(=O)O",
    "lactate": "CC(O)C(=O)O",
    "methyl sulfate": "COS(=O)(=O)O",
    "oxalate": "OC(=O)C(=O)O",
    "choline": "C[N+](C)(C)CCO",
    "diethanolamine": "OCCNCCO",
    "isethionate": "OCCS(=O)(=O)O",
    "malonate": "OC(=O)CC(=O)O",
    "triethylamine": "CCN(CC)CC",
    "trifluoroacetate": "OC(=O)C(F)(F)F",
    "fumarate and maleate": "OC(=O)C=CC(=O)O",
    "succinate": "OC(=O)CCC(=O)O",
    "triflate": "OS(=O)(=O)C(F)(F)F",
    "tromethamine": "NC(CO)(CO)CO",
    "aspartate": "OC(=O)CC(N)C(=O)O",
    "benzoate": "OC(=O)c1ccccc1",
    "malate": "OC(=O)CC(O)C(=O)O",
    "adipate": "OC(=O)CCCCC(=O)O",
    "besylate": "OS(=O)(=O)c1ccccc1",
    "edisylate": "OS(=O)(=O)CCS(=O)(=O)O",
    "glutamate": "OC(=O)CCC(N)C(=O)O",
    "lysine": "NCCCCC(N)C(=O)O",
    "tartrate": "OC(=O)C(O)C(O)C(=O)O",
    "salicylate": "OC(=O)c1ccccc1O",
    "mandelate": "OC(=O)C(O)c1ccccc1",
    "orotate": "OC(=O)c1cc(=O)nc(=O)n1",
    "tosylate": "Cc1ccc(cc1)S(=O)(=O)O",
    "arginine": "N~C(~N)~NCCCC(N)C(=O)O",
    "ascorbate": "OCC(O)C1OC(=O)C(O)=C1O",
    "saccharinate": "O=C1NS(=O)(=O)c2ccccc12",
    "citrate": "OC(=O)CC(O)(CC(=O)O)C(=O)O",
    "dicyclohexylamine": "C1CCCCC1NC1CCCCC1",
    "gluconate": "OCC(O)C(O)C(O)C(O)C(=O)O",
    "hippurate": "OC(=O)CNC(=O)c1ccccc1",
    "meglumine": "CNCC(O)C(O)C(O)C(O)CO",
    "mucate": "OC(=O)C(O)C(O)C(O)C(O)C(=O)O",
    "napsylate": "OS(=O)(=O)c1ccc2ccccc2c1",
    "xinafoate": "OC(=O)c1ccc2ccccc2c1O",
    "camsylate": "CC1(C)C2CCC1(CS(=O)(=O)O)C(=O)C2",
    "picrate": "Oc1c(N(=O)O)cc(N(=O)O)cc1N(=O)O",
    "lauryl sulfate": "CCCCCCCCCCCCOS(=O)(=O)O",
    "benzathine": "c1ccccc1CNCCNCc1ccccc1",
    "napadisylate": "OS(=O)(=O)c1cccc2c1cccc2S(=O)(=O)O",
    "stearate": "CCCCCCCCCCCCCCCCCC(=O)O",
    "lactobionate": "OCC(O)C(OC1OC(CO)C(O)C(O)C1O)C(O)C(O)C(=O)O",
    "pamoate": "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O",
}
"""SMARTS, for any charge. RDKit's own list lacks most, and many are larger than a small drug.

They are removed in order, smallest first, and the last fragment stays.
"""

_LEAST_SHARE = 0.5
"""A fragment with this share of the largest one's atoms is part of a mixture, and stays."""

_MOST_COMPARED_ATOMS = 500
"""Larger fragments never count as repeats, since RDKit takes seconds to write them."""

_REMOVERS = (
    rdMolStandardize.FragmentRemoverFromData("\n".join(map("\t".join, _COUNTER_IONS.items()))),
    rdMolStandardize.FragmentRemover(),  # Solvents.
)
_UNCHARGER = rdMolStandardize.Uncharger(canonicalOrder=True)

# Salts are often drawn with a bond to the metal, as in `CC(=O)O[Na]`.
_DISCONNECTOR = rdMolStandardize.MetalDisconnector()
_DISCONNECTOR.SetMetalNof(Chem.MolFromSmarts("[Li,Na,K,Ca]~[#7,#8]"))
_DISCONNECTOR.SetMetalNon(Chem.MolFromSmarts("[Li,Na,K,Ca]~[#16]"))

_ORGANIC = Chem.MolFromSmarts("[#6;!$(C(~O)(~O)~O)]")
_SALT_ELEMENTS = "H B C N O F Si P S Cl As Se Br I Li Na K Rb Cs Mg Ca Sr Ba Al Zn Ag Bi"
_OTHER_METAL = Chem.MolFromSmarts(
    "[!#0{}]".format(
        "".join(f";!#{Chem.Atom(symbol).GetAtomicNum()}" for symbol in _SALT_ELEMENTS.split())
    )
)
_UNCHARGED_METAL = Chem.MolFromSmarts("[Li,Na,K,Mg,Ca;X0;+0]")
_ACID = Chem.MolFromSmarts("[O;D1]-[C,S,P]=O")


def parent_of(molecule: Chem.Mol) -> Chem.Mol | None:
    """`molecule` without counter-ions, solvents and repeated fragments, and with no spare charge.

    None for what has no other parent: a single fragment, an inorganic salt or a metal complex.
    """
    if not _may_be_salt(molecule):
        return None
    ions = _DISCONNECTOR.Disconnect(molecule)
    if len(Chem.GetMolFrags(ions)) == 1:
        return None
    fragments = [one for one in _fragments(ions) if one.HasSubstructMatch(_ORGANIC)]
    for remover in _REMOVERS:
        if len(fragments) > 1:
            fragments = _fragments(remover.remove(_joined(fragments)))
    fragments = [_UNCHARGER.uncharge(one) for one in fragments]
    least = _LEAST_SHARE * max(one.GetNumHeavyAtoms() for one in fragments)
    kept = [one for one in fragments if one.GetNumHeavyAtoms() >= least]
    if len(kept) > 1:
        kept = list({_identity(one): one for one in kept}.values())
    parent = _joined(kept)
    return None if Chem.SanitizeMol(parent, catchErrors=True) else parent


def _may_be_salt(molecule: Chem.Mol) -> bool:
    has = molecule.HasSubstructMatch
    # An uncharged metal atom stands for a counter-ion only beside an acid.
    return has(_ORGANIC) and not has(_OTHER_METAL) and (has(_ACID) or not has(_UNCHARGED_METAL))


def _identity(fragment: Chem.Mol) -> str | int:
    if fragment.GetNumAtoms() > _MOST_COMPARED_ATOMS:
        return id(fragment)
    return str(Chem.MolToSmiles(fragment, isomericSmiles=False))


def _fragments(molecule: Chem.Mol) -> list[Chem.Mol]:
    return list(Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False))


def _joined(fragments: list[Chem.Mol]) -> Chem.Mol:
    joined = Chem.RWMol(fragments[0])
    for fragment in fragments[1:]:
        joined.InsertMol(fragment)
    return joined
