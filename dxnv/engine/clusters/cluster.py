"""Finding, joining or starting a dask cluster, and checking its workers."""

import logging
import math
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes, parse_timedelta

from dxnv._messages import UserError, ignoring, warn
from dxnv._version import EXTRAS, __version__, versions
from dxnv.engine.clusters.pauses import PauseWatch
from dxnv.engine.clusters.requirements import require_on_scheduler
from dxnv.engine.progress import checkpoint
from dxnv.storage.permissions import other_user_checks

if TYPE_CHECKING:
    from distributed import Client

_CLUSTER_BYTES = 2**32
"""Smaller data runs on threads, which read it in about the time that a cluster takes to start."""
_CONNECT_SECONDS = 10
"""How long a scheduler may take to answer, and so how long a wrong address goes unnoticed."""
_WORKER_SECONDS = 60
"""How long a scheduler may be without workers, which may still be starting."""
_WORKER_POLL_SECONDS = 0.1
"""The polling interval during the wait for a worker."""
_LOWEST_MEMORY_LIMIT = 400e6
"""The smallest limit allowed, in bytes. A worker's libraries alone take about half of it."""

_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
"""Preloaded by workers. A terminal sends them Ctrl-C too, but the client should close them."""
_DASK_TRIM_BYTES = 2**16
"""dask's default `MALLOC_TRIM_THRESHOLD_`. Any other value is the user's choice, and is kept."""
# dask's default has glibc hand every freed block back, to be faulted in again by the next task.
# That doubles the cost of reading.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    # Otherwise each of zarr's threads would keep freed blocks of its own.
    "MALLOC_ARENA_MAX": 1,
}

_LOCAL_SETTINGS = {
    # HTTP is not covered by the cluster's keys, and these pages would show any user its tasks.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Only a dashboard would show the profile, and on Python 3.11 it can freeze a worker.
    "distributed.worker.profile.enabled": False,
    # dask would close for good a worker that is found absent 15 s after its death.
    "distributed.deploy.lost-worker-timeout": "365 days",
}

_MUST_MATCH_EXACTLY = ("dxnv", "dask", "distributed")
"""Of Python and the other packages, only the major and minor version are compared."""
_our_versions = cache(versions)
_worker_users: WeakKeyDictionary["Client", set[int]] = WeakKeyDictionary()


class WorkersDiedError(OSError):
    """dask has given up on a task, because `n_deaths` workers died while running it."""

    n_deaths = 1


def active_client() -> "Client | None":
    """The client that `dask.compute` would use, or None."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def _has_other_users() -> bool:
    """Whether the active cluster's workers run as another user than this process does."""
    client = active_client()
    if not client or client.asynchronous or client.status != "running":
        return False
    try:
        return _users_of(client) != {os.geteuid()}
    except OSError:  # A cluster that has gone must not keep a model from being saved.
        return False


def _users_of(client: "Client") -> set[int]:
    if not _worker_users.get(client):
        _worker_users[client] = set(client.run(os.geteuid, on_error="ignore").values())
    # Workers that have yet to start will most likely have their scheduler's user.
    return _worker_users[client] or {client.run_on_scheduler(os.geteuid)}


other_user_checks.append(_has_other_users)


