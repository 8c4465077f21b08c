"""Leases: locks on a folder that expire unless their holder renews them.

A lease is a numbered file, and the highest number is the current lease. Each file is created only
if it does not exist yet, which is atomic both on a disk and in an object store.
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
from dxnv.storage.locations import child, make_folder, names_in, opened, remove
from dxnv.storage.schema import Stored
from dxnv.storage.small_files import read_bytes, write_atomically
from dxnv.storage.urls import is_url

_PREFIX = "lease-"
_RENEWALS_PER_PATIENCE = 15
"""Renewals per timeout. With more, a holder can miss more of them, but each costs a write."""
_CONFLICT_PAUSES = (0.1, 0.3, 0.9, 2.7)
"""Seconds to wait before each retry of a conditional write that failed and left no file."""
_MOST_BYTES = 2**16
"""Exceeds any lease file's size. Reading a byte range saves s3fs a request for the size."""


def patience() -> float:
    """The lease timeout: the seconds after its last renewal at which a lease expires."""
    text = os.environ.get("DXNV_LEASE_SECONDS", "30")
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise UserError(f"DXNV_LEASE_SECONDS must be a positive number, not {text!r}.")
    return float(text)


def renewal_seconds() -> float:
    """The interval at which a holder should renew its lease."""
    return patience() / _RENEWALS_PER_PATIENCE


def _machine_id() -> str | None:
    """An id of this process's host and PID namespace, or None if the system does not provide one.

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

    `token` identifies the job, which may pass from one process to another. The lease expires
    `patience` seconds after the Unix time `renewed`. `machine` and `pid` identify the holding
    process. `news` is any JSON value that the holder publishes, such as its progress.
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
        if self.machine is None or self.machine != _machine_id():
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


def _lease_numbers(names: list[str]) -> list[int]:
    """The numbers of the lease files among a folder's `names`, in ascending order."""
    suffixes = [name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)]
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def _read(place: str) -> bytes | None:
    """The content of a lease file, or None if it does not exist."""
    with suppress(FileNotFoundError):
        return read_bytes(place, start=0, end=_MOST_BYTES)
    return None


def _create_object(place: str, content: bytes) -> bool:
    """Create an object by a conditional write, and return whether it now holds `content`.

    A failed write is checked by reading the object, since it may have succeeded: if the response is
    lost, the client retries, and S3 rejects the retry (412). S3 may also reject all of several
    concurrent writes (409), and then they are tried again.
    """
    pauses = list(_CONFLICT_PAUSES)
    while True:
        try:
            with opened(place, "write") as (fs, path):
                fs.pipe_file(path, content, mode="create")
            return True
        except OSError:  # Each object store has its own error for a conflict.
            if (found := _read(place)) is not None:
                return found == content
            if not pauses:
                raise
        time.sleep(pauses.pop(0))


def _create_file(place: str, content: bytes) -> bool:
    """Create a file on a disk unless it exists, and return whether this call created it.

    The name is claimed with an empty file, which the content then replaces in one step.
    """
    with opened(place, "write") as (_, path):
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
    """The holder of the folder's newest lease, even if that has expired; None if there is none."""
    # A file that was listed may be removed before it is read. The folder is then listed again.
    while numbers := _lease_numbers(names_in(folder)):
        if holder := _holder(folder, numbers[-1]):
            return holder
    return None


def _holder(folder: str, number: int) -> Holder | None:
    """The holder of lease `number`, or None if its file has gone."""
    place = _lease_file(folder, number)
    content = _read(place)
    if content is None:
        return None
    with suppress(ValueError, TypeError, RecursionError):
        return STORED_HOLDER.restore(json.loads(content), place)
    # The file has been created, and not filled yet.
    with suppress(FileNotFoundError), opened(place) as (fs, path):
        created = fs.modified(path).timestamp()
        return Holder(number=number, token="", renewed=created, patience=patience())
    return None


@dataclass(frozen=True)
class Lease:
    """A lease that this process has taken. Another process may take over: check with `is_held`."""

    folder: str
    holder: Holder

    @classmethod
    def take(cls, folder: str, token: str, after: Holder | None, news: Any = None) -> Self | None:
        """Take the lease that follows `after`, or return None if another process took it first.

        `after` is the last holder that the caller saw. The caller decides whether it may be
        replaced.
        """
        number = after.number + 1 if after else 1
        holder = Holder(
            number=number,
            token=token,
            renewed=time.time(),
            patience=patience(),
            machine=_machine_id(),
            pid=os.getpid(),
            news=news,
        )
        make_folder(folder)
        create = _create_object if is_url(folder) else _create_file
        if not create(_lease_file(folder, number), _as_json(holder)):
            return None
        lease = cls(folder, holder)
        # The number may have been free only because a later holder had already removed its file.
        names = names_in(folder)
        if not lease.is_held(names):
            return None
        for earlier in _lease_numbers(names)[:-1]:
            remove(_lease_file(folder, earlier))
        return lease

    def is_held(self, names: list[str] | None = None) -> bool:
        """Whether this is still the folder's newest lease. `names` may give a fresh listing."""
        numbers = _lease_numbers(names_in(self.folder) if names is None else names)
        if numbers[-1:] != [self.holder.number]:
            return False
        # Numbers start again once a lease is released, so another job may have this one.
        newest = _holder(self.folder, self.holder.number)
        return newest is not None and newest.token == self.holder.token

    def renew(self, **changes: Any) -> None:
        """Rewrite the lease file with the current time, and with `changes` to `Holder`'s fields."""
        holder = replace(self.holder, renewed=time.time(), **changes)
        write_atomically(_lease_file(self.folder, holder.number), _as_json(holder))

    def release(self) -> None:
        """Remove the folder's lease files, unless another holder has taken over."""
        names = names_in(self.folder)
        if self.is_held(names):
            for number in _lease_numbers(names):
                remove(_lease_file(self.folder, number))
