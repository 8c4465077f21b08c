"""Jobs that a worker drives, so that they outlive the client that submitted them.

dask starts such a job again from the top if its worker dies, cannot stop it, and tells nobody how
it ended. A job must therefore be safe to repeat, and keep its state in storage.
"""

import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dxnv.engine.memory import Host, hosted_by

if TYPE_CHECKING:
    from distributed import Client, Future, Worker

_DRIVER_PRIORITY = 100
"""A driver starts before the tasks of jobs that are already running, and then frees its thread."""


def detach(client: "Client", job: Callable[..., None], *arguments: str, name: str) -> "Future":
    """Start `job`, which must be importable, on a worker. Dropping the future does not stop it."""
    from distributed import fire_and_forget

    # By name, so that no event loop waits for its imports, and the scheduler needs none of them.
    import_name = f"{job.__module__}:{job.__qualname__}"
    future = client.submit(_drive, import_name, *arguments, key=name, priority=_DRIVER_PRIORITY)
    fire_and_forget(future)
    return future


def is_leaving() -> bool:
    """Whether this is a worker that is shutting down, whose job will go to another."""
    from distributed import get_worker

    return get_worker().status.name in ("closing", "closed", "stopping", "stopped")


def _stop_deadlocking_profiler(worker: "Worker") -> None:
    """Stop dask's profiler on Python 3.11.

    There it can freeze a process in which threads start and end, as a driver's do. See
    https://github.com/python/cpython/issues/106883.
    """
    if sys.version_info < (3, 12):
        profiler = worker.periodic_callbacks.get("profile")
        if profiler:
            worker.loop.add_callback(profiler.stop)


def _drive(import_name: str, *arguments: str) -> None:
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
        with worker_client() as client, client.as_current(), hosted_by(host):
            resolve_name(import_name)(*arguments)
    except BaseException:
        if is_leaving():
            raise Reschedule from None
        raise
