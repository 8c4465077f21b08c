"""The limits on a molecule's size, beyond which RDKit takes minutes and gigabytes."""

import re

import numpy as np
from rdkit import Chem
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from dxnv._messages import UserError
from dxnv.formats.text import excerpt
from dxnv.numerics.matrices import Array

_MOST_ATOMS = 30_000
"""Three times an antibody. RDKit's time grows with the square of the number of rings."""

MOST_RING_ATOMS = 2_000
"""The most atoms in one system of joined rings. RDKit's memory grows with their square."""

_ATOM = re.compile(r"\[[^\[\]]*\]|[BCNOPSFIbcnops*]")


def refuse_giant(text: str, syntax_only: Chem.SmilesParserParams) -> None:
    """Raise if a SMILES is beyond a limit. `syntax_only` is for a parse that seeks no rings."""
    if (n_atoms := _ATOM.subn("", text.partition(" ")[0])[1]) > _MOST_ATOMS:
        fault = f"{n_atoms:,} atoms, and the limit is {_MOST_ATOMS:,}"
    elif (size := _largest_ring_system(Chem.MolFromSmiles(text, syntax_only))) > MOST_RING_ATOMS:
        fault = f"{size:,} atoms in one system of rings, and the limit is {MOST_RING_ATOMS:,}"
    else:
        return
    raise UserError(
        f"The SMILES {excerpt(text)} has {fault}. Leave it out, or give a polymer by fewer units."
    )


def _largest_ring_system(molecule: Chem.Mol | None) -> int:
    """The most atoms that stay connected whichever one bond is cut."""
    if molecule is None or not (n_atoms := molecule.GetNumAtoms()):
        return 0
    atoms = map(molecule.GetAtomWithIdx, range(n_atoms))
    ends = [(one.GetIdx(), other.GetIdx()) for one in atoms for other in one.GetNeighbors()]
    # A chain through one atom of each fragment lets a single search reach them all.
    firsts = [fragment[0] for fragment in Chem.GetMolFrags(molecule)]
    ends += zip(firsts, firsts[1:] or firsts, strict=False)
    sources, targets = np.array(ends, np.int32).T

    def graph(is_kept: Array | slice) -> sparse.csr_array:
        places = sources[is_kept], targets[is_kept]
        return sparse.csr_array((np.ones(len(places[0])), places), shape=(n_atoms, n_atoms))

    # Robbins (1939): if a depth-first tree leads only away from its root, rings alone lead back.
    parents = depth_first_order(graph(slice(None)), 0)[1]
    bonds = graph(parents[sources] != targets)
    return int(np.bincount(connected_components(bonds, connection="strong")[1]).max())
