"""Jobs that a worker drives, so that they outlive the client that submitted them.

dask starts such a job again from the top if its worker dies, cannot stop it, and tells nobody how
it ended. A job must therefore be safe to repeat, and keep its state in storage.
"""

import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from dxnv.engine.memory import Host, hosted_by

# It starts before the tasks of jobs that are already running, and then gives its thread back.
_PRIORITY = 100


def detach(client: Any, job: Callable[..., None], *arguments: str, name: str) -> Any:
    """Start `job`, which must be importable. Dropping the returned future does not stop it."""
    from distributed import fire_and_forget

    # By name, so that no event loop waits for its imports, and the scheduler needs none of them.
    place = f"{job.__module__}:{job.__qualname__}"
    future = client.submit(_drive, place, *arguments, key=name, priority=_PRIORITY)
    fire_and_forget(future)
    return future


def is_leaving() -> bool:
    """Whether this is a worker that is shutting down, whose job will go to another."""
    from distributed import get_worker

    return get_worker().status.name in ("closing", "closed", "stopping", "stopped")


def _stop_deadlocking_profiler(worker: Any) -> None:
    """On Python 3.11, it can freeze a process in which threads start and end, as a driver's do.

    See https://github.com/python/cpython/issues/106883.
    """
    if sys.version_info < (3, 12) and (profiler := worker.periodic_callbacks.get("profile")):
        worker.loop.add_callback(profiler.stop)


def _drive(job: str, *arguments: str) -> None:
    from distributed import Reschedule, get_worker, worker_client

    worker = get_worker()
    _stop_deadlocking_profiler(worker)
    host = Host(
        "the worker that drives it", worker.state.nthreads, worker.memory_manager.memory_limit
    )
    try:
        with worker_client() as client, client.as_current(), hosted_by(host):
            resolve_name(job)(*arguments)
    except BaseException:
        if is_leaving():
            raise Reschedule from None
        raise
