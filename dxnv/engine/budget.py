"""Projecting what a pass needs, and refusing one that cannot fit."""

from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import format_bytes

FAN_IN = 4
"""How many results one merge task takes."""

_PROCESS_BYTES = 200 * 2**20  # Python, with dask, NumPy, numba and zarr loaded.
_USABLE = 0.95  # A nanny ends its worker at this share of the limit.
_ALWAYS_FITS = 2**28


@dataclass(frozen=True)
class Need:
    """Bytes that a task uses besides its block, the size of its result, and what would cut them."""

    working: int = 0
    result: int = 0
    remedy: str = ""

    def task_bytes(self, block_bytes: int) -> int:
        """A block is held twice while it is decoded or converted; a merge holds all its parts."""
        return max(2 * block_bytes + self.working + self.result, (FAN_IN + 1) * self.result)


def check_tasks(need: Need, block_bytes: int, n_blocks: int, client: Any) -> None:
    """Refuse tasks that the smallest worker, or with no `client` this machine, cannot hold."""
    task = need.task_bytes(block_bytes)
    blocks_dominate = 2 * block_bytes > task / 2
    remedy = "use smaller chunks" if blocks_dominate or not need.remedy else need.remedy
    if client is None:
        check_here(task * min(CPU_COUNT, n_blocks), remedy)
        return
    for worker in client.scheduler_info(n_workers=-1)["workers"].values():
        limit, at_once = worker["memory_limit"], min(worker["nthreads"], n_blocks)
        needed = _PROCESS_BYTES + task * at_once
        if limit and needed > _USABLE * limit:
            raise ValueError(
                f"This job needs about {format_bytes(int(needed / _USABLE))} on each worker "
                f"({at_once} x {format_bytes(task)} for its tasks), but one is limited to "
                f"{format_bytes(limit)}. Raise the memory limit, or {remedy}."
            )


def check_here(needed: int, remedy: str) -> None:
    """Refuse work that this machine cannot hold."""
    if needed < _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT

    if needed > MEMORY_LIMIT:
        raise ValueError(
            f"This job needs about {format_bytes(needed)} of memory, but this machine has "
            f"{format_bytes(MEMORY_LIMIT)}. Use a larger machine, or {remedy}."
        )
