"""Projecting a job's memory before it runs, refusing one that cannot fit, and trimming the heap.

The *driver* is the process that starts the passes and solves with their results: the user's own,
or for a detached job a worker. Each method has a pure function from a `DataShape` to a
`MemoryEstimate`, which `benchmarks/memory_projection.py` checks against measured peaks.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Self

import dask
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dxnv._messages import UserError
from dxnv.numerics.targets import ClassCounts

if TYPE_CHECKING:
    from distributed import Client

PAUSE_SHARE = 0.8
"""At this share of its memory limit, dask pauses a worker, which then starts no more tasks."""

_WORKER_BYTES = 290 * 10**6
"""A worker's baseline memory: Python with dask, NumPy, zarr and numba's compiled loops."""
_DRIVER_BYTES = 510 * 10**6
"""A driver's baseline, which adds scikit-learn, pyarrow and first-use compilation."""
_ALWAYS_FITS_BYTES = 2**29
"""Smaller jobs are not checked, which saves small fits the import of `distributed`."""

_M_ARENA_MAX = -8
"""The number of that option in glibc's malloc.h."""
_LARGE_RESULT_BYTES = 2**24
"""Results above this size are merged in pairs, and smaller ones in fours, which is fewer tasks."""
_WAITING_RESULTS = 2
"""Finished results assumed to be waiting for a merge. dask spills any more to disk."""
_BYTES_BESIDE_A_ROW = 24
"""The position, label and weight of a row, which together can outweigh a narrow row."""

_CROWDED_SHARE = 0.65
"""Below this share of the memory limit, free pages are kept, which saves page faults."""
_GROWTH_BYTES = 2**23
"""Above that share, the heap is trimmed each time that the process has grown by this much."""
_POLL_SECONDS = 0.02
"""The interval at which the size of the process is checked."""


def fan_in(result_bytes: int) -> int:
    """How many results of this size one task merges."""
    return 2 if result_bytes > _LARGE_RESULT_BYTES else 4


@dataclass(frozen=True)
class DataShape:
    """All that a method's memory depends on, besides its parameters.

    `row_bytes` is the mean size of a row as it is read. `n_classes` is 0 for a regressor.
    """

    n_rows: int
    n_columns: int
    row_bytes: int
    n_labelled: int = 0
    n_classes: int = 0
    n_targets: int = 1
    is_sparse: bool = False

    @property
    def n_outputs(self) -> int:
        """The columns of the coded targets. Two classes share one."""
        return self.n_classes if self.n_classes > 2 else self.n_targets

    @property
    def point_bytes(self) -> int:
        """The size of a row once it is scaled, as a landmark is."""
        return self.row_bytes if self.is_sparse else 8 * self.n_columns

    @property
    def example_bytes(self) -> int:
        """The size of a sampled row with its label."""
        return self.row_bytes + _BYTES_BESIDE_A_ROW + 8 * (self.n_targets - 1)

    def with_labels(self, n_labelled: int, classes: ClassCounts | None) -> Self:
        """The shape once the labels have been counted."""
        return replace(self, n_labelled=n_labelled, n_classes=len(classes.names) if classes else 0)

    def block_bytes(self, block_rows: int) -> int:
        """The size of a block of `block_rows` rows, with their labels."""
        return min(block_rows, self.n_rows) * self.example_bytes


@dataclass(frozen=True)
class BlockSizes:
    """The blocks that a pass reads: the largest one's `size` in bytes, and their `count`."""

    size: int
    count: int


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that a job needs besides the program itself, in bytes.

    Attributes
    ----------
    working, result
        What a task uses besides its block, and the size of what it returns.
    blockless
        The peak of a task that reads no block.
    here, per_thread
        The driver's peak while it works alone, and what each further thread adds to that.
    held
        What the driver keeps while tasks run, which they may do in its own process.
    model
        The size of the fitted model, where that grows with the rows.
    hint
        How the user can need less, as in "lower n".
    """

    working: int = 0
    result: int = 0
    hint: str = ""
    here: int = 0
    per_thread: int = 0
    held: int = 0
    blockless: int = 0
    model: int = 0

    def __or__(self, other: "MemoryEstimate") -> "MemoryEstimate":
        """An estimate that covers either step, with the hint of the larger."""
        larger = max(self, other, key=lambda estimate: max(estimate.task_bytes(0), estimate.here))
        names = [field.name for field in fields(self) if field.name != "hint"]
        peaks = {name: max(getattr(self, name), getattr(other, name)) for name in names}
        return replace(larger, **peaks)

    def task_bytes(self, block_bytes: int, n_blocks: int = 1) -> int:
        """The peak of one task, whether it computes a block's result or merges results."""
        # A block is held three times while it is decoded, and twice if it is then converted.
        computing = max(3 * block_bytes, 2 * block_bytes + self.working + self.result)
        merging = (min(fan_in(self.result), n_blocks) + 1) * self.result
        return max(computing, merging, self.blockless)

    def pass_bytes(self, blocks: BlockSizes, n_threads: int) -> int:
        """The peak of a process that runs a pass's tasks on `n_threads` threads."""
        n_running = min(n_threads, blocks.count)
        n_waiting = min(_WAITING_RESULTS, blocks.count - n_running)
        return n_running * self.task_bytes(blocks.size, blocks.count) + n_waiting * self.result

    def driver_bytes(self, blocks: BlockSizes | None, n_threads: int) -> int:
        """The peak of the driver. With `blocks`, it runs their tasks too."""
        alone = self.here + (n_threads - 1) * self.per_thread
        return max(alone, self.held + self.pass_bytes(blocks, n_threads)) if blocks else alone


