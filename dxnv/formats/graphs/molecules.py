"""Parsing SMILES into labelled graphs, through RDKit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dxnv._messages import install_hint, warn
from dxnv.numerics.graph_arrays import GraphArrays, distinct, hashed

BATCH_ROWS = 5000
"""SMILES for each task, which trades a task's overhead against spreading the work."""

LISTED_INVALID = 10
"""The most invalid SMILES that a warning lists."""


def parse_smiles(strings: Sequence[Any]) -> GraphArrays:
    """One graph for each SMILES. What cannot be parsed gives an invalid graph, without nodes.

    An atom's label is its element, aromaticity and charge, and a bond's label is its order. These
    labels are part of the stored format.
    """
    try:
        from rdkit import rdBase
    except ImportError as error:
        raise OSError(f"Reading SMILES needs RDKit. {install_hint('chem', 'rdkit')}") from error
    from dxnv.formats.graphs import rdkit_parser

    texts = (text.strip() if isinstance(text, str) else "" for text in strings)
    with rdBase.BlockLogs():
        molecules = rdkit_parser.parse([text if text.isascii() else "" for text in texts])
    offsets, bonds = molecules.offsets, molecules.bond_orders
    indptr = bonds.indptr.astype(np.int64)
    edge_offsets = indptr[offsets]
    orders = distinct(bonds.data)
    return GraphArrays(
        offsets=offsets,
        edge_offsets=edge_offsets,
        valid=np.diff(offsets) > 0,
        indptr=indptr,
        node_labels=hashed(molecules.atom_labels),
        indices=(bonds.indices - np.repeat(offsets[:-1], np.diff(edge_offsets))).astype(np.int32),
        edge_labels=hashed(orders)[np.searchsorted(orders, bonds.data)],
    )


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
