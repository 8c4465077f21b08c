"""Atom labels and bond orders from RDKit, skipping the parsing steps that do not affect them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise

import numpy as np
from rdkit import Chem
from scipy import sparse

from dxnv.formats.graphs.giants import PIECE_CHARACTERS, pieces_of
from dxnv.formats.graphs.salts import parent_of
from dxnv.numerics.graph_arrays import cut_by_weight, prefix_sums
from dxnv.numerics.matrices import Array

_GROUP_CHARACTERS = 2000
"""The most text that is parsed together, which keeps its dense adjacency matrices within 32 MB."""

_NO_ORDER = np.inf
"""Stands in for the order 0 of a bond such as `~`, which a sparse matrix would drop."""

_UNKNOWN = "?"
"""A placeholder for an atom whose label must be looked up in RDKit."""
_LONG_ATOM = re.compile(r"\[[^\[\]]*\]|Cl|Br")
"""The atoms that a SMILES writes with more than one letter."""
_TO_ELEMENTS = str.maketrans("bcnops", "BCNOPS", "0123456789%().-=#:/\\")
"""Writes aromatic atoms in capitals, and drops ring closures, branches and the common bonds."""

# With `parseName`, RDKit would take what follows a space for a name, and drop it.
_WHOLE_PARSE = Chem.SmilesParserParams()
_WHOLE_PARSE.parseName = False
_SYNTAX_ONLY = Chem.SmilesParserParams()
_SYNTAX_ONLY.parseName = _SYNTAX_ONLY.sanitize = _SYNTAX_ONLY.removeHs = False

_STEPS = Chem.SANITIZE_ALL & ~(
    Chem.SANITIZE_SETCONJUGATION
    | Chem.SANITIZE_SETHYBRIDIZATION
    | Chem.SANITIZE_CLEANUPCHIRALITY
    | Chem.SANITIZE_CLEANUPATROPISOMERS
)
"""The steps of sanitising, less those that change no aromaticity, charge or bond order."""

_AROMATIC = Chem.MolFromSmarts("a")
_CHARGED = Chem.MolFromSmarts("[!+0]")
_EVERY_MATCH = Chem.SubstructMatchParameters()
_EVERY_MATCH.uniquify = False
_EVERY_MATCH.maxMatches = 2**31 - 1


@dataclass(frozen=True)
class Molecules:
    """The atoms and bonds of several molecules, concatenated. An invalid molecule has no atoms.

    Attributes
    ----------
    offsets : (molecules + 1,)
        Where each molecule's atoms start.
    atom_labels : (atoms,)
        As `_atom_label` writes them.
    bond_orders : (atoms, atoms)
        Symmetric, with sorted indices. A bond without an order is an explicit 0.
    """

    offsets: Array
    atom_labels: list[str]
    bond_orders: sparse.csr_array


def parse(strings: Sequence[str]) -> Molecules:
    """The atoms and bonds that `Chem.MolFromSmiles` gives for each of `strings`."""
    if max(map(len, strings), default=0) <= PIECE_CHARACTERS:
        return _parse_in_groups(strings, _parse_group)
    pieces = [
        pieces_of(text, _SYNTAX_ONLY) if len(text) > PIECE_CHARACTERS else [text]
        for text in strings
    ]
    parsed = _parse_in_groups(list(chain.from_iterable(pieces)), _parse_group)
    return _rejoined(parsed, prefix_sums(list(map(len, pieces))))


def _rejoined(pieces: Molecules, firsts: Array) -> Molecules:
    """The molecules whose `pieces_of` start at `firsts`. One invalid piece makes one invalid."""
    sizes = np.diff(pieces.offsets)
    is_valid = np.repeat(np.minimum.reduceat(sizes, firsts[:-1]) > 0, np.diff(firsts))
    starts = pieces.offsets[np.setdiff1d(np.flatnonzero(is_valid), firsts)]
    # A cap that ends a piece is the next one's second atom. A cap that starts one is dropped.
    has_bonds = np.repeat(is_valid, sizes)
    has_bonds[starts] = False
    is_kept = has_bonds.copy()
    is_kept[starts - 1] = False
    numbers = prefix_sums(is_kept)
    bonds = pieces.bond_orders.tocoo()
    chosen = has_bonds[bonds.row] & has_bonds[bonds.col]
    places = numbers[bonds.row[chosen]], numbers[bonds.col[chosen]]
    return Molecules(
        numbers[pieces.offsets[firsts]],
        list(compress(pieces.atom_labels, is_kept)),
        sparse.csr_array((bonds.data[chosen], places), shape=(numbers[-1], numbers[-1])),
    )


def parse_parents(strings: Sequence[str]) -> Molecules:
    """The atoms and bonds of each one's parent molecule. There are none unless it is a salt."""
    return _parse_in_groups(strings, _parse_parents)


