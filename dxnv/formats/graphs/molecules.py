"""Parsing SMILES into labelled graphs, through RDKit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dxnv._messages import install_hint, warn
from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums

BATCH_ROWS = 5000
"""SMILES for each task, which trades a task's overhead against spreading the work."""

LISTED_INVALID = 10
"""Invalid SMILES that a warning lists."""


def parse_smiles(strings: Sequence[Any]) -> GraphArrays:
    """One graph for each SMILES. What cannot be parsed gives an invalid graph, without nodes.

    An atom's label is its element, aromaticity and charge, and a bond's label is its order. These
    labels are part of the stored format.
    """
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        raise OSError(f"Reading SMILES needs RDKit. {install_hint('chem', 'rdkit')}") from error
    options = Chem.SmilesParserParams()
    # RDKit would otherwise take what follows a space for a name, and drop it.
    options.parseName = False
    sizes = []
    atom_labels: list[str] = []
    ends = [np.empty((0, 2), int)]
    bond_orders = [np.empty(0)]
    with rdBase.BlockLogs():
        for text in strings:
            usable = isinstance(text, str) and text.strip().isascii()
            molecule = Chem.MolFromSmiles(text.strip(), options) if usable else None
            n_atoms = molecule.GetNumAtoms() if molecule else 0
            sizes.append(n_atoms)
            if molecule and n_atoms:
                adjacency = Chem.GetAdjacencyMatrix(molecule, useBO=True)
                ends.append(np.argwhere(adjacency) + len(atom_labels))
                bond_orders.append(adjacency[adjacency != 0])
                atom_labels += [_atom_label(molecule.GetAtomWithIdx(at)) for at in range(n_atoms)]
    distinct_orders, order_codes = np.unique(np.concatenate(bond_orders), return_inverse=True)
    graphs = GraphArrays.from_edges(
        prefix_sums(sizes),
        np.concatenate(ends),
        node_labels=hashed(atom_labels),
        edge_labels=hashed(distinct_orders)[order_codes],
    )
    return replace(graphs, valid=np.array(sizes, dtype=int) > 0)


def _atom_label(atom: Any) -> str:
    """The element, in lower case if aromatic, and any charge: "C", "c" or "N+1"."""
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    charge = atom.GetFormalCharge()
    return f"{symbol}{charge:+}" if charge else symbol


def report_invalid(places: Sequence[str], n_invalid: int, n_rows: int, source: str) -> None:
    """Warn of the SMILES that could not be parsed, if any. `places` names the first of them."""
    if not n_invalid:
        return
    listed = ", ".join(places[:LISTED_INVALID])
    if n_invalid > LISTED_INVALID:
        listed += ", and more"
    warn(
        f"{n_invalid:,} of {n_rows:,} SMILES of {source} could not be parsed: {listed}. Each "
        "keeps its row, as a graph without nodes that is False in `Graphs.valid`."
    )
