"""One process's turn at a run: it holds the lease, shows that it lives, and heeds a cancel."""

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
from dxnv.storage.small_files import write_whole

_RESERVE, _RESERVE_BYTES = "lease-reserve", 2**16
_QUEUE_SECONDS = 600

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class CancelledError(InterruptedError):
    pass


class ReplacedError(OSError):
    pass


def _is_free(run: Run, holder: Holder | None, token: str) -> bool:
    return holder is None or holder.token == token or run._has_stopped(holder, restarts=False)


def take_lease(run: Run, token: str) -> Lease:
    """A holder that is silent is waited out, and one that shows life gets to keep the run."""
    first, start, told = holder_of(run.path), time.monotonic(), False
    while True:
        holder = holder_of(run.path)
        if _is_free(run, holder, token):
            if lease := Lease.take(run.path, token, holder):
                return lease
        elif holder and (holder != first or holder.news == UNCLAIMED):
            raise FileExistsError(
                f"Another run is already writing to {run.path}. Wait for it, stop it with "
                "`dxnv cancel`, or choose another output."
            )
        elif holder and not told and time.monotonic() - start > holder.patience / 5:
            told = True
            warn(
                f"An earlier run in {run.path} has gone silent. Waiting up to "
                f"{holder.patience:g} s, to be sure that it has ended."
            )
        time.sleep(renewal_seconds() / 4)


class Attempt:
    """While it is `going`, passes stop if the run is cancelled or taken over."""

    def __init__(self, run: Run, lease: Lease) -> None:
        self.run, self._lease = run, lease
        self._news: dict[str, Any] = {}
        self._stop: OSError | None = None
        self._renewed, self._passed_on = time.time(), False
        self._lock, self._over = threading.Lock(), threading.Event()

    @property
    def token(self) -> str:
        return self._lease.holder.token

    @contextmanager
    def going(self) -> Iterator[None]:
        heart = threading.Thread(target=self._live, name="dxnv-lease", daemon=True)
        heart.start()
        try:
            if not is_url(self.run.path):
                write_whole(self.run._file(_RESERVE), bytes(_RESERVE_BYTES))
            with guarded_by(self._guard), reporting(self._hear):
                yield
        finally:
            self._over.set()
            heart.join()
            with suppress(OSError):
                if not self._passed_on and self._lease.is_held():
                    for name in _RESERVE, CANCEL:
                        remove(self.run._file(name))
                    self._lease.release()

    def pass_on(self, *, unclaimed: bool) -> None:
        """Leave the lease standing, for the worker that takes the job next."""
        with self._lock:
            self._passed_on = True
            if unclaimed:
                self._lease.renew(news=UNCLAIMED, patience=_QUEUE_SECONDS, machine=None)

    def take_back(self) -> None:
        self._passed_on = False

    def record(self, status: dict[str, Any]) -> None:
        if not self._lease.is_held():
            raise self._replaced()
        self._news = {}
        if status["state"] in ("failed", "cancelled"):
            # On a full disk, this makes room to say so.
            remove(self.run._file(_RESERVE))
        self._beat()
        self.run._write(status)

    def _replaced(self) -> ReplacedError:
        return ReplacedError(f"Another run has taken over {self.run.path}, so this one stopped.")

    def _hear(self, title: str, done: int, total: int) -> None:
        self._news = {"progress": {"pass": title, "done": done, "total": total or None}}

    def _guard(self) -> None:
        # A process that was suspended must not go on before it knows that the run is still its own.
        if time.time() - self._renewed > patience() / 2:
            self._beat()
        if self._stop:
            raise self._stop

    def _live(self) -> None:
        while not self._over.wait(renewal_seconds()):
            self._beat()

    def _beat(self) -> None:
        with self._lock:
            if self._passed_on:
                return
            try:
                if not self._lease.is_held():
                    self._stop = self._replaced()
                    return
                if self.run._is_cancelled(self.token):
                    self._stop = CancelledError(f"The run {self.run.path} was cancelled.")
                self._lease.renew(news=self._news)
                self._renewed = time.time()
            except OSError as error:
                if time.time() - self._renewed > patience():
                    self._stop = error


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Warnings are shown as usual, and listed too, since nobody watches a detached run."""
    show, noted = warnings.showwarning, list[str]()

    def note(message: Warning | str, category: type[Warning], *place: Any) -> None:
        text = without_secrets(str(message))
        if _warnings.get() is noted and issubclass(category, UserWarning) and text not in noted:
            noted.append(text)
        show(message, category, *place)

    token = _warnings.set(noted)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note  # type: ignore[assignment]
            yield noted
    finally:
        _warnings.reset(token)
