"""Tables with a column of SMILES: delimited text, Parquet, or a `.smi` file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import pyarrow as pa

from dxnv._messages import matches
from dxnv.formats.discovery import File
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Batch, Table, find
from dxnv.formats.text import open_text

_LINES = 50_000


def is_bare(location: str) -> bool:
    return any(part in ("smi", "smiles") for part in location.lower().split(".")[1:][-2:])


@dataclass
class _Bare:
    """A SMILES at the start of each line, and perhaps a name after it."""

    location: str
    names: list[str] = field(default_factory=lambda: ["smiles", "name"])
    has_header: bool = True
    decimal: str | None = None
    doubts_points: bool = False

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        with open_text(self.location) as file:
            lines = ((at, [*line.split(maxsplit=1), ""]) for at, line in enumerate(file, start=1))
            rows = ((at, words) for at, words in lines if words[0].lower() not in ("", "smiles"))
            while batch := list(islice(rows, _LINES)):
                columns = {at: pa.array([words[at] for _, words in batch]) for at in wanted}
                yield Batch(columns, len(batch), partial(self._place, [at for at, _ in batch]))

    def _place(self, lines: list[int], row: int) -> str:
        return f"line {lines[row]} of {self.location}"


def smiles_table(file: File, reading: ReadOptions) -> Table:
    return _Bare(file.location) if is_bare(file.location) else file.table(reading, ["smiles"])


def smiles_columns(names: Sequence[str]) -> list[int]:
    words = [name.lower().replace("_", " ").split() for name in names]
    return matches(["smiles"], names)[0] or [
        at for at, some in enumerate(words) if "smiles" in some
    ]


def smiles_column(table: Table, reading: ReadOptions) -> int:
    required = "smiles" not in reading.inherited
    if (
        reading.smiles
        and (at := find(reading.smiles, table.names, table.location, required=required)) is not None
    ):
        return at
    if len(found := smiles_columns(table.names)) != 1:
        raise ValueError(
            f"{table.location} has {'several columns' if found else 'no column'} of SMILES among "
            f"{', '.join(map(repr, table.names[:30]))}. Name one with {option('smiles')}."
        )
    return found[0]
