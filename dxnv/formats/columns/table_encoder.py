"""Parsing tables batch by batch, while learning how their columns become features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError, warn
from dxnv.formats.columns.feature_encoding import BOOLEAN, CATEGORY, Column, Encoding
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.roles import UNNAMED_INDEX, Roles
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.columns.type_inference import ColumnReader, ColumnValues, as_codes
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Table
from dxnv.numerics.matrices import Array

_LISTED_COLUMNS = 5
"""Columns that a message names, before it only counts the rest."""


@dataclass(frozen=True)
class ParsedBatch:
    """The parsed values of a batch's feature columns, by name, before they are encoded."""

    n_rows: int
    features: dict[str, ColumnValues]

    def matrices(self, encoding: Encoding, dtype: DTypeLike, size: int) -> Iterator[Array]:
        """The features of `size` rows at a time, since categories can make them far wider."""
        codes = [as_codes(self.features[column.name], column) for column in encoding.columns]
        for start in range(0, self.n_rows, size):
            yield encoding.expand([column[start : start + size] for column in codes], dtype)


@dataclass(frozen=True)
class TableSchema:
    """The encoding and the dtype of the matrix that a table becomes."""

    encoding: Encoding
    dtype: DTypeLike


class TableEncoder:
    """Parses tables, with a `ColumnReader` for each column, and learns their `schema`.

    Given a `reference`, it keeps to that encoding instead. Later tables are matched to the `first`
    by their columns' names. Labels collect in `targets`, and ids and groups in `id_columns`.
    """

    def __init__(
        self, first: Table, reading: ReadOptions, reference: Encoding | None = None
    ) -> None:
        self._first = first
        self._reading = reading
        self._reference = reference
        self.roles = roles = Roles.of(first, reading, reference)
        known = {column.name: column for column in reference.columns} if reference else {}
        self._readers = {
            name: ColumnReader(name, reading, known.get(name), is_text=at in roles.text)
            for name, at in roles.features.items()
        }
        names = self._target_names()
        is_text = bool(roles.text & set(roles.targets))
        self.targets = TargetColumns(names, reading, is_text=is_text) if names else None
        self.id_columns = {role: IdColumn() for role in roles.ids}

    def _target_names(self) -> list[str]:
        return [self.roles.names[at] for at in self.roles.targets]

    def _id_names(self) -> dict[str, str]:
        return {role: self.roles.names[at] for role, at in self.roles.ids.items()}

    def _roles_in(self, table: Table) -> Roles:
        """Where the first table's features, targets and ids are in this one, which needs all."""
        if table is self._first:
            return self.roles
        reference = self._reference or Encoding(
            [Column(name) for name in self._readers], self.roles.names
        )
        id_names = self._id_names()
        reading = replace(
            self._reading,
            target=self._target_names(),
            id=id_names.get("id"),
            groups=id_names.get("groups"),
            inherited=frozenset({"drop", "text"}),
        )
        return Roles.of(table, reading, reference)

    def read(self, table: Table) -> Iterator[ParsedBatch]:
        """Parse a table's feature columns, and collect its labels and ids on the way."""
        roles = self._roles_in(table)
        feature_readers = [(at, self._readers[name]) for name, at in roles.features.items()]
        target_readers = self.targets.readers if self.targets else []
        all_readers = [*feature_readers, *zip(roles.targets, target_readers, strict=True)]
        for _, reader in all_readers:
            reader.begin(table)
        numeric: set[int] = set()
        for batch in table.batches(roles.wanted, numeric):
            features = {
                reader.name: reader.read(batch.columns[at], batch.place, batch.counts.get(at))
                for at, reader in feature_readers
                if not reader.is_unique_text
            }
            if self.targets:
                self.targets.add([batch.columns[at] for at in roles.targets], batch.place)
            for role, at in roles.ids.items():
                self.id_columns[role].add(batch.columns[at])
            for at, reader in all_readers:
                if reader.takes_numbers and at not in roles.ids.values():
                    numeric.add(at)
                else:
                    numeric.discard(at)
            yield ParsedBatch(batch.n_rows, features)

    def schema(self) -> TableSchema:
        """The schema of the rows so far. It keeps their precision, which for text is float64."""
        columns = []
        is_float32 = []
        for reader in self._readers.values():
            column = reader.column()
            if isinstance(column, Column):
                columns.append(column)
                if column.kind not in (CATEGORY, BOOLEAN):
                    is_float32.append(reader.fits_float32)
        dtype = np.float32 if is_float32 and all(is_float32) else np.float64
        return TableSchema(Encoding(columns, self.roles.names), dtype)

    def remembered(self) -> dict[str, Any]:
        """The options to store, with the columns' own names, however the user pointed at them."""
        targets = self._target_names()
        text = {self.roles.names[at] for at in self.roles.text}
        if self.targets and self.targets.classes:
            text.update(targets)
        resolved = replace(
            self._reading,
            target=targets or self._reading.target,
            text=sorted(text),
            id=self._id_names().get("id"),
        )
        return resolved.remembered()

    def decisions(self) -> dict[str, str]:
        """What became of each column, in words, in the table's order."""
        names = self.roles.names
        found = {name: f"left out: {reason}" for name, reason in self.roles.left_out.items()}
        for name, at in self.roles.features.items():
            found[names[at]] = self._readers[name].describe()
        for role, name in self._id_names().items():
            found[name] = role
        if self.targets:
            found |= self.targets.describe()
        return {name: found[name] for name in names if name in found}

    def conclude(self) -> None:
        """Warn of columns left out unasked and of unseen categories. Raise if no column is left."""
        place = self._first.location
        reasons = self._left_out_unasked()
        listed = _listed([f"{name!r}, since {reason}" for name, reason in reasons.items()])
        if not self.schema().encoding.columns:
            left_out = f" Left out: {listed}." if reasons else ""
            raise UserError(f"{place} has no column to learn from.{left_out}")
        if reasons:
            warn(f"Left out of {place}: {listed}.")
        unseen = [
            f"{reader.n_unseen:,} in {name!r}"
            for name, reader in self._readers.items()
            if reader.n_unseen
        ]
        if unseen:
            warn(
                f"Some rows of {place} have a category that is new or rare, and so counts as none "
                f"of the known ones: {_listed(unseen)}."
            )

    def _left_out_unasked(self) -> dict[str, str]:
        """The reason for each column that was left out, though the user did not say so."""
        reasons = {
            name: reason for name, reason in self.roles.left_out.items() if reason == UNNAMED_INDEX
        }
        for name, reader in self._readers.items():
            # A delimiter at the end of each line makes a column without a name.
            is_padding = not self._first.names[self.roles.features[name]]
            reason = reader.column()
            if isinstance(reason, str) and not is_padding:
                reasons[name] = reason
        return reasons


def _listed(items: Sequence[str]) -> str:
    listed = "; ".join(items[:_LISTED_COLUMNS])
    if len(items) > _LISTED_COLUMNS:
        listed += f"; and {len(items) - _LISTED_COLUMNS:,} more"
    return listed
