"""The row source, and the passes that run over it. A pass is block -> merge -> finish."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dxnv.engine import arrays, execution
from dxnv.engine.cluster import active_client
from dxnv.engine.labels import LabelFormat
from dxnv.engine.memory import MemoryEstimate, check_here, check_tasks, local_threads
from dxnv.engine.parts import Part, Step
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import float_type

Result = TypeVar("Result")

SMALL_ROWS = 100_000
"""Up to this many float64 rows stay float64 throughout."""
_SHARED_ROWS = 4000


class Pass(Protocol[Result]):
    """Both steps are pure. `merge` gets the results of neighbouring blocks, in order."""

    def block(self, block: Block) -> Result: ...

    def merge(self, parts: Sequence[Result]) -> Result: ...


def tile_type(n_rows: float, dtype: DTypeLike) -> type[np.floating[Any]]:
    small = n_rows <= SMALL_ROWS  # False for an unknown number, which is NaN.
    return np.float64 if small and float_type(dtype) == np.float64 else np.float32


@dataclass(frozen=True)
class Rows:
    """Rows numbered through one or two parts: `X`, then `X_unlabeled`.

    Lazy parts run on the active dask client, else on threads. Parts in memory run on threads,
    where they already are.
    """

    parts: tuple[Part, ...]

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any = None,
        label_format: LabelFormat | None = None,
        *,
        sample_weight: Any = None,
        second_view: Any = None,
        groups: Any = None,
        valid: Any = None,
        X_unlabeled: Any = None,
    ) -> "Rows":
        columns = {
            "y": y,
            "sample_weight": sample_weight,
            "second_view": second_view,
            "groups": groups,
            "valid": valid,
        }
        parts = [Part.of("X", X, columns, label_format)]
        if X_unlabeled is not None:
            parts.append(Part.of("X_unlabeled", X_unlabeled, {}))
        if len({arrays.is_sparse(part.X) for part in parts}) > 1:
            raise ValueError("X and X_unlabeled must be both dense or both sparse.")
        if not parts[0].X.shape[0]:
            raise ValueError("X has no rows.")
        return cls(tuple(part for part in parts if part.X.shape[0]))

    def __len__(self) -> int:
        return sum(sum(part.sizes) for part in self.parts)

    @property
    def row_bytes(self) -> int:
        return max(arrays.row_bytes(part.X) for part in self.parts)

    @property
    def is_sparse(self) -> bool:
        return arrays.is_sparse(self.parts[0].X)

    @property
    def block_rows(self) -> int:
        return max(max(part.sizes) for part in self.parts)

    @property
    def tile_type(self) -> type[np.floating[Any]]:
        return tile_type(len(self), np.result_type(*(part.X.dtype for part in self.parts)))

    def without_labels(self) -> "Rows":
        """The same rows, for a pass that need not read `y`."""
        return Rows(tuple(part.without_labels() for part in self.parts))

    def with_labels(self) -> "Rows":
        """`X` alone, for a pass that has no use for `X_unlabeled`."""
        return Rows(self.parts[:1])

    def evenly(self, output_row_bytes: int) -> "Rows":
        """The same rows in blocks of one size, `block_rows`, as the chunks of an output need."""
        size = min(self.block_rows, max(arrays.BLOCK_BYTES // output_row_bytes, 1))
        return Rows(tuple(part.in_blocks_of(size) for part in self.parts))

    def one_block_a_core(self) -> "Rows":
        """The same rows, for a pass whose blocks are costly and whose results are large."""
        cores = local_threads()
        return Rows(
            tuple(
                part
                if part.lazy or len(part.sizes) > 2 * cores or sum(part.sizes) < _SHARED_ROWS
                else part.in_blocks_of(-(-sum(part.sizes) // cores))
                for part in self.parts
            )
        )

    def check(self, estimate: MemoryEstimate) -> None:
        """Refuse a pass that cannot fit in memory."""
        for part in self.parts:
            block_bytes = max(part.sizes) * arrays.row_bytes(part.X)
            check_tasks(
                estimate, block_bytes, len(part.sizes), active_client() if part.lazy else None
            )
        check_here(estimate.here, estimate.hint)

    def _placed(self) -> Iterator[tuple[Part, int]]:
        offset = 0
        for part in self.parts:
            yield part, offset
            offset += sum(part.sizes)

    def reduce(self, steps: Pass[Result], title: str) -> Result:
        """One pass over all rows."""
        results = []
        for part, offset in self._placed():
            if not part.lazy and len(part.sizes) == 1:
                results.append(part.calls(steps.block, offset)[0]())
            else:
                tasks = part.tasks(steps.block, offset)
                named = f"{title}, unlabelled" if offset else title
                results.append(
                    execution.tree_reduce(tasks, steps.merge, named, local=not part.lazy)
                )
        return steps.merge(results) if len(results) > 1 else results[0]

    def each(self, step: Step, title: str, skipped: Container[int] = ()) -> list[Any]:
        """One pass, with a small result for each block. Those `skipped` are not even read."""
        (part,) = self.parts
        tasks = part.tasks(partial(execution.listed, step), 0)
        tasks = [task for number, task in enumerate(tasks) if number not in skipped]
        if not tasks:
            return []
        return list(execution.tree_reduce(tasks, execution.chained, title, local=not part.lazy))

    def stream(self, step: Step, title: str) -> Iterator[Any]:
        """One pass that hands each block's result to the caller, in order."""
        for part, offset in self._placed():
            yield from execution.stream(part.tasks(step, offset), title, local=not part.lazy)
