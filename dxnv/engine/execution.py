"""Running tasks: tree reductions and ordered streams."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import dask
from dask.callbacks import Callback

from dxnv.engine.blas import one_blas_thread
from dxnv.engine.cluster import active_client
from dxnv.engine.memory import FAN_IN, local_threads
from dxnv.engine.progress import checkpoint, is_heard, report

_DRAIN_SECONDS = 20
_POLL_SECONDS = 0.2
_MOST_TICKS = 1000


def constant(value: Any) -> Any:
    """A key that puts `value` in the graph once. Unlike scattered data, it outlives any worker."""
    return dask.delayed(_Sealed(value), name=f"constant-{uuid.uuid4().hex}", traverse=False)


class _Sealed:
    """Keeps dask from looking inside a value, which it would do for dataclasses and callables."""

    def __init__(self, value: Any) -> None:
        self.value = value


def apply(function: _Sealed, *arguments: Any) -> Any:
    """Calls a `constant` function within a task."""
    with one_blas_thread():
        return function.value(*arguments)


def _merge(merge: _Sealed, *parts: Any) -> Any:
    return apply(merge, parts)


def _tick(result: Any) -> None:
    """Shows that a block is done, without the client holding on to its result."""


def tree_reduce(
    tasks: Sequence[Any], merge: Callable[[Sequence[Any]], Any], title: str, *, local: bool = False
) -> Any:
    """Merge the results of delayed `tasks`, neighbours first. `local` keeps them off a cluster."""
    level, merger, ticked = list(tasks), constant(merge), list(tasks)
    while len(level) > 1:
        groups = [level[at : at + FAN_IN] for at in range(0, len(level), FAN_IN)]
        level = [
            dask.delayed(_merge)(merger, *group) if len(group) > 1 else group[0] for group in groups
        ]
        ticked = level if len(ticked) > _MOST_TICKS else ticked
    report(title, 0, len(tasks))
    client = None if local else active_client()
    if client is None:
        return _compute_here(level[0], tasks, title, "threads" if local else None)
    with _losses_explained():
        return _compute_there(client, level[0], tasks, ticked if is_heard() else [], title)


def _compute_here(root: Any, tasks: Sequence[Any], title: str, scheduler: str | None) -> Any:
    keys, done = {task.key for task in tasks}, set()

    def count(key: Any, *_: Any) -> None:
        if key in keys:
            done.add(key)
            report(title, len(done), len(keys))

    options = {"callbacks": [Callback(posttask=count)._callback]} if is_heard() else {}
    # Leaving the pool waits for running tasks, so that none writes after a failure's clean-up.
    with ThreadPoolExecutor(local_threads()) as pool:
        return root.compute(scheduler=scheduler, optimize_graph=False, pool=pool, **options)


def _compute_there(
    client: Any, root: Any, tasks: Sequence[Any], ticked: Sequence[Any], title: str
) -> Any:
    """Progress is the share of `ticked` that is done."""
    ticks = [dask.delayed(_tick)(task) for task in ticked]
    (result, *ticks), told = client.compute([root, *ticks], optimize_graph=False), 0
    try:
        while not _ends_soon(result):
            done = (
                len(tasks) * sum(tick.status == "finished" for tick in ticks) // (len(ticks) or 1)
            )
            if told < done < len(tasks):
                report(title, told := done, len(tasks))
        value = result.result()
        report(title, len(tasks), len(tasks))
        return value
    finally:
        failed = result.status != "finished"
        if client.status == "running":
            with suppress(OSError):
                # The scheduler logs every cancelled key, so finished ticks are only released.
                client.cancel([result, *(tick for tick in ticks if not tick.done())])
                _release([result, *ticks])
                if failed:
                    _drain(client, {task.key for task in tasks})


def _ends_soon(future: Any) -> bool:
    checkpoint()
    with suppress(TimeoutError):
        future.exception(timeout=_POLL_SECONDS)
    return bool(future.status not in ("pending", "lost"))


def _release(futures: Iterable[Any]) -> None:
    """A wait that times out leaves its future in a cycle, which an idle process never collects."""
    for future in futures:
        future.release()


def _next_result(futures: deque[Any]) -> Any:
    """That of the first future, which then leaves the queue and the cluster."""
    while not _ends_soon(futures[0]):
        pass
    value = futures[0].result()
    _release([futures.popleft()])
    return value


@contextmanager
def _queue() -> Iterator[deque[Any]]:
    """For futures. Those that are still in it at the end are given up."""
    futures: deque[Any] = deque()
    try:
        with _losses_explained():
            yield futures
    finally:
        _release(futures)


def _is_running(keys: set[Any], dask_worker: Any) -> bool:
    return any(task.key in keys for task in dask_worker.state.executing)


def _drain(client: Any, keys: set[Any]) -> None:
    """Cancelling stops no running task, and one that wrote later would undo the clean-up."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    while any(client.run(_is_running, keys, on_error="ignore").values()):
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)


