"""Users' files of graphs and molecules: into memory, or into a graph store."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import unknown
from dxnv.engine.execution import in_order
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File, files_of
from dxnv.formats.graphs import molecules
from dxnv.formats.graphs.edge_lists import graph_of, is_edge_list, read_edges, write_graph
from dxnv.formats.graphs.smiles_tables import is_bare, smiles_column, smiles_columns, smiles_table
from dxnv.formats.graphs.tudataset import read_tudataset
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Batch, Table, find_all, numbered
from dxnv.formats.text import excerpt
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.graph_store import GraphStore, GraphWriter
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.scratch import Scratch
from dxnv.storage.stores import is_store
from dxnv.storage.writers import StoreWriter

GRAPH_FORMATS = ("edges", "smiles", "tudataset")
SMILES_COST = 200
"""Parsing a byte of SMILES takes as long as fitting to this many bytes of rows."""

_DIALECT = ("delimiter", "decimal", "header", "skip_lines", "missing", "text", "drop")


def read_graphs(
    path: PathLike,
    *,
    target: str | None = None,
    smiles: str | None = None,
    format: str | None = None,
) -> Graphs:
    """Open a graph store lazily, or read a file of graphs into memory.

    Parameters
    ----------
    path : path or URL
        A store from `dxnv import`, a TUDataset folder or zip, a table with a column of SMILES, or
        an edge list.
    target, smiles : str, optional
        Columns of a table. The SMILES are found by that word in their column's name.
    format : {"edges", "smiles", "tudataset"}, optional
        Needed only where the content does not show it.
    """
    if is_store(location := absolute(path)):
        if target or smiles or format:
            raise ValueError(f"{location} is a store, so target, smiles and format do not apply.")
        return stored_graphs(GraphStore.open(location))
    if format not in (None, *GRAPH_FORMATS):
        raise ValueError(unknown("format", str(format), GRAPH_FORMATS))
    files, reading = (
        files_of(location),
        ReadOptions(target=[target] if target else [], smiles=smiles),
    )
    return GraphFiles(files, format or _graph_format(files[0], reading), reading).read()


def _graph_format(file: File, reading: ReadOptions) -> str:
    if (container := file.container()) == "tudataset":
        return container
    if (
        container == "csv"
        and not reading.given()
        and not is_bare(file.location)
        and is_edge_list(file.location)
    ):
        return "edges"
    if reading.smiles or smiles_columns(smiles_table(file, reading).names):
        return "smiles"
    raise ValueError(
        f"{file.location} has no column named SMILES, and does not start like an edge list. Name "
        "the column with smiles=, or pass format='edges'."
    )


def stored_graphs(store: GraphStore) -> Graphs:
    return Graphs._of(store.arrays, store.y, store.node_ids)


def _line_of(place: str, row: int) -> str:
    return f"line {row + 1} of {place}"


@dataclass
class GraphFiles:
    """Files of one format, whose graphs follow each other. Each edge list is one graph."""

    files: Sequence[File]
    format: str
    reading: ReadOptions
    _targets: TargetColumns | None = None
    _keys: dict[str, IdColumn] = field(default_factory=dict)
    _found: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        usable = ("target", "smiles", "id", "groups", *_DIALECT) if self.format == "smiles" else ()
        self.reading.refuse_others(self.files[0].location, *usable)

    def read(self) -> Graphs:
        if self.format == "edges":
            graphs = [graph_of(read_edges(file.location)) for file in self.files]
            ids = np.concatenate([ids for _, ids in graphs])
            return Graphs._of(GraphArrays.join([arrays for arrays, _ in graphs]), None, ids)
        arrays = GraphArrays.join(list(self._blocks()))
        y = self._targets.values() if self._targets else None
        if (
            y is not None
            and self.format == "tudataset"
            and y.dtype.kind == "f"
            and (y % 1 == 0).all()
        ):
            y = y.astype(np.int64)
        return Graphs._of(arrays, y)

    def write(self, store: StoreWriter) -> None:
        writer = GraphWriter(store)
        if self.format == "edges":
            for file in self.files:
                with Scratch.at(f"{store.location}-") as scratch:
                    write_graph(read_edges(file.location), writer, scratch)
        else:
            for block in self._blocks():
                writer.add(block)
        writer.finish()
        if self._targets:
            self._targets.write(store)
        for name, keys in self._keys.items():
            keys.write(store, name)
        if self.format == "smiles":
            store.attributes["reading"] = replace(self.reading, **self._found).remembered()
        if "groups" in self._keys:
            store.attributes["groups"] = self._found["groups"]

    def _blocks(self) -> Iterator[GraphArrays]:
        for file in self.files:
            if self.format == "smiles":
                yield from self._molecules(smiles_table(file, self.reading))
                continue
            found = read_tudataset(file.location)
            self._targets = self._targets or TargetColumns(
                numbered(len(found.targets)), self.reading
            )
            if len(found.targets) != len(self._targets.readers):
                raise ValueError("Only some of the files have several targets for each graph.")
            self._targets.add(list(map(pa.array, found.targets)), partial(_line_of, found.place))
            yield found.graphs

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
