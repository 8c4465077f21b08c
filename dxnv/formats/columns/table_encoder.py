"""Reading tables into features: a reader for each column, and what they have found so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxnv._messages import warn
from dxnv.formats.columns.feature_encoding import Column, Encoding
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.roles import Roles
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.columns.type_inference import ColumnReader, ColumnValues, coded
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Table
from dxnv.numerics.matrices import Array

_REPORTED = 5


@dataclass(frozen=True)
class Parsed:
    n_rows: int
    features: dict[str, ColumnValues]

    def matrices(self, encoding: Encoding, dtype: Any, size: int) -> Iterator[Array]:
        """The features of `size` rows at a time, since categories can make them far wider."""
        codes = [coded(self.features[column.name], column) for column in encoding.columns]
        for top in range(0, self.n_rows, size):
            yield encoding.expand([one[top : top + size] for one in codes], dtype)


@dataclass(frozen=True)
class TableSchema:
    encoding: Encoding
    dtype: Any


class TableEncoder:
    """Later tables are matched to the first by name."""

    def __init__(
        self, first: Table, reading: ReadOptions, reference: Encoding | None = None
    ) -> None:
        self._first, self.reading = first, reading
        self._matched = reference
        self.roles = roles = Roles.of(first, reading, self._matched)
        known = {column.name: column for column in reference.columns} if reference else {}
        self._readers = {
            name: ColumnReader(name, reading, known.get(name), is_text=at in roles.text)
            for name, at in roles.features.items()
        }
        names = [roles.names[at] for at in roles.targets]
        is_text = bool(roles.text & set(roles.targets))
        self.targets = TargetColumns(names, reading, is_text=is_text) if names else None
        self.keys = {name: IdColumn() for name in roles.beside}

    def _roles_in(self, table: Table) -> Roles:
        if table is self._first:
            return self.roles
        reference = self._matched or Encoding(
            [Column(name) for name in self._readers], self.roles.names
        )
        names = [self.roles.names[at] for at in self.roles.targets]
        beside = {key: self.roles.names[at] for key, at in self.roles.beside.items()}
        reading = replace(
            self.reading, target=names, id=beside.get("id"), groups=beside.get("groups")
        )
        return Roles.of(table, replace(reading, inherited=frozenset({"drop", "text"})), reference)

    def read(self, table: Table) -> Iterator[Parsed]:
        roles, targets = self._roles_in(table), self.targets.readers if self.targets else []
        readers = [(at, self._readers[name]) for name, at in roles.features.items()]
        everyone = [*readers, *zip(roles.targets, targets, strict=True)]
        for _, reader in everyone:
            reader.begin(table)
        numeric: set[int] = set()
        for batch in table.batches(roles.wanted, numeric):
            features = {
                reader.name: reader.read(batch.columns[at], batch.place, batch.counts.get(at))
                for at, reader in readers
                if not reader.is_unique
            }
            if self.targets:
                self.targets.add([batch.columns[at] for at in roles.targets], batch.place)
            for name, at in roles.beside.items():
                self.keys[name].add(batch.columns[at])
            for at, reader in everyone:
                is_plain = reader.takes_numbers and at not in roles.beside.values()
                (numeric.add if is_plain else numeric.discard)(at)
            yield Parsed(batch.n_rows, features)

    def layout(self) -> TableSchema:
        """Imports keep their source's precision, which for text is float64."""
        found = [(reader, reader.column()) for reader in self._readers.values()]
        columns = [column for _, column in found if isinstance(column, Column)]
        numbers = [
            reader
            for reader, column in found
            if isinstance(column, Column) and column.kind not in ("category", "boolean")
        ]
        single = numbers and all(reader.is_single for reader in numbers)
        encoding = Encoding(columns, self.roles.names)
        return TableSchema(encoding, np.float32 if single else np.float64)

    def remembered(self) -> dict[str, Any]:
        """By the columns' own names, however the user pointed at them."""
        roles, names = self.roles, self.roles.names
        targets = [names[at] for at in roles.targets]
        classes = targets if self.targets and self.targets.classes else []
        text = sorted({*(names[at] for at in roles.text), *classes})
        found = replace(self.reading, target=targets or self.reading.target, text=text)
        return replace(
            found, id=names[roles.beside["id"]] if "id" in roles.beside else None
        ).remembered()

    def decisions(self) -> dict[str, str]:
        """What became of each column, in the table's order."""
        names = self.roles.names
        found = {name: f"left out: {reason}" for name, reason in self.roles.left_out.items()}
        found |= {
            names[at]: reader.describe()
            for at, reader in zip(self.roles.features.values(), self._readers.values(), strict=True)
        }
        found |= {names[at]: role for role, at in self.roles.beside.items()}
        found |= self.targets.describe() if self.targets else {}
        return {name: found[name] for name in names if name in found}

    def conclude(self) -> None:
        """Tells of what was left out unasked, and refuses a table with nothing to learn from."""
        place, reasons = self._first.location, dict(self.roles.left_out)
        reasons = {name: reason for name, reason in reasons.items() if reason.startswith("it")}
        for name, reader in self._readers.items():
            is_padding = not self._first.names[self.roles.features[name]]
            if isinstance(reason := reader.column(), str) and not is_padding:
                reasons[name] = reason
        listed = _listed([f"{name!r}, since {reason}" for name, reason in reasons.items()])
        if not self.layout().encoding.columns:
            left_out = f" Left out: {listed}." if reasons else ""
            raise ValueError(f"{place} has no column to learn from.{left_out}")
        if reasons:
            warn(f"Left out of {place}: {listed}.")
        unseen = [
            f"{one.n_unseen:,} in {name!r}" for name, one in self._readers.items() if one.n_unseen
        ]
        if unseen:
            warn(
                f"Some rows of {place} have a category that is new or rare, and so counts as none "
                f"of the known ones: {_listed(unseen)}."
            )


def _listed(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _REPORTED:,} more" * (len(items) > _REPORTED)
    return "; ".join(items[:_REPORTED]) + more
