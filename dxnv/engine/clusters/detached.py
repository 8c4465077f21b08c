"""Jobs that a worker drives, so that they outlive the client that submitted them.

dask starts such a job again from the top if its worker dies, cannot stop it, and tells nobody how
it ended. A job must therefore be safe to repeat, and keep its state in storage.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dxnv.engine.clusters.cluster import worker_seconds
from dxnv.engine.clusters.pauses import PauseWatch
from dxnv.engine.memory import Host, hosted_by, trimming_heap_near

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler, Worker

_DRIVER_PRIORITY = 100
"""A driver starts before the tasks of jobs that are already running, and then frees its thread."""
_RETRIES = 3
"""How often a job that raises is restarted, to get past transient storage errors."""
_DEATHS_BETWEEN_STARTS = 10
"""How many workers may die on a job, from one start of it to the next, before dask drops it."""
_TEND_SECONDS = 2
"""The interval at which the scheduler checks on a job."""

_logger = logging.getLogger(__name__)


def detach(
    client: "Client",
    job: Callable[..., None],
    *arguments: str,
    name: str,
    tend: Callable[..., None] | None = None,
) -> "Future":
    """Start `job(*arguments)` on a worker. Dropping the future does not stop it.

    The job is restarted however many workers die, so it must decide itself when to give up. While
    it waits for a worker, the scheduler keeps calling `tend(*arguments, obstacle)`, where
    `obstacle` is None or the `OSError` that says why no worker will start it. Both functions must
    be importable.
    """
    from distributed import fire_and_forget

    future = client.submit(
        _drive,
        name,
        _import_name(job),
        *arguments,
        key=name,
        priority=_DRIVER_PRIORITY,
        retries=_RETRIES,
    )
    fire_and_forget(future)
    if tend:
        client.run_on_scheduler(_supervise, name, _import_name(tend), arguments, wait=False)
    return future


def _import_name(function: Callable[..., None]) -> str:
    """The "module:name" by which a function is sent, so that no event loop waits for imports."""
    return f"{function.__module__}:{function.__qualname__}"


def _call(import_name: str, *arguments: object) -> None:
    resolve_name(import_name)(*arguments)


async def _supervise(
    key: str, tend: str, arguments: Sequence[str], dask_scheduler: "Scheduler"
) -> None:
    """On the scheduler: keep calling `tend` while the job `key` is waiting for a driver.

    The calls pause once the cluster has had no workers for `worker_seconds`.
    """
    watch = PauseWatch()
    had_workers_at = time.monotonic()
    while True:
        await asyncio.sleep(_TEND_SECONDS)
        task = dask_scheduler.tasks.get(key)
        if task is None or task.state in ("memory", "erred"):
            return
        if dask_scheduler.workers:
            had_workers_at = time.monotonic()
        is_driven = task.processing_on and task in task.processing_on.long_running
        if is_driven or time.monotonic() - had_workers_at > worker_seconds():
            watch = PauseWatch()
            continue
        obstacle = None
        try:
            watch.look_on(dask_scheduler)
        except OSError as error:
            obstacle = error
        try:
            await asyncio.to_thread(_call, tend, *arguments, obstacle)
        except (ImportError, OSError) as error:
            # A scheduler need not have access to the job's storage.
            _logger.debug("Cannot tend the job %s: %s", key, error)


def _forgive_deaths(key: str, dask_scheduler: "Scheduler") -> None:
    """On the scheduler: reset the count of deaths at which dask would drop the task `key`.

    dask's own setting, `allowed-failures`, holds for every task on the cluster.
    """
    if task := dask_scheduler.tasks.get(key):
        task.suspicious = min(dask_scheduler.allowed_failures - _DEATHS_BETWEEN_STARTS, 0)


def is_leaving() -> bool:
    """Whether this is a worker that is shutting down, whose job will go to another."""
    from distributed import get_worker

    return get_worker().status.name.startswith(("closing", "closed", "stop"))


def _stop_deadlocking_profiler(worker: "Worker") -> None:
    """Stop dask's profiler on Python 3.11.

    There it can freeze a process in which threads start and end, as a driver's do. See
    https://github.com/python/cpython/issues/106883.
    """
    if sys.version_info < (3, 12):
        profiler = worker.periodic_callbacks.get("profile")
        if profiler:
            worker.loop.add_callback(profiler.stop)


def _drive(key: str, import_name: str, *arguments: str) -> None:
    """The task that runs a job, with this worker as its driver and a client of its own."""
    from distributed import Reschedule, get_worker, worker_client

    worker = get_worker()
    _stop_deadlocking_profiler(worker)
    host = Host(
        name="the worker that drives it",
        n_threads=worker.state.nthreads,
        memory_limit=worker.memory_manager.memory_limit,
    )
    try:
        # This client is already the default. `as_current` would put back dask's process-wide
        # choice of scheduler at the end, when a submitter in this process may have closed it.
        with (
            worker_client() as client,
            hosted_by(host),
            trimming_heap_near(host.memory_limit),
        ):
            job = resolve_name(import_name)
            client.run_on_scheduler(_forgive_deaths, key)
            job(*arguments)
    except BaseException:
        if is_leaving():
            raise Reschedule from None
        raise