@dataclass(frozen=True)
class Cluster:
    """Where to compute: a scheduler's address, or the size of a cluster on this machine."""

    scheduler: str | None = None
    workers: int | None = None
    memory_limit: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self._has_local_size:
            raise UserError(
                "--workers and --memory-limit size a local cluster, so they do not go with "
                "--scheduler."
            )
        if re.search("[@?]", self.address or ""):
            raise UserError(
                "The scheduler's address holds a password, a token or a query, which would end up "
                "in logs and run files. Give only its host and port, such as tls://host:8786."
            )
        if self.workers:
            from distributed.system import MEMORY_LIMIT

            if self.workers > (most := max(int(MEMORY_LIMIT / _LOWEST_MEMORY_LIMIT), 1)):
                raise UserError(
                    f"--workers can be at most {most} on this machine, as each needs 400MB."
                )
        if self.memory_limit is not None:
            try:
                enough = parse_bytes(self.memory_limit) >= _LOWEST_MEMORY_LIMIT
            except (ValueError, OverflowError):
                enough = False
            if not enough:
                raise UserError(
                    f"--memory-limit must be a size of 400MB or more, such as 2GB, "
                    f"not {self.memory_limit!r}."
                )

    @property
    def _has_local_size(self) -> bool:
        return self.workers is not None or self.memory_limit is not None

    @property
    def address(self) -> str | None:
        """The address of the scheduler to join, if one is named here or in dask's configuration."""
        if self.scheduler:
            return self.scheduler
        if self._has_local_size:
            return None
        return dask.config.get("scheduler-address", None) or None

    @contextmanager
    def connect(self, data_bytes: int) -> Iterator[str]:
        """Join or start the cluster, make its client active, and yield a description of it.

        Small data runs on threads, unless a cluster was asked for.
        """
        with ExitStack() as stack:
            if address := self.address:
                stack.enter_context(joined(address))
                yield f"the cluster at {address}"
            elif self._has_local_size or data_bytes >= _CLUSTER_BYTES:
                workers = self.workers or CPU_COUNT
                try:
                    stack.enter_context(local_client(workers, self.memory_limit))
                except RuntimeError as error:  # dask's wrapper of any cause, such as a full disk.
                    raise OSError(
                        f"Cannot start local workers. {error}. Check the room in the temporary "
                        "folder, or name another in the variable TMPDIR."
                    ) from error
                noun = "workers" if workers > 1 else "worker"
                yield f"a LocalCluster of {workers} {noun}"
            else:
                yield "threads"


def _connection_hint(address: str, error: Exception) -> str:
    if address.startswith("tls://") or "ssl" in str(error).lower():
        return "Check the address, and the TLS files in dask's setting distributed.comm.tls"
    return "Check the address, such as tcp://host:8786; with TLS, it starts with tls://"


@contextmanager
def joined(address: str) -> Iterator["Client"]:
    """An active client of the scheduler at `address`, whose workers have been checked."""
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    try:
        with ignoring(VersionMismatchWarning):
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
    with client, client.as_current(), checked_workers(client):
        yield client


def worker_seconds() -> float:
    """How long a cluster may take to get a worker: dask's `no-workers-timeout`, if that is set."""
    setting = dask.config.get("distributed.scheduler.no-workers-timeout", None)
    return float(parse_timedelta(setting) or _WORKER_SECONDS)


def _running_workers(client: "Client") -> list[bool]:
    """For each worker, whether it takes tasks."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [worker["status"] == "running" for worker in workers]


@contextmanager
def _holding_a_worker(client: "Client", seconds: float = math.inf) -> Iterator[None]:
    """Wait up to `seconds` for a running worker, and keep the cluster from scaling down to none.

    An adaptive cluster starts a worker only for a task, and keeps one while it holds a result. So
    this submits a dummy task, and holds on to its result.
    """
    address = client.scheduler.address
    # A builtin, so that a worker without dxnv can run it.
    demand = client.submit(int, key=f"dxnv-worker-{uuid.uuid4().hex}")
    try:
        watch = PauseWatch()
        deadline = time.monotonic() + seconds
        while not any(are_running := _running_workers(client)):
            if client.status != "running":
                raise ConnectionError(f"The connection to the scheduler at {address} was lost.")
            # The scheduler fails a task that has waited for longer than its own limit.
            if not are_running and (time.monotonic() > deadline or demand.status == "error"):
                raise OSError(
                    f"The scheduler at {address} has no workers. Start some. If they take long to "
                    "come, raise dask's setting distributed.scheduler.no-workers-timeout."
                )
            checkpoint()
            watch.look(client)
            time.sleep(_WORKER_POLL_SECONDS)
        yield
    finally:
        demand.release()


def ready_client() -> "Client | None":
    """The active client, if any, once it has a worker. Like dask, this sets no time limit."""
    client = active_client()
    if client:
        require_on_scheduler(client, ["dxnv"])
        if not client.nthreads():
            with _holding_a_worker(client):
                pass
    return client


@contextmanager
def checked_workers(client: "Client") -> Iterator[None]:
    """Check a cluster's package versions against ours, and keep a worker for the duration."""
    require_on_scheduler(client, ["dxnv"])
    theirs = client.run_on_scheduler(versions)["dxnv"]
    if theirs != __version__:
        raise OSError(
            f"The scheduler at {client.scheduler.address} has dxnv {theirs}, but this machine has "
            f"{__version__}. Install the same version on both."
        )
    with _holding_a_worker(client, worker_seconds()):
        _check_versions(client)
        yield


