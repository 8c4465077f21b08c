"""Staged writes, which replace an output without any risk of losing the earlier one.

An output is written beside its destination and moved there once complete. Until then the
destination is untouched. Before any work, an output is refused if it overlaps an input, cannot be
written, or holds something that must not be replaced.
"""

import itertools
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from glob import has_magic
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import zarr
from fsspec import AbstractFileSystem

from dxnv._messages import UserError, warn
from dxnv.storage import edits
from dxnv.storage.credentials import without_secrets
from dxnv.storage.errors import StorageError, failure, rewording_errors
from dxnv.storage.integrity import KEY, declared_kind
from dxnv.storage.locations import (
    DESKTOP_FILES,
    PathLike,
    absolute,
    child,
    exists,
    files_below,
    filesystem,
    is_file,
    names_in,
    opened,
    refuse_survivors,
    remove,
    size_of,
    writable,
)
from dxnv.storage.permissions import copy_permissions, make_private_folder, publish_store
from dxnv.storage.stores import open_node
from dxnv.storage.urls import is_url, source_of

PARTIAL = ".partial-"
"""An output is written under its destination's name, this suffix and a token."""
OLD = ".old-"
"""While it is being replaced, an earlier output is renamed with this suffix and a token."""
TABLE = "table"
"""The kind of an output that is a single file."""
_RELAYS_AT_ONCE = 16
"""How many files are copied through this machine at a time, to hide each request's latency."""


