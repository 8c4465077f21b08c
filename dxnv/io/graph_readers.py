"""A reader for each format of graphs. Each reads files into memory, or into a graph store."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import UserError
from dxnv.engine.execution import ordered_map
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File
from dxnv.formats.graphs import molecules
from dxnv.formats.graphs.edge_lists import graph_from_edges, read_edges, write_graph
from dxnv.formats.graphs.smiles_tables import smiles_column, smiles_table
from dxnv.formats.graphs.tudataset import read_tudataset
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Batch, Table, default_names, find_columns
from dxnv.formats.text import excerpt
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch
from dxnv.storage.writers import StoreWriter


class GraphReader(ABC):
    """Reads files of one format, whose graphs follow each other."""

    usable_options: ClassVar[tuple[str, ...]] = ()
    """The fields of `ReadOptions` that apply to the format. Any other is refused."""

    def __init__(self, files: Sequence[File], reading: ReadOptions) -> None:
        reading.refuse_unusable(files[0].location, *self.usable_options)
        self.files = files
        self.reading = reading

    @abstractmethod
    def read(self) -> Graphs:
        """All the files' graphs, in memory."""

    @abstractmethod
    def write(self, store: StoreWriter) -> None:
        """Write all the files' graphs to `store`, with their targets."""


class EdgeListReader(GraphReader):
    """Reads edge lists. Each is one unlabelled graph, which `write` never holds in memory whole."""

    def read(self) -> Graphs:
        graphs = [graph_from_edges(read_edges(file.location)) for file in self.files]
        ids = np.concatenate([ids for _, ids in graphs])
        return Graphs._of(GraphArrays.join([arrays for arrays, _ in graphs]), None, ids)

    def write(self, store: StoreWriter) -> None:
        writer = GraphWriter(store)
        for file in self.files:
            with Scratch.at(f"{store.location}-") as scratch:
                write_graph(read_edges(file.location), writer, scratch)
        writer.finish()


class _CollectionReader(GraphReader):
    """Reads many small graphs block by block, and collects their targets on the way."""

    _targets: TargetColumns | None = None

    @abstractmethod
    def _blocks(self) -> Iterator[GraphArrays]: ...

    def _target_values(self) -> Array | None:
        return self._targets.values() if self._targets else None

    def read(self) -> Graphs:
        arrays = GraphArrays.join(list(self._blocks()))
        return Graphs._of(arrays, self._target_values())

    def write(self, store: StoreWriter) -> None:
        writer = GraphWriter(store)
        for block in self._blocks():
            writer.add(block)
        writer.finish()
        if self._targets:
            self._targets.write(store)


def _line_of(place: str, row: int) -> str:
    return f"line {row + 1} of {place}"


class TUDatasetReader(_CollectionReader):
    """Reads TUDataset collections. Each file is a folder or a zip."""

    def _blocks(self) -> Iterator[GraphArrays]:
        for file in self.files:
            collection = read_tudataset(file.location)
            n_targets = len(collection.targets)
            if self._targets is None:
                self._targets = TargetColumns(default_names(n_targets), self.reading)
            if n_targets != len(self._targets.readers):
                raise UserError("Only some of the files have several targets for each graph.")
            columns = [pa.array(column) for column in collection.targets]
            self._targets.add(columns, partial(_line_of, collection.place))
            yield collection.graphs

    def _target_values(self) -> Array | None:
        """The targets, as integers if they are all whole, since those are classes."""
        y = super()._target_values()
        if y is not None and y.dtype.kind == "f" and (y % 1 == 0).all():
            return y.astype(np.int64)
        return y


@dataclass(frozen=True)
class _SmilesColumns:
    """The positions of a table's columns that are read.

    `identifiers` has the keys "id" and "groups", for those of the two that the table has.
    """

    smiles: int
    targets: list[int]
    identifiers: dict[str, int]

    @property
    def positions(self) -> list[int]:
        return sorted({self.smiles, *self.targets, *self.identifiers.values()})


