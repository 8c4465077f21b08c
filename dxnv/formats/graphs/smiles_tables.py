"""Tables with a column of SMILES: delimited text, Parquet, or a `.smi` file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import IO

import pyarrow as pa

from dxnv._messages import UserError, matches
from dxnv.formats.discovery import File
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Batch, Table, find
from dxnv.formats.text import open_text

_BATCH_LINES = 50_000
"""Bounds how much of a `.smi` file is in memory."""

_LISTED_COLUMNS = 30
"""Column names that a message lists, for the user to choose from."""


def is_smi_file(location: str) -> bool:
    """Whether a file is named `.smi` or `.smiles`, perhaps with one more suffix such as `.gz`."""
    suffixes = location.lower().split(".")[1:]
    return any(suffix in ("smi", "smiles") for suffix in suffixes[-2:])


@dataclass
class _SmiTable:
    """A `.smi` file as a `Table`: each line has a SMILES, and perhaps a name after it."""

    location: str
    names: list[str] = field(default_factory=lambda: ["smiles", "name"])
    has_header: bool = True
    decimal: str | None = None
    may_group_by_points: bool = False

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        with open_text(self.location) as file:
            records = _smi_records(file)
            while batch := list(islice(records, _BATCH_LINES)):
                lines = [line for line, _ in batch]
                columns = {at: pa.array([fields[at] for _, fields in batch]) for at in wanted}
                yield Batch(columns, len(batch), partial(self._place, lines))

    def _place(self, lines: list[int], row: int) -> str:
        return f"line {lines[row]} of {self.location}"


def _smi_records(file: IO[str]) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that is neither blank nor a header."""
    for number, line in enumerate(file, start=1):
        fields = [*line.split(maxsplit=1), ""]  # The name may be absent.
        if fields[0].lower() not in ("", "smiles"):
            yield number, fields


def smiles_table(file: File, reading: ReadOptions) -> Table:
    """Open a file that may hold molecules as a table."""
    return (
        _SmiTable(file.location) if is_smi_file(file.location) else file.table(reading, ["smiles"])
    )


def smiles_columns(names: Sequence[str]) -> list[int]:
    """The positions of the columns named SMILES, or failing that with SMILES as a word."""
    if exact := matches(["smiles"], names)[0]:
        return exact
    return [
        at for at, name in enumerate(names) if "smiles" in name.lower().replace("_", " ").split()
    ]


def smiles_column(table: Table, reading: ReadOptions) -> int:
    """The position of the column that the user named, or else of the only one of SMILES."""
    if reading.smiles:
        required = "smiles" not in reading.inherited
        position = find(reading.smiles, table.names, table.location, required=required)
        if position is not None:
            return position
    found = smiles_columns(table.names)
    if len(found) != 1:
        listed = ", ".join(map(repr, table.names[:_LISTED_COLUMNS]))
        raise UserError(
            f"{table.location} has {'several columns' if found else 'no column'} of SMILES among "
            f"{listed}. Name one with {option('smiles')}."
        )
    return found[0]
