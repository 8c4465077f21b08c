"""Graph collections in the TUDataset text format (Morris et al. 2020), as a folder or a zip."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.description import Batch, Table
from dxnv.formats.discovery import TUDATASET_EDGES, File
from dxnv.formats.graphs.integer_pairs import MOST_DIGITS, read_pairs
from dxnv.formats.text import excerpt, reporting_damage, zip_members
from dxnv.formats.text_chunks import CHUNK_BYTES, TextChunk, chunks_of
from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import opened

_SPARE_GRAPHS = 1000
"""Graph numbers may go this far beyond twice the nodes. More graphs than that would be mostly
empty, and could exhaust memory."""


class _Parts:
    """A TUDataset's files, each named by `stem`, an underscore, its part and `.txt`.

    They stay open until `stack` is closed.
    """

    def __init__(self, file: File, stack: ExitStack) -> None:
        self.location = file.location
        self._reading = file.reading
        fs, path = stack.enter_context(opened(file.location))
        stack.enter_context(reporting_damage(file.location))
        if fs.isdir(path):
            self.names = [
                name for name in fs.find(path, maxdepth=2) if "/." not in name[len(path) :]
            ]
            self._open = fs.open
        else:
            archive = zipfile.ZipFile(stack.enter_context(fs.open(path, "rb")))
            self.names = zip_members(archive)
            self._open = archive.open
        edge_lists = [name for name in self.names if name.endswith(TUDATASET_EDGES)]
        if len(edge_lists) != 1:
            raise UserError(
                f"{file.location} should hold one TUDataset, with one file NAME{TUDATASET_EDGES}, "
                f"but it holds {len(edge_lists)} such files."
            )
        self.stem = edge_lists[0].removesuffix(TUDATASET_EDGES)

    def place(self, part: str) -> str:
        return f"{PurePosixPath(self.stem).name}_{part}.txt in {self.location}"

    def has(self, part: str) -> bool:
        return f"{self.stem}_{part}.txt" in self.names

    def chunks(self, part: str) -> Iterator[TextChunk]:
        if not self.has(part):
            raise FileNotFoundError(f"There is no {self.place(part)}.")
        with self._open(f"{self.stem}_{part}.txt") as file:
            yield from chunks_of(file, self.place(part), self._reading, CHUNK_BYTES)

    def lines(self, part: str) -> list[str]:
        """A part's trimmed lines, of which none may be empty."""
        text = b"".join(chunk.text for chunk in self.chunks(part)).decode()
        lines = [line.strip() for line in text.rstrip().splitlines()]
        if "" in lines:
            raise UserError(f"Line {lines.index('') + 1} of {self.place(part)} is empty.")
        return lines


class TUDataset(Table):
    """The one TUDataset in a folder or a zip file, as a `Table` of one batch.

    Its target `y` is the graphs' classes, or else their attributes.
    """

    has_block = True
    is_typed = False
    options = ("target", "text", "missing", "not_missing", "encoding")

    def __init__(self, file: File, expected: object = None) -> None:
        self.location = file.location
        self.names = []
        self._file = file
        with ExitStack() as stack:
            parts = _Parts(file, stack)
            part = next(filter(parts.has, ["graph_labels", "graph_attributes"]), None)
            self._target_place = parts.place(part or "")
            self._target_rows = _read_targets(parts, part) if part else []
        count = len(self._target_rows[0]) if self._target_rows else 0
        self.beside = ["y"] if count == 1 else [f"y[{at}]" for at in range(count)]
        self.declared = {"target": self.beside}

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        rows = self._target_rows
        with ExitStack() as stack:
            # Lines of targets beyond the last graph with nodes are for graphs without any.
            graphs = _read_graphs(_Parts(self._file, stack), fewest=len(rows))
        if 0 < len(rows) < len(graphs):
            raise _wrong_length(self._target_place, len(rows), expected=len(graphs), what="graphs")
        columns = {at: pa.array([row[at] for row in rows]) for at in wanted}
        yield Batch(
            columns, len(graphs), lambda row: f"line {row + 1} of {self._target_place}", graphs
        )


def _wrong_length(place: str, n_lines: int, expected: int, what: str) -> UserError:
    """The error for a part that should have a line for each of `expected` nodes or the like."""
    return UserError(f"{place} ends at line {n_lines:,}, but there are {expected:,} {what}.")


def _read_graphs(parts: _Parts, fewest: int) -> GraphArrays:
    graph_of_node = _read_graph_indicator(parts)
    ends = _read_edges(parts, graph_of_node)
    node_labels = _read_labels(parts, "node_labels", expected=len(graph_of_node), what="nodes")
    edge_labels = _read_labels(parts, "edge_labels", expected=len(ends), what="lines of edges")

    # The nodes may come in any order, and each graph's must be consecutive.
    order = np.argsort(graph_of_node, kind="stable")
    return GraphArrays.from_edges(
        prefix_sums(np.bincount(graph_of_node, minlength=fewest)),
        np.argsort(order)[ends],
        node_labels=None if node_labels is None else node_labels[order],
        edge_labels=edge_labels,
    )


def _read_graph_indicator(parts: _Parts) -> Array:
    """The graph that each node belongs to, counted from 0."""
    lines = parts.lines("graph_indicator")
    most_graphs = 2 * len(lines) + _SPARE_GRAPHS
    for number, line in enumerate(lines, start=1):
        if not (line.isdecimal() and len(line) <= MOST_DIGITS and 1 <= int(line) <= most_graphs):
            raise UserError(
                f"Line {number} of {parts.place('graph_indicator')} should be a graph's number, "
                f"counted from 1, but is {excerpt(line)}."
            )
    return np.array(lines, dtype=np.int64) - 1


def _read_edges(parts: _Parts, graph_of_node: Array) -> Array:
    """The edges' ends as (n_edges, 2), counted from 0 through all graphs."""
    chunks = list(read_pairs(parts.chunks("A"), parts.place("A")))
    ends = np.concatenate([np.empty((0, 2), np.int64), *(chunk.values for chunk in chunks)]) - 1

    def refuse(wrong: Array, fault: str) -> None:
        if wrong.any():
            line = np.concatenate([chunk.lines for chunk in chunks])[wrong.argmax()]
            raise UserError(f"The edge on line {line} of {parts.place('A')} {fault}.")

    n_nodes = len(graph_of_node)
    refuse(((ends < 0) | (ends >= n_nodes)).any(axis=1), f"has an end outside 1 to {n_nodes:,}")
    refuse(graph_of_node[ends[:, 0]] != graph_of_node[ends[:, 1]], "joins two different graphs")
    return ends


def _read_targets(parts: _Parts, part: str) -> list[list[str]]:
    """Each graph's targets as text."""
    lines = parts.lines(part)
    rows = [line.split(",") if part == "graph_attributes" else [line] for line in lines]
    for number, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise UserError(
                f"Line {number} of {parts.place(part)} should be {len(rows[0])} numbers."
            )
    return rows


def _read_labels(parts: _Parts, part: str, expected: int, what: str) -> Array | None:
    """The hashed labels of the nodes or of the edges, or None if there is no such part."""
    if not parts.has(part):
        return None
    lines = parts.lines(part)
    if len(lines) != expected:
        raise _wrong_length(parts.place(part), len(lines), expected=expected, what=what)
    return hashed(line.replace(", ", ",") for line in lines)