def _parse_in_groups(
    strings: Sequence[str], parse_group: Callable[[Sequence[str]], tuple[list[Chem.Mol], list[str]]]
) -> Molecules:
    lengths = prefix_sums(list(map(len, strings)))
    cuts = cut_by_weight(lambda a, b: lengths[a : b + 1], 0, len(strings), _GROUP_CHARACTERS)
    sizes: list[int] = []
    atom_labels: list[str] = []
    cells, orders = [np.empty(0, np.int64)], [np.empty(0)]
    n_cells = 0
    for start, stop in pairwise(cuts):
        molecules, spellings = parse_group(strings[start:stop])
        sizes += map(len, spellings)
        atom_labels += chain.from_iterable(map(_atom_labels, molecules, spellings))
        text = "".join(strings[start:stop])
        # Only `~` and CXSMILES extensions give bonds without an order.
        suits_matrices = len(text) <= _GROUP_CHARACTERS and "~" not in text and "|" not in text
        bonded, values = (_bonds_in_matrices if suits_matrices else _bonds_one_by_one)(molecules)
        cells.append(n_cells + bonded)
        orders.append(values)
        n_cells += sum(size * size for size in sizes[start:])
        del molecules  # The next group then reuses their memory, which is in the CPU's cache.
    offsets = prefix_sums(sizes)
    bonds = _block_diagonal(offsets, np.concatenate(cells), np.concatenate(orders))
    # RDKit lists a dative bond from one end only.
    bonds = bonds.maximum(bonds.T)
    bonds.data[bonds.data == _NO_ORDER] = 0
    return Molecules(offsets, atom_labels, bonds)


def _bonds_in_matrices(molecules: list[Chem.Mol]) -> tuple[Array, Array]:
    """The bonds' cells, as `_block_diagonal` takes them, and their orders."""
    matrices = [Chem.GetAdjacencyMatrix(molecule, useBO=True) for molecule in molecules]
    flat = np.concatenate(matrices, axis=None)
    bonded = np.flatnonzero(flat != 0)
    return bonded, flat[bonded]


def _bonds_one_by_one(molecules: list[Chem.Mol]) -> tuple[Array, Array]:
    """The same, more slowly, but in linear memory and with the bonds that have no order."""
    cells, orders = [], []
    first_cell = 0
    for molecule in molecules:
        size = molecule.GetNumAtoms()
        for at in range(size):
            atom = molecule.GetAtomWithIdx(at)
            for bond in atom.GetBonds():
                if bond.GetEndAtomIdx() == at:  # The end at which a dative bond counts.
                    cells.append(first_cell + at * size + bond.GetBeginAtomIdx())
                    orders.append(bond.GetValenceContrib(atom) or _NO_ORDER)
        first_cell += size * size
    rising = np.argsort(cells)
    return np.array(cells, np.int64)[rising], np.array(orders, float)[rising]


def _block_diagonal(offsets: Array, cells: Array, values: Array) -> sparse.csr_array:
    """The matrix of square blocks that start at `offsets`.

    `cells` are the rising positions of the `values` in the blocks, flattened and laid end to end.
    """
    sizes = np.diff(offsets)
    first_cells = prefix_sums(sizes**2)
    blocks = np.repeat(np.arange(len(sizes)), np.diff(np.searchsorted(cells, first_cells)))
    rows, columns = np.divmod(cells - first_cells[blocks], sizes[blocks])
    places = offsets[blocks] + rows, offsets[blocks] + columns
    return sparse.csr_array((values, places), shape=(offsets[-1], offsets[-1]))


def _parse_group(strings: Sequence[str]) -> tuple[list[Chem.Mol], list[str]]:
    """The molecules, and their spellings as `_atom_labels` takes them."""
    # Taking each step for the whole group keeps that step's code in the CPU's cache.
    spellings = [_LONG_ATOM.sub(_UNKNOWN, text).translate(_TO_ELEMENTS) for text in strings]
    molecules = []
    for at, text in enumerate(strings):
        molecule = _parse_plain(text, n_atoms=len(spellings[at]))
        if molecule is None:
            molecule = Chem.MolFromSmiles(text, _WHOLE_PARSE) or Chem.Mol()
            spellings[at] = _UNKNOWN * molecule.GetNumAtoms()
        molecules.append(molecule)
    return molecules, spellings


def _parse_parents(strings: Sequence[str]) -> tuple[list[Chem.Mol], list[str]]:
    parents = [parent_of(molecule) or Chem.Mol() for molecule in _parse_group(strings)[0]]
    return parents, [_UNKNOWN * parent.GetNumAtoms() for parent in parents]


def _parse_plain(text: str, n_atoms: int) -> Chem.Mol | None:
    """The fast parse, without stereochemistry. None if invalid, or without `n_atoms` heavy atoms.

    `n_atoms` is counted from the text, where hydrogens, dummy atoms, rare bonds and CXSMILES
    extensions all add to it. Such molecules thus go to the full parser, which may remove or change
    atoms.
    """
    molecule = Chem.MolFromSmiles(text, _SYNTAX_ONLY)
    if molecule is None or molecule.GetNumHeavyAtoms() != n_atoms:
        return None
    failed_step = Chem.SanitizeMol(molecule, _STEPS, catchErrors=True)
    return None if failed_step else molecule


def _atom_labels(molecule: Chem.Mol, spelling: str) -> list[str]:
    """The labels, from a `spelling` with a character for each atom: its element, or `_UNKNOWN`.

    Two queries cost less than a Python object for each atom. Aromaticity and charges cannot come
    from the text, since sanitising changes them, as in `C1=CC=CC=C1N(=O)=O`.
    """
    labels = list(spelling)
    for (at,) in molecule.GetSubstructMatches(_AROMATIC, _EVERY_MATCH):
        labels[at] = labels[at].lower()
    for (at,) in molecule.GetSubstructMatches(_CHARGED, _EVERY_MATCH):
        labels[at] = _UNKNOWN
    at = 0
    for _ in range(labels.count(_UNKNOWN)):
        at = labels.index(_UNKNOWN, at)
        labels[at] = _atom_label(molecule.GetAtomWithIdx(at))
    return labels


def _atom_label(atom: Chem.Atom) -> str:
    """The element, in lower case if aromatic, and any charge: "C", "c" or "N+1"."""
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    charge = atom.GetFormalCharge()
    return f"{symbol}{charge:+}" if charge else symbol
