"""Refusing an output whose writing or removal would damage an input or another file."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from glob import has_magic
from pathlib import Path

from dxnv._messages import UserError
from dxnv.storage.urls import is_url, source_of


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


def _contains(outer: str, inner: str) -> bool:
    """Whether `inner` is `outer`, or lies within it."""
    outer_parts = Path(outer).parts
    return Path(inner).parts[: len(outer_parts)] == outer_parts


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
        elif _contains(source, target):
            relation = "lies in"
        elif _contains(target, source):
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
    if not is_url(output):
        return
    host_and_path = output.partition("://")[2]
    path = host_and_path.partition("/")[2]
    if re.search(r"[*?[]", path):
        raise UserError(f"The output {output} has *, ? or [ in its name. Choose another output.")
