"""Putting an output in place without ever losing what was there.

An output is written beside its destination and moved there once complete. Until then the
destination is untouched.
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

import zarr

from dxnv.storage.locations import (
    PathLike,
    absolute,
    exists,
    filesystem,
    is_url,
    refuse_overlap,
    remove,
)
from dxnv.storage.marks import KEY, declared_kind
from dxnv.storage.stores import open_node

TABLE = "table"
"""The kind of an output that is a single file."""


@dataclass(frozen=True)
class Output:
    """A destination that has been found safe to write a `kind` of store, or a table, to."""

    location: str
    kind: str
    overwrite: bool

    @classmethod
    def claim(
        cls, path: PathLike, kind: str, *, overwrite: bool, inputs: Iterable[PathLike] = ()
    ) -> Self:
        output = cls(absolute(path), kind, overwrite)
        refuse_overlap(output.location, map(absolute, inputs))
        output._check()
        return output

    def _check(self) -> None:
        fs, path = filesystem(self.location)
        if not fs.exists(path) or (self.kind != TABLE and fs.isdir(path) and not fs.ls(path)):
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
        fs, path = filesystem(self.location)
        if self.kind == TABLE:
            return "is a folder" if fs.isdir(path) else None
        try:
            group = open_node(self.location)
        except (OSError, ValueError):
            group = None
        if not isinstance(group, zarr.Group) or (kind := declared_kind(group)) is None:
            return "exists and is not a store that dxnv wrote"
        if kind != self.kind:
            return f"is a {kind} store, not a {self.kind} store"
        mark: Any = group.attrs[KEY]
        ours = {"zarr.json", ".DS_Store", *(name.split("/")[0] for name in mark.get("arrays", ()))}
        names = {PurePosixPath(name).name for name in fs.ls(path, detail=False)}
        if foreign := sorted(names - ours):
            return f"holds {foreign[0]}, which dxnv did not write"
        return None

    @contextmanager
    def staged(self) -> Iterator[str]:
        """A location to write to, which becomes the destination if the block ends normally."""
        fs, path = filesystem(self.location)
        suffix = secrets.token_hex(4)
        staging = f"{self.location}.partial-{suffix}"
        if not is_url(self.location):
            fs.makedirs(str(PurePosixPath(path).parent), exist_ok=True)
        try:
            yield staging
            self._check()
            replacing = exists(self.location)
            if replacing:
                fs.mv(path, f"{path}.old-{suffix}", recursive=True)
            try:
                fs.mv(f"{path}.partial-{suffix}", path, recursive=True)
            except BaseException:
                if replacing and not exists(self.location):
                    fs.mv(f"{path}.old-{suffix}", path, recursive=True)
                raise
            remove(f"{self.location}.old-{suffix}")
        finally:
            # Tasks still running after a failure can get in the way; the failure matters more.
            with suppress(OSError):
                remove(staging)
