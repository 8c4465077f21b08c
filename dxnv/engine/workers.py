"""Asking every worker a question, such as which versions it has."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import Any

from dxnv._version import versions
from dxnv._warning import warn

_our_versions = cache(versions)
_EXACT = ("dxnv", "dask", "distributed")


async def _aside(function: Callable[..., Any], *arguments: Any) -> Any:
    """Slow storage would otherwise hold up the worker's event loop."""
    return await asyncio.to_thread(function, *arguments)


def ask_all(client: Any, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Each worker's answer, or its exception, by its address. `function` must be importable."""
    return dict(client.run(_aside, function, *arguments, on_error="return"))


def _series(version: str | None) -> list[str]:
    return (version or "").split(".")[:2]


def check_versions(client: Any) -> None:
    """dask only warns of a difference, and one in Python can then crash every worker."""
    ours, differences = _our_versions(), {}
    # This sends the function's name alone, which any version of Python can read.
    for address, theirs in client.run(versions, on_error="return").items():
        if isinstance(theirs, OSError):
            continue  # It has just died, and dask will do without it.
        if isinstance(theirs, BaseException):
            raise OSError(
                f"The worker at {address} cannot import dxnv ({theirs}). Install the same version "
                "on every worker."
            )
        for name, version in ours.items():
            found = theirs.get(name)
            if found == version or (name not in _EXACT and _series(found) == _series(version)):
                continue
            differences[name] = (
                f"The worker at {address} has {f'{name} {found}' if found else f'no {name}'}, but "
                f"this machine has {version}."
            )
            if found is None or name in (*_EXACT, "python"):
                raise OSError(f"{differences[name]} Install the same version on both.")
    for difference in differences.values():
        warn(f"{difference} If tasks fail, install the same version.")
