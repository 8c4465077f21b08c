"""Tables with a column of SMILES: delimited text, Parquet, or a `.smi` file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dxnv._messages import UserError, listed_columns, matches
from dxnv.formats.columns.roles import find_column, numbered
from dxnv.formats.description import Batch, Table, default_names
from dxnv.formats.discovery import File
from dxnv.formats.graphs.molecules import parse_smiles
from dxnv.formats.read_options import COLUMN_OPTIONS, ReadOptions, option
from dxnv.formats.text_chunks import read_chunks

_SMI_NAME = re.compile(r"(?i)\.(smi|smiles)(\.\w+)?$")
_SMI_LINE = re.compile(r"(\S*(?: \|[^|]*\|)?)\s*(.*)")
"""A SMILES with any CXSMILES extension, which may hold spaces, and then the rest of its line."""


def is_smi_file(file: File) -> bool:
    """Whether a file is named `.smi` or `.smiles`, perhaps with one more suffix such as `.gz`."""
    return bool(_SMI_NAME.search(file.location))


class _SmiTable(Table):
    """A `.smi` file as a `Table`. Without a header, each line has a SMILES and perhaps a name."""

    is_typed = False
    options = (*COLUMN_OPTIONS, "decimal", "encoding", "header")

    def __init__(self, file: File, first_line: str) -> None:
        self.location = file.location
        self._reading = file.reading
        self._separator = "\t" if "\t" in first_line else None
        fields = [field.strip() for field in first_line.split(self._separator)]
        is_header = "smiles" in first_line.lower() and not parse_smiles(fields[:1]).valid[0]
        is_header = is_header if file.reading.header is None else file.reading.header
        self._header = first_line if is_header else None
        if self._header and len(fields) > 1:
            self.names = fields
            if file.reading.id == "name" and not matches(["name"], fields)[0]:
                fields[1] = "name"  # `--id name` always means the field after the SMILES.
        else:
            self.names = ["smiles", "name", *default_names(first_line.count("\t") + 1)[2:]]

    def _fields(self, line: str) -> list[str]:
        smiles, rest = _SMI_LINE.findall(line)[0]
        n_others = len(self.names) - 1
        fields = [smiles, *rest.split(self._separator, n_others - 1)]
        if self._separator and n_others > 1 and self._separator in line:
            fields = line.split(self._separator, n_others)
        return fields + [""] * (len(self.names) - len(fields))

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        for chunk in read_chunks(self.location, self._reading):
            lines = enumerate(map(str.strip, chunk.text.decode().split("\n")), chunk.first_line)
            rows = {at: self._fields(line) for at, line in lines if line not in ("", self._header)}
            columns = {at: pa.array([row[at] for row in rows.values()]) for at in wanted}
            if rows:
                yield Batch(columns, len(rows), partial(self._place, list(rows)))

    def _place(self, lines: list[int], row: int) -> str:
        return f"line {lines[row]} of {self.location}"


def smiles_table(file: File, expected: Sequence[str] = ()) -> Table:
    """Open a file that may hold molecules as a table."""
    first_line = next(filter(None, map(str.strip, file.lines)), "") if is_smi_file(file) else ""
    # A SMILES has none of these, so with them the file is delimited, whatever its name.
    if first_line and not set(first_line.split()[0]) & set(',;"'):
        return _SmiTable(file, first_line)
    return file.table(["smiles", *expected])


def smiles_columns(names: Sequence[str]) -> list[int]:
    """The columns named "smiles"; or else those with that word; or else with that substring."""
    lowered = [name.lower().replace("_", " ") for name in names]
    with_word = [at for at, name in enumerate(lowered) if "smiles" in name.split()]
    with_letters = [at for at, name in enumerate(lowered) if "smiles" in name]
    return matches(["smiles"], names)[0] or with_word or with_letters


def molecule_column(file: File, expected: Sequence[str]) -> tuple[Table, int]:
    """A file's table and the position of its SMILES column, which is named or else detected."""
    table = smiles_table(file, expected)
    at = _smiles_column(table, file.reading)
    # The sniffer takes a first row of text for a header. If it is a valid SMILES, it is data.
    is_named = matches([file.reading.smiles or "smiles"], table.names)[0]
    is_doubtful = "header" in table.options and file.reading.header is None and not is_named
    if is_doubtful and parse_smiles([table.names[at]]).valid[0]:
        table = replace(file, reading=replace(file.reading, header=False)).table()
    return table, at


def _smiles_column(table: Table, reading: ReadOptions) -> int:
    is_given = bool(reading.smiles) and reading.requires("smiles")
    name = reading.smiles or "smiles"
    found = find_column(name, table.names, table.location)
    found = found or numbered(name, len(table.names), from_start=is_given or not table.has_header)
    if not found and not is_given:
        found = smiles_columns(table.names) or ([0] if len(table.names) == 1 else [])
    if len(found) != 1:
        fault = "several columns" if found else "no column"
        raise UserError(
            f"{table.location} has {fault} {repr(name) if is_given else 'of SMILES'} among "
            f"{listed_columns(table.names)}. Name one with {option('smiles')}."
        )
    return found[0]
