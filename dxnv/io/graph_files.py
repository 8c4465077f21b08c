"""Users' files of graphs and molecules: into memory, or into a graph store."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxnv._spelling import unknown
from dxnv.engine.execution import in_order
from dxnv.engine.graphs import Graphs
from dxnv.numerics.graphs import GraphArrays
from dxnv.storage.edge_lists import graph_of, is_edge_list, read_edges, write_graph
from dxnv.storage.graphs import GraphStore, GraphWriter
from dxnv.storage.locations import PathLike, absolute, exists, is_file, size_of
from dxnv.storage.molecules import parse_smiles, report_invalid
from dxnv.storage.outputs import Output
from dxnv.storage.scratch import Scratch
from dxnv.storage.smiles_tables import Row, SmilesTable
from dxnv.storage.stores import is_store
from dxnv.storage.targets import TargetColumn
from dxnv.storage.text import excerpt
from dxnv.storage.tudataset import read_tudataset
from dxnv.storage.writers import writing

FORMATS = ("edges", "smiles", "tudataset")
# Parsing a byte of SMILES takes as long as fitting to this many bytes of rows.
_SMILES_COST = 200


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
    location = absolute(path)
    if not is_store(location):
        return GraphFiles([location], target, smiles, format).read()
    if target or smiles or format:
        raise ValueError(f"{location} is a store, so target, smiles and format do not apply.")
    return stored_graphs(GraphStore.open(location))


def stored_graphs(store: GraphStore) -> Graphs:
    return Graphs._of(store.arrays, store.y, store.node_ids)


@dataclass
class GraphFiles:
    """Files of one format, whose graphs follow each other. Each edge list is one graph."""

    locations: Sequence[str]
    target: str | None = None
    smiles: str | None = None
    format: str | None = None
    _targets: TargetColumn = field(default_factory=TargetColumn)

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(unknown("format", str(self.format), FORMATS))
        formats = {self._format_of(location) for location in self.locations}
        if len(formats) > 1:
            raise ValueError(f"The files are of several formats: {', '.join(sorted(formats))}.")
        (self.format,) = formats
        if self.format != "smiles" and (self.target or self.smiles):
            raise ValueError(f"{self.locations[0]} is not a table, so it has no columns to name.")

    def _format_of(self, location: str) -> str:
        if not exists(location):
            raise FileNotFoundError(f"{location} does not exist.")
        if is_store(location):
            raise ValueError(f"{location} is a zarr store already, and needs no import.")
        if self.format:
            return self.format
        if not is_file(location) or location.lower().endswith(".zip"):
            return "tudataset"
        if self.smiles or SmilesTable(location, None, None).is_recognised():
            return "smiles"
        if not self.target and is_edge_list(location):
            return "edges"
        raise ValueError(
            f"{location} has no column named SMILES, and does not start like an edge list. Name "
            "the column with --smiles (smiles=), or pass --format edges (format='edges')."
        )

    @property
    def n_bytes(self) -> int:
        """The work that a cluster could take on, as the bytes of rows that it equals."""
        return _SMILES_COST * sum(map(size_of, self.locations)) if self.format == "smiles" else 0

    def read(self) -> Graphs:
        if self.format == "edges":
            arrays, ids = graph_of(read_edges(self.locations[0]))
            return Graphs._of(arrays, None, ids)
        arrays = GraphArrays.join(list(self._blocks()))
        y, classes = self._targets.values()
        if y is not None and classes:
            y = np.array([*classes, None], dtype=object)[y]
        elif y is not None and self.format == "tudataset" and (y % 1 == 0).all():
            y = y.astype(np.int64)
        return Graphs._of(arrays, y)

    def write(self, output: Output) -> None:
        with writing(output) as store:
            writer = GraphWriter(store)
            if self.format == "edges":
                for location in self.locations:
                    with Scratch.at(f"{output.location}.partial-") as scratch:
                        write_graph(read_edges(location), writer, scratch)
            else:
                for block in self._blocks():
                    writer.add(block)
            writer.finish(*self._targets.values())

    def _blocks(self) -> Iterator[GraphArrays]:
        for location in self.locations:
            if self.format == "tudataset":
                yield read_tudataset(location, self._targets)
            else:
                yield from self._molecules(location)

    def _molecules(self, location: str) -> Iterator[GraphArrays]:
        waiting: deque[list[Row]] = deque()

        def batches() -> Iterator[list[str]]:
            for batch in SmilesTable(location, self.smiles, self.target).batches():
                waiting.append(batch)
                yield [smiles for _, smiles, _ in batch]

        n_rows, invalid = 0, []
        for block in in_order(parse_smiles, batches(), "Parsing molecules"):
            lines, texts, targets = map(list, zip(*waiting.popleft(), strict=True))
            for at in np.flatnonzero(~block.valid):
                invalid.append(f"row {n_rows + at} (line {lines[at]}, {excerpt(texts[at])})")
                targets[at] = ""
            self._targets.add(targets, lines, location)
            n_rows += len(block)
            yield block
        if len(invalid) == n_rows:
            found = f"; the first is {invalid[0]}" if invalid else ""
            raise ValueError(f"{location} has no SMILES that can be parsed{found}.")
        report_invalid(invalid, n_rows)
