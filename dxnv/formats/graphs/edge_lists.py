"""Edge lists, as SNAP publishes them: recognising one, and reading it as a graph of any size."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.graphs.integer_pairs import LONGEST_EDGE_LINE, read_pairs
from dxnv.formats.text import open_text
from dxnv.numerics.graph_arrays import MOST_NODES, GraphArrays, distinct, edge_keys, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch

_SNIFFED_LINES = 200
"""Lines that are read to recognise an edge list, which must reach past its opening comments."""

_GROUP_KEYS = 2**23
"""About how many edge keys are sorted at once, which bounds the memory of the external sort."""

_SAMPLING_STEP = 1000
"""One edge in so many is sampled, to split the keys into groups of about equal size."""

_MOST_LOOKUP_GROWTH = 4
"""Ids are numbered by a lookup table if it is at most this many times longer than their list."""

_SCRATCH_DTYPE = np.dtype(np.int64)
_ID = re.compile(r"\d+(\.0)?")
_FIELD = re.compile(r'[^\s,;"]+')

_SOURCE_NAMES = ("from", "node", "source", "src", "id1", "id_1", "numeric_id_1")
"""How the name of an edge list's first column may start."""


@dataclass(frozen=True)
class _Head:
    """A file's first lines, without blank ones and comments.

    `header` is the line of column names, if any, and `skip_lines` counts the lines up to its end.
    """

    header: str | None
    skip_lines: int
    body: list[str]

    @classmethod
    def of(cls, location: str) -> "_Head":
        lines = {}
        with open_text(location) as file:
            for number in range(1, _SNIFFED_LINES + 1):
                line = file.readline(LONGEST_EDGE_LINE)
                if _FIELD.search(line) and line.strip()[0] not in "#%":
                    lines[number] = line
        texts = list(lines.values())
        # Column names have no number among them.
        if texts and not any(field[0].isdecimal() for field in _FIELD.findall(texts[0])):
            return cls(header=texts[0], skip_lines=min(lines), body=texts[1:])
        return cls(header=None, skip_lines=0, body=texts)


def _are_ids(fields: list[str]) -> bool:
    return all(map(_ID.fullmatch, fields))


def is_edge_list(location: str) -> bool:
    """Whether a file could be an edge list: its first row starts with two node ids.

    Further columns are allowed only between spaces. With commas, it might be any table.
    """
    body = _Head.of(location).body
    if not body:
        return False
    fields = _FIELD.findall(body[0])
    if not _are_ids(fields[:2]):
        return False
    return len(fields) == 2 or (len(fields) > 2 and len(body[0].split()) == len(fields))


def is_plainly_edges(location: str) -> bool:
    """Whether a file is an edge list rather than a table that starts with two integer columns.

    It needs a header such as `from,to`; or without a header, nothing but pairs, or a comment first.
    """
    if not is_edge_list(location):
        return False
    with open_text(location) as file:
        is_commented = file.read(1) in "#%"
    head = _Head.of(location)
    if head.header:
        return _FIELD.findall(head.header.lower())[0].startswith(_SOURCE_NAMES)
    rows = [_FIELD.findall(line) for line in head.body]
    return is_commented or all(len(fields) == 2 and _are_ids(fields) for fields in rows)


def read_edges(location: str) -> Iterator[Array]:
    """The edges as pairs of node ids, in chunks of shape (n_edges, 2)."""
    head = _Head.of(location)
    # A file that starts with a pair has only pairs: a further field is two lines run together.
    extras = bool(head.body) and len(_FIELD.findall(head.body[0])) > 2
    with open_text(location) as file:
        for pairs in read_pairs(file, location, extras=extras, skip_lines=head.skip_lines):
            yield pairs.values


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
