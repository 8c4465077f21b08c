"""Parsing SMILES into labelled graphs, through RDKit."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dxnv._messages import require_extra, warn
from dxnv.numerics.graph_arrays import NO_BOND_ORDER, GraphArrays, distinct, hashed

if TYPE_CHECKING:
    from dxnv.formats.graphs.rdkit_parser import Molecules

BATCH_ROWS = 5000
"""SMILES for each task, which trades a task's overhead against spreading the work."""

LISTED_INVALID = 10
"""The most invalid SMILES that a warning lists."""

_MAY_BE_SALT = re.compile(r"\.|\[(?:Li|Na|K|Ca)\]")


def parse_smiles(strings: Sequence[Any]) -> GraphArrays:
    """One graph for each SMILES. What cannot be parsed gives an invalid graph, without nodes.

    A salt gives its parent molecule, and is kept as it was written in `GraphArrays.whole`. An
    atom's label is its element, aromaticity and charge, and a bond's label is its order. These
    labels are part of the stored format.
    """
    require_extra("Reading SMILES", "chem", ["rdkit"])
    from rdkit import rdBase

    from dxnv.formats.graphs import rdkit_parser

    texts = [text.strip() if isinstance(text, str) else "" for text in strings]
    texts = [text if text.isascii() else "" for text in texts]
    salts = np.flatnonzero(list(map(bool, map(_MAY_BE_SALT.search, texts))))
    with rdBase.BlockLogs():
        graphs = written = _as_graphs(rdkit_parser.parse(texts))
        if salts.size:
            parents = _as_graphs(rdkit_parser.parse_parents([texts[row] for row in salts]))
            salts = salts[parents.valid]
            graphs = written.replacing(salts, parents.take(np.flatnonzero(parents.valid)))
    # Earlier models lack these bonds, and so they too need the molecule as it was written.
    orderless = np.flatnonzero(written.edge_labels == NO_BOND_ORDER)
    rows = np.union1d(salts, np.searchsorted(written.edge_offsets, orderless, "right") - 1)
    if not rows.size:
        return graphs
    whole = GraphArrays.invalid(len(texts)).replacing(rows, written.take(rows))
    return replace(graphs, whole=whole)


def _as_graphs(molecules: "Molecules") -> GraphArrays:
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
