"""Running tasks: tree reductions, ordered streams, and progress."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from dxnv.engine.budget import FAN_IN
from dxnv.engine.cluster import active_client
from dxnv.engine.threads import one_blas_thread

Listener = Callable[[str, int, int], None]
"""Hears a pass's title, the number of its blocks that are done, and the number in all."""

_DRAIN_SECONDS = 20

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(title: str, done: int, total: int) -> None:
    if listener := _listener.get():
        listener(title, done, total)


def constant(value: Any) -> Any:
    """A key that puts `value` in the graph once. Unlike scattered data, it outlives any worker."""
    return dask.delayed(_Sealed(value), name=f"constant-{uuid.uuid4().hex}", traverse=False)


class _Sealed:
    """Keeps dask from looking inside a value, which it would do for dataclasses and callables."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _apply(function: _Sealed, argument: Any) -> Any:
    with one_blas_thread():
        return function.value(argument)


def _merge(merge: _Sealed, *parts: Any) -> Any:
    return _apply(merge, parts)


def _tick(result: Any) -> None:
    """Shows that a block is done, without the client holding on to its result."""


def tree_reduce(
    tasks: Sequence[Any], merge: Callable[[Sequence[Any]], Any], title: str, *, local: bool = False
) -> Any:
    """Merge the results of delayed `tasks`, neighbours first. `local` keeps them off a cluster."""
    level, merger = list(tasks), constant(merge)
    while len(level) > 1:
        groups = [level[at : at + FAN_IN] for at in range(0, len(level), FAN_IN)]
        level = [
            dask.delayed(_merge)(merger, *group) if len(group) > 1 else group[0] for group in groups
        ]
    report(title, 0, len(tasks))
    client = None if local else active_client()
    if client is None:
        return _compute_here(level[0], tasks, title, "threads" if local else None)
    with _deaths_explained():
        return _compute_there(client, level[0], tasks, title)


def _compute_here(root: Any, tasks: Sequence[Any], title: str, scheduler: str | None) -> Any:
    keys, done = {task.key for task in tasks}, set()

    def count(key: Any, *_: Any) -> None:
        if key in keys:
            done.add(key)
            report(title, len(done), len(keys))

    options = {"callbacks": [Callback(posttask=count)._callback]} if _listener.get() else {}
    # Leaving the pool waits for running tasks, so that none writes after a failure's clean-up.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return root.compute(scheduler=scheduler, optimize_graph=False, pool=pool, **options)


def _compute_there(client: Any, root: Any, tasks: Sequence[Any], title: str) -> Any:
    from distributed import as_completed

    ticks = [dask.delayed(_tick)(task) for task in tasks] if _listener.get() else []
    result, *ticks = client.compute([root, *ticks], optimize_graph=False)
    try:
        for done, tick in enumerate(as_completed(ticks) if ticks else (), start=1):
            tick.result() if tick.status == "error" else report(title, done, len(ticks))
        return result.result()
    finally:
        failed = result.status != "finished"
        client.cancel([result, *ticks])
        if failed:
            _drain(client, {task.key for task in tasks})


def _is_running(keys: set[Any], dask_worker: Any) -> bool:
    return any(task.key in keys for task in dask_worker.state.executing)


def _drain(client: Any, keys: set[Any]) -> None:
    """Cancelling stops no running task, and one that wrote later would undo the clean-up."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    with suppress(OSError):
        while any(client.run(_is_running, keys).values()) and time.monotonic() < deadline:
            time.sleep(0.05)


def for_each(function: Callable[[int], None], count: int, title: str) -> None:
    """Call `function(0)` to `function(count - 1)` as tasks, for their effects."""
    shared = constant(function)
    if tasks := [dask.delayed(_apply)(shared, number) for number in range(count)]:
        tree_reduce(tasks, any, title)


def stream(tasks: Sequence[Any], title: str, *, local: bool = False) -> Iterator[Any]:
    """The results of delayed `tasks` in order, with only a few in memory at a time."""
    client = None if local else active_client()
    wave = 2 * max(sum(client.nthreads().values()) if client else CPU_COUNT, 1)
    report(title, 0, len(tasks))
    for at in range(0, len(tasks), wave):
        with _deaths_explained():
            results = dask.compute(*tasks[at : at + wave], scheduler="threads" if local else None)
        yield from results
        report(title, at + len(results), len(tasks))


@contextmanager
def _deaths_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "KilledWorker":
            raise
        raise OSError(
            "Workers died repeatedly on one task, most likely for lack of memory. "
            "Raise their memory limit, or use smaller chunks."
        ) from error
