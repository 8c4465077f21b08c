"""The table of file formats: how each is recognised, described and written to a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dxnv._messages import UserError, matches, unknown
from dxnv.data.graph_import import MoleculeTable, write_edge_lists, write_graphs
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.description import Table
from dxnv.formats.discovery import File
from dxnv.formats.graphs.edge_lists import EdgeList
from dxnv.formats.graphs.smiles_tables import is_smi_file, smiles_columns
from dxnv.formats.graphs.tudataset import TUDataset
from dxnv.formats.matrices.libsvm import LibsvmTable, is_libsvm
from dxnv.formats.matrices.matrix_import import write_arrays, write_libsvm
from dxnv.formats.matrices.npy import NumpyTable
from dxnv.formats.tables.table_import import write_columns
from dxnv.storage.writers import StoreWriter

_SMILES_COST = 12_800
"""A byte of SMILES gains as much from processes as this many of rows, since RDKit holds the GIL."""


@dataclass(frozen=True)
class FileFormat:
    """A format of users' files.

    Attributes
    ----------
    recognises
        Whether a file is of this format, where the user has not named one.
    open
        Opens a file as a `Table`. Its second argument is the expected column names.
    write
        Writes the features of the encoder's tables to a store.
    worker_cost
        For a format that workers parse: the cost of a byte of it, in bytes of rows.
    """

    recognises: Callable[[File], bool]
    open: Callable[[File, Sequence[str]], Table]
    write: Callable[[StoreWriter, TableEncoder], None]
    has_graphs: bool = False
    worker_cost: int = 0


def _has_container(name: str) -> Callable[[File], bool]:
    return lambda file: file.container == name


def _is_edge_list(file: File) -> bool:
    """Whether `file` is certainly an edge list. An option for tables alone rules that out."""
    is_table = file.reading.given().keys() - {"encoding", "labels"} or is_smi_file(file)
    return not is_table and EdgeList(file).is_certain()


def _has_molecules(file: File) -> bool:
    """Whether `file` is a table with a SMILES column that the user has given no other role."""
    reading = file.reading
    if file.container not in ("text", "parquet", "workbook") or is_libsvm(file):
        return False
    if is_smi_file(file) or reading.smiles:
        return True
    names = file.table(["smiles"]).names
    candidates = [names[at] for at in smiles_columns(names)]
    return not all(matches(candidates, [*reading.drop, *reading.text]))


FORMATS = {
    "csv": FileFormat(_has_container("text"), File.table, write_columns),
    "parquet": FileFormat(_has_container("parquet"), File.table, write_columns),
    "excel": FileFormat(_has_container("workbook"), File.table, write_columns),
    "libsvm": FileFormat(is_libsvm, LibsvmTable, write_libsvm),
    "numpy": FileFormat(_has_container("numpy"), NumpyTable, write_arrays),
    "smiles": FileFormat(
        _has_molecules, MoleculeTable, write_graphs, has_graphs=True, worker_cost=_SMILES_COST
    ),
    "edges": FileFormat(_is_edge_list, EdgeList, write_edge_lists, has_graphs=True),
    "tudataset": FileFormat(_has_container("tudataset"), TUDataset, write_graphs, has_graphs=True),
}
"""The formats by the names that `--format` takes, from the most general to the most specific."""


def format_of(file: File, *, is_rows: bool = False) -> str:
    """The most specific format that recognises `file`. `is_rows` rules out SMILES and edges."""
    names = [name for name in FORMATS if not (is_rows and name in ("smiles", "edges"))]
    return next(name for name in reversed(names) if FORMATS[name].recognises(file))


def check_format(name: str | None) -> None:
    """Refuse the name of a format that does not exist."""
    if name is not None and name not in FORMATS:
        raise UserError(unknown("format", name, FORMATS))
