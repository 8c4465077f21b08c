"""Projecting what a pass needs, and refusing one that cannot fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes

FAN_IN = 4
"""How many results one merge task takes."""

_PROCESS_BYTES = 200 * 2**20  # Python, with dask, NumPy, numba and zarr loaded.
_USABLE = 0.95  # A nanny ends its worker at this share of the limit.
_ALWAYS_FITS = 2**28


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes that a task uses besides its block, the size of its result, and what would cut them.

    `here` is for the process that drives the passes, which solves with their results.
    """

    working: int = 0
    result: int = 0
    hint: str = ""
    here: int = 0

    def __or__(self, other: "MemoryEstimate") -> "MemoryEstimate":
        """Enough for both, with the remedy of the larger."""
        larger = max(self, other, key=lambda estimate: max(estimate.task_bytes(0), estimate.here))
        return MemoryEstimate(
            max(self.working, other.working),
            max(self.result, other.result),
            larger.hint,
            max(self.here, other.here),
        )

    def task_bytes(self, block_bytes: int) -> int:
        """A block is held twice while it is decoded or converted; a merge holds all its parts."""
        return max(2 * block_bytes + self.working + self.result, (FAN_IN + 1) * self.result)

    def worker_bytes(self, block_bytes: int, n_threads: int = 1) -> int:
        """The memory limit that a worker must have."""
        return limit_for(n_threads * self.task_bytes(block_bytes))


def limit_for(n_bytes: int) -> int:
    return int((_PROCESS_BYTES + n_bytes) / _USABLE)


@dataclass(frozen=True)
class Host:
    """The process that drives the passes. With no `memory_limit`, it has the machine's."""

    name: str
    n_threads: int
    memory_limit: int | None


_host: ContextVar[Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def local_threads() -> int:
    """A worker that drives a job shares its machine with other workers."""
    host = _host.get()
    return host.n_threads if host else int(dask.config.get("num_workers", None) or CPU_COUNT)


def workers_of(client: Any) -> list[Host]:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [
        Host("a worker that may drive it", one["nthreads"], one["memory_limit"]) for one in workers
    ]


def check_tasks(estimate: MemoryEstimate, block_bytes: int, n_blocks: int, client: Any) -> None:
    """Refuse tasks that the smallest worker, or with no `client` this process, cannot hold."""
    task = estimate.task_bytes(block_bytes)
    blocks_dominate = 2 * block_bytes > task / 2
    hint = "use smaller chunks" if blocks_dominate or not estimate.hint else estimate.hint
    if client is None:
        check_here(task * min(local_threads(), n_blocks), hint)
        return
    for worker in workers_of(client):
        limit, at_once = worker.memory_limit, min(worker.n_threads, n_blocks)
        if limit and (needed := estimate.worker_bytes(block_bytes, at_once)) > limit:
            raise ValueError(
                f"This job needs about {format_bytes(needed)} on each worker "
                f"({at_once} x {format_bytes(task)} for its tasks), but one is limited to "
                f"{format_bytes(limit)}. Raise the memory limit, or {hint}."
            )


def check_here(needed: int, hint: str) -> None:
    """Refuse work that this process cannot hold."""
    if needed < _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT

    name, limit, more_memory = "this machine", MEMORY_LIMIT, "Use a larger machine"
    if (host := _host.get()) and host.memory_limit:
        name, limit, more_memory = host.name, host.memory_limit, "Raise the memory limit"
        needed = limit_for(needed)
    if needed > limit:
        raise ValueError(
            f"This job needs about {format_bytes(needed)} of memory, but {name} has "
            f"{format_bytes(limit)}. {more_memory}, or {hint}."
        )


def check_driver(estimate: MemoryEstimate, client: Any) -> None:
    """Any worker may come to drive a detached job."""
    for worker in workers_of(client):
        with hosted_by(worker):
            check_here(estimate.here, estimate.hint)
