"""Parsing tables of any format, batch by batch, into features, labels and ids."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from dxnv._messages import UserError, listed, matches, warn
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.feature_encoding import CATEGORY, NUMBER, Column, Encoding
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.missing import MISSING_AMONG_NUMBERS, Marks
from dxnv.formats.columns.numbers import plain_numbers
from dxnv.formats.columns.roles import DROPPED, UNWANTED, Roles
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.columns.total_rows import NAME_COLUMNS, Totals
from dxnv.formats.description import Batch, ReferenceSchema, Table
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.matrices import Array
from dxnv.storage.writers import StoreWriter


def coded(values: Array | Texts, column: Column) -> Array:
    """A parsed column as the codes that `column` expands."""
    return values.mapped(column.codes_of) if isinstance(values, Texts) else values


@dataclass(frozen=True)
class ParsedBatch:
    """A batch's features: its parsed columns by name, or else its `block` of matrix or graphs.

    `carried` has its ids and kept columns as they came, by their keys in `Roles.carried`.
    """

    n_rows: int
    features: dict[str, Array | Texts]
    block: Any
    carried: dict[str, pa.Array]

    def matrices(self, encoding: Encoding, dtype: DTypeLike, size: int) -> Iterator[Array]:
        """The feature matrix, `size` rows at a time, since one-hot features can make it wide."""
        codes = [coded(self.features[column.name], column) for column in encoding.columns]
        for start in range(0, self.n_rows, size):
            yield encoding.expand([column[start : start + size] for column in codes], dtype)


@dataclass(frozen=True)
class TableSchema:
    """The encoding and the dtype of the matrix that a table becomes."""

    encoding: Encoding
    dtype: DTypeLike


def _read_features(
    batch: Batch, readers: dict[int, ColumnReader], table: Table, marks: Marks
) -> dict[int, Any]:
    """Parse a batch's feature columns, trying the fast path of `plain_numbers` first."""
    readers = {at: reader for at, reader in readers.items() if at in batch.columns}
    texts = {
        at: batch.columns[at]
        for at, reader in readers.items()
        if reader.kind in (None, NUMBER) and pa.types.is_string(batch.columns[at].type)
    }
    missing = [*MISSING_AMONG_NUMBERS, *marks.plain_words]
    # A summary's columns differ in length, and are short anyway.
    plain = {} if batch.counts else plain_numbers(texts, table.decimal or ".", missing)
    return {
        at: reader.read(batch.columns[at], batch.place_in(at), batch.counts.get(at), plain.get(at))
        for at, reader in readers.items()
        if not reader.is_unique_text
    }


