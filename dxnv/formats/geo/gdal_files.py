"""Opening a raster with GDAL, which reads a URL through fsspec and not by its own drivers."""

import io
import posixpath
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.abc import MultiByteRangeResourceContainer
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from dxnv._messages import UserError, ignoring
from dxnv.storage.errors import RefusedError, StorageError, failure
from dxnv.storage.locations import (
    absolute,
    child,
    filesystem,
    info_of,
    listed_names,
    opened,
    parent,
)
from dxnv.storage.urls import is_url

_READ_AHEAD_BYTES = 2**15
"""Enough for a header. GDAL asks for a window's pixels by their exact ranges."""

_STREAM_BYTES = 2**23
"""The read-ahead for a file that is read from end to end."""

_ROOT = "files/"
"""Starts every path that GDAL is given. rasterio tries an opener on a path outside it, "test"."""


@dataclass
class Folders:
    """What is known of the files beside rasters at URLs, so that nothing is asked for twice.

    `names` has the listings of folders. `sizes` has 0 for a file that is absent.
    """

    names: dict[str, list[str]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def size(self, location: str) -> int:
        if location not in self.sizes:
            self.sizes[location] = int(info_of(location).get("size") or 0)
        return self.sizes[location]

    def siblings(self, location: str, name: str) -> list[str]:
        """The names in the folder of the raster `name`, or else those of its usual sidecars."""
        folder, stem = parent(location), posixpath.splitext(name)[0]
        if folder not in self.names:
            self.names[folder] = listed_names(folder)
        usual = [f"{name}.aux.xml", f"{name}.msk", f"{name}w", f"{stem}.tfw", f"{stem}.wld"]
        return self.names[folder] or [name, *(one for one in usual if self._has(folder, one))]

    def _has(self, folder: str, name: str) -> bool:
        try:
            return bool(self.size(child(folder, name)))
        except RefusedError:  # S3 refuses an absent file to those who may not list its folder.
            self.sizes[child(folder, name)] = 0
            return False

    def only(self, locations: list[str]) -> "Folders":
        """A copy that knows of no files but these."""
        kept = Folders(sizes={one: self.sizes[one] for one in locations if one in self.sizes})
        for location in locations:
            name = posixpath.basename(filesystem(location)[1])
            kept.names.setdefault(parent(location), []).append(name)
        return kept


class _Ranges(io.RawIOBase):
    """A file of this `size`, whose bytes come from `fetch(starts, stops)`."""

    def __init__(self, fetch: Callable[[list[int], list[int]], list[bytes]], size: int) -> None:
        self.fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        (data,) = self.fetch([self._position], [stop]) if stop > self._position else [b""]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _File(io.BufferedReader):
    raw: _Ranges

    def get_byte_ranges(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        return self.raw.fetch(offsets, [sum(span) for span in zip(offsets, sizes, strict=True)])


def _checked_range(size: int, answer: bytes | Exception, start: int, stop: int) -> bytes:
    """The bytes from `start` to `stop` of a file of this `size`, from its file system's answer."""
    if isinstance(answer, Exception):
        raise answer
    if len(answer) == size <= _STREAM_BYTES:
        answer = answer[start:stop]  # A simple web server sends the whole file.
    if len(answer) != stop - start:
        raise OSError("it is cut short, or its server cannot send parts of it. Give a local copy")
    return answer


class _Opener(MultiByteRangeResourceContainer):
    """The files around the URL `location`, as rasterio gives them to GDAL.

    GDAL takes a sidecar that it cannot read for an absent one, so `failures` keeps each error.
    """

    def __init__(self, location: str, folders: Folders, read_ahead: int) -> None:
        self._location, self._folders, self._read_ahead = location, folders, read_ahead
        self.path = _ROOT + filesystem(location)[1].lstrip("/")
        self.failures: list[Exception] = []

    def location_of(self, path: str) -> str:
        location = self._location
        for step in posixpath.relpath(path, self.path).split("/"):
            if step != ".":
                location = parent(location) if step == ".." else child(location, step)
        return location

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # None can pass through GDAL.
            is_worded = isinstance(error, StorageError | UserError)
            action = f"read {self.location_of(path)}"
            self.failures.append(error if is_worded else failure(action, error))

    def size(self, path: str) -> int:
        with self._noting_failure(path):
            if path.startswith(_ROOT) and (size := self._folders.size(self.location_of(path))):
                return size
        raise FileNotFoundError(path)

    def ls(self, path: str) -> list[str]:
        with self._noting_failure(path):
            if self.location_of(path) == parent(self._location):
                return self._folders.siblings(self._location, posixpath.basename(self.path))
            return self._folders.names.get(self.location_of(path), [])
        return []

    def open(self, path: str, mode: str = "r", **options: Any) -> _File:
        def fetch(starts: list[int], stops: list[int]) -> list[bytes]:
            with self._noting_failure(path), opened(location) as (fs, name):
                parts = fs.cat_ranges([name] * len(starts), starts, stops, on_error="raise")
                return [*map(partial(_checked_range, size), parts, starts, stops)]
            return [b""] * len(starts)

        location, size = self.location_of(path), self.size(path)
        return _File(_Ranges(fetch, size), self._read_ahead)

    def isfile(self, path: str) -> bool:
        return bool(self.size(path))

    def isdir(self, path: str) -> bool:
        return False

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@contextmanager
def open_raster(
    location: str, folders: Folders, *, is_placed: bool = False, is_streamed: bool = False
) -> Iterator[Any]:
    """The rasterio dataset at `location`.

    It `is_placed` if it is known to be georeferenced, and `is_streamed` if all of it will be read.
    A failure to fetch a window may be raised only on leaving the context, unless it is streamed.
    """
    read_ahead = _STREAM_BYTES if is_streamed else _READ_AHEAD_BYTES
    opener = _Opener(location, folders, read_ahead) if is_url(location) else None
    try:
        with ExitStack() as stack:
            if opener:
                # rasterio knows an opener only in the thread that gave it.
                settings = {"VRT_NUM_THREADS": 1, "GDAL_NUM_THREADS": 1}
                settings["GTIFF_HAS_OPTIMIZED_READ_MULTI_RANGE"] = not is_streamed
                stack.enter_context(rasterio.Env(**settings))
            with nullcontext() if is_placed else ignoring(NotGeoreferencedWarning):
                dataset = rasterio.open(opener.path if opener else location, opener=opener)
            with dataset:
                yield dataset
    except (RasterioError, CPLE_BaseError) as error:
        if not (opener and opener.failures):
            raise UserError(f"GDAL cannot read {location}: {error.__cause__ or error}") from error
    if opener and opener.failures:
        raise opener.failures[0]


def world_file(location: str, folders: Folders) -> tuple[str, rasterio.Affine] | None:
    """The world file of the raster at a URL, if it has one, and the transform that it gives.

    GDAL cannot read it, since rasterio's opener reports the end of a file too early.
    """
    name = posixpath.basename(filesystem(location)[1])
    stem = posixpath.splitext(name)[0]
    wanted = [one.lower() for one in (f"{stem}.tfw", f"{name}w", f"{stem}.wld")]
    for sibling in folders.siblings(location, name):
        if sibling.lower() in wanted:
            found = child(parent(location), sibling)
            with opened(found) as (fs, path):
                text = fs.cat_file(path, start=0, end=min(folders.size(found), _READ_AHEAD_BYTES))
            try:
                a, d, b, e, x, y = map(float, text.replace(b",", b".").split()[:6])
            except ValueError:
                raise UserError(f"{found} is damaged: a world file has six numbers.") from None
            return found, rasterio.Affine(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2)
    return None


def files_of(dataset: Any, location: str) -> dict[str, str]:
    """The locations of the other files that the dataset at `location` names, by GDAL's names.

    Those that GDAL reads by its own network or archive drivers are left out.
    """
    own, *names = dataset.files
    if not is_url(location):
        return {name: absolute(name) for name in names if not name.startswith("/vsi")}
    opener = _Opener(location, Folders(), _READ_AHEAD_BYTES)
    prefix = own.removesuffix(opener.path)
    inner = [name for name in names if name.startswith(prefix)]
    return {name: opener.location_of(name.removeprefix(prefix)) for name in inner}
