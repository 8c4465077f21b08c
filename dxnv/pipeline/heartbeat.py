"""Holding a run's lease: taking it, renewing it by a heartbeat, and noticing a cancellation."""

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from dxnv._messages import warn
from dxnv.engine.progress import guarded_by, reporting
from dxnv.pipeline.state import CANCEL, UNCLAIMED, Run
from dxnv.storage.errors import without_secrets
from dxnv.storage.leases import Holder, Lease, holder_of, patience, renewal_seconds
from dxnv.storage.locations import is_url, remove
from dxnv.storage.small_files import write_atomically

_RESERVE = "lease-reserve"
"""A file that only takes up space. On a full disk, removing it makes room to record the failure."""
_RESERVE_BYTES = 2**16
"""Enough for a run's record and its lease."""
_QUEUE_SECONDS = 600
"""How long a submitted job may wait for a worker, with no heartbeat, before it shows as failed."""
_POLLS_PER_RENEWAL = 4
"""How often a waiting run looks at another's lease, so that it sees a renewal promptly."""
_QUIET_WAIT_SHARE = 0.2
"""The share of a holder's patience to wait before warning. A live one has renewed by then."""

_noted_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
"""The list that this thread's warnings go to. One process may drive several runs at once."""


class CancelledError(InterruptedError):
    """The user has cancelled the run."""


class ReplacedError(OSError):
    """Another run has taken the lease from this one."""


def _is_free(run: Run, holder: Holder | None, token: str) -> bool:
    return holder is None or holder.token == token or run._has_stopped(holder, restarts=False)


def take_lease(run: Run, token: str) -> Lease:
    """Take the lease on the run's folder for the job `token`.

    This waits for a silent holder's lease to lapse, and raises if the holder shows life.
    """
    first_holder = holder_of(run.path)
    start = time.monotonic()
    has_warned = False
    while True:
        holder = holder_of(run.path)
        waited = time.monotonic() - start
        if _is_free(run, holder, token):
            if lease := Lease.take(run.path, token, holder):
                return lease
        elif holder and (holder != first_holder or holder.news == UNCLAIMED):
            # The lease has been renewed since we first looked, or its job is queued on a cluster.
            raise FileExistsError(
                f"Another run is already writing to {run.path}. Wait for it, stop it with "
                "`dxnv cancel`, or choose another output."
            )
        elif holder and not has_warned and waited > _QUIET_WAIT_SHARE * holder.patience:
            has_warned = True
            warn(
                f"An earlier run in {run.path} has gone silent. Waiting up to "
                f"{holder.patience:g} s, to be sure that it has ended."
            )
        time.sleep(renewal_seconds() / _POLLS_PER_RENEWAL)


class Attempt:
    """One process's turn at a run, during which it holds the lease and writes the run's record."""

    def __init__(self, run: Run, lease: Lease) -> None:
        self.run = run
        self._lease = lease
        self._progress: dict[str, Any] = {}
        self._stop_error: OSError | None = None
        self._renewed_at = time.time()
        self._is_passed_on = False
        self._lock = threading.Lock()
        self._ended = threading.Event()

    @property
    def token(self) -> str:
        """The name of the job, which is the same in every process that takes a turn at it."""
        return self._lease.holder.token

    @contextmanager
    def holding_lease(self) -> Iterator[None]:
        """Renew the lease from a thread, and release it at the end unless it was passed on.

        Meanwhile passes report their progress in the lease, and they stop with an error if the
        run is cancelled or taken over.
        """
        heartbeat = threading.Thread(target=self._keep_beating, name="dxnv-lease", daemon=True)
        heartbeat.start()
        try:
            if not is_url(self.run.path):
                write_atomically(self.run._file(_RESERVE), bytes(_RESERVE_BYTES))
            with guarded_by(self._raise_if_stopped), reporting(self._note_progress):
                yield
        finally:
            self._ended.set()
            heartbeat.join()
            with suppress(OSError):
                if not self._is_passed_on and self._lease.is_held():
                    remove(self.run._file(_RESERVE))
                    remove(self.run._file(CANCEL))
                    self._lease.release()

    def pass_on(self, *, unclaimed: bool) -> None:
        """Stop renewing the lease, and leave it standing for the worker that takes the job next.

        `unclaimed` says that no worker has started the job yet, so the lease must last longer.
        """
        with self._lock:
            self._is_passed_on = True
            if unclaimed:
                self._lease.renew(news=UNCLAIMED, patience=_QUEUE_SECONDS, machine=None)

    def take_back(self) -> None:
        """Undo `pass_on`, for a job that the cluster could not start."""
        self._is_passed_on = False

    def record(self, status: dict[str, Any]) -> None:
        """Write the run's record. Raises `ReplacedError` if the lease is no longer ours."""
        if not self._lease.is_held():
            raise self._replaced_error()
        self._progress = {}
        if status["state"] in ("failed", "cancelled"):
            # On a full disk, this makes room to say so.
            remove(self.run._file(_RESERVE))
        self._beat()
        self.run._write(status)

    def _replaced_error(self) -> ReplacedError:
        return ReplacedError(f"Another run has taken over {self.run.path}, so this one stopped.")

    def _note_progress(self, title: str, done: int, total: int) -> None:
        self._progress = {"progress": {"pass": title, "done": done, "total": total or None}}

    def _raise_if_stopped(self) -> None:
        # A process that was suspended must not go on before it knows that the run is still its own.
        if time.time() - self._renewed_at > patience() / 2:
            self._beat()
        if self._stop_error:
            raise self._stop_error

    def _keep_beating(self) -> None:
        while not self._ended.wait(renewal_seconds()):
            self._beat()

    def _beat(self) -> None:
        """Renew the lease once, and note any reason to stop for `_raise_if_stopped` to raise."""
        with self._lock:
            if self._is_passed_on:
                return
            try:
                if not self._lease.is_held():
                    self._stop_error = self._replaced_error()
                    return
                if self.run._is_cancelled(self.token):
                    self._stop_error = CancelledError(f"The run {self.run.path} was cancelled.")
                self._lease.renew(news=self._progress)
                self._renewed_at = time.time()
            except OSError as error:
                # A fault in storage matters only once it has let the lease lapse.
                if time.time() - self._renewed_at > patience():
                    self._stop_error = error


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collect the block's user warnings in a list, since nobody watches a detached run.

    They are also shown as usual.
    """
    show = warnings.showwarning
    noted: list[str] = []

    def note(message: Warning | str, category: type[Warning], *place: Any) -> None:
        text = without_secrets(str(message))
        is_ours = _noted_warnings.get() is noted
        if is_ours and issubclass(category, UserWarning) and text not in noted:
            noted.append(text)
        show(message, category, *place)

    token = _noted_warnings.set(noted)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note  # type: ignore[assignment]
            yield noted
    finally:
        _noted_warnings.reset(token)