@dataclass(frozen=True)
class Destination:
    """An output's location and `kind`: a kind of store, or `TABLE`. Get one from `claim`.

    With a `resume` key, an interrupted write is kept, and the next write with that key continues
    it. The key must therefore cover everything that the content depends on.

    A table `is_editable` if a person may fill it in. What they have typed is never replaced.
    """

    location: str
    kind: str
    overwrite: bool
    resume: str | None = None
    is_editable: bool = False

    @classmethod
    def claim(
        cls,
        path: PathLike,
        kind: str,
        *,
        overwrite: bool,
        inputs: Iterable[PathLike] = (),
        is_editable: bool = False,
    ) -> Self:
        """Check that `path` is safe to write to, and can be, before any work is done."""
        destination = cls(writable(absolute(path)), kind, overwrite, is_editable=is_editable)
        refuse_wildcards(destination.location)
        refuse_overlap(destination.location, map(absolute, inputs))
        destination._check_replaceable()
        check_writable(destination.location)
        return destination

    def _check_replaceable(self) -> None:
        if not exists(self.location):
            return
        if self.kind != TABLE and not is_file(self.location) and not names_in(self.location):
            return  # An empty folder.
        if self.kind == TABLE and is_file(self.location) and edits.is_edited(self.location):
            raise FileExistsError(
                f"{self.location} has been edited since dxnv wrote it, so dxnv will not replace "
                "it. Move it elsewhere or delete it, or choose another output."
            )
        if obstacle := self._obstacle():
            raise FileExistsError(
                f"{self.location} {obstacle}, so dxnv will not replace it. "
                "Choose another path, or remove it yourself."
            )
        if not self.overwrite:
            raise FileExistsError(
                f"{self.location} exists. To replace it, pass --overwrite (overwrite=True)."
            )

    def _obstacle(self) -> str | None:
        """The reason why the existing path may not be replaced even with `overwrite`, or None."""
        if self.kind == TABLE:
            return None if is_file(self.location) else "is a folder"
        try:
            group = None if is_file(self.location) else open_node(self.location)
        except StorageError:
            raise
        except (OSError, UserError):
            group = None
        if not isinstance(group, zarr.Group) or (kind := declared_kind(group)) is None:
            return "exists and is not a store that dxnv wrote"
        if kind != self.kind:
            return f"is a {kind} store, not a {self.kind} store"
        manifest: Any = group.attrs[KEY]
        arrays = manifest.get("arrays", [])
        if not isinstance(arrays, list):
            return "has damaged metadata"
        expected = {"zarr.json", *(str(name).split("/")[0] for name in arrays)}
        for name in names_in(self.location):
            if name not in expected and not DESKTOP_FILES.fullmatch(name):
                return f"holds {name}, which dxnv did not write"
        return None

    @contextmanager
    def staged(self) -> Iterator[str]:
        """Yield a location to write to, and move it to the destination if no error is raised.

        On a disk, that is a private folder for a store, and a name within one for a table.
        """
        temporary = self.location + PARTIAL + (self.resume or secrets.token_hex(4))
        staging = temporary
        if self.kind == TABLE and not is_url(temporary):
            staging = child(temporary, os.path.basename(self.location))
        try:
            with rewording_errors(f"write {self.location}"):
                if not (self.resume and exists(temporary)):
                    make_private_folder(temporary, for_workers=self.kind != TABLE)
                yield staging
                # Something may have appeared at the destination since it was claimed.
                self._check_replaceable()
                replace_with = self._replace_table if self.kind == TABLE else self._replace_store
                replace_with(staging)
        except BaseException:
            if not self.resume:
                # Running tasks may make the removal fail, which must not hide the first error.
                with suppress(OSError):
                    remove(temporary)
            raise
        self._remove_leftover(temporary)

    def discard(self) -> None:
        """Remove the earlier output, with the same care as in replacing it."""
        self._check_replaceable()
        if self._may_be_edited():
            self._keep_earlier()
        remove(self.location)
        edits.forget(self.location)

    def _replace_table(self, staging: str) -> None:
        """Move `staging` in. One file replaces another in a single step."""
        if not is_url(staging) and exists(self.location):
            copy_permissions(self.location, staging)
        must_keep = self._may_be_edited() and not edits.is_same(self.location, staging)
        if self.is_editable:
            edits.record(self.location, staging)
        else:
            edits.forget(self.location)
        if must_keep:
            self._keep_earlier()
        _transfer(staging, self.location)

    def _may_be_edited(self) -> bool:
        """Whether there is an earlier table to fill in, with no checksum to tell if anyone has."""
        has_earlier = self.is_editable and size_of(self.location) > 0
        return has_earlier and not edits.is_recorded(self.location)

    def _keep_earlier(self) -> None:
        kept = kept_name(self.location)
        _transfer(self.location, kept)
        warn(f"The earlier {self.location} may have been edited, and so is kept as {kept}.")

    def _replace_store(self, staging: str) -> None:
        """Set any earlier store aside, move `staging` in, and only then remove the earlier one."""
        old = self.location + OLD + secrets.token_hex(4)
        is_replacing = bool(names_in(self.location))
        if not is_url(staging):
            publish_store(staging, self.location)
            with suppress(OSError):
                os.rmdir(self.location)  # Not every system lets a rename replace an empty folder.
        if is_replacing:
            _transfer(self.location, old)
        try:
            _transfer(staging, self.location)
        except BaseException as error:
            if is_replacing:
                self._restore(old, error)
            elif is_url(self.location):
                with suppress(OSError):
                    remove(self.location)  # It holds an incomplete copy.
            raise
        if is_replacing:
            self._remove_leftover(old)

    def _remove_leftover(self, leftover: str) -> None:
        try:
            remove(leftover)
        except OSError as error:
            warn(f"{self.location} is complete, but {leftover} was left behind. {error}")

    def _restore(self, old: str, cause: BaseException) -> None:
        """Put the earlier output back, or failing that say where it is."""
        try:
            _transfer(old, self.location)
        except Exception:
            raise StorageError(
                without_secrets(f"Cannot replace {self.location}: {cause}. ")
                + f"The earlier output is safe at {old}."
            ) from cause
        with suppress(OSError):
            remove(old)


def _respelled(location: str, other: str) -> str:
    """`location`, with the folders that it shares with `other` in the letter case of `other`.

    On macOS and Windows, names that differ in case may be one file, which only `samefile` detects.
    """
    if is_url(location) or is_url(other):
        return location
    parts, other_parts = Path(location).parts, Path(other).parts
    for count in range(min(len(parts), len(other_parts)), 0, -1):
        with suppress(OSError):
            if os.path.samefile(Path(*parts[:count]), Path(*other_parts[:count])):
                return str(Path(*other_parts[:count], *parts[count:]))
    return location


