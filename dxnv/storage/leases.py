"""The right to write to a folder, which lapses if its holder stops renewing it.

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

from dxnv.storage.locations import child, exists, is_url, make_folder, names_in, opened, remove
from dxnv.storage.schema import Stored
from dxnv.storage.small_files import write_whole

_PREFIX = "lease-"
_RENEWALS = 15


def patience() -> float:
    """The seconds for which a holder may be silent."""
    text = os.environ.get("DXNV_LEASE_SECONDS", "30")
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise ValueError(f"DXNV_LEASE_SECONDS must be a positive number, not {text!r}.")
    return float(text)


def renewal_seconds() -> float:
    return patience() / _RENEWALS


def _machine() -> str | None:
    """Names the set of processes that this one can see. Containers may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


@dataclass(frozen=True)
class Holder:
    """`token` names the job, whose processes may follow each other. `news` is theirs to fill."""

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


def _json(holder: Holder) -> bytes:
    return json.dumps(STORED_HOLDER.record(holder)).encode()


def _place(folder: str, number: int) -> str:
    return child(folder, f"{_PREFIX}{number}")


def _numbers(folder: str) -> list[int]:
    ends = [name[len(_PREFIX) :] for name in names_in(folder) if name.startswith(_PREFIX)]
    return sorted(int(end) for end in ends if end.isdecimal())


def _create(place: str, content: bytes) -> bool:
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
        write_whole(place, content)
    except OSError:
        remove(place)
        raise
    return True


def holder_of(folder: str) -> Holder | None:
    while numbers := _numbers(folder):
        with suppress(FileNotFoundError), opened(_place(folder, numbers[-1])) as (fs, path):
            try:
                return STORED_HOLDER.restore(json.loads(fs.cat_file(path)), path)
            except (ValueError, TypeError):
                # It has been created, and not filled yet.
                return Holder(numbers[-1], "", fs.modified(path).timestamp(), patience())
    return None


@dataclass(frozen=True)
class Lease:
    folder: str
    holder: Holder

    @classmethod
    def take(cls, folder: str, token: str, after: Holder | None) -> Self | None:
        """The lease that follows `after`; None if someone else was quicker."""
        number = after.number + 1 if after else 1
        holder = Holder(number, token, time.time(), patience(), _machine(), os.getpid())
        make_folder(folder)
        if not _create(_place(folder, number), _json(holder)):
            return None
        lease = cls(folder, holder)
        if not lease.is_held():
            return None
        for earlier in _numbers(folder):
            if earlier < number:
                remove(_place(folder, earlier))
        return lease

    def is_held(self) -> bool:
        found = holder_of(self.folder)
        ours = self.holder.number, self.holder.token
        return found is not None and (found.number, found.token) == ours

    def renew(self, **changes: Any) -> None:
        holder = replace(self.holder, renewed=time.time(), **changes)
        write_whole(_place(self.folder, holder.number), _json(holder))

    def release(self) -> None:
        if self.is_held():
            for number in _numbers(self.folder):
                remove(_place(self.folder, number))
