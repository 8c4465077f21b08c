"""Leases: a lock on a folder, which lapses if its holder stops renewing it.

Leases are numbered files. Each is created only if it does not exist yet, which disks and S3 both do
in one step, and the highest number is the one that counts.
"""

import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psutil

from dxnv._messages import UserError
from dxnv.storage.locations import child, exists, is_url, make_folder, names_in, opened, remove
from dxnv.storage.schema import Stored
from dxnv.storage.small_files import write_atomically

_PREFIX = "lease-"
_RENEWALS_PER_PATIENCE = 15
"""More renewals let a holder miss more of them before its lease lapses, but each is a write."""


def patience() -> float:
    """The lease's timeout: the seconds for which a holder may go without renewing it."""
    text = os.environ.get("DXNV_LEASE_SECONDS", "30")
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise UserError(f"DXNV_LEASE_SECONDS must be a positive number, not {text!r}.")
    return float(text)


def renewal_seconds() -> float:
    """The interval at which a holder should renew its lease."""
    return patience() / _RENEWALS_PER_PATIENCE


def _machine() -> str | None:
    """A name for this process's PID namespace, or None if the system does not tell.

    The host name alone would not do, as containers may share one.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


@dataclass(frozen=True)
class Holder:
    """The content of a lease file: who holds lease `number`, and until when.

    `token` names the job, which may pass from one process to another. The lease lapses `patience`
    seconds after the Unix time `renewed`. `machine` and `pid` identify the holding process. `news`
    is any JSON value that the holder wants others to see, such as its progress.
    """

    number: int
    token: str
    renewed: float
    patience: float
    machine: str | None = None
    pid: int = 0
    news: Any = None

    @property
    def lapsed(self) -> bool:
        return time.time() > self.renewed + self.patience

    @property
    def known_dead(self) -> bool:
        """Whether the holding process ran on this machine, and has ended."""
        if self.machine is None or self.machine != _machine():
            return False
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True


STORED_HOLDER = Stored(
    Holder,
    number="number",
    token="token",
    renewed="renewed",
    patience="patience",
    machine="machine",
    pid="pid",
    news="news",
)


def _as_json(holder: Holder) -> bytes:
    return json.dumps(STORED_HOLDER.record(holder)).encode()


def _lease_file(folder: str, number: int) -> str:
    return child(folder, f"{_PREFIX}{number}")


def _lease_numbers(folder: str) -> list[int]:
    """The numbers of the folder's lease files, in ascending order."""
    suffixes = [name.removeprefix(_PREFIX) for name in names_in(folder) if name.startswith(_PREFIX)]
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def _create_exclusively(place: str, content: bytes) -> bool:
    """Create the file unless it exists, and return whether this call created it.

    On a disk, the name is claimed with an empty file, which the content then replaces in one step.
    """
    with opened(place, "write") as (fs, path):
        if is_url(place):
            try:
                fs.pipe_file(path, content, mode="create")
            except OSError:  # Stores differ in how they refuse.
                if exists(place):
                    return False
                raise
            return True
        try:
            Path(path).touch(exist_ok=False)
        except FileExistsError:
            return False
    try:
        write_atomically(place, content)
    except OSError:
        remove(place)
        raise
    return True


def holder_of(folder: str) -> Holder | None:
    """The holder of the folder's newest lease, even if that has lapsed; None if there is none."""
    # A file that was listed may be removed before it is read. The folder is then listed again.
    while numbers := _lease_numbers(folder):
        newest = numbers[-1]
        with suppress(FileNotFoundError), opened(_lease_file(folder, newest)) as (fs, path):
            try:
                return STORED_HOLDER.restore(json.loads(fs.cat_file(path)), path)
            except (ValueError, TypeError):
                # The file has been created, and not filled yet.
                created = fs.modified(path).timestamp()
                return Holder(number=newest, token="", renewed=created, patience=patience())
    return None


@dataclass(frozen=True)
class Lease:
    """A lease that this process has taken. Another may take over, so `is_held` must be asked."""

    folder: str
    holder: Holder

    @classmethod
    def take(cls, folder: str, token: str, after: Holder | None) -> Self | None:
        """Take the lease that follows `after`, or return None if someone else was quicker.

        It is for the caller to decide that `after`, the last holder it saw, may be replaced.
        """
        number = after.number + 1 if after else 1
        holder = Holder(
            number=number,
            token=token,
            renewed=time.time(),
            patience=patience(),
            machine=_machine(),
            pid=os.getpid(),
        )
        make_folder(folder)
        if not _create_exclusively(_lease_file(folder, number), _as_json(holder)):
            return None
        lease = cls(folder, holder)
        # The number may have been free only because a later holder had already removed its file.
        if not lease.is_held():
            return None
        for earlier in _lease_numbers(folder):
            if earlier < number:
                remove(_lease_file(folder, earlier))
        return lease

    def is_held(self) -> bool:
        """Whether this is still the folder's newest lease."""
        newest = holder_of(self.folder)
        if newest is None:
            return False
        return newest.number == self.holder.number and newest.token == self.holder.token

    def renew(self, **changes: Any) -> None:
        """Rewrite the lease file with the current time, and with `changes` to `Holder`'s fields."""
        holder = replace(self.holder, renewed=time.time(), **changes)
        write_atomically(_lease_file(self.folder, holder.number), _as_json(holder))

    def release(self) -> None:
        """Remove the folder's lease files, unless another holder has taken over."""
        if self.is_held():
            for number in _lease_numbers(self.folder):
                remove(_lease_file(self.folder, number))
