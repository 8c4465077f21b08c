"""`LabelBook`: a label file that is held in memory, and written whole after each change."""

import io
from dataclasses import dataclass, field
from os.path import basename
from typing import Any

from dxnv._messages import UserError
from dxnv.formats.label_files import REVIEWED
from dxnv.formats.tables.table_export import encoded, write_parts
from dxnv.storage import edits
from dxnv.storage.locations import exists, make_folder, parent
from dxnv.storage.small_files import read_bytes, write_atomically
from dxnv.storage.staging import kept_name

Line = dict[str, Any]
"""A line of the file, by the names of its columns."""


def content_of(location: str) -> bytes | None:
    return read_bytes(location) if exists(location) else None


@dataclass
class LabelBook:
    """The `lines` of the file at `location`, by their rows in the data.

    Attributes
    ----------
    columns
        The file's columns, in order.
    target
        The column of labels. Those are text, which is empty where a line has none.
    id_name
        The file's name for the column of ids.
    content
        The file as it was last read or written, or None if there was none.
    original
        Where a copy of the file was kept before its first change, if someone else had written it.
    """

    location: str
    columns: list[str]
    target: str
    id_name: str = "id"
    lines: dict[int, Line] = field(default_factory=dict)
    content: bytes | None = None
    original: str | None = None

    @property
    def name(self) -> str:
        return basename(self.location)

    @property
    def labels(self) -> dict[int, str]:
        return {row: line[self.target] for row, line in self.lines.items()}

    def label_of(self, row: int) -> str:
        return str(self.lines.get(row, {}).get(self.target, ""))

    def is_reviewed(self, row: int) -> bool:
        return bool(self.lines.get(row, {}).get(REVIEWED))

    def line_for(self, row: int, identifiers: Line, label: str) -> Line:
        """The row's line with this `label`. It keeps any other cells that it has."""
        named = {self.id_name if key == "id" else key: one for key, one in identifiers.items()}
        return self.lines.get(row, {}) | named | {self.target: label}

    def put(self, row: int, line: Line | None) -> None:
        """Set or remove a row's line, in memory only."""
        if line is None:
            del self.lines[row]
        else:
            self.lines[row] = line
            self.columns += [name for name in line if name not in self.columns]

    def save(self, row: int, line: Line | None) -> None:
        """`put`, and write the file to the disk. If that fails, nothing has changed."""
        lines, columns = dict(self.lines), list(self.columns)
        self.put(row, line)
        try:
            self._write()
        except BaseException:
            self.lines, self.columns = lines, columns
            raise

    def _write(self) -> None:
        if content_of(self.location) != self.content:
            raise UserError(
                f"Another program has changed {self.location}, so this label was not saved. "
                "Start `dxnv label` again, to go on from the file as it is now."
            )
        cells: Any = {
            name: [line.get(name) for line in self.lines.values()] for name in self.columns
        }
        table = io.BytesIO()
        write_parts(table, self.location, iter([encoded(self.location, cells, is_first=True)]))
        make_folder(parent(self.location))
        if self.content and not edits.is_protected(self.location, self.content):
            # Someone else wrote it, with a layout or with formats that are about to be lost.
            self.original = kept_name(self.location)
            write_atomically(self.original, self.content, like=self.location, is_durable=True)
        content = table.getvalue()
        write_atomically(self.location, content, is_durable=True)
        self.content = content
        edits.protect(self.location, content)
