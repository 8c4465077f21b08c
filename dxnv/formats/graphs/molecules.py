"""Molecules as graphs, through RDKit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dxnv._messages import install, warn
from dxnv.numerics.graph_arrays import GraphArrays, hashed, running

BATCH_ROWS, REPORTED = 5000, 10


def _rdkit() -> Any:
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        raise OSError(f"Reading SMILES needs RDKit. {install('chem', 'rdkit')}") from error
    return Chem, rdBase


def parse_smiles(strings: Sequence[Any]) -> GraphArrays:
    """An atom's label is its element, aromaticity and charge, and a bond's label is its order.

    These labels are part of the stored format. What cannot be parsed gives an invalid graph.
    """
    chem, base = _rdkit()
    options = chem.SmilesParserParams()
    # RDKit would otherwise take what follows a space for a name, and drop it.
    options.parseName = False
    sizes, atoms, ends, orders = [], list[str](), [np.empty((0, 2), int)], [np.empty(0)]
    with base.BlockLogs():
        for text in strings:
            usable = isinstance(text, str) and text.strip().isascii()
            molecule = chem.MolFromSmiles(text.strip(), options) if usable else None
            sizes.append(molecule.GetNumAtoms() if molecule else 0)
            if molecule and sizes[-1]:
                matrix = chem.GetAdjacencyMatrix(molecule, useBO=True)
                ends.append(np.argwhere(matrix) + len(atoms))
                orders.append(matrix[matrix != 0])
                atoms += map(_atom_label, map(molecule.GetAtomWithIdx, range(sizes[-1])))
    kinds, codes = np.unique(np.concatenate(orders), return_inverse=True)
    graphs = GraphArrays.from_edges(
        running(sizes), np.concatenate(ends), hashed(atoms), hashed(kinds)[codes]
    )
    return replace(graphs, valid=np.array(sizes, dtype=int) > 0)


def _atom_label(atom: Any) -> str:
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    return f"{symbol}{charge:+}" if (charge := atom.GetFormalCharge()) else symbol


def report_invalid(places: Sequence[str], n_invalid: int, n_rows: int, source: str) -> None:
    """`places` names the first SMILES that could not be parsed."""
    if not n_invalid:
        return
    listed = ", ".join(places[:REPORTED]) + ", and more" * (n_invalid > REPORTED)
    warn(
        f"{n_invalid:,} of {n_rows:,} SMILES of {source} could not be parsed: {listed}. Each "
        "keeps its row, as a graph without nodes that is False in `Graphs.valid`."
    )
