"""Tables with a column of SMILES: delimited text, Parquet, or a `.smi` file."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
from pyarrow import parquet

from dxnv._spelling import unknown
from dxnv.storage.locations import filesystem
from dxnv.storage.text import open_text

BATCH_ROWS = 5000
_HEADER_LINES = 20
_DELIMITERS = ",;\t|"

Row = tuple[int, str, str]


@dataclass(frozen=True)
class SmilesTable:
    """`smiles` and `target` name columns, in any letter case. `smiles` may be left to find."""

    location: str
    smiles: str | None
    target: str | None

    @property
    def _is_parquet(self) -> bool:
        return self.location.lower().endswith(".parquet")

    @property
    def _is_bare(self) -> bool:
        return any(part in ("smi", "smiles") for part in self.location.lower().split(".")[1:][-2:])

    def is_recognised(self) -> bool:
        if self._is_parquet or self._is_bare:
            return True
        with open_text(self.location) as file:
            return self._header([file.readline(2**16) for _ in range(_HEADER_LINES)]) is not None

    def batches(self) -> Iterator[list[Row]]:
        """Each row's line, SMILES and target. In Parquet, its line is its number, from 1."""
        read = self._parquet if self._is_parquet else self._bare if self._is_bare else self._text
        rows = read()
        while batch := list(islice(rows, BATCH_ROWS)):
            yield batch

    def _smiles_columns(self, names: Sequence[str]) -> list[int]:
        if exact := _matches(self.smiles or "smiles", names):
            return exact
        words = [name.lower().replace("_", " ").split() for name in names]
        return [at for at, found in enumerate(words) if not self.smiles and "smiles" in found]

    def _columns(self, names: Sequence[str]) -> list[int]:
        """The positions of the SMILES and, if one is wanted, of the target."""
        if len(found := self._smiles_columns(names)) != 1:
            raise ValueError(
                f"{self.location} has {'several columns' if found else 'no column'} of SMILES "
                f"among {', '.join(map(repr, names[:30]))}. Name one with --smiles (smiles=)."
            )
        if self.target is None:
            return found
        if len(targets := _matches(self.target, names)) > 1:
            raise ValueError(f"{self.location} has several columns named {self.target!r}.")
        if not targets:
            raise ValueError(f"In {self.location}: {unknown('column', self.target, names)}")
        return found + targets

    def _header(self, lines: list[str]) -> tuple[int, str] | None:
        """Which line is the header, and its delimiter. A title may stand above it."""
        filled = [at for at, line in enumerate(lines) if line.strip(f" \n{_DELIMITERS}")]
        for at in filled:
            delimiter = max(_DELIMITERS, key=lambda mark: len(_fields(lines[at], mark)))
            names = _fields(lines[at], delimiter)
            # A title may mention SMILES too, but is narrower than the lines below it.
            titled = len(names) == 1 and " " in names[0].strip() and not self.smiles
            if self._smiles_columns(names) and not titled:
                return at, delimiter
        return None

    def _text(self) -> Iterator[Row]:
        with open_text(self.location) as file:
            head = [file.readline() for _ in range(_HEADER_LINES)]
            skipped, delimiter = self._header(head) or (0, ",")
            reader = csv.reader(chain(head[skipped:], file), delimiter=delimiter, strict=True)
            # A row may span lines, and is known by its first.
            line = skipped + 1
            try:
                names = next(reader)
                (first, *second), line = self._columns(names), skipped + reader.line_num + 1
                for row in reader:
                    if any(map(str.strip, row)):
                        if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
                            raise csv.Error(f"it has {len(row)} fields, not {len(names)}")
                        yield line, row[first], row[second[0]] if second else ""
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                raise ValueError(f"Line {line} of {self.location} is malformed: {error}.") from None

    def _bare(self) -> Iterator[Row]:
        if self.target:
            raise ValueError(f"{self.location} has no columns to take a target from. Use CSV.")
        with open_text(self.location) as file:
            for number, line in enumerate(file, start=1):
                if (words := line.split()) and words[0].lower() != "smiles":
                    yield number, words[0], ""

    def _parquet(self) -> Iterator[Row]:
        fs, path = filesystem(self.location)
        try:
            with fs.open(path, "rb") as file:
                table, number = parquet.ParquetFile(file), 0
                names = [
                    table.schema_arrow.names[at] for at in self._columns(table.schema_arrow.names)
                ]
                for batch in table.iter_batches(BATCH_ROWS, columns=names):
                    texts = [
                        batch[name].cast(pa.string()).fill_null("").to_pylist() for name in names
                    ]
                    for smiles, *target in zip(*texts, strict=True):
                        yield (number := number + 1), smiles, "".join(target)
        except pa.ArrowException as error:
            raise OSError(f"Cannot read {self.location} as Parquet: {error}") from error


def _fields(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.replace("\0", "")], delimiter=delimiter), [])


def _matches(wanted: str, names: Sequence[str]) -> list[int]:
    exact = [at for at, name in enumerate(names) if name == wanted]
    loose = wanted.strip().casefold()
    return exact or [at for at, name in enumerate(names) if name.strip().casefold() == loose]
