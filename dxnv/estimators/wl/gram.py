"""A graph kernel's Gram matrix from label counts: in memory, or block by block into a store."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import in_square_blocks
from dxnv.engine.execution import collect
from dxnv.engine.memory import CPU_COUNT
from dxnv.estimators.wl.hashing import LabelCounts, factorise
from dxnv.estimators.wl.relabelling import Relabelling
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import ArrayWriter, writing

GRAPH_KERNELS = ("linear", "cosine", "tanimoto", "minmax")

_GEMM_ADVANTAGE = 60
"""A GEMM multiplies this many pairs in the time that an inverted index takes for one."""

_MOST_COMMON_LABELS = 2000
"""Bounds the columns, and so the memory, of the dense counts that go through the GEMM."""

_TILE_VALUES = 2**19
"""The entries that are filled at once, which bounds a tile's temporary arrays."""

_FEWEST_TILE_ROWS = 16
"""Keeps the GEMM from shrinking to products with a vector when the matrix is very wide."""

_EXACT_IN_FLOAT32 = 2**24
"""Whole numbers below this are exact in float32. No dot product exceeds both squared norms."""

_MOST_VALUES_FOR_ONE_THREAD = 2**19
"""A matrix of up to this many entries is filled by one thread, since tasks have an overhead."""

_BLOCK_GRAPHS = 2048
"""The side of a stored matrix's block. A larger one repeats less work, but needs more memory."""


class _Compressed(NamedTuple):
    """The arrays of a CSR or CSC matrix, for compiled code."""

    indptr: Array
    indices: Array
    data: Array


@compiled
def _add_rare_products(
    out: Array, rare: _Compressed, postings: _Compressed, first_row: int
) -> None:
    """Add to `out`, (n_rows, n_others), the rows of `rare @ postings.T` from `first_row` on.

    `rare` is CSR, (n_graphs, n_labels), and `postings` is CSC, (n_others, n_labels).
    """
    indptr, codes, counts = rare
    starts, other_graphs, other_counts = postings
    for row in range(len(out)):
        products = out[row]
        for entry in range(indptr[first_row + row], indptr[first_row + row + 1]):
            count, code = counts[entry], codes[entry]
            # Unsigned indices spare numba its check for negative ones.
            for posting in range(np.uint64(starts[code]), np.uint64(starts[code + 1])):
                products[np.uint32(other_graphs[posting])] += count * other_counts[posting]


@compiled
def _move_common(counts: _Compressed, dense_columns: Array, dense: Array) -> Array:
    """Move the common labels' counts into `dense`. Returns the squared norms, (n_graphs,).

    `counts` is CSR, (n_graphs, n_labels), and `dense` is (n_graphs, n_common). Both are written to.
    `dense_columns`, (n_labels,), has each label's column in `dense`, or -1 if it is rare.
    """
    indptr, codes, values = counts
    squared_norms = np.zeros(len(dense))
    for row in range(len(dense)):
        for entry in range(indptr[row], indptr[row + 1]):
            squared_norms[row] += values[entry] ** 2
            column = dense_columns[codes[entry]]
            if column >= 0:
                dense[row, column] = values[entry]
                values[entry] = 0
    return squared_norms


@dataclass(frozen=True)
class _SplitCounts:
    """Some graphs' label counts: dense for the common labels, and sparse for the rare ones."""

    common: Array  # (n_graphs, n_common)
    rare: Matrix  # CSR, (n_graphs, n_labels)
    squared_norms: Array  # (n_graphs,), over all labels

    @classmethod
    def of(cls, counts: LabelCounts, codes: Array, dense_columns: Array) -> Self:
        """Split `counts`, whose labels have these `codes`, as `_dense_columns` chose."""
        values = counts.counts.astype(float)
        common = np.zeros((len(counts), dense_columns.max() + 1))
        squared_norms = _move_common(
            _Compressed(counts.indptr, codes, values), dense_columns, common
        )
        rare = sparse.csr_array(
            (values, codes, counts.indptr.copy()), shape=(len(counts), len(dense_columns))
        )
        rare.eliminate_zeros()
        if squared_norms.max(initial=0) < _EXACT_IN_FLOAT32:
            common = common.astype(np.float32)
        return cls(common, rare, squared_norms)


def _dense_columns(row_codes: Array, column_codes: Array, *, n_labels: int, n_pairs: int) -> Array:
    """For each label's code, its column among the common labels, or -1 if it is rare.

    A label is common if so many of the `n_pairs` pairs of graphs share it that a GEMM is faster.
    """
    n_codes = n_labels + 1  # A spare one, so that graphs without nodes give no empty array.
    n_sharing = np.bincount(row_codes, minlength=n_codes)
    n_sharing *= np.bincount(column_codes, minlength=n_codes)
    common = np.flatnonzero(n_sharing * _GEMM_ADVANTAGE > n_pairs)
    common = common[np.argsort(-n_sharing[common])[:_MOST_COMMON_LABELS]]
    dense_columns = np.full(n_codes, -1)
    dense_columns[common] = range(len(common))
    return dense_columns


