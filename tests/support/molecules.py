"""A slow, obvious SMILES reader: RDKit's whole parser, and then a look at every atom."""

from dataclasses import replace

import numpy as np
from rdkit import Chem, rdBase

from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums


def plain_graphs(strings):
    """The molecules as they are written, with every fragment."""
    options = Chem.SmilesParserParams()
    options.parseName = False
    sizes, atom_labels, ends, bond_orders = [], [], [np.empty((0, 2), int)], []
    with rdBase.BlockLogs():
        for text in strings:
            usable = isinstance(text, str) and text.strip().isascii()
            molecule = Chem.MolFromSmiles(text.strip(), options) if usable else None
            sizes.append(molecule.GetNumAtoms() if molecule else 0)
            if sizes[-1]:
                adjacency = Chem.GetAdjacencyMatrix(molecule, useBO=True)
                is_bond = Chem.GetAdjacencyMatrix(molecule, force=True) != 0
                ends.append(np.argwhere(is_bond) + len(atom_labels))
                bond_orders += np.maximum(adjacency, adjacency.T)[is_bond].tolist()
                atom_labels += map(_atom_label, molecule.GetAtoms())
    graphs = GraphArrays.from_edges(
        prefix_sums(sizes), np.concatenate(ends), hashed(atom_labels), hashed(bond_orders)
    )
    return replace(graphs, valid=np.array(sizes, dtype=int) > 0)


def _atom_label(atom):
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    charge = atom.GetFormalCharge()
    return f"{symbol}{charge:+}" if charge else symbol
