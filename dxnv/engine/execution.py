"""Running tasks on the active dask client or on threads: tree reductions and parallel calls.

Throughout, `title` labels the progress reports, and `in_process=True` keeps the work in this
process even if a client is active. `futures.py` does the waiting on a cluster.
"""

import gc
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.typing import Key

from dxnv.engine.blas import one_blas_thread
from dxnv.engine.clusters.cluster import explaining_cluster_failures, ready_client
from dxnv.engine.clusters.futures import compute_on_cluster
from dxnv.engine.memory import fan_in, is_hosted, local_threads, release_free_memory
from dxnv.engine.progress import has_listeners, report

if TYPE_CHECKING:
    from distributed import Client

Value = TypeVar("Value")

_MOST_TICKS = 1000
"""The most progress-tracking tasks in a pass, since each is more work for the scheduler."""
_BATCHES_PER_THREAD = 4
"""`in_batches` aims at this many tasks. More even out the load, but add overhead."""


class Sealed(Generic[Value]):
    """A wrapper that keeps dask from searching `value` for tasks, as it would a dataclass."""

    def __init__(self, value: Value) -> None:
        self.value = value


def constant(value: Any) -> Delayed:
    """Put `value` in the task graph once, for many tasks to share. They receive it `Sealed`.

    Unlike scattered data, it outlives any worker.
    """
    return dask.delayed(Sealed(value), name=f"constant-{uuid.uuid4().hex}", traverse=False)


def apply(function: Sealed[Callable[..., Any]], *arguments: Any) -> Any:
    """The task that calls a `constant` function, with one BLAS thread."""
    with one_blas_thread():
        return function.value(*arguments)


def tree_reduce(
    tasks: Sequence[Delayed],
    merge: Callable[[Sequence[Any]], Any],
    title: str,
    *,
    in_process: bool = False,
    result_bytes: int = 0,
) -> Any:
    """Run `tasks`, and `merge` their results in a tree. Large results get a smaller fan-in."""
    release_free_memory()
    width = fan_in(result_bytes)
    shared_merge = constant(merge)
    level = list(tasks)
    tracked = level  # Progress follows the lowest level that has few enough tasks.
    while len(level) > 1:
        groups = [level[start : start + width] for start in range(0, len(level), width)]
        level = [
            dask.delayed(_merge)(shared_merge, *group) if len(group) > 1 else group[0]
            for group in groups
        ]
        if len(tracked) > _MOST_TICKS:
            tracked = level
    report(title, 0, len(tasks))
    root = level[0]
    client = client_for(in_process)
    if client is None:
        return _compute_here(root, tasks, title, scheduler=local_scheduler(in_process))
    with explaining_cluster_failures():
        result = compute_on_cluster(
            client, root, tasks, tracked=tracked if has_listeners() else [], title=title
        )
    if is_hosted():
        gc.collect()  # Fetching a result can leave it in a cycle, where it outlives its use.
    return result


def _merge(merge: Sealed[Callable[..., Any]], *parts: Any) -> Any:
    return apply(merge, parts)


def _compute_here(
    root: Delayed, tasks: Sequence[Delayed], title: str, *, scheduler: Callable[..., Any] | None
) -> Any:
    """Compute `root` without a cluster. Progress is the number of `tasks` that are done."""
    keys = {task.key for task in tasks}
    done = set()

    def count(key: Key, *_: Any) -> None:
        if key in keys:
            done.add(key)
            report(title, len(done), len(keys))

    options = {"callbacks": [Callback(posttask=count)._callback]} if has_listeners() else {}
    # Leaving the pool waits for running tasks, so that none writes after a failure's clean-up.
    with ThreadPoolExecutor(local_threads()) as pool:
        return root.compute(scheduler=scheduler, optimize_graph=False, pool=pool, **options)


def listed(function: Callable[[Any], Any], item: Any) -> list[Any]:
    """`function(item)` in a list of one, for `chained` to merge."""
    return [function(item)]


def chained(parts: Sequence[list[Any]]) -> list[Any]:
    """Concatenate lists. As the merge of `tree_reduce`, this keeps every result."""
    return [result for part in parts for result in part]


def delayed_calls(function: Callable[[int], Any], count: int) -> list[Delayed]:
    """Tasks for `function(0)` to `function(count - 1)`, which share one copy of `function`."""
    shared = constant(function)
    return [dask.delayed(apply)(shared, number) for number in range(count)]


def collect(
    function: Callable[[int], Any], count: int, title: str, *, in_process: bool = False
) -> list[Any]:
    """The results of `function(0)` to `function(count - 1)`, computed in parallel."""
    if count == 1 and in_process:
        release_free_memory()
        return [function(0)]
    tasks = delayed_calls(partial(listed, function), count)
    return tree_reduce(tasks, chained, title, in_process=in_process) if tasks else []


class Batched(Protocol):
    """Numbered jobs that can be split into batches. The result must not depend on how many."""

    def prepare(self, number: int) -> Any:
        """Compute the state that all batches of job `number` share."""

    def work(self, prepared: Any, batch: int, n_batches: int) -> Any:
        """The result of one of the job's `n_batches` batches."""

    def finish(self, number: int, prepared: Any, results: Sequence[Any]) -> Any:
        """The job's result, from those of its batches in order."""


def in_batches(steps: Batched, count: int, title: str, *, in_process: bool = False) -> list[Any]:
    """The results of `count` jobs. If they are too few to fill the cores, each is split up."""
    n_batches = _BATCHES_PER_THREAD * count_threads(client_for(in_process)) // count
    if n_batches < 2:
        return collect(partial(_run_in_one_batch, steps), count, title, in_process=in_process)
    step = partial(dask.delayed(_call_method), constant(steps))
    tasks = []
    for number in range(count):
        prepared = step("prepare", number)
        results = [step("work", prepared, batch, n_batches) for batch in range(n_batches)]
        finished = step("finish", number, prepared, results)
        tasks.append(dask.delayed(list)([finished]))
    return tree_reduce(tasks, chained, title, in_process=in_process)


def _run_in_one_batch(steps: Batched, number: int) -> Any:
    prepared = steps.prepare(number)
    return steps.finish(number, prepared, [steps.work(prepared, 0, 1)])


def _call_method(steps: Sealed[Batched], name: str, *arguments: Any) -> Any:
    with one_blas_thread():
        return getattr(steps.value, name)(*arguments)


def client_for(in_process: bool) -> "Client | None":
    return None if in_process else ready_client()


def local_scheduler(in_process: bool) -> Callable[..., Any] | None:
    """dask's threaded scheduler, or None if the user has set one and the work is not `in_process`.

    It is given as a function, because some dask releases warn about the name "threads". Left to
    choose, dask would first import `distributed`, which takes a tenth of a second.
    """
    return None if dask.config.get("scheduler", None) and not in_process else dask.threaded.get


def count_threads(client: "Client | None") -> int:
    """How many tasks can run at once, on the cluster or, without a `client`, in this process."""
    n_threads = sum(client.nthreads().values()) if client else local_threads()
    return max(n_threads, 1)
