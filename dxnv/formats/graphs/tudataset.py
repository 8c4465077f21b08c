"""Graph collections in the TUDataset text format (Morris et al. 2020), as a folder or a zip."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.description import Batch, Table
from dxnv.formats.discovery import TUDATASET_EDGES, File
from dxnv.formats.graphs.integer_pairs import MOST_DIGITS, read_pairs
from dxnv.formats.text import excerpt, reporting_damage
from dxnv.formats.text_chunks import TextChunk, read_chunks
from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import opened

_SPARE_GRAPHS = 1000
"""Graph numbers may exceed twice the node count by this much. Larger ones could exhaust memory."""


class TUDataset(Table):
    """The one TUDataset in a folder or a zip file, in memory, as a `Table` of one batch.

    Each of its *parts* is a file `NAME_part.txt`. The target `y` is the graphs' classes, or else
    their attributes.
    """

    has_block = True
    is_typed = False
    options = ("target", "text", "missing", "not_missing", "encoding")

    def __init__(self, file: File, expected: object = None) -> None:
        self.location = location = file.location
        self._reading = file.reading
        with opened(location) as (fs, path), reporting_damage(location), ExitStack() as stack:
            is_folder = fs.isdir(path)
            archive = fs if is_folder else zipfile.ZipFile(stack.enter_context(fs.open(path)))
            self._open = archive.open
            self._files = fs.find(path, maxdepth=2) if is_folder else archive.namelist()
            self._stem = self._find_stem()
            self._target_part = "graph_labels" if self._has("graph_labels") else "graph_attributes"
            self._targets = self._read_targets()
            self._graphs = self._read_graphs()
        count = len(self._targets[0]) if self._targets else 0
        self.beside = ["y"] if count == 1 else [f"y[{at}]" for at in range(count)]
        self.declared = {"target": self.beside}

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        columns = {at: pa.array([row[at] for row in self._targets]) for at in wanted}
        part = self._place(self._target_part)
        yield Batch(columns, len(self._graphs), lambda at: f"line {at + 1} of {part}", self._graphs)

    def _find_stem(self) -> str:
        # macOS adds a hidden twin of each file to an archive.
        found = [one for one in self._files if one.endswith(TUDATASET_EDGES) and "/._" not in one]
        if len(found) != 1:
            raise UserError(
                f"{self.location} should hold one TUDataset, with one file NAME{TUDATASET_EDGES}, "
                f"but it holds {len(found)} such files."
            )
        return str(found[0].removesuffix(TUDATASET_EDGES))

    def _place(self, part: str) -> str:
        return f"{self._stem.rpartition('/')[2]}_{part}.txt in {self.location}"

    def _has(self, part: str) -> bool:
        return f"{self._stem}_{part}.txt" in self._files

    def _chunks(self, part: str) -> Iterator[TextChunk]:
        if not self._has(part):
            raise FileNotFoundError(f"There is no {self._place(part)}.")
        file = self._open(f"{self._stem}_{part}.txt")
        return read_chunks(self._place(part), self._reading, file=file, may_be_cut=False)

    def _lines(self, part: str) -> list[str]:
        """A part's trimmed lines, of which none may be empty."""
        text = b"".join(chunk.text for chunk in self._chunks(part)).decode()
        lines = [line.strip() for line in text.rstrip().splitlines()]
        if "" in lines:
            raise UserError(f"Line {lines.index('') + 1} of {self._place(part)} is empty.")
        return lines

    def _wrong_length(self, part: str, n_lines: int, expected: int, what: str) -> UserError:
        place = self._place(part)
        return UserError(f"{place} ends at line {n_lines:,}, but there are {expected:,} {what}.")

    def _read_targets(self) -> list[list[str]]:
        """Each graph's targets as text."""
        part = self._target_part
        lines = self._lines(part) if self._has(part) else []
        rows = [line.split(",") if part == "graph_attributes" else [line] for line in lines]
        for number, row in enumerate(rows, start=1):
            if len(row) != len(rows[0]):
                raise UserError(
                    f"Line {number} of {self._place(part)} needs {len(rows[0])} numbers."
                )
        return rows

    def _read_graphs(self) -> GraphArrays:
        graph_of_node = self._read_graph_indicator()
        ends = self._read_edges(graph_of_node)
        node_labels = self._read_labels("node_labels", len(graph_of_node), "nodes")
        # Targets beyond the last graph with nodes are for graphs without any.
        sizes = np.bincount(graph_of_node, minlength=len(self._targets))
        if 0 < len(self._targets) < len(sizes):
            raise self._wrong_length(self._target_part, len(self._targets), len(sizes), "graphs")
        # The nodes may come in any order, and each graph's must be consecutive.
        order = np.argsort(graph_of_node, kind="stable")
        return GraphArrays.from_edges(
            prefix_sums(sizes),
            np.argsort(order)[ends],
            node_labels=None if node_labels is None else node_labels[order],
            edge_labels=self._read_labels("edge_labels", len(ends), "lines of edges"),
        )

    def _read_graph_indicator(self) -> Array:
        """The graph that each node belongs to, counted from 0."""
        lines = self._lines("graph_indicator")
        most = 2 * len(lines) + _SPARE_GRAPHS
        for number, line in enumerate(lines, start=1):
            if not (line.isdecimal() and len(line) <= MOST_DIGITS and 1 <= int(line) <= most):
                raise UserError(
                    f"Line {number} of {self._place('graph_indicator')} should be a graph's "
                    f"number, counted from 1, but is {excerpt(line)}."
                )
        return np.array(lines, dtype=np.int64) - 1

    def _read_edges(self, graph_of_node: Array) -> Array:
        """The edges' ends as (n_edges, 2), counted from 0 through all graphs."""
        chunks = list(read_pairs(self._chunks("A"), self._place("A")))
        ends = np.concatenate([np.empty((0, 2), np.int64), *(one.values for one in chunks)]) - 1

        def refuse(wrong: Array, fault: str) -> None:
            if wrong.any():
                line = np.concatenate([chunk.lines for chunk in chunks])[wrong.argmax()]
                raise UserError(f"The edge on line {line} of {self._place('A')} {fault}.")

        count = len(graph_of_node)
        refuse(((ends < 0) | (ends >= count)).any(axis=1), f"has an end outside 1 to {count:,}")
        refuse(graph_of_node[ends[:, 0]] != graph_of_node[ends[:, 1]], "joins two different graphs")
        return ends

    def _read_labels(self, part: str, expected: int, what: str) -> Array | None:
        """The hashed labels of the nodes or of the edges, or None if there is no such part."""
        if not self._has(part):
            return None
        lines = self._lines(part)
        if len(lines) != expected:
            raise self._wrong_length(part, len(lines), expected, what)
        return hashed(line.replace(", ", ",") for line in lines)