def worker_limit(n_bytes: int) -> int:
    """The memory limit at which a worker can hold `n_bytes` of data, and is not paused."""
    return int((_WORKER_BYTES + n_bytes) / PAUSE_SHARE)


def driver_limit(n_bytes: int) -> int:
    """The memory limit at which a worker can drive a job that holds `n_bytes` of data."""
    return int((_DRIVER_BYTES + n_bytes) / PAUSE_SHARE)


@dataclass(frozen=True)
class Host:
    """A worker's resources, and its name in errors. Without a limit, it has the machine's."""

    name: str
    n_threads: int
    memory_limit: int | None


_host: ContextVar[Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    """Treat `host` as the driver: its threads and memory limit replace the machine's."""
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def is_hosted() -> bool:
    """Whether this is a worker that drives a job."""
    return _host.get() is not None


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


def _hint(estimate: MemoryEstimate, blocks: BlockSizes) -> str:
    """The advice for reducing the tasks' memory: smaller chunks, or the method's own hint."""
    blocks_dominate = 2 * blocks.size > estimate.task_bytes(blocks.size, blocks.count) / 2
    return "use smaller chunks" if blocks_dominate or not estimate.hint else estimate.hint


def check_job(estimate: MemoryEstimate, blocks: BlockSizes, client: "Client | None") -> None:
    """Refuse a job that is too large for this process, its driver, or for a worker of `client`."""
    if client:
        _check_workers(estimate, blocks, client)
    runs_tasks = client is None or is_hosted()
    _check_driving(estimate, blocks if runs_tasks else None)


def check_detached_job(estimate: MemoryEstimate, blocks: BlockSizes, client: "Client") -> None:
    """Refuse a job unless every worker can both run its tasks and drive it, as any may have to."""
    _check_workers(estimate, blocks, client)
    for worker in _workers_of(client):
        with hosted_by(worker):
            _check_driving(estimate, blocks)


def _check_workers(estimate: MemoryEstimate, blocks: BlockSizes, client: "Client") -> None:
    for worker in _workers_of(client):
        limit = worker.memory_limit
        needed = worker_limit(estimate.pass_bytes(blocks, worker.n_threads))
        if limit and needed > limit:
            at_once = min(worker.n_threads, blocks.count)
            task_bytes = estimate.task_bytes(blocks.size, blocks.count)
            raise UserError(
                f"This job needs about {format_bytes(needed)} on each worker "
                f"({at_once} x {format_bytes(task_bytes)} for its tasks), but one is limited to "
                f"{format_bytes(limit)}. Raise the memory limit, or {_hint(estimate, blocks)}."
            )


def _check_driving(estimate: MemoryEstimate, blocks: BlockSizes | None) -> None:
    n_threads = local_threads()
    needed = estimate.driver_bytes(blocks, n_threads)
    hint = estimate.hint
    if blocks and needed > estimate.driver_bytes(None, n_threads):
        hint = _hint(estimate, blocks)
    check_this_process(needed, hint)


def check_this_process(needed: int, hint: str) -> None:
    """Refuse work that needs more bytes than this process, the driver, can hold."""
    host = _host.get()
    if host and host.memory_limit:
        name, limit = host.name, host.memory_limit
        needed = driver_limit(needed)
        remedies = ["Raise the memory limit", hint]
        if host.n_threads > 1:
            remedies.insert(1, "give each worker one thread")
    elif needed < _ALWAYS_FITS_BYTES:
        return
    else:
        from distributed.system import MEMORY_LIMIT

        name, limit = "this machine", MEMORY_LIMIT
        needed += _DRIVER_BYTES
        remedies = ["Use a larger machine", hint]
    if needed > limit:
        raise UserError(
            f"This job needs about {format_bytes(needed)} of memory, but {name} has "
            f"{format_bytes(limit)}. {', or '.join(filter(None, remedies))}."
        )


def trim_heap() -> None:
    """Release the heap's free pages, which glibc keeps and dask counts towards a worker's limit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Keep glibc from giving new threads heaps of their own, which fill up over many jobs."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory(result_bytes: int = 0) -> None:
    """Trim the heap on a worker that drives a job, and anywhere after a pass with large results."""
    if is_hosted() or result_bytes > _LARGE_RESULT_BYTES:
        trim_heap()


@contextmanager
def trimming_heap_near(memory_limit: int | None) -> Iterator[None]:
    """Release the free pages, from a thread, whenever this process nears `memory_limit`."""
    ended = threading.Event()

    def watch() -> None:
        process, lowest = psutil.Process(), 0
        while memory_limit and not ended.wait(_POLL_SECONDS):
            resident = process.memory_info().rss
            lowest = min(lowest, resident)
            if resident > max(_CROWDED_SHARE * memory_limit, lowest + _GROWTH_BYTES):
                trim_heap()
                lowest = process.memory_info().rss

    watcher = threading.Thread(target=watch, name="dxnv-heap", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
