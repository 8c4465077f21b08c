"""Filling a graph kernel's matrix: on all cores in memory, or block by block into a store."""

from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from dxnv.engine.execution import collect
from dxnv.engine.graphs import Graphs
from dxnv.engine.relabelling import Relabelling
from dxnv.numerics.gram import Gram
from dxnv.numerics.graphs import GraphArrays
from dxnv.numerics.matrices import Array
from dxnv.numerics.wl import Counts, as_they_are, counted
from dxnv.storage.outputs import Output
from dxnv.storage.readers import ArrayReader
from dxnv.storage.stores import Store
from dxnv.storage.writers import ArrayWriter, writing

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
    rows: Graphs, columns: Graphs, output: Output, kernel: str, n_iter: int, *, edge_labels: bool
) -> da.Array:
    sides = rows._source(edge_labels=edge_labels), columns._source(edge_labels=edge_labels)
    with writing(output) as store:
        writer = store.add("kernel", (len(rows), len(columns)), float, (_BLOCK_GRAPHS,) * 2)
        blocks = _Blocks(sides, (rows._span, columns._span), kernel, n_iter, writer)
        local = not (rows._lazy or columns._lazy)
        collect(blocks, blocks.shape[0] * blocks.shape[1], "Multiplying", local=local)
    reader = ArrayReader(Store.open(output.location).array("kernel"))
    return da.from_array(reader, _BLOCK_GRAPHS, name=False, fancy=False, meta=np.empty((0, 0)))
