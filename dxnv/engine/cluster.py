"""Finding, joining or starting a dask cluster, and checking its workers."""

import asyncio
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dxnv._messages import warn
from dxnv._version import versions

CLUSTER_BYTES = 2**26
"""Threads finish with less data than this sooner than a local cluster starts."""
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_DASK_TRIM_BYTES = 2**16
# A terminal sends Ctrl-C to the workers too, but it is for the client to end them in good order.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    # Otherwise each of zarr's threads would keep freed blocks of its own.
    "MALLOC_ARENA_MAX": 1,
}


def active_client() -> Any:
    """The client that `dask.compute` would use, or None."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@dataclass(frozen=True)
class Cluster:
    """Where to compute: a scheduler's address, or the size of a cluster on this machine."""

    scheduler: str | None = None
    workers: int | None = None
    memory_limit: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self._sized:
            raise ValueError(
                "--workers and --memory-limit size a local cluster, so they do not go with "
                "--scheduler."
            )
        if self.memory_limit is not None:
            try:
                enough = parse_bytes(self.memory_limit) >= 400e6
            except ValueError:
                enough = False
            if not enough:
                raise ValueError(
                    f"--memory-limit must be a size of 400MB or more, such as 2GB, "
                    f"not {self.memory_limit!r}."
                )

    @property
    def _sized(self) -> bool:
        return self.workers is not None or self.memory_limit is not None

    @property
    def address(self) -> str | None:
        """That of a running scheduler, if one is named here or in dask's configuration."""
        configured = None if self._sized else dask.config.get("scheduler-address", None)
        return self.scheduler or configured or None

    @contextmanager
    def connect(self, data_bytes: int) -> Iterator[str]:
        """Make the cluster active, and describe it. Small data gets none unless one is named."""
        with ExitStack() as stack:
            if address := self.address:
                stack.enter_context(joined(address))
                yield f"the cluster at {address}"
            elif self._sized or data_bytes >= CLUSTER_BYTES:
                workers = self.workers or CPU_COUNT
                stack.enter_context(local_client(workers, self.memory_limit or "auto"))
                yield f"a LocalCluster of {workers} worker{'s' * (workers > 1)}"
            else:
                yield "threads"


def _connection_hint(address: str, error: Exception) -> str:
    if address.startswith("tls://") or "ssl" in str(error).lower():
        return "Check the address, and the TLS files in dask's setting distributed.comm.tls"
    return "Check the address; a scheduler that uses TLS has one that starts with tls://"


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, once that has workers like this machine."""
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            # A client that failed to connect would stay the default, and hang any computation.
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = (
            "it needs TLS credentials" if "ssl_context" in str(error) else str(error).rstrip(".")
        )
        raise OSError(
            f"Cannot connect to the scheduler at {address}: {cause}. "
            f"{_connection_hint(address, error)}."
        ) from error
    with client, client.as_current():
        check_workers(client)
        yield client


def check_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError as error:
        address = client.scheduler.address
        raise OSError(f"The scheduler at {address} has no workers. Start some.") from error
    check_versions(client)


@contextmanager
def local_client(workers: int, memory_limit: str = "auto") -> Iterator[Any]:
    """A client of one-thread worker processes that listen on loopback alone."""
    from distributed import Client, LocalCluster

    # dask's default has glibc hand every freed block back, to be faulted in again by the next
    # task. That doubles the cost of reading.
    environment = "distributed.nanny.pre-spawn-environ"
    untouched = dask.config.get(environment).get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_BYTES
    allocator = {f"{environment}.{name}": size for name, size in _ALLOCATOR.items()}
    with (
        dask.config.set(allocator if untouched else {}),
        # Only a dashboard would show it, and on Python 3.11 it can freeze a worker.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            # Without this, the scheduler's HTTP server listens on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=[_IGNORE_INTERRUPTS],
        ) as cluster,
        # Entering a client would keep it current even after the caller has closed it.
        closing(Client(cluster)) as client,
    ):
        yield client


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
