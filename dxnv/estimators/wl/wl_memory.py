"""The memory that Weisfeiler-Lehman's tasks take, and the size of the features that they give."""

import math
from dataclasses import dataclass

from dxnv.engine.memory import BlockSizes, DataShape, MemoryEstimate
from dxnv.numerics.matrices import SPARSE_ENTRY_BYTES

_BYTES_PER_LABEL = 44
"""Bytes per node and round, while its label is computed, counted and made a feature."""
_BYTES_PER_NODE = 48
"""Bytes per node as it is read, with its share of the hash table that counts labels."""
_BYTES_PER_EDGE_END = 24
"""Bytes per edge end as it is read, with its label and in a partition its neighbour's label."""
_DISTINCT_SHARE = 0.6
"""About this share of a molecule's labels are distinct, and so become an entry of its row."""
_MOST_TASK_BYTES = 150 * 10**6
"""Automatic blocks and partitions shrink to stay under this, which suits a worker of 1 GB."""


@dataclass(frozen=True)
class GraphShape:
    """The size of a collection of graphs, and the rounds of labels that each node gets."""

    n_graphs: int
    n_nodes: int
    n_edge_ends: int
    n_rounds: int

    @property
    def size(self) -> int:
        """The nodes and edge ends, in which blocks and partitions are measured."""
        return max(self.n_nodes + self.n_edge_ends, 1)

    @property
    def task_bytes_per_size(self) -> float:
        by_node = _BYTES_PER_NODE + _BYTES_PER_LABEL * self.n_rounds
        return max(self.n_nodes * by_node + self.n_edge_ends * _BYTES_PER_EDGE_END, 1) / self.size

    @property
    def affordable_size(self) -> int:
        """The largest automatic block or partition. Few edges or many rounds make it smaller."""
        return max(int(_MOST_TASK_BYTES / self.task_bytes_per_size), 1)

    @property
    def feature_bytes(self) -> int:
        """The usual size of all the graphs' features."""
        return int(_DISTINCT_SHARE * SPARSE_ENTRY_BYTES * self.n_rounds * self.n_nodes)

    def feature_blocks(self, task_size: int) -> BlockSizes:
        """The blocks of features that tasks of this size give."""
        count = math.ceil(self.size / task_size)
        return BlockSizes(self.feature_bytes // count, count)

    def feature_shape(self, n_features: int) -> DataShape:
        """The shape of the features, as a learner sees it."""
        row_bytes = 8 + self.feature_bytes // max(self.n_graphs, 1)
        return DataShape(self.n_graphs, n_features, row_bytes=row_bytes, is_sparse=True)


def wl_memory(shape: GraphShape, task_size: int) -> MemoryEstimate:
    """The memory of relabelling these graphs, in tasks of `task_size` nodes and edge ends."""
    working = int(min(task_size, shape.size) * shape.task_bytes_per_size)
    return MemoryEstimate(working=working, hint="lower partition_size or n_iter")
