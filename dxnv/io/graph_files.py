"""`read_graphs`: a graph store, or a file of graphs or molecules, as `Graphs`."""

from dxnv._messages import UserError, unknown
from dxnv.engine.graphs import Graphs
from dxnv.formats.discovery import File, files_of
from dxnv.formats.graphs.edge_lists import is_edge_list
from dxnv.formats.graphs.smiles_tables import is_smi_file, smiles_columns, smiles_table
from dxnv.formats.read_options import ReadOptions
from dxnv.io.file_formats import FORMATS, format_of
from dxnv.storage.graph_store import GraphStore
from dxnv.storage.locations import PathLike, absolute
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
        Columns of a table. The SMILES are found by that word in their column's name.
    format : {"edges", "smiles", "tudataset"}, optional
        Needed only where the content does not show it.
    """
    location = absolute(path)
    if is_store(location):
        if target or smiles or format:
            raise UserError(f"{location} is a store, so target, smiles and format do not apply.")
        return stored_graphs(GraphStore.open(location))
    readers = {name: one.graph_reader for name, one in FORMATS.items() if one.graph_reader}
    if format not in (None, *readers):
        raise UserError(unknown("format", str(format), sorted(readers)))
    files = files_of(location)
    reading = ReadOptions(target=[target] if target else [], smiles=smiles)
    reader_class = readers[format or _graph_format(files[0], reading)]
    return reader_class(files, reading).read()


def _graph_format(file: File, reading: ReadOptions) -> str:
    """The format of a file that is known to hold graphs, which settles some doubtful cases."""
    if (
        file.container == "csv"
        and not reading.given()
        and not is_smi_file(file.location)
        and is_edge_list(file.location)
    ):
        return "edges"
    found = format_of(file, reading)
    if FORMATS[found].graph_reader:
        return found
    if reading.smiles or smiles_columns(smiles_table(file, reading).names):
        return "smiles"
    raise UserError(
        f"{file.location} has no column named SMILES, and does not start like an edge list. Name "
        "the column with smiles=, or pass format='edges'."
    )


def stored_graphs(store: GraphStore) -> Graphs:
    """A graph store's contents as lazy `Graphs`."""
    return Graphs._of(store.arrays, store.y, store.node_ids)
