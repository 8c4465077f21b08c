"""Estimating a pass's memory before it runs, and refusing one that cannot fit.

The *driver* is the process that starts the passes and solves with their results: the user's own,
or for a detached job a worker.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dxnv._messages import UserError

if TYPE_CHECKING:
    from distributed import Client

FAN_IN = 4
"""How many results one merge task takes. More would mean fewer tasks, but more memory in each."""

_PROCESS_BYTES = 200 * 2**20
"""Python, with dask, NumPy, numba and zarr loaded."""
_USABLE_SHARE = 0.95
"""A nanny ends its worker at this share of the memory limit."""
_ALWAYS_FITS_BYTES = 2**28
"""Less than this is not checked, which spares small fits the import of `distributed`."""


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that a pass needs, in bytes.

    `working` is what a task uses besides its block, and `result` the size of what it returns.
    `here` is what the driver uses. `hint` tells the user how to need less, as in "lower n".
    """

    working: int = 0
    result: int = 0
    hint: str = ""
    here: int = 0

    def __or__(self, other: "MemoryEstimate") -> "MemoryEstimate":
        """An estimate that covers either pass, with the hint of the larger."""
        larger = max(self, other, key=lambda estimate: max(estimate.task_bytes(0), estimate.here))
        return MemoryEstimate(
            working=max(self.working, other.working),
            result=max(self.result, other.result),
            hint=larger.hint,
            here=max(self.here, other.here),
        )

    def task_bytes(self, block_bytes: int) -> int:
        """The peak of one task, whether it computes a block's result or merges results."""
        # A block is held twice while it is decoded or converted.
        computing = 2 * block_bytes + self.working + self.result
        merging = (FAN_IN + 1) * self.result
        return max(computing, merging)

    def worker_bytes(self, block_bytes: int, n_threads: int = 1) -> int:
        """The memory limit that a worker must have."""
        return limit_for(n_threads * self.task_bytes(block_bytes))


def limit_for(n_bytes: int) -> int:
    """The memory limit at which a worker can hold `n_bytes` of data."""
    return int((_PROCESS_BYTES + n_bytes) / _USABLE_SHARE)


@dataclass(frozen=True)
class Host:
    """A worker's resources, and its name in errors. Without a limit, it has the machine's."""

    name: str
    n_threads: int
    memory_limit: int | None


_host: ContextVar[Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    """Take `host` as the driver, so that its threads and memory count instead of the machine's."""
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def local_threads() -> int:
    """How many threads this process may use. A worker shares its machine with other workers."""
    if host := _host.get():
        return host.n_threads
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _workers_of(client: "Client") -> list[Host]:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [
        Host("a worker that may drive it", worker["nthreads"], worker["memory_limit"])
        for worker in workers
    ]


def check_tasks(
    estimate: MemoryEstimate, block_bytes: int, n_blocks: int, client: "Client | None"
) -> None:
    """Refuse tasks that the smallest worker, or with no `client` this process, cannot hold."""
    task_bytes = estimate.task_bytes(block_bytes)
    blocks_dominate = 2 * block_bytes > task_bytes / 2
    hint = "use smaller chunks" if blocks_dominate or not estimate.hint else estimate.hint
    if client is None:
        check_this_process(task_bytes * min(local_threads(), n_blocks), hint)
        return
    for worker in _workers_of(client):
        limit = worker.memory_limit
        at_once = min(worker.n_threads, n_blocks)
        needed = estimate.worker_bytes(block_bytes, at_once)
        if limit and needed > limit:
            raise UserError(
                f"This job needs about {format_bytes(needed)} on each worker "
                f"({at_once} x {format_bytes(task_bytes)} for its tasks), but one is limited to "
                f"{format_bytes(limit)}. Raise the memory limit, or {hint}."
            )


def check_this_process(needed: int, hint: str) -> None:
    """Refuse work that needs more bytes than this process, the driver, can hold."""
    if needed < _ALWAYS_FITS_BYTES:
        return
    from distributed.system import MEMORY_LIMIT

    host = _host.get()
    if host and host.memory_limit:
        name = host.name
        limit = host.memory_limit
        more_memory = "Raise the memory limit"
        needed = limit_for(needed)
    else:
        name = "this machine"
        limit = MEMORY_LIMIT
        more_memory = "Use a larger machine"
    if needed > limit:
        raise UserError(
            f"This job needs about {format_bytes(needed)} of memory, but {name} has "
            f"{format_bytes(limit)}. {more_memory}, or {hint}."
        )


def check_driver(estimate: MemoryEstimate, client: "Client") -> None:
    """Refuse a detached job that some worker is too small to drive, as any may come to."""
    for worker in _workers_of(client):
        with hosted_by(worker):
            check_this_process(estimate.here, estimate.hint)
