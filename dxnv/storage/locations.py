"""Paths and URLs."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

PathLike: TypeAlias = str | os.PathLike[str]


def is_url(location: str) -> bool:
    return "://" in location


def absolute(path: PathLike, base: PathLike = ".") -> str:
    """A location that means the same to every worker, whatever its working folder."""
    location = os.fspath(path).removeprefix("file://")
    if not location:
        raise ValueError("A path is empty.")
    if is_url(location):
        return location.rstrip("/")
    return os.path.realpath(Path(base) / os.path.expanduser(location))


def child(location: str, name: str) -> str:
    return f"{location}/{name}" if is_url(location) else os.path.join(location, name)


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    if not is_url(location):
        return LocalFileSystem(), location
    try:
        return fsspec.url_to_fs(location)
    except ImportError as error:
        raise OSError(f"Cannot reach {location}: {error}") from error


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def is_file(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.isfile(path))


def size_of(location: str) -> int:
    fs, path = filesystem(location)
    return int(fs.size(path))


def remove(location: str) -> None:
    fs, path = filesystem(location)
    if fs.exists(path):
        fs.rm(path, recursive=True)


def zarr_store(location: str) -> str | Path:
    """What to hand to zarr, which would take a string with `::` in it for a URL."""
    return location if is_url(location) else Path(location)


def contains(outer: str, inner: str) -> bool:
    outer_parts = Path(outer).parts
    return Path(inner).parts[: len(outer_parts)] == outer_parts


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    for source in inputs:
        if contains(source, output) or contains(output, source):
            relation = (
                "is" if source == output else "lies in" if contains(source, output) else "contains"
            )
            raise ValueError(
                f"The output {output} {relation} the input {source}. Choose another output path."
            )


def content_stamp(location: str) -> str:
    """A hash of every file's name, size and modification time or ETag."""
    fs, path = filesystem(location)
    digest = hashlib.sha256()
    for name, info in sorted(fs.find(path, detail=True).items()):
        facts = [info.get(key) for key in ("size", "mtime", "LastModified", "ETag")]
        digest.update(repr((name.removeprefix(path), facts)).encode())
    return digest.hexdigest()
