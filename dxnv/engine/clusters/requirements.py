"""Checking that the scheduler and the workers can import what a job's tasks refer to.

Both unpickle the tasks. If an import fails, the scheduler blames the graph, and a worker shuts
down.
"""

import asyncio
import pickle
from collections.abc import Callable, Collection
from importlib import import_module
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from dxnv._messages import install_hint
from dxnv._version import EXTRAS

if TYPE_CHECKING:
    from distributed import Client

_CONTAINER_PACKAGES = ("collections", "dask", "dxnv", "functools", "xarray", "zarr")
"""Packages whose objects are searched, since they may contain objects of dxnv or of an extra."""

_imported: WeakKeyDictionary["Client", dict[str, set[str]]] = WeakKeyDictionary()
"""The modules that are known to import, by client and then by the process's address."""


class _ModuleFinder(pickle.Pickler):
    """A pickler that records the modules of the objects that it visits, and writes nothing."""

    def __init__(self) -> None:
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.modules: set[str] = set()

    def write(self, _: Any) -> None:
        pass

    def reducer_override(self, value: Any) -> Any:
        if value is tuple or isinstance(value, MethodType):
            return NotImplemented
        is_definition = isinstance(value, type | FunctionType)
        module = (value if is_definition else type(value)).__module__ or ""
        self.modules.add(module)
        if not is_definition and module.partition(".")[0] in _CONTAINER_PACKAGES:
            return NotImplemented
        return tuple, ()


def modules_in(tasks: Any) -> set[str]:
    """The modules of dxnv and of its extras that unpickling `tasks` would import."""
    finder = _ModuleFinder()
    finder.dump(tasks)
    return {name for name in finder.modules if name.partition(".")[0] in ("dxnv", *EXTRAS)}


def require_on_scheduler(client: "Client", modules: Collection[str]) -> None:
    """Refuse a scheduler that cannot import all of `modules`."""
    known = _imported.setdefault(client, {}).setdefault("scheduler", set())
    if known.issuperset(modules):
        return
    try:
        client.run_on_scheduler(_call_in_thread, _import_all, sorted(modules))
    except ImportError as error:
        place = f"The scheduler at {client.scheduler.address}, which unpickles every task,"
        raise lacking(place, error) from error
    known.update(modules)


def require_on_workers(client: "Client", modules: Collection[str]) -> None:
    """Refuse a cluster if any of its current workers cannot import all of `modules`."""
    known = _imported.setdefault(client, {})
    unchecked = [one for one in client.nthreads() if not known.get(one, set()).issuperset(modules)]
    if not unchecked:
        return
    answers = run_on_workers(client, _import_all, sorted(modules), workers=unchecked)
    for address, answer in answers.items():
        if isinstance(answer, OSError):
            continue  # It has just died, and dask will do without it.
        if isinstance(answer, BaseException):
            raise lacking(f"The worker at {address}", answer) from answer
        known.setdefault(address, set()).update(modules)


def lacking(place: str, error: BaseException) -> OSError:
    """The user's error for an import that failed in another process, which `place` names."""
    package = (getattr(error, "name", None) or "").partition(".")[0]
    hint = "Install the same packages there as on the machine that starts the job."
    if extra := EXTRAS.get(package):
        hint = f"Install it there. {install_hint(extra, package)}"
    return OSError(
        f"{place} cannot import {package or 'a package'}, which this job needs ({error}). {hint}"
    )


def _import_all(modules: Collection[str]) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            error.name = error.name or module
            raise


def run_on_workers(
    client: "Client",
    function: Callable[..., Any],
    *arguments: Any,
    workers: list[str] | None = None,
) -> dict[str, Any]:
    """Call `function`, which must be importable, on these `workers`, or on all.

    Returns each worker's result, or its exception, by its address. Workers that have died or
    retired meanwhile are left out.
    """
    answers = client.run(_call_in_thread, function, *arguments, workers=workers, on_error="return")
    present = client.nthreads()
    return {
        address: answer
        for address, answer in answers.items()
        if address in present or not isinstance(answer, OSError)
    }


async def _call_in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` off the event loop, which imports and slow storage would hold up."""
    return await asyncio.to_thread(function, *arguments)
