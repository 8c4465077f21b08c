"""A graph kernel's Gram matrix from label counts: in memory, or block by block into a store."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from dxnv.engine.arrays import in_square_blocks
from dxnv.engine.execution import collect
from dxnv.engine.graphs import Graphs
from dxnv.engine.memory import CPU_COUNT
from dxnv.estimators.wl.hashing import Counts, as_they_are, counted, numbered
from dxnv.estimators.wl.relabelling import Relabelling
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.readers import ArrayReader
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import ArrayWriter, writing

GRAPH_KERNELS = ("linear", "cosine", "tanimoto", "minmax")

# A GEMM multiplies this many pairs in the time that an inverted index takes for one.
_GEMM_ADVANTAGE = 60
_MOST_DENSE = 2000
_TILE_VALUES = 2**19
_EXACT_IN_SINGLE = 2**24


@compiled
def _add_rare(out: Array, rows: tuple[Array, ...], postings: tuple[Array, ...], top: int) -> None:
    (indptr, columns, counts), (starts, graphs, others) = rows, postings
    for row in range(len(out)):
        line = out[row]
        for entry in range(indptr[top + row], indptr[top + row + 1]):
            count, column = counts[entry], columns[entry]
            for posting in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                line[np.uint32(graphs[posting])] += count * others[posting]


@compiled
def _split(indptr: Array, columns: Array, counts: Array, places: Array, dense: Array) -> Array:
    """Move the counts of common labels into `dense`, and return each row's squared norm."""
    norms = np.zeros(len(dense))
    for row in range(len(dense)):
        for entry in range(indptr[row], indptr[row + 1]):
            norms[row] += counts[entry] ** 2
            place = places[columns[entry]]
            if place >= 0:
                dense[row, place], counts[entry] = counts[entry], 0
    return norms


@dataclass(frozen=True)
class _Side:
    common: Array
    rare: Matrix
    norms: Array

    @classmethod
    def of(cls, counts: Counts, columns: Array, places: Array) -> Self:
        values, common = counts.counts.astype(float), np.zeros((len(counts), places.max() + 1))
        norms = _split(counts.indptr, columns, values, places, common)
        rare = sparse.csr_array((values, columns, counts.indptr.copy()), (len(counts), len(places)))
        rare.eliminate_zeros()
        exact = norms.max(initial=0) < _EXACT_IN_SINGLE
        return cls(common.astype(np.float32) if exact else common, rare, norms)


@dataclass(frozen=True)
class Gram:
    """Labels that many graphs share go through a GEMM, and the rest through an inverted index."""

    kernel: str
    rows: _Side
    columns: _Side
    postings: Matrix

    @classmethod
    def of(cls, rows: Counts, columns: Counts | None, kernel: str) -> Self:
        sides = [rows] if columns is None else [rows, columns]
        sides = [side.unary() for side in sides] if kernel == "minmax" else sides
        numbers, count = numbered(Counts.join(sides).labels)
        parts = np.split(numbers, [len(side.labels) for side in sides[:-1]])
        pairs = np.bincount(parts[0], minlength=count + 1) * np.bincount(parts[-1], None, count + 1)
        common = np.flatnonzero(pairs * _GEMM_ADVANTAGE > len(sides[0]) * len(sides[-1]))
        common = common[np.argsort(-pairs[common])[:_MOST_DENSE]]
        places = np.full(count + 1, -1)
        places[common] = range(len(common))
        split = [_Side.of(side, part, places) for side, part in zip(sides, parts, strict=True)]
        return cls(kernel, split[0], split[-1], split[-1].rare.tocsc())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.norms), len(self.columns.norms)

    def fill(self, out: Array, batch: int = 0, n_batches: int = 1) -> None:
        """Write one batch of the rows into `out`, which has the whole matrix's shape."""
        step = max(_TILE_VALUES // max(out.shape[1], 1), 16)
        rare, postings = (
            (part.indptr, part.indices, part.data) for part in (self.rows.rare, self.postings)
        )
        for top in range(batch * step, len(out), n_batches * step):
            span = slice(top, top + step)
            tile = out[span]
            tile[:] = self.rows.common[span] @ self.columns.common.T
            _add_rare(tile, rare, postings, top)
            if self.kernel != "linear":
                own, others = self.rows.norms[span, None], self.columns.norms
                size = np.sqrt(own * others) if self.kernel == "cosine" else own + others - tile
                np.divide(tile, size, out=tile, where=size > 0)


_BLOCK_GRAPHS = 2048
_SHARED_VALUES = 2**19


def counts_of(graphs: Graphs, n_iter: int, *, edge_labels: bool) -> Counts:
    relabelling = Relabelling(graphs, n_iter, edge_labels=edge_labels)
    return relabelling.reduce(as_they_are, Counts.total, Counts.join, "Counting labels")


def gram_in_memory(gram: Gram) -> Array:
    out = np.empty(gram.shape)
    n_batches = CPU_COUNT if out.size > _SHARED_VALUES else 1
    collect(partial(gram.fill, out, n_batches=n_batches), n_batches, "Multiplying", local=True)
    return out


@dataclass(frozen=True)
class _Blocks:
    """Relabelling a block again costs little beside its products, and so nothing is exchanged."""

    sides: tuple[GraphArrays, GraphArrays]
    spans: tuple[range, range]
    kernel: str
    n_iter: int
    writer: ArrayWriter

    @property
    def shape(self) -> list[int]:
        return [-(-len(span) // _BLOCK_GRAPHS) for span in self.spans]

    def __call__(self, number: int) -> None:
        corner = [_BLOCK_GRAPHS * at for at in divmod(number, self.shape[1])]
        counts = []
        for arrays, span, first in zip(self.sides, self.spans, corner, strict=True):
            span = span[first : first + _BLOCK_GRAPHS]
            counts.append(counted(arrays.span(span.start, span.stop), self.n_iter))
        gram = Gram.of(counts[0], counts[1], self.kernel)
        gram.fill(out := np.empty(gram.shape))
        self.writer.write(corner[0], out, corner[1])


def gram_in_store(
    rows: Graphs,
    columns: Graphs,
    output: Destination,
    kernel: str,
    n_iter: int,
    *,
    edge_labels: bool,
) -> Any:
    sides = rows._source(edge_labels=edge_labels), columns._source(edge_labels=edge_labels)
    with writing(output) as store:
        writer = store.add("kernel", (len(rows), len(columns)), float, (_BLOCK_GRAPHS,) * 2)
        blocks = _Blocks(sides, (rows._span, columns._span), kernel, n_iter, writer)
        local = not (rows._lazy or columns._lazy)
        collect(blocks, blocks.shape[0] * blocks.shape[1], "Multiplying", local=local)
    reader = ArrayReader(Store.open(output.location).array("kernel"))
    return in_square_blocks(reader, _BLOCK_GRAPHS)
