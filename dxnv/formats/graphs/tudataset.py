"""Graph collections in the TUDataset text format (Morris et al. 2020), as a folder or a zip."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.discovery import TUDATASET_EDGES
from dxnv.formats.graphs.integer_pairs import MOST_DIGITS, read_pairs
from dxnv.formats.text import decoded, excerpt
from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import filesystem

_SPARE_GRAPHS = 1000
"""Graph numbers may go this far beyond twice the nodes. More graphs than that would be mostly
empty, and could exhaust memory."""


@dataclass(frozen=True)
class _Parts:
    """A TUDataset's files, each named by `stem`, an underscore, its part and `.txt`."""

    location: str
    names: list[str]
    stem: str
    open: Callable[[str], IO[bytes]]

    def place(self, part: str) -> str:
        return f"{PurePosixPath(self.stem).name}_{part}.txt in {self.location}"

    def has(self, part: str) -> bool:
        return f"{self.stem}_{part}.txt" in self.names

    @contextmanager
    def text(self, part: str) -> Iterator[IO[str]]:
        if not self.has(part):
            raise FileNotFoundError(f"There is no {self.place(part)}.")
        with self.open(f"{self.stem}_{part}.txt") as file, decoded(file, self.place(part)) as text:
            yield text

    def lines(self, part: str) -> list[str]:
        """A part's trimmed lines, of which none may be empty."""
        with self.text(part) as file:
            lines = [line.strip() for line in file.read().rstrip().splitlines()]
        if "" in lines:
            raise UserError(f"Line {lines.index('') + 1} of {self.place(part)} is empty.")
        return lines

    def wrong_length(self, part: str, n_lines: int, expected: int, what: str) -> UserError:
        """The error for a part that should have a line for each of `expected` nodes or the like."""
        return UserError(
            f"{self.place(part)} ends at line {n_lines:,}, but there are {expected:,} {what}."
        )


@dataclass(frozen=True)
class Collection:
    """A TUDataset in memory.

    `targets` are columns of text: the graphs' classes, or their attributes. `place` names the file
    that those came from.
    """

    graphs: GraphArrays
    targets: list[list[str]]
    place: str


def read_tudataset(location: str) -> Collection:
    """Read the one TUDataset in a folder or a zip file."""
    fs, path = filesystem(location)
    with ExitStack() as stack:
        if fs.isdir(path):
            names = fs.find(path, maxdepth=2)
            opener = fs.open
        else:
            try:
                archive = zipfile.ZipFile(stack.enter_context(fs.open(path, "rb")))
            except zipfile.BadZipFile as error:
                raise OSError(f"{location} is not a whole zip file: {error}.") from error
            names = archive.namelist()
            opener = archive.open
        # macOS adds a hidden twin of each file to an archive.
        visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
        edge_lists = [name for name in visible if name.endswith(TUDATASET_EDGES)]
        if len(edge_lists) != 1:
            raise UserError(
                f"{location} should hold one TUDataset, with one file NAME{TUDATASET_EDGES}, but "
                f"it holds {len(edge_lists)} such files."
            )
        stem = edge_lists[0].removesuffix(TUDATASET_EDGES)
        return _read_collection(_Parts(location, names, stem=stem, open=opener))


def _read_collection(parts: _Parts) -> Collection:
    graph_of_node = _read_graph_indicator(parts)
    ends = _read_edges(parts, graph_of_node)
    target_part = next(filter(parts.has, ["graph_labels", "graph_attributes"]), None)
    target_rows = _read_targets(parts, target_part, n_graphs=int(graph_of_node.max(initial=-1)) + 1)
    node_labels = _read_labels(parts, "node_labels", expected=len(graph_of_node), what="nodes")
    edge_labels = _read_labels(parts, "edge_labels", expected=len(ends), what="lines of edges")

    # The nodes may come in any order, and each graph's must be consecutive.
    order = np.argsort(graph_of_node, kind="stable")
    graphs = GraphArrays.from_edges(
        prefix_sums(np.bincount(graph_of_node, minlength=len(target_rows))),
        np.argsort(order)[ends],
        node_labels=None if node_labels is None else node_labels[order],
        edge_labels=edge_labels,
    )
    targets = [list(column) for column in zip(*target_rows, strict=True)]
    return Collection(graphs, targets, parts.place(target_part or ""))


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
    with parts.text("A") as file:
        chunks = list(read_pairs(file, parts.place("A")))
    ends = np.concatenate([np.empty((0, 2), np.int64), *(chunk.values for chunk in chunks)]) - 1

    def refuse(wrong: Array, fault: str) -> None:
        if wrong.any():
            line = np.concatenate([chunk.lines for chunk in chunks])[wrong.argmax()]
            raise UserError(f"The edge on line {line} of {parts.place('A')} {fault}.")

    n_nodes = len(graph_of_node)
    refuse(((ends < 0) | (ends >= n_nodes)).any(axis=1), f"has an end outside 1 to {n_nodes:,}")
    refuse(graph_of_node[ends[:, 0]] != graph_of_node[ends[:, 1]], "joins two different graphs")
    return ends


def _read_targets(parts: _Parts, part: str | None, n_graphs: int) -> list[list[str]]:
    """Each graph's targets as text. Lines beyond `n_graphs` are for graphs without nodes."""
    if part is None:
        return [[""] for _ in range(n_graphs)]
    lines = parts.lines(part)
    if len(lines) < n_graphs:
        raise parts.wrong_length(part, len(lines), expected=n_graphs, what="graphs")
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
        raise parts.wrong_length(part, len(lines), expected=expected, what=what)
    return hashed(line.replace(", ", ",") for line in lines)
