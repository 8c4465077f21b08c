"""Edge lists, as SNAP publishes them: recognising one, and reading it as a graph of any size."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.description import Table
from dxnv.formats.discovery import File
from dxnv.formats.graphs.integer_pairs import read_pairs
from dxnv.formats.read_options import option
from dxnv.formats.text_chunks import read_chunks
from dxnv.numerics.graph_arrays import MOST_NODES, GraphArrays, distinct, edge_keys, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch

_CHUNK_BYTES = 2**25
"""Text that is parsed at once, which trades memory against the number of chunks to merge."""

_SNIFFED_ROWS = 20
"""The rows that decide the format. A later row that is not a pair is a malformed edge."""

_GROUP_KEYS = 2**23
"""About how many edge keys are sorted at once, which bounds the memory of the external sort."""

_SAMPLING_STEP = 1000
"""One edge in so many is sampled, to split the keys into groups of about equal size."""

_MOST_LOOKUP_GROWTH = 4
"""Ids are renumbered by a lookup table if the largest is below this multiple of their count."""

_SCRATCH_DTYPE = np.dtype(np.int64)
_ID = re.compile(r"\d+(\.0)?")
_FIELD = re.compile(r'[^\s,;"]+')

_SOURCE_NAMES = ("from", "node", "source", "src", "id1", "id_1", "numeric_id_1")
"""How the name of an edge list's first column may start."""

_GRAPH_WORDS = re.compile(
    r"node|edge|graph|network|vert[ei]|src|source\W+target|from\W+to\b|\b(a?sym|u\W+v|i\W+j)\b"
)
"""Words in the header comments of edge lists from SNAP, KONECT and networkx."""


class EdgeList(Table):
    """An edge list: one unlabelled graph, whose edges come from `edges` and not in batches."""

    has_block = True
    options = ("encoding",)

    def __init__(self, file: File, expected: object = None) -> None:
        self.location = file.location
        self._reading = file.reading
        filled = {at: line for at, line in enumerate(file.lines, 1) if _FIELD.search(line)}
        lines = {at: line for at, line in filled.items() if line.strip()[0] not in "#%"}
        first = min(lines, default=0)
        self._comments = [line.lower() for at, line in filled.items() if at < first]
        self._rows = [_FIELD.findall(line) for line in lines.values()][:_SNIFFED_ROWS]
        # The first row is a header if no field starts with a digit.
        has_header = bool(lines) and not any(field[0].isdecimal() for field in self._rows[0])
        self._header = self._rows.pop(0) if has_header else None
        self._skip_lines = first if has_header else 0
        self._has_only_spaces = not any("," in line or ";" in line for line in lines.values())

    @property
    def is_possible(self) -> bool:
        """Whether the first row starts with two node ids. With commas, it must end there."""
        fields = self._rows[0] if self._rows else []
        return _are_ids(fields[:2]) and (len(fields) == 2 or self._has_only_spaces)

    def is_certain(self) -> bool:
        """Whether it is an edge list, and not a table of integers. Raises if it could be either.

        An edge list has a header such as `from,to`, or comments about a graph, or nothing but
        pairs.
        """
        if not self.is_possible:
            return False
        if self._header:
            return self._header[0].lower().startswith(_SOURCE_NAMES)
        if any(map(_GRAPH_WORDS.search, self._comments)):
            return True
        are_pairs = all(map(_are_ids, self._rows))
        if not self._comments or not all(_are_ids(fields[:2]) for fields in self._rows):
            return are_pairs
        names_columns = len(_FIELD.findall(self._comments[-1].lstrip("#% "))) == len(self._rows[0])
        if self._comments[0].startswith("%") and not names_columns:
            return True  # KONECT and Network Repository start comments with %.
        if names_columns == are_pairs:
            raise UserError(
                f"{self.location} could be an edge list or a table. Pass edges or csv as "
                f"{option('format')}."
            )
        return are_pairs

    def edges(self) -> Iterator[Array]:
        """The edges as pairs of node ids, in chunks of shape (n_edges, 2)."""
        # A file that starts with a pair has only pairs: a further field is two lines run together.
        extras = bool(self._rows) and len(self._rows[0]) > 2
        chunks = read_chunks(
            self.location, self._reading, skip_lines=self._skip_lines, size=_CHUNK_BYTES
        )
        return (pairs.values for pairs in read_pairs(chunks, self.location, extras=extras))