class SmilesReader(_CollectionReader):
    """Reads tables with a molecule in each row, as SMILES."""

    usable_options = (
        "target",
        "smiles",
        "id",
        "groups",
        "delimiter",
        "decimal",
        "header",
        "skip_lines",
        "missing",
        "text",
        "drop",
    )

    def __init__(self, files: Sequence[File], reading: ReadOptions) -> None:
        super().__init__(files, reading)
        self._identifiers: dict[str, IdColumn] = {}
        # For each option whose columns have been found: their names as the table spells them.
        self._found_names: dict[str, Any] = {}

    def write(self, store: StoreWriter) -> None:
        super().write(store)
        for name, column in self._identifiers.items():
            column.write(store, name)
        store.attributes["reading"] = replace(self.reading, **self._found_names).remembered()
        if "groups" in self._identifiers:
            store.attributes["groups"] = self._found_names["groups"]

    def _blocks(self) -> Iterator[GraphArrays]:
        for file in self.files:
            yield from self._molecules(smiles_table(file, self.reading))

    def _positions(self, table: Table, option: str, names: Sequence[str | None]) -> list[int]:
        """Find an option's columns. Inherited ones may be absent, if no earlier file had them."""
        required = option not in self.reading.inherited or option in self._found_names
        return find_columns(names, table.names, table.location, required=required)

    def _find_columns(self, table: Table) -> _SmilesColumns:
        smiles = smiles_column(table, self.reading)
        targets = self._positions(table, "target", self.reading.target)
        identifiers = {}
        for option, name in ("id", self.reading.id), ("groups", self.reading.groups):
            for position in self._positions(table, option, [name]):
                identifiers[option] = position
        self._found_names["smiles"] = table.names[smiles]
        for option, position in identifiers.items():
            self._found_names[option] = table.names[position]
        return _SmilesColumns(smiles, targets, identifiers)

    def _begin_targets(self, table: Table, positions: list[int]) -> None:
        """Get ready to collect this table's targets, after those of earlier tables."""
        names = [table.names[position] for position in positions]
        self._found_names["target"] = names
        is_text = bool(set(positions) & set(self._positions(table, "text", self.reading.text)))
        if self._targets is None:
            self._targets = TargetColumns(names, self.reading, is_text=is_text)
        for reader in self._targets.readers:
            reader.begin(table)

    def _collect(self, batch: Batch, columns: _SmilesColumns, valid: Array) -> None:
        """Keep a batch's targets, ids and groups. An invalid molecule loses its targets."""
        if self._targets and columns.targets:
            values = [pc.if_else(valid, batch.columns[at], None) for at in columns.targets]
            self._targets.add(values, batch.place)
        for name, position in columns.identifiers.items():
            self._identifiers.setdefault(name, IdColumn()).add(batch.columns[position])

    def _molecules(self, table: Table) -> Iterator[GraphArrays]:
        """A table's molecules, block by block. Invalid ones are reported at the end."""
        columns = self._find_columns(table)
        if columns.targets:
            self._begin_targets(table, columns.targets)
        n_rows = n_invalid = 0
        examples: list[str] = []
        for batch, block in _parsed_batches(table, columns):
            invalid = np.flatnonzero(~block.valid).tolist()
            for row in invalid[: molecules.LISTED_INVALID - len(examples)]:
                text = excerpt(batch.columns[columns.smiles][row].as_py() or "")
                line = batch.place(row).partition(" of ")[0]
                examples.append(f"row {n_rows + row} ({line}, {text})")
            self._collect(batch, columns, block.valid)
            n_rows += len(block)
            n_invalid += len(invalid)
            yield block
        if n_invalid == n_rows:
            first = f"; the first is {examples[0]}" if examples else ""
            raise UserError(f"{table.location} has no SMILES that can be parsed{first}.")
        molecules.report_invalid(examples, n_invalid, n_rows, table.location)


def _parsed_batches(table: Table, columns: _SmilesColumns) -> Iterator[tuple[Batch, GraphArrays]]:
    """Each batch of a table, with its molecules as graphs. A cluster's workers do the parsing."""
    # Only the SMILES are sent, several batches ahead. The other columns wait here.
    waiting: deque[Batch] = deque()

    def smiles_batches() -> Iterator[list[str]]:
        for batch in table.batches(columns.positions, set()):
            for part in batch.parts(molecules.BATCH_ROWS):
                waiting.append(part)
                yield part.columns[columns.smiles].cast(pa.string()).fill_null("").to_pylist()

    for block in ordered_map(molecules.parse_smiles, smiles_batches(), "Parsing molecules"):
        yield waiting.popleft(), block
