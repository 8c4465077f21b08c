"""Who may read what is written to a disk: private temporary folders, and outputs' modes."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress

from dxnv.storage.errors import rewording_errors
from dxnv.storage.locations import make_folder, parent
from dxnv.storage.urls import is_url

other_user_checks: list[Callable[[], bool]] = []
"""Functions that say whether tasks run as another user. The engine, which can tell, adds one."""


def make_private_folder(location: str, *, for_workers: bool = True) -> None:
    """Make a new temporary folder that only its owner can enter.

    If it is `for_workers` and they run as another user, it gets the umask's mode instead.
    """
    make_folder(parent(location))
    if is_url(location):
        return
    # On Windows a private folder gets an access list of its own, which an output would keep.
    is_shared = os.name != "posix" or (for_workers and any(check() for check in other_user_checks))
    with rewording_errors(f"write {location}"):
        os.mkdir(location, 0o777 if is_shared else 0o700)


def copy_permissions(earlier: str, new: str) -> None:
    """Give `new` the mode, access list, group and owner of `earlier`, as far as the system lets."""
    wanted = os.stat(earlier)
    with suppress(OSError):
        if hasattr(os, "chown"):
            os.chown(new, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)
    with suppress(OSError):  # Some file systems have no modes.
        shutil.copystat(earlier, new)
    with suppress(OSError):
        os.utime(new)
        if os.stat(new).st_gid != wanted.st_gid:
            # The rights of the earlier group must not pass to another.
            os.chmod(new, stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)


def publish_store(staging: str, destination: str) -> None:
    """Give a store in a private folder the permissions of its `destination`, or the umask's."""
    if not os.path.exists(destination):
        # The umask cannot be read without changing it for all threads.
        os.mkdir(ordinary := os.path.join(staging, ".mode"))
        with suppress(OSError):
            shutil.copymode(ordinary, staging)
        os.rmdir(ordinary)
        return
    earlier, new = _samples(destination), _samples(staging)
    if earlier and list(map(_permissions, earlier)) != list(map(_permissions, new)):
        for folder, subfolders, files in os.walk(staging):
            for sample, names in zip(earlier, [files, subfolders], strict=True):
                for name in names:
                    copy_permissions(sample, os.path.join(folder, name))
    copy_permissions(destination, staging)


def _samples(store: str) -> list[str]:
    """A file and a folder that stand for all those within a store. An empty folder has none."""
    _, subfolders, files = next(os.walk(store))
    names = ["zarr.json", min(subfolders, default=".")] if "zarr.json" in files else []
    return [os.path.join(store, name) for name in names]


def _permissions(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_mode, status.st_uid, status.st_gid
