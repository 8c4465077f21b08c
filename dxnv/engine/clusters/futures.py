"""Waiting for futures on a dask cluster, with progress, cancellation and clean-up."""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed
from dask.typing import Key

from dxnv.engine.clusters.pauses import PauseWatch
from dxnv.engine.clusters.requirements import (
    lacking,
    modules_in,
    require_on_scheduler,
    require_on_workers,
)
from dxnv.engine.progress import checkpoint, report

if TYPE_CHECKING:
    from distributed import Client, Future, Worker

_POLL_SECONDS = 0.2
"""The interval at which a wait reports progress and checks for cancellation."""
_DRAIN_SECONDS = 20
"""After a failure, the longest wait for tasks that are still running."""
_DRAIN_POLL_SECONDS = 0.05
"""The polling interval during that wait."""


def compute_on_cluster(
    client: "Client",
    root: Delayed,
    tasks: Sequence[Delayed],
    *,
    tracked: Sequence[Delayed],
    title: str,
) -> Any:
    """Compute `root` on a cluster. Progress is the share of `tracked` that is done."""
    check_imports(client, root)
    tick_tasks = [dask.delayed(_tick)(task) for task in tracked]
    result, *ticks = client.compute([root, *tick_tasks], optimize_graph=False)
    reported = 0
    watch = PauseWatch()
    try:
        while not _poll(result, watch):
            n_finished = sum(tick.status == "finished" for tick in ticks)
            done = len(tasks) * n_finished // max(len(ticks), 1)
            if reported < done < len(tasks):
                reported = done
                report(title, done, len(tasks))
        value = _result_of(result)
        report(title, len(tasks), len(tasks))
        return value
    finally:
        failed = result.status != "finished"  # Read before cancelling changes the status.
        if client.status == "running":
            with suppress(OSError):
                # The scheduler logs every cancelled key, so finished ticks are only released.
                client.cancel([result, *(tick for tick in ticks if not tick.done())])
                release([result, *ticks])
                if failed:
                    _drain(client, {task.key for task in tasks})


def _tick(result: Any) -> None:
    """A no-op task that marks another as done, so that the client need not hold its `result`."""


def check_imports(client: "Client", tasks: Any) -> None:
    """Refuse a cluster that could not unpickle `tasks`."""
    modules = modules_in(tasks)
    require_on_scheduler(client, modules)
    require_on_workers(client, modules)


def pop_result(futures: deque["Future"]) -> Any:
    """Wait for the first future's result, and then remove it from the queue and the cluster."""
    watch = PauseWatch()
    while not _poll(futures[0], watch):
        pass
    # If this raises, the future is still in the queue, which releases it.
    value = _result_of(futures[0])
    release([futures.popleft()])
    return value


def _poll(future: "Future", watch: PauseWatch) -> bool:
    """Wait briefly for `future`, and return whether it has ended. dask recomputes a "lost" one."""
    checkpoint()
    watch.look(future.client)
    with suppress(TimeoutError):
        future.exception(timeout=_POLL_SECONDS)
    return bool(future.status not in ("pending", "lost"))


def _result_of(future: "Future") -> Any:
    """The result of a finished future. A failed import becomes an error that names the package."""
    try:
        return future.result()
    except (ImportError, OSError) as error:
        cause = error if isinstance(error, ImportError) else error.__cause__
        if isinstance(cause, ImportError):
            raise lacking("A worker", cause) from error
        raise


def release(futures: Iterable["Future"]) -> None:
    """Free the futures' results on the cluster, without relying on the garbage collector.

    A wait that times out leaves its future in a cycle, which an idle process never collects.
    """
    for future in futures:
        future.release()


def _drain(client: "Client", keys: set[Key]) -> None:
    """Wait until no worker is running any of these tasks.

    Cancelling stops no running task, and one that wrote later would undo the caller's clean-up.
    """
    deadline = time.monotonic() + _DRAIN_SECONDS
    while any(client.run(_is_running, keys, on_error="ignore").values()):
        if time.monotonic() > deadline:
            return
        time.sleep(_DRAIN_POLL_SECONDS)


def _is_running(keys: set[Key], dask_worker: "Worker") -> bool:
    return any(task.key in keys for task in dask_worker.state.executing)
