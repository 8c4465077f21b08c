"""An attempt at a run: it takes the lease, renews it by a heartbeat, and notices a cancellation.

The lease also carries the job's headway, by which a job that keeps killing workers is given up.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from dxnv._messages import warn
from dxnv.engine.progress import guarded_by, reporting
from dxnv.pipeline.run_folder import ACTIVE, CANCEL, UNCLAIMED, RunFolder, describe_error, ended
from dxnv.storage.errors import failure
from dxnv.storage.leases import Lease, holder_of, patience, renewal_seconds
from dxnv.storage.locations import names_in, remove
from dxnv.storage.small_files import write_atomically
from dxnv.storage.urls import is_url

_MOST_DEATHS = 10
"""Worker deaths without any progress that fail a run. Chance alone seldom gives so many."""
_RESERVE = "lease-reserve"
"""A file that only takes up space. On a full disk, removing it makes room to record the failure."""
_RESERVE_BYTES = 2**16
"""Enough for a run's record and its lease."""
_QUEUE_SECONDS = 600
"""The lease timeout of a job that no worker has started. Only the scheduler may renew it."""
_POLLS_PER_RENEWAL = 4
"""Polls of another run's lease for each renewal interval, so that a renewal is soon seen."""
_QUIET_WAIT_SHARE = 0.2
"""The share of a lease's timeout to wait before warning. A live holder has renewed by then."""


class CancelledError(InterruptedError):
    """The user has cancelled the run."""


class ReplacedError(OSError):
    """Another run has taken the lease from this one."""


@dataclass
class Headway:
    """A job's furthest progress, and the worker deaths since it got there.

    A stage restarts from its beginning after a death, so repeated work is not progress. The fields
    pass from one attempt to the next in the lease's `news`.

    Attributes
    ----------
    furthest
        [stages finished, passes begun in this stage, minus the blocks left in this pass], so that
        a later point compares greater. Counting the blocks left credits a resumed prediction.
    place
        The latest stage and pass, for the error message.
    """

    furthest: list[int] = field(default_factory=list)
    deaths: int = 0
    place: str = "before the first stage"

    def __post_init__(self) -> None:
        self._stage = ""
        self._n_finished = 0
        self._n_passes = 0

    @classmethod
    def after(cls, news: Any) -> Self:
        """The headway that the lease's previous holder left in its `news`."""
        return cls(**news.get("headway", {})) if isinstance(news, dict) else cls()

    def begin_stage(self, name: str, n_finished: int) -> None:
        self._stage = f"in the {name} stage"
        self._n_finished = n_finished
        self._n_passes = 0
        self.place = self._stage
        self._reach([n_finished])

    def note_pass(self, title: str, done: int, total: int) -> bool:
        """Record a pass's progress, and return whether it is the job's furthest yet."""
        if not done:
            self._n_passes += 1
        self.place = f"{self._stage} ({title})"
        return self._reach([self._n_finished, self._n_passes, done - total])

    def _reach(self, point: list[int]) -> bool:
        is_new = point > self.furthest
        if is_new:
            self.furthest = point
            self.deaths = 0
        return is_new

    def raise_if_stuck(self) -> None:
        """Raise `OSError` if too many workers have died since the last progress."""
        if self.deaths >= _MOST_DEATHS:
            raise OSError(
                f"Workers died or left {self.deaths} times while the run got no further, the last "
                f"{self.place}. Most likely they ran out of memory: see their logs, and raise "
                "their memory limit or use smaller chunks. If their time ran out, give them enough "
                "for the whole stage. Submit the run again to resume."
            )


def take_lease(folder: RunFolder, token: str) -> Lease:
    """Take the lease on the run's folder for the job `token`.

    This waits for a silent holder's lease to lapse, and raises if the holder renews it.
    """
    first_holder = holder_of(folder.path)
    start = time.monotonic()
    has_warned = False
    while True:
        holder = holder_of(folder.path)
        waited = time.monotonic() - start
        if not holder or holder.token == token or folder.has_stopped(holder, restarts=False):
            if lease := Lease.take(folder.path, token, holder):
                return lease
        elif holder != first_holder or holder.news == UNCLAIMED:
            # The lease has been renewed since we first looked, or its job is queued on a cluster.
            raise FileExistsError(
                f"Another run is already writing to {folder.path}. Wait for it, stop it with "
                "`dxnv cancel`, or choose another output."
            )
        elif not has_warned and waited > _QUIET_WAIT_SHARE * holder.patience:
            has_warned = True
            warn(
                f"An earlier run in {folder.path} has gone silent. Waiting up to "
                f"{holder.patience:g} s, to be sure that it has ended."
            )
        time.sleep(renewal_seconds() / _POLLS_PER_RENEWAL)


class Attempt:
    """One process's attempt at a run, during which it holds the lease and writes the record.

    `headway` is the progress that earlier attempts at the same job made.
    """

    def __init__(self, folder: RunFolder, lease: Lease, headway: Headway | None = None) -> None:
        self.folder = folder
        self.headway = headway or Headway()
        self._follows_a_death = self.headway.deaths > 0
        self._lease = lease
        self._progress: dict[str, Any] = {}
        self._stop_error: OSError | None = None
        self._renewed_at = time.time()
        self._is_passed_on = False
        self._lock = threading.Lock()
        self._ended = threading.Event()

    @property
    def token(self) -> str:
        """The job's name, which is the same in every attempt at it."""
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
            if not is_url(self.folder.path):
                write_atomically(self.folder.file(_RESERVE), bytes(_RESERVE_BYTES))
            with guarded_by(self._raise_if_stopped), reporting(self._note_progress):
                yield
        finally:
            self._ended.set()
            heartbeat.join()
            with suppress(OSError):
                if not self._is_passed_on and self._lease.is_held():
                    remove(self.folder.file(_RESERVE))
                    remove(self.folder.file(CANCEL))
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
        self._progress = {}
        with self._lock:
            self._renew()
        self.folder.write(status)

    def record_failure(self, error: BaseException) -> None:
        """Record that `error` has ended the run, if the run is still ours and storage allows."""
        with suppress(OSError):
            if not self._lease.is_held():
                return
            status = self.folder.record()
            if status["state"] not in ACTIVE:
                return
            # On a full disk, this makes room for the record.
            remove(self.folder.file(_RESERVE))
            if isinstance(error, KeyboardInterrupt | CancelledError):
                self.record(ended(status, "cancelled"))
            else:
                self.record(ended(status, "failed", describe_error(error)))

    def _note_progress(self, title: str, done: int, total: int) -> None:
        self._progress = {"progress": {"pass": title, "done": done, "total": total or None}}
        is_further = self.headway.note_pass(title, done, total)
        # The next death may come before the next heartbeat.
        if is_further and not done and self._follows_a_death:
            self._beat()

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
                self._renew()
            except ReplacedError as error:
                self._stop_error = error
            except Exception as error:
                # A fault in storage, of any type, matters only once it has let the lease lapse.
                if time.time() - self._renewed_at > patience():
                    self._stop_error = failure(f"renew the lease on {self.folder.path}", error)

    def _renew(self) -> None:
        """Renew the lease, or raise `ReplacedError`. One listing also shows any cancellation."""
        names = names_in(self.folder.path)
        if not self._lease.is_held(names):
            raise ReplacedError(
                f"Another run has taken over {self.folder.path}, so this one stopped."
            )
        if CANCEL in names and self.folder.is_cancelled(self.token):
            self._stop_error = CancelledError(f"The run {self.folder.path} was cancelled.")
        self._lease.renew(news=self._progress | {"headway": asdict(self.headway)})
        self._renewed_at = time.time()
