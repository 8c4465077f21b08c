"""Streaming the results of tasks in order, with only a few in memory at a time.

`title` and `in_process` are as in `execution.py`.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from dask.delayed import Delayed

from dxnv.engine.clusters.cluster import explaining_cluster_failures
from dxnv.engine.clusters.futures import check_imports, pop_result, release
from dxnv.engine.execution import Sealed, client_for, constant, count_threads, local_scheduler
from dxnv.engine.progress import report, reporting
from dxnv.formats.text_chunks import map_on_threads

if TYPE_CHECKING:
    from distributed import Client, Future

_ITEMS_AHEAD_PER_THREAD = 3
"""Items that `ordered_map` submits ahead. More keep workers busier, but hold more memory."""
_WAVE_TASKS_PER_THREAD = 2
"""`stream` runs this many tasks in one wave, and holds all their results."""


def stream(
    tasks: Sequence[Delayed], title: str, *, in_process: bool = False
) -> Generator[Any, None, None]:
    """Yield the results of `tasks` in order. They run in waves, so only a few are in memory."""
    client = client_for(in_process)
    report(title, 0, len(tasks))
    done = n_sent = 0
    with _future_queue() as futures:
        while done < len(tasks):
            # An adaptive cluster may have grown since the last wave.
            n_threads = count_threads(client)
            wave = tasks[n_sent : n_sent + _WAVE_TASKS_PER_THREAD * n_threads]
            if client:
                if not n_sent:
                    check_imports(client, wave)
                futures.extend(client.compute(wave))
                # The last tasks of a wave keep the workers busy until the next one is sent.
                n_left = n_threads if n_sent + len(wave) < len(tasks) else 0
                results = (pop_result(futures) for _ in range(len(futures) - n_left))
            else:
                results = dask.compute(*wave, scheduler=local_scheduler(in_process))
            n_sent += len(wave)
            yield from results
            done = n_sent - len(futures)
            report(title, done, len(tasks))


def computed(collections: Any) -> Any:
    """`dask.compute` for nested collections, with the same cluster checks as a pass."""
    with reporting(None):
        (values,) = stream([dask.delayed(collections)], "")
    return values


def ordered_map(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    title: str,
    *,
    in_process: bool = False,
    on_threads: bool = False,
) -> Iterator[Any]:
    """`map(function, items)`, on any active client, or else `on_threads` or in this thread.

    Only a few items are under way at a time, so `items` may be too many for memory.
    """
    client = client_for(in_process)
    done = 0
    report(title, 0, 0)
    here: Any = map_on_threads if on_threads else map
    # In a variable, the generator and its futures would live as long as an error's traceback.
    for result in _map_on_cluster(client, function, items) if client else here(function, items):
        yield result
        done += 1
        report(title, done, 0)
    report(title, done, done)


def _map_on_cluster(
    client: "Client", function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    most_ahead = _ITEMS_AHEAD_PER_THREAD * count_threads(client)
    with _future_queue() as futures, _future_queue() as shared:
        check_imports(client, function)
        shared.append(client.compute(constant(function)))
        for item in items:
            futures.append(client.submit(partial(_applied_to, item), shared[0], pure=False))
            if len(futures) > most_ahead:
                yield pop_result(futures)
        while futures:
            yield pop_result(futures)


def _applied_to(item: Any, function: Sealed[Callable[[Any], Any]]) -> Any:
    return function.value(item)


@contextmanager
def _future_queue() -> Iterator[deque["Future"]]:
    """An empty queue for futures. Those that are still in it at the end are released."""
    futures: deque[Future] = deque()
    try:
        with explaining_cluster_failures():
            yield futures
    finally:
        release(futures)