def listed(function: Callable[[Any], Any], item: Any) -> list[Any]:
    return [function(item)]


def chained(parts: Sequence[list[Any]]) -> list[Any]:
    return [result for part in parts for result in part]


def collect(
    function: Callable[[int], Any], count: int, title: str, *, local: bool = False
) -> list[Any]:
    """`function(0)` to `function(count - 1)`, as tasks. `local` keeps them off a cluster."""
    if count == 1 and local:
        return [function(0)]
    tasks = delayed_calls(partial(listed, function), count)
    return tree_reduce(tasks, chained, title, local=local) if tasks else []


def delayed_calls(function: Callable[[int], Any], count: int) -> list[Any]:
    shared = constant(function)
    return [dask.delayed(apply)(shared, number) for number in range(count)]


def in_order(
    function: Callable[[Any], Any], items: Iterable[Any], title: str, *, local: bool = False
) -> Iterator[Any]:
    """`map`, on the active client if there is one, with only a few items under way at a time."""
    client, done = None if local else active_client(), 0
    report(title, 0, 0)
    for result in _ahead(client, function, items) if client else map(function, items):
        yield result
        report(title, done := done + 1, 0)
    report(title, done, done)


def _ahead(client: Any, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    most = 3 * _threads(client)
    with _queue() as futures:
        for item in items:
            futures.append(client.submit(partial(function, item), pure=False))
            if len(futures) > most:
                yield _next_result(futures)
        while futures:
            yield _next_result(futures)


class Batched(Protocol):
    """Jobs whose middle step can be cut into any number of batches, with the same result."""

    def prepare(self, number: int) -> Any: ...

    def work(self, prepared: Any, batch: int, n_batches: int) -> Any: ...

    def finish(self, number: int, prepared: Any, results: Sequence[Any]) -> Any: ...


def _step(steps: _Sealed, name: str, *arguments: Any) -> Any:
    return apply(_Sealed(getattr(steps.value, name)), *arguments)


def _whole(steps: Batched, number: int) -> Any:
    prepared = steps.prepare(number)
    return steps.finish(number, prepared, [steps.work(prepared, 0, 1)])


def in_batches(steps: Batched, count: int, title: str, *, local: bool = False) -> list[Any]:
    """The results of `count` jobs. If those are too few to fill the cores, each is shared out."""
    n_batches = 4 * _threads(None if local else active_client()) // count
    if n_batches < 2:
        return collect(partial(_whole, steps), count, title, local=local)
    step, tasks = partial(dask.delayed(_step), constant(steps)), []
    for number in range(count):
        prepared = step("prepare", number)
        results = [step("work", prepared, batch, n_batches) for batch in range(n_batches)]
        tasks.append(dask.delayed(list)([step("finish", number, prepared, results)]))
    return tree_reduce(tasks, chained, title, local=local)


def _threads(client: Any) -> int:
    return max(sum(client.nthreads().values()) if client else local_threads(), 1)


def stream(tasks: Sequence[Any], title: str, *, local: bool = False) -> Iterator[Any]:
    """The results of delayed `tasks` in order, with only a few in memory at a time."""
    client = None if local else active_client()
    wave = 2 * _threads(client)
    report(title, 0, len(tasks))
    for at in range(0, len(tasks), wave):
        batch = tasks[at : at + wave]
        with _queue() as futures:
            if client:
                futures.extend(client.compute(batch))
                results = [_next_result(futures) for _ in batch]
            else:
                results = dask.compute(*batch, scheduler="threads" if local else None)
        yield from results
        report(title, at + len(results), len(tasks))


@contextmanager
def _losses_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = type(error).__name__
        if name == "KilledWorker":
            raise OSError(
                "Workers died repeatedly on one task, most likely for lack of memory. "
                "Raise their memory limit, or use smaller chunks."
            ) from error
        if isinstance(error, CancelledError) or name in ("CommClosedError", "ClosedClientError"):
            raise ConnectionError(
                "The connection to the cluster was lost. Once it is back, run this again."
            ) from error
        raise