@dataclass(frozen=True)
class Gram:
    """The kernel matrix between two sets of graphs, ready to be computed a tile at a time.

    Labels that many graphs share go through a GEMM, and the rest through an inverted index.
    """

    kernel: str
    rows: _SplitCounts
    columns: _SplitCounts
    postings: Matrix  # the inverted index: `columns.rare` as CSC

    @classmethod
    def of(cls, rows: LabelCounts, columns: LabelCounts | None, kernel: str) -> Self:
        """Prepare the matrix of `rows` against `columns`, or against themselves if that is None."""
        # A square matrix has one side, which is then both the first and the last.
        sides = [rows] if columns is None else [rows, columns]
        if kernel == "minmax":
            # Min-max is the Tanimoto kernel of the unary coding.
            sides = [side.unary() for side in sides]
        all_codes, n_labels = factorise(LabelCounts.join(sides).labels)
        codes = np.split(all_codes, [len(side.labels) for side in sides[:-1]])
        dense_columns = _dense_columns(
            codes[0], codes[-1], n_labels=n_labels, n_pairs=len(sides[0]) * len(sides[-1])
        )
        split = [
            _SplitCounts.of(side, side_codes, dense_columns)
            for side, side_codes in zip(sides, codes, strict=True)
        ]
        return cls(kernel, rows=split[0], columns=split[-1], postings=split[-1].rare.tocsc())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.squared_norms), len(self.columns.squared_norms)

    def fill(self, out: Array, batch: int = 0, n_batches: int = 1) -> None:
        """Write one batch of the rows into `out`, which has the whole matrix's shape."""
        tile_rows = max(_TILE_VALUES // max(out.shape[1], 1), _FEWEST_TILE_ROWS)
        rare = _Compressed(self.rows.rare.indptr, self.rows.rare.indices, self.rows.rare.data)
        postings = _Compressed(self.postings.indptr, self.postings.indices, self.postings.data)
        for first_row in range(batch * tile_rows, len(out), n_batches * tile_rows):
            span = slice(first_row, first_row + tile_rows)
            tile = out[span]
            tile[:] = self.rows.common[span] @ self.columns.common.T
            _add_rare_products(tile, rare, postings, first_row)
            if self.kernel != "linear":
                own = self.rows.squared_norms[span, None]
                others = self.columns.squared_norms
                divisor = np.sqrt(own * others) if self.kernel == "cosine" else own + others - tile
                np.divide(tile, divisor, out=tile, where=divisor > 0)


def counts_of(graphs: Graphs, n_iter: int, *, edge_labels: bool) -> LabelCounts:
    """The label counts of all `graphs`, gathered into this process in one pass."""
    return Relabelling(graphs, n_iter, edge_labels=edge_labels).reduce(
        _unchanged,
        merge_partitions=LabelCounts.total,
        merge_blocks=LabelCounts.join,
        title="Counting labels",
    )


def _unchanged(counts: LabelCounts) -> LabelCounts:
    return counts


def gram_in_memory(gram: Gram) -> Array:
    """Compute the whole matrix, on this process's threads."""
    out = np.empty(gram.shape)
    n_batches = CPU_COUNT if out.size > _MOST_VALUES_FOR_ONE_THREAD else 1
    collect(partial(gram.fill, out, n_batches=n_batches), n_batches, "Multiplying", in_process=True)
    return out


@dataclass(frozen=True)
class _Axis:
    """The graphs along one axis of a stored matrix: those of `span` in `arrays`."""

    arrays: GraphArrays
    span: range

    @property
    def n_blocks(self) -> int:
        return math.ceil(len(self.span) / _BLOCK_GRAPHS)

    def counts(self, block: int, n_iter: int) -> LabelCounts:
        graphs = self.span[block * _BLOCK_GRAPHS : (block + 1) * _BLOCK_GRAPHS]
        return LabelCounts.of_graphs(self.arrays.span(graphs.start, graphs.stop), n_iter)


@dataclass(frozen=True)
class _BlockWriting:
    """A task for each square block of a stored matrix, which computes it and writes it.

    Each task relabels its own graphs. That costs little beside the products, and needs no exchange.
    """

    rows: _Axis
    columns: _Axis
    kernel: str
    n_iter: int
    writer: ArrayWriter

    @property
    def n_blocks(self) -> int:
        return self.rows.n_blocks * self.columns.n_blocks

    def __call__(self, number: int) -> None:
        row_block, column_block = divmod(number, self.columns.n_blocks)
        row_counts = self.rows.counts(row_block, self.n_iter)
        column_counts = self.columns.counts(column_block, self.n_iter)
        gram = Gram.of(row_counts, column_counts, self.kernel)
        out = np.empty(gram.shape)
        gram.fill(out)
        self.writer.write(row_block * _BLOCK_GRAPHS, out, column_block * _BLOCK_GRAPHS)


def gram_in_store(
    rows: Graphs,
    columns: Graphs,
    output: Destination,
    *,
    kernel: str,
    n_iter: int,
    edge_labels: bool,
) -> Any:
    """Compute the matrix into the array `kernel` of `output`, and return it as a dask array."""
    row_axis = _Axis(rows._source(edge_labels=edge_labels), rows._span)
    column_axis = _Axis(columns._source(edge_labels=edge_labels), columns._span)
    in_process = not (rows._lazy or columns._lazy)
    with writing(output) as store:
        chunks = (_BLOCK_GRAPHS, _BLOCK_GRAPHS)
        writer = store.add("kernel", (len(rows), len(columns)), float, chunks)
        blocks = _BlockWriting(row_axis, column_axis, kernel=kernel, n_iter=n_iter, writer=writer)
        collect(blocks, blocks.n_blocks, "Multiplying", in_process=in_process)
    reader = Store.open(output.location).reader("kernel")
    return in_square_blocks(reader, _BLOCK_GRAPHS)
