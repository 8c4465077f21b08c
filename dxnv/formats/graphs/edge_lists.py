"""One graph from a list of edges, as SNAP publishes them, of any length."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from dxnv.formats.graphs.integer_pairs import read_pairs
from dxnv.formats.text import open_text
from dxnv.numerics.graph_arrays import MOST_NODES, GraphArrays, distinct, edge_keys, running
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch

_SNIFFED_LINES = 200
_GROUP_KEYS = 2**23
_SAMPLING_STEP = 1000
_KEY = np.dtype(np.int64)
_ID = re.compile(r"\d+(\.0)?")
_SOURCES = ("from", "node", "source", "src", "id1", "id_1", "numeric_id_1")
_FIELDS = re.compile(r'[^\s,;"]+')


def _first_lines(location: str) -> list[tuple[int, str]]:
    with open_text(location) as file:
        lines = enumerate((file.readline(2**16) for _ in range(_SNIFFED_LINES)), start=1)
        return [
            (at, line) for at, line in lines if _FIELDS.search(line) and line.strip()[0] not in "#%"
        ]


def _header_lines(lines: list[tuple[int, str]]) -> int:
    """Column names, which have no number among them, may come first."""
    named = lines and not any(field[0].isdecimal() for field in _FIELDS.findall(lines[0][1]))
    return lines[0][0] if named else 0


def is_edge_list(location: str) -> bool:
    """Further columns are allowed only between spaces. With commas, it might be any table."""
    lines = _first_lines(location)
    body = [line for at, line in lines if at > _header_lines(lines)]
    if not body or not all(map(_ID.fullmatch, (fields := _FIELDS.findall(body[0]))[:2])):
        return False
    return len(fields) == 2 or (len(fields) > 2 and len(body[0].split()) == len(fields))


def is_plainly_edges(location: str) -> bool:
    """Two columns of whole numbers could be a table too, so only pairs or a comment will do."""
    if not is_edge_list(location):
        return False
    with open_text(location) as file:
        is_commented = file.read(1) in "#%"
    lines = _first_lines(location)
    header = _FIELDS.findall(lines[0][1].lower()) if _header_lines(lines) else None
    body = [_FIELDS.findall(line) for _, line in lines[bool(header) :]]
    pairs = all(len(fields) == 2 and all(map(_ID.fullmatch, fields)) for fields in body)
    return header[0].startswith(_SOURCES) if header else pairs or is_commented


def read_edges(location: str) -> Iterator[Array]:
    """Pairs of node ids, a chunk at a time."""
    lines = _first_lines(location)
    skip = _header_lines(lines)
    # A file of pairs stays one: a further field there is two lines run together.
    extras = any(
        len(_FIELDS.findall(line)) > 2 for at, line in lines[: 1 + bool(skip)] if at > skip
    )
    with open_text(location) as file:
        for pairs in read_pairs(file, location, extras=extras, skip=skip):
            yield pairs.values


def graph_of(chunks: Iterable[Array]) -> tuple[GraphArrays, Array]:
    """The graph in memory, and its nodes' ids: those that appear, in rising order."""
    ends = np.concatenate([np.empty((0, 2), np.int64), *chunks])
    ids = distinct(ends)
    return GraphArrays.from_edges(running([len(ids)]), _numbers(ends, ids), None, None), ids


def _numbers(ends: Array, ids: Array) -> Array:
    if not ids.size or ids[-1] >= 4 * len(ids):
        return np.searchsorted(ids, ends)
    table = np.zeros(ids[-1] + 1, np.int32)
    table[ids] = np.arange(len(ids), dtype=np.int32)
    return table[ends].astype(np.int64)


def write_graph(chunks: Iterable[Array], writer: GraphWriter, scratch: Scratch) -> None:
    """The same graph, by sorting its edges through `scratch`. Only the nodes stay in memory."""
    ids, samples, n_chunks = np.empty(0, np.int64), [np.empty((0, 2), np.int64)], 0
    for n_chunks, ends in enumerate(chunks, start=1):
        scratch.write(f"ends-{n_chunks}", ends.ravel(), np.array([ends.size]))
        ids = distinct(np.concatenate([ids, distinct(ends)]))
        samples.append(ends[::_SAMPLING_STEP].copy())
    if len(ids) > MOST_NODES:
        raise ValueError(f"A graph can have {MOST_NODES:,} nodes, and this has {len(ids):,}.")

    # Groups are ranges of edges, not of nodes, so that a hub fills several.
    step = max(_GROUP_KEYS // _SAMPLING_STEP, 1)
    bounds = np.sort(edge_keys(_numbers(np.concatenate(samples), ids)))[step::step]
    names = range(1, n_chunks + 1)
    for name in names:
        ends = scratch.read(f"ends-{name}", 0, _KEY).reshape(-1, 2)
        keys = distinct(edge_keys(_numbers(ends, ids)))
        edges = [0, *np.searchsorted(keys, bounds), len(keys)]
        scratch.write(f"keys-{name}", keys, np.array([stop - top for top, stop in pairwise(edges)]))
        scratch.discard(f"ends-{name}")

    degrees = np.zeros(len(ids), np.int64)
    for group in range(len(bounds) + 1):
        pieces = [scratch.read(f"keys-{name}", group, _KEY) for name in names]
        if (keys := distinct(np.concatenate([ids[:0], *pieces]))).size:
            first = keys[0] >> 32
            counts = np.bincount((keys >> 32) - first)
            degrees[first : first + len(counts)] += counts
            writer.add_edges((keys & 0xFFFFFFFF).astype(np.int32))
    writer.end_graph(degrees, ids)