@contextmanager
def local_client(workers: int, memory_limit: str | None = None) -> Iterator["Client"]:
    """A client of a new `LocalCluster` of one-thread processes, which no other user can reach.

    They listen on loopback, and require a TLS key that is made for this cluster alone. Without a
    `memory_limit`, they share the machine's memory equally.
    """
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    from dxnv.engine.clusters.keys import temporary_security

    environment = "distributed.nanny.pre-spawn-environ"
    is_default = dask.config.get(environment).get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_BYTES
    allocator = {f"{environment}.{name}": value for name, value in _ALLOCATOR.items()}
    if chosen := dask.config.get("temporary-directory", None):
        os.makedirs(chosen, exist_ok=True)
    with (
        # dask's own folder is common to all users, and is put on the path of Python's imports.
        TemporaryDirectory(prefix="dxnv-", dir=chosen, ignore_cleanup_errors=True) as private,
        dask.config.set({"temporary-directory": private, **_LOCAL_SETTINGS}),
        dask.config.set(allocator if is_default else {}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit or MEMORY_LIMIT // workers,
            security=temporary_security(),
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


def _versions_match(package: str, ours: str | None, theirs: str | None) -> bool:
    if package in _MUST_MATCH_EXACTLY:
        return theirs == ours
    return (theirs or "").split(".")[:2] == (ours or "").split(".")[:2]


def _check_versions(client: "Client") -> None:
    """Refuse workers that lack a package or have another Python, dxnv or dask. Warn of the rest.

    dask only warns of a difference, and one in Python can then crash every worker. An
    absent extra is refused later, and only by a job that needs it.
    """
    ours = _our_versions()
    differences = {}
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
            is_absent_extra = name in EXTRAS and not (version and found)
            if is_absent_extra or _versions_match(name, version, found):
                continue
            installed = f"{name} {found}" if found else f"no {name}"
            differences[name] = (
                f"The worker at {address} has {installed}, but this machine has {version}."
            )
            if found is None or name in (*_MUST_MATCH_EXACTLY, "python"):
                raise OSError(f"{differences[name]} Install the same version on both.")
    for difference in differences.values():
        warn(f"{difference} If tasks fail, install the same version.")


@contextmanager
def explaining_cluster_failures() -> Iterator[None]:
    """Reword dask's errors for dead workers and lost connections.

    They are matched by name, so that `distributed` need not be imported.
    """
    try:
        yield
    except Exception as error:
        name = type(error).__name__
        if name == "KilledWorker":
            died = WorkersDiedError(
                "Workers died repeatedly on one task, most likely for lack of memory. "
                "Raise their memory limit, or use smaller chunks."
            )
            died.n_deaths += getattr(error, "allowed_failures", 0)
            raise died from error
        if name == "NoWorkerError":
            raise OSError(
                "The cluster had no running worker for longer than its scheduler's "
                "no-workers-timeout. Start some, and run this again."
            ) from error
        if isinstance(error, CancelledError) or name in ("CommClosedError", "ClosedClientError"):
            raise ConnectionError(
                "The connection to the cluster was lost. Once it is back, run this again."
            ) from error
        raise