class TableEncoder:
    """Reads `tables` as one, and learns their `schema` unless the `reference` has an encoding.

    Columns get their roles in the table `first`, and are found in the others by name. Labels
    collect in `targets`, and ids and groups beside them, unless `collects` is turned off. `tick` is
    called after each batch.
    """

    def __init__(
        self,
        first: Table,
        tables: Iterable[Table],
        reading: ReadOptions,
        reference: ReferenceSchema,
    ) -> None:
        self.first = first
        self.tables = tables
        self.reading = reading
        self.reference = reference
        self.tick: Callable[[], None] = lambda: None
        self.collects = True
        self.has_totals = False
        self.roles = roles = Roles.of(first, reading, reference)
        known = {one.name: one for one in reference.encoding.columns} if reference.encoding else {}
        self.readers = {
            name: ColumnReader(name, reading, known.get(name), is_text=at in roles.text)
            for name, at in roles.features.items()
            if not first.has_block
        }
        self.targets = TargetColumns(roles.target_names, reading, is_text=roles.has_text_target)
        self._id_columns = {
            role: IdColumn(keeps_floats=role not in roles.ids) for role in roles.carried
        }
        self._unread: dict[str, str] = {}
        self._has_zero_mark = False

    def roles_in(self, table: Table) -> Roles:
        """The roles in a later `table`, which needs the first's features, targets and ids."""
        roles = self.roles
        if table.names == self.first.names and table.beside == self.first.beside:
            return roles
        reading = roles.resolved(self.reading).allowing_absent("drop", "text")
        reading = replace(reading, target=roles.target_names)
        own = Encoding([Column(name) for name in roles.features], roles.names)
        found = Roles.of(table, reading, ReferenceSchema(self.reference.encoding or own))
        if (len(found.targets), found.ids.keys()) != (len(roles.targets), roles.ids.keys()):
            raise UserError(f"{table.location} differs from the first file in its labels or ids.")
        for name, positions in zip(table.names, matches(table.names, roles.names), strict=True):
            if name and not positions and found.left_out.get(name) == UNWANTED:
                self._unread[name] = f"only later files have it, such as {table.location}"
        return found

    def readers_by_position(self, roles: Roles) -> dict[int, ColumnReader]:
        """The readers of the features, and then of the targets, for a table with these `roles`."""
        readers = {roles.features[name]: reader for name, reader in self.readers.items()}
        return readers | dict(zip(roles.targets, self.targets.readers, strict=True))

    def batches(self) -> Iterator[ParsedBatch]:
        """Parse the features of every table, and collect labels and ids on the way."""
        for table in self.tables:
            roles = self.roles_in(table)
            all_readers = self.readers_by_position(roles)
            readers = {roles.features[name]: reader for name, reader in self.readers.items()}
            for reader in readers.values():
                reader.begin(table)
            self.targets.begin(table)
            marks = Marks.of(self.reading)
            matrix = MatrixFeatures(table, roles, self.reading, marks) if table.has_block else None
            totals = Totals(table)
            numeric: set[int] = set()
            wanted = {*all_readers, *roles.carried.values()}
            if not (table.is_typed or table.has_block):
                wanted.update(range(min(NAME_COLUMNS, len(table.names))))
            for batch in map(totals.without, table.batches(sorted(wanted), numeric)):
                if not batch.n_rows:
                    continue
                values = _read_features(batch, readers, table, marks) | self._collect(batch, roles)
                if not batch.counts:
                    totals.add(
                        {at: one for at, one in values.items() if all_readers[at].kind == NUMBER}
                    )
                if matrix and not self._has_zero_mark and 0 in marks.numbers:
                    self._has_zero_mark = isinstance(batch.block, np.ndarray) and 0 in batch.block
                ready = {at for at, reader in all_readers.items() if reader.takes_numbers}
                numeric.intersection_update(ready)
                numeric.update(ready - set(roles.carried.values()))
                features = {one.name: values[at] for at, one in readers.items() if at in values}
                carried = {role: batch.columns.get(at) for role, at in roles.carried.items()}
                block = matrix(batch.block) if matrix and batch.block is not None else None
                self.tick()
                yield ParsedBatch(batch.n_rows, features, block, carried)
            totals.report()
            self.has_totals |= bool(totals.places)

    def _collect(self, batch: Batch, roles: Roles) -> dict[int, Any]:
        """Store a batch's ids and labels, and return the labels. An invalid graph gets none."""
        if not self.collects:
            return {
                at: self.targets.count(
                    number, batch.columns[at], batch.place_in(at), batch.counts.get(at)
                )
                for number, at in enumerate(roles.targets)
                if at in batch.columns
            }
        for role, at in roles.carried.items():
            self._id_columns[role].add(batch.columns[at])
        labels = [batch.columns[at] for at in roles.targets]
        if isinstance(batch.block, GraphArrays):
            labels = [pc.if_else(batch.block.valid, column, None) for column in labels]
        return dict(zip(roles.targets, self.targets.add(labels, batch.place), strict=True))

    def schema(self) -> TableSchema:
        """The schema of the rows so far. It is float32 only if every numeric column was."""
        kept = [(one, one.column()) for one in self.readers.values()]
        columns = {reader: column for reader, column in kept if isinstance(column, Column)}
        is_float32 = [one.fits_float32 for one in columns if one.kind != CATEGORY]
        dtype = np.float32 if is_float32 and all(is_float32) else np.float64
        return TableSchema(Encoding(list(columns.values()), self.roles.names), dtype)

    def conclude(self) -> None:
        """Settle the columns, after the last batch. Raise if none of them is a feature."""
        place = self.first.location
        reasons = self.roles.left_out | self._unread
        for name, reader in self.readers.items():
            # A delimiter at the end of each line makes a column without a name.
            reason = reader.column()
            if isinstance(reason, str) and self.first.names[self.roles.features[name]]:
                reasons[name] = reason
        unexpected = {name: why for name, why in reasons.items() if why not in (DROPPED, UNWANTED)}
        left_out = listed([f"{name!r}, since {why}" for name, why in unexpected.items()])
        if not (self.first.has_block or self.schema().encoding.columns):
            detail = f" Left out: {left_out}." if left_out else ""
            raise UserError(f"{place} has no column to learn from.{detail}")
        # A model fixes the features, so extra columns are expected and get no warning.
        if left_out and self.reading.is_labelled and not self.reference.encoding:
            warn(f"Left out of {place}: {left_out}.")
        readers = self.readers.values()
        if unseen := [f"{one.n_unseen:,} in {one.name!r}" for one in readers if one.n_unseen]:
            warn(
                f"Some rows of {place} have a category that is new, and so counts as none "
                f"of the known ones: {listed(unseen)}."
            )
        for reader in readers:
            reader.conclude()
        has_zeros = self._has_zero_mark or any({0, "0"} & one.marks_found for one in readers)
        self.targets.conclude(features_have_zeros=has_zeros)

    def write_beside(self, store: StoreWriter) -> None:
        """Write all but the features: labels, ids, kept columns, options and column summaries."""
        self.targets.write(store)
        for role, column in self._id_columns.items():
            column.write(store, role)
        record = self.record()
        record["reading"] |= store.attributes.get("reading", {})  # Set by `write_libsvm`.
        store.attributes |= record

    def record(self) -> dict[str, Any]:
        """A dataset's attributes for the options that were settled, and for the columns' roles."""
        resolved = self.targets.remembering(self.roles.resolved(self.reading))
        record: dict[str, Any] = {"reading": {**self.first.remembered, **resolved.remembered()}}
        names = self.roles.names
        if "groups" in self.roles.ids:
            record["groups"] = names[self.roles.ids["groups"]]
        if self.roles.kept:
            record["kept"] = self.roles.kept_names
        found = {name: f"left out: {why}" for name, why in self.roles.left_out.items()}
        for name, reader in self.readers.items():
            found[names[self.roles.features[name]]] = reader.describe()
        found |= {names[at]: role for role, at in self.roles.ids.items()} | self.targets.describe()
        found |= {
            name: f"{found[name]}; kept" if name in found else "kept"
            for name in self.roles.kept_names
        }
        return record | {"columns": [(name, found[name]) for name in names if name in found]}
