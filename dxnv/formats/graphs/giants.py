"""Polymers and proteins, which RDKit parses in quadratic time: their pieces, and their limits."""

import re
from itertools import pairwise

import numpy as np
from rdkit import Chem
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from dxnv._messages import UserError
from dxnv.formats.text import excerpt
from dxnv.numerics.matrices import Array

_MOST_ATOMS = 30_000
"""Three times an antibody. One that cannot be cut into pieces takes RDKit several seconds."""

_MOST_RING_ATOMS = 2_000
"""The most atoms in one system of joined rings. RDKit's memory grows with their square."""

PIECE_CHARACTERS = 500
"""A longer SMILES is cut into pieces of about this length."""

_ATOM = re.compile(r"\[[^\[\]]*\]|[BCNOPSFIbcnops*]")
_STRUCTURE = re.compile(r"\[[^\[\]]*\]|%\(\d{1,5}\)|%\d\d|[\d()]|(?<=[\w)\]])C(?!l)")
"""An atom in brackets, a ring closure, a branch, or a carbon after an unwritten single bond."""
_NEEDS_THE_WHOLE = re.compile(r"\s|\[H\][/\\]|[/\\]\[H\]")
"""CXSMILES extensions number the atoms, and RDKit keeps a hydrogen if it fixes a geometry."""


def pieces_of(text: str, syntax_only: Chem.SmilesParserParams) -> list[str]:
    """A SMILES, cut at single bonds of its main chain, with a carbon to cap each end that was cut.

    Raises if it is beyond a limit. `syntax_only` is for a parse that seeks no rings.
    """
    if (n_atoms := _ATOM.subn("", text.partition(" ")[0])[1]) > _MOST_ATOMS:
        raise _too_large(text, f"{n_atoms:,} atoms, and the limit is {_MOST_ATOMS:,}")
    cuts, depth = [0], 0
    open_rings: set[int] = set()
    for token in _STRUCTURE.finditer("" if _NEEDS_THE_WHOLE.search(text) else text):
        if token[0] in "()":
            depth += 1 if token[0] == "(" else -1
        elif token[0] == "C":
            if not (depth or open_rings) and token.start() >= cuts[-1] + PIECE_CHARACTERS:
                cuts.append(token.start())
        elif not token[0].startswith("["):
            open_rings ^= {int(token[0].strip("%()"))}
    # The carbon after a cut caps the piece before it.
    spans = pairwise([*cuts, len(text)])
    pieces = [("C" if start else "") + text[start : stop + 1] for start, stop in spans]
    for piece in pieces:
        is_long = len(piece) > _MOST_RING_ATOMS
        size = _largest_ring_system(Chem.MolFromSmiles(piece, syntax_only)) if is_long else 0
        if size > _MOST_RING_ATOMS:
            fault = f"{size:,} atoms in one system of rings, and the limit is {_MOST_RING_ATOMS:,}"
            raise _too_large(text, fault)
    return pieces


def _too_large(text: str, fault: str) -> UserError:
    return UserError(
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