def kept_name(location: str) -> str:
    """A free name under which to keep the table at `location`."""
    stem, suffix = os.path.splitext(location)
    names = (f"{stem}.kept-{number}{suffix}" for number in itertools.count(1))
    return next(name for name in names if not exists(name))


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input, lies in one, contains one, or matches its pattern."""
    for source in map(source_of, inputs):
        target = _respelled(source_of(output), source)
        if has_magic(source) and fnmatch(target, source):
            raise UserError(
                f"The output {output} matches the input {source}. Choose another output."
            )
        if source == target:
            relation = "is"
        elif Path(target).is_relative_to(source):
            relation = "lies in"
        elif Path(source).is_relative_to(target):
            relation = "contains"
        else:
            continue
        raise UserError(
            f"The output {output} {relation} the input {source}. Choose another output."
        )


def refuse_wildcards(output: str) -> None:
    """Refuse an output URL with wildcards in its path.

    fsspec would expand them when it removes the output, and delete every other match too.
    """
    host_and_path = output.partition("://")[2]
    path = host_and_path.partition("/")[2]
    if is_url(output) and re.search(r"[*?[]", path):
        raise UserError(f"The output {output} has *, ? or [ in its name. Choose another output.")


def check_writable(location: str) -> None:
    """Refuse an output that could not be staged and moved into place. Nothing is left behind."""
    suffix = PARTIAL + secrets.token_hex(4)
    if is_url(location):
        with opened(location, "write") as (fs, path):
            path += suffix
            # Removal is tried first, since a probe that cannot be removed would stay.
            with suppress(FileNotFoundError):
                fs.rm_file(path)
            fs.pipe_file(path, b"")
            fs.rm_file(path)
        return
    try:
        ancestors = (folder for folder in map(str, Path(location).parents) if exists(folder))
        probe = child(next(ancestors, Path(location).anchor), os.path.basename(location) + suffix)
        os.mkdir(probe, 0o700)
        os.rmdir(probe)
    except OSError as error:
        raise failure(f"write {location}", error) from error
    if os.path.ismount(location):
        raise OSError(f"{location} is a mount point, which cannot be replaced. Write within it.")
    if os.path.isdir(location) and not os.access(location, os.W_OK):
        raise OSError(f"{location} is write-protected. Allow writing, or choose another output.")


def _transfer(source: str, destination: str) -> None:
    """Rename a file or a store. An object store has no rename, so `source` is copied and kept."""
    if not is_url(source):
        os.replace(source, destination)
        return
    fs, source_path = filesystem(source)
    _, target_path = filesystem(destination)
    if not is_file(source):
        _copy_store(source, destination)
    elif _copies_later(fs):
        _relay(fs, source_path, target_path)
    else:
        fs.cp_file(source_path, target_path)


def _copies_later(fs: AbstractFileSystem) -> bool:
    """Whether a request to copy returns before the copy is made. Azure's may even fail later."""
    return "abfs" in fs.protocol or "az" in fs.protocol


def _relay(fs: AbstractFileSystem, source: str, target: str) -> None:
    """Copy a remote file through this machine."""
    with TemporaryDirectory(prefix="dxnv-") as folder:
        fs.get_file(source, copy := os.path.join(folder, "copy"))
        fs.put_file(copy, target)


def _copy_store(location: str, destination: str) -> None:
    """Copy a store over another, so that half a copy never looks complete or unchanged.

    The target's manifest is first replaced by an incomplete one, and the true one comes last. In
    between, the arrays' metadata is copied before their chunks.
    """
    fs, source = filesystem(location)
    _, target = filesystem(destination)
    names = files_below(fs, source) - {"/zarr.json"}
    stale = files_below(fs, target) - names - {"/zarr.json"}
    metadata = fs.cat_file(f"{source}/zarr.json")
    unfinished = json.loads(metadata)
    manifest = unfinished["attributes"][KEY]
    manifest["complete"] = False
    # With every array listed, `--overwrite` can still replace an interrupted copy.
    manifest["arrays"] = sorted({name.split("/")[1] for name in names | stale})
    fs.pipe_file(f"{target}/zarr.json", json.dumps(unfinished).encode())
    if stale:
        fs.rm([target + name for name in stale])
        refuse_survivors(destination, stale & files_below(fs, target))
    array_metadata = {name for name in names if name.endswith("/zarr.json")}
    for batch in filter(None, [array_metadata, names - array_metadata]):
        sources, targets = [source + name for name in batch], [target + name for name in batch]
        if _copies_later(fs):
            with ThreadPoolExecutor(_RELAYS_AT_ONCE) as pool:
                list(pool.map(partial(_relay, fs), sources, targets))
        else:
            fs.copy(sources, targets)
    fs.pipe_file(f"{target}/zarr.json", metadata)
