"""A reader for each format of graphs. Each reads files into memory, or into a graph store."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.engine.execution import in_order
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File
from dxnv.formats.graphs import molecules
from dxnv.formats.graphs.edge_lists import graph_of, read_edges, write_graph
from dxnv.formats.graphs.smiles_tables import smiles_column, smiles_table
from dxnv.formats.graphs.tudataset import read_tudataset
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Batch, Table, find_all, numbered
from dxnv.formats.text import excerpt
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch
from dxnv.storage.writers import StoreWriter


class GraphReader(ABC):
    """Reads files of one format, whose graphs follow each other."""

    usable_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, files: Sequence[File], reading: ReadOptions) -> None:
        reading.refuse_others(files[0].location, *self.usable_options)
        self.files = files
        self.reading = reading

    @abstractmethod
    def read(self) -> Graphs: ...

    @abstractmethod
    def write(self, store: StoreWriter) -> None: ...


class EdgeListReader(GraphReader):
    """Each file is one unlabelled graph. On its way to a store, it need not fit in memory."""

    def read(self) -> Graphs:
        graphs = [graph_of(read_edges(file.location)) for file in self.files]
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
    """Each file is a TUDataset's folder or zip."""

    def _blocks(self) -> Iterator[GraphArrays]:
        for file in self.files:
            found = read_tudataset(file.location)
            self._targets = self._targets or TargetColumns(
                numbered(len(found.targets)), self.reading
            )
            if len(found.targets) != len(self._targets.readers):
                raise ValueError("Only some of the files have several targets for each graph.")
            self._targets.add(list(map(pa.array, found.targets)), partial(_line_of, found.place))
            yield found.graphs

    def _target_values(self) -> Array | None:
        """The targets, as integers if they are all whole, since those are classes."""
        y = super()._target_values()
        if y is not None and y.dtype.kind == "f" and (y % 1 == 0).all():
            return y.astype(np.int64)
        return y


class SmilesReader(_CollectionReader):
    """Each file is a table with a molecule in each row."""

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
        self._keys: dict[str, IdColumn] = {}
        self._found: dict[str, Any] = {}

    def write(self, store: StoreWriter) -> None:
        super().write(store)
        for name, keys in self._keys.items():
            keys.write(store, name)
        store.attributes["reading"] = replace(self.reading, **self._found).remembered()
        if "groups" in self._keys:
            store.attributes["groups"] = self._found["groups"]

    def _blocks(self) -> Iterator[GraphArrays]:
        for file in self.files:
            yield from self._molecules(smiles_table(file, self.reading))

    def _positions(self, table: Table, key: str, names: Sequence[str | None]) -> list[int]:
        required = key not in self.reading.inherited or key in self._found
        return find_all(names, table.names, table.location, required=required)

    def _molecules(self, table: Table) -> Iterator[GraphArrays]:
        reading, names, smiles = self.reading, table.names, smiles_column(table, self.reading)
        targets = self._positions(table, "target", reading.target)
        beside = {
            key: at
            for key in ("id", "groups")
            for at in self._positions(table, key, [getattr(reading, key)])
        }
        self._found |= {"smiles": names[smiles]} | {key: names[at] for key, at in beside.items()}
        if targets:
            self._found["target"] = [names[at] for at in targets]
            is_text = bool(set(targets) & set(self._positions(table, "text", reading.text)))
            self._targets = self._targets or TargetColumns(
                self._found["target"], reading, is_text=is_text
            )
            for reader in self._targets.readers:
                reader.begin(table)
        waiting: deque[Batch] = deque()

        def batches() -> Iterator[list[str]]:
            for batch in table.batches(sorted({smiles, *targets, *beside.values()}), set()):
                for part in batch.parts(molecules.BATCH_ROWS):
                    waiting.append(part)
                    yield part.columns[smiles].cast(pa.string()).fill_null("").to_pylist()

        n_rows, n_invalid, places = 0, 0, list[str]()
        for block in in_order(molecules.parse_smiles, batches(), "Parsing molecules"):
            batch, invalid = waiting.popleft(), np.flatnonzero(~block.valid).tolist()
            for at in invalid[: molecules.REPORTED - len(places)]:
                text = excerpt(batch.columns[smiles][at].as_py() or "")
                places.append(f"row {n_rows + at} ({batch.place(at).partition(' of ')[0]}, {text})")
            if self._targets and targets:
                self._targets.add(
                    [pc.if_else(block.valid, batch.columns[at], None) for at in targets],
                    batch.place,
                )
            for key, at in beside.items():
                self._keys.setdefault(key, IdColumn()).add(batch.columns[at])
            n_rows, n_invalid = n_rows + len(block), n_invalid + len(invalid)
            yield block
        if n_invalid == n_rows:
            found = f"; the first is {places[0]}" if places else ""
            raise ValueError(f"{table.location} has no SMILES that can be parsed{found}.")
        molecules.report_invalid(places, n_invalid, n_rows, table.location)
