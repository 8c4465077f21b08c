"""Putting an output in place without ever losing what was there.

An output is written beside its destination and moved there once complete. Until then the
destination is untouched.
"""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import zarr

from dxnv.storage.errors import StorageError, attempting, without_secrets
from dxnv.storage.integrity import KEY, declared_kind
from dxnv.storage.locations import (
    PathLike,
    absolute,
    child,
    exists,
    filesystem,
    is_file,
    is_url,
    make_folder,
    names_in,
    parent,
    refuse_overlap,
    refuse_wildcards,
    remove,
)
from dxnv.storage.stores import open_node

PARTIAL, OLD = ".partial-", ".old-"
"""After an output's name, these mark the new one being written, and the one making way."""
TABLE = "table"
"""The kind of an output that is a single file."""


@dataclass(frozen=True)
class Destination:
    """A destination that has been found safe to write a `kind` of store, or a table, to.

    A `resume` key must name everything that the content depends on. A write that stops is then
    kept, for the next one with that key to go on with.
    """

    location: str
    kind: str
    overwrite: bool
    resume: str | None = None

    @classmethod
    def claim(
        cls, path: PathLike, kind: str, *, overwrite: bool, inputs: Iterable[PathLike] = ()
    ) -> Self:
        output = cls(absolute(path), kind, overwrite)
        refuse_wildcards(output.location)
        refuse_overlap(output.location, map(absolute, inputs))
        output._check()
        return output

    def _check(self) -> None:
        if not exists(self.location):
            return
        if self.kind != TABLE and not is_file(self.location) and not names_in(self.location):
            return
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
        if self.kind == TABLE:
            return None if is_file(self.location) else "is a folder"
        try:
            group = open_node(self.location)
        except StorageError:
            raise
        except (OSError, ValueError):
            group = None
        if not isinstance(group, zarr.Group) or (kind := declared_kind(group)) is None:
            return "exists and is not a store that dxnv wrote"
        if kind != self.kind:
            return f"is a {kind} store, not a {self.kind} store"
        mark: Any = group.attrs[KEY]
        ours = {"zarr.json", ".DS_Store", *(name.split("/")[0] for name in mark.get("arrays", ()))}
        if foreign := sorted(set(names_in(self.location)) - ours):
            return f"holds {foreign[0]}, which dxnv did not write"
        return None

    @contextmanager
    def staged(self) -> Iterator[str]:
        """A location to write to, which becomes the destination if the block ends normally."""
        staging = self.location + PARTIAL + (self.resume or secrets.token_hex(4))
        make_folder(parent(self.location))
        try:
            with attempting(f"write {self.location}"):
                yield staging
                self._check()
                self._replace_with(staging)
        except BaseException:
            if not self.resume:
                # Tasks still running can get in the way; the failure matters more.
                with suppress(OSError):
                    remove(staging)
            raise

    def _replace_with(self, staging: str) -> None:
        old = self.location + OLD + secrets.token_hex(4)
        replacing = exists(self.location) and self.kind != TABLE
        if replacing:
            _transfer(self.location, old)
        try:
            _transfer(staging, self.location)
        except BaseException as error:
            if replacing:
                self._restore(old, error)
            elif self.kind != TABLE and is_url(self.location):
                with suppress(OSError):
                    remove(self.location)
            raise
        for leftover in old, staging:
            remove(leftover)

    def _restore(self, old: str, cause: BaseException) -> None:
        try:
            _transfer(old, self.location)
        except Exception:
            raise StorageError(
                without_secrets(f"Cannot replace {self.location}: {cause}. ")
                + f"The earlier output is safe at {old}."
            ) from cause
        with suppress(OSError):
            remove(old)


def _transfer(source: str, destination: str) -> None:
    """Rename; or in an object store, which cannot, copy so that no half looks complete."""
    if not is_url(source):
        os.replace(source, destination)
        return
    (fs, origin), target = filesystem(source), filesystem(destination)[1]
    if is_file(source):
        fs.cp_file(origin, target)
        return
    names = {name.removeprefix(origin) for name in fs.find(origin)} - {"/zarr.json"}
    stale = {name.removeprefix(target) for name in fs.find(target)} - names - {"/zarr.json"}
    metadata = fs.cat_file(child(source, "zarr.json"))
    unfinished = json.loads(metadata)
    mark = unfinished["attributes"][KEY]
    # Listing every array that may be there keeps it an output that dxnv may replace.
    mark |= {"complete": False, "arrays": sorted({name.split("/")[1] for name in names | stale})}
    fs.pipe_file(f"{target}/zarr.json", json.dumps(unfinished).encode())
    if stale:
        fs.rm([target + name for name in stale])
    if names:
        fs.copy([origin + name for name in names], [target + name for name in names])
    fs.pipe_file(f"{target}/zarr.json", metadata)