def _are_ids(fields: list[str]) -> bool:
    return len(fields) == 2 and all(map(_ID.fullmatch, fields))


def graph_from_edges(chunks: Iterable[Array]) -> tuple[GraphArrays, Array]:
    """The graph of these edges in memory, and its nodes' ids: those that appear, sorted."""
    ends = np.concatenate([np.empty((0, 2), np.int64), *chunks])
    ids = distinct(ends)
    graph = GraphArrays.from_edges(
        prefix_sums([len(ids)]), _node_numbers(ends, ids), node_labels=None, edge_labels=None
    )
    return graph, ids


def _node_numbers(ends: Array, ids: Array) -> Array:
    """The position of each of `ends` among the sorted `ids`."""
    if not ids.size or ids[-1] >= _MOST_LOOKUP_GROWTH * len(ids):
        return np.searchsorted(ids, ends)
    lookup = np.zeros(ids[-1] + 1, np.int32)
    lookup[ids] = np.arange(len(ids), dtype=np.int32)
    return lookup[ends].astype(np.int64)


def write_graph(chunks: Iterable[Array], writer: GraphWriter, scratch: Scratch) -> None:
    """Write the graph that `graph_from_edges` gives, with only its nodes in memory.

    The edges go through `scratch`, in an external sample sort of their `edge_keys`.
    """
    # Pass 1 spills each chunk, and finds the nodes and a sample of the edges.
    ids = np.empty(0, np.int64)
    samples = [np.empty((0, 2), np.int64)]
    n_chunks = 0
    for ends in chunks:
        scratch.write(f"ends-{n_chunks}", ends.ravel(), np.array([ends.size]))
        ids = distinct(np.concatenate([ids, distinct(ends)]))
        samples.append(ends[::_SAMPLING_STEP].copy())
        n_chunks += 1
    if len(ids) > MOST_NODES:
        raise UserError(f"A graph can have {MOST_NODES:,} nodes, and this has {len(ids):,}.")

    # Pass 2 sorts each chunk's keys, and cuts them into groups. Groups are ranges of edges, not of
    # nodes, so that a hub fills several.
    step = max(_GROUP_KEYS // _SAMPLING_STEP, 1)
    splitters = np.sort(edge_keys(_node_numbers(np.concatenate(samples), ids)))[step::step]
    for chunk in range(n_chunks):
        ends = scratch.read(f"ends-{chunk}", 0, _SCRATCH_DTYPE).reshape(-1, 2)
        keys = distinct(edge_keys(_node_numbers(ends, ids)))
        group_sizes = np.diff([0, *np.searchsorted(keys, splitters), len(keys)])
        scratch.write(f"keys-{chunk}", keys, group_sizes)
        scratch.discard(f"ends-{chunk}")

    # Pass 3 merges each group. A key has its node in the upper 32 bits, and the neighbour below.
    degrees = np.zeros(len(ids), np.int64)
    for group in range(len(splitters) + 1):
        pieces = [scratch.read(f"keys-{chunk}", group, _SCRATCH_DTYPE) for chunk in range(n_chunks)]
        keys = distinct(np.concatenate([np.empty(0, np.int64), *pieces]))
        if keys.size:
            first_node = keys[0] >> 32
            counts = np.bincount((keys >> 32) - first_node)
            degrees[first_node : first_node + len(counts)] += counts
            writer.add_edges((keys & 0xFFFFFFFF).astype(np.int32))
    writer.end_graph(degrees, ids)
