"""The table of file formats: how each is recognised, and what reads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dxnv._messages import UserError, unknown
from dxnv.formats.discovery import File
from dxnv.formats.graphs.edge_lists import is_plainly_edges
from dxnv.formats.graphs.smiles_tables import is_smi_file, smiles_columns, smiles_table
from dxnv.formats.matrices.matrix_import import write_arrays, write_libsvm
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table_import import ReferenceSchema, Tick, write_tables
from dxnv.io.graph_readers import EdgeListReader, GraphReader, SmilesReader, TUDatasetReader
from dxnv.storage.writers import StoreWriter

Recogniser = Callable[[File, ReadOptions], bool]
RowWriter = Callable[[StoreWriter, Sequence[File], ReadOptions, ReferenceSchema, Tick], None]

_SMILES_COST = 200
"""Parsing a byte of SMILES takes as long as fitting to this many bytes of rows."""


@dataclass(frozen=True)
class FileFormat:
    """A format of users' files. It has either `write_rows` or a `graph_reader`.

    Attributes
    ----------
    recognises
        Whether a file is of this format, where the user has not named one.
    write_rows
        Writes files into a dataset, and calls its last argument after each block.
    graph_reader
        Reads files into memory, or into a graph store.
    is_table
        Whether its labels are a column, which the user must name.
    worker_cost
        For a format that workers parse: the bytes of rows that take as long as a byte of it.
    """

    recognises: Recogniser
    write_rows: RowWriter | None = None
    graph_reader: type[GraphReader] | None = None
    is_table: bool = False
    worker_cost: int | None = None


def _has_container(name: str) -> Recogniser:
    return lambda file, reading: file.container == name


def _is_edge_list(file: File, reading: ReadOptions) -> bool:
    if file.container != "csv" or reading.given() or is_smi_file(file.location):
        return False
    return is_plainly_edges(file.location)


def _has_molecules(file: File, reading: ReadOptions) -> bool:
    """Whether `file` is a table with a SMILES column that the user has given no other role."""
    if file.container not in ("csv", "parquet"):
        return False
    if is_smi_file(file.location) or (reading.smiles and "smiles" not in reading.inherited):
        return True
    names = smiles_table(file, reading).names
    excluded = {name.casefold() for name in [*reading.drop, *reading.text]}
    candidates = {names[position].casefold() for position in smiles_columns(names)}
    return bool(candidates - excluded) or reading.smiles in names


FORMATS = {
    "csv": FileFormat(_has_container("csv"), write_rows=write_tables, is_table=True),
    "parquet": FileFormat(_has_container("parquet"), write_rows=write_tables, is_table=True),
    "libsvm": FileFormat(_has_container("libsvm"), write_rows=write_libsvm),
    "numpy": FileFormat(_has_container("numpy"), write_rows=write_arrays),
    "smiles": FileFormat(
        _has_molecules, graph_reader=SmilesReader, is_table=True, worker_cost=_SMILES_COST
    ),
    "edges": FileFormat(_is_edge_list, graph_reader=EdgeListReader),
    "tudataset": FileFormat(_has_container("tudataset"), graph_reader=TUDatasetReader),
}
"""The formats by the names that `--format` takes, from the most general to the most particular."""


def format_of(file: File, reading: ReadOptions) -> str:
    """The name of the most particular format that recognises `file`."""
    return next(name for name in reversed(FORMATS) if FORMATS[name].recognises(file, reading))


def check_format(name: str | None) -> None:
    """Refuse the name of a format that does not exist."""
    if name is not None and name not in FORMATS:
        raise UserError(unknown("format", name, FORMATS))
