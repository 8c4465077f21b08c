"""`read_graphs`: a graph store, or a file of graphs or molecules, as `Graphs`."""

from dataclasses import replace

import numpy as np

from dxnv._messages import UserError, unknown
from dxnv.data.file_formats import FORMATS, format_of
from dxnv.data.graph_import import graph_blocks
from dxnv.data.graphs import Graphs
from dxnv.data.importing import Files
from dxnv.data.opening import checked_options
from dxnv.formats.description import ReferenceSchema
from dxnv.formats.discovery import files_of, unchanged
from dxnv.formats.graphs.edge_lists import EdgeList, graph_from_edges
from dxnv.formats.graphs.smiles_tables import is_smi_file
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.graph_store import GraphStore
from dxnv.storage.locations import PathLike, absolute, size_of
from dxnv.storage.stores import is_store


def read_graphs(
    path: PathLike,
    *,
    target: str | None = None,
    smiles: str | None = None,
    format: str | None = None,
) -> Graphs:
    """Open a graph store lazily, or read a file of graphs into memory.

    Parameters
    ----------
    path : path or URL
        A store from `dxnv import`, a TUDataset folder or zip, a table with a column of SMILES, or
        an edge list.
    target, smiles : str, optional
        A table's columns of labels and of SMILES. By default, the SMILES are in the column that
        has "smiles" in its name.
    format : {"edges", "smiles", "tudataset"}, optional
        Needed only if the format cannot be detected.
    """
    location = absolute(path)
    if is_store(location):
        if target or smiles or format:
            raise UserError(f"{location} is a store, so target, smiles and format do not apply.")
        store = GraphStore.open(location)
        return Graphs._of(store.arrays, store.y, store.node_ids)
    names = sorted(name for name, one in FORMATS.items() if one.has_graphs)
    if format not in (None, *names):
        raise UserError(unknown("format", str(format), names))
    reading = ReadOptions(target=[target] if target else [], smiles=smiles)
    found = files_of(location, reading)
    largest = max(found, key=lambda file: size_of(file.location))  # A part may be empty.
    # A file that is known to hold graphs need only start like an edge list.
    if not (format or target or smiles or is_smi_file(largest)) and EdgeList(largest).is_possible:
        format = "edges"
    format = format or format_of(largest)
    if format not in names:
        raise UserError(
            f"{location} has no column named SMILES, and does not start like an edge list. Name "
            "the column with smiles=, or pass format='edges'."
        )
    files = Files.of(found, replace(reading, format=format), ReferenceSchema())
    with unchanged(found):
        checked_options(reading, [files.first], has_files=True)
        return _in_memory(files, format)


def _in_memory(files: Files, format: str) -> Graphs:
    if format == "edges":
        graphs = [graph_from_edges(EdgeList(file).edges()) for file in files.files]
        ids = np.concatenate([ids for _, ids in graphs])
        return Graphs._of(GraphArrays.join([arrays for arrays, _ in graphs]), None, ids)
    encoder = files.encoder()
    arrays = GraphArrays.join(list(graph_blocks(encoder)))
    encoder.conclude()
    y = encoder.targets.values()
    if format == "tudataset" and y is not None and y.dtype.kind == "f" and (y % 1 == 0).all():
        y = y.astype(np.int64)  # They are classes.
    return Graphs._of(arrays, y)
