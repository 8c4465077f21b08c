"""Parsing a pipeline's TOML file, with hints for the usual syntax errors."""

import os
import re
import tomllib
import unicodedata
from itertools import repeat
from typing import Any

from dxnv._messages import UserError
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.text import decoded
from dxnv.storage.credentials import without_secrets
from dxnv.storage.limits import check_size, limited_toml

BACKSLASH_HINT = (
    "In double quotes, a backslash starts an escape. Write a path in single quotes, or with "
    "forward slashes."
)
_MOST_BYTES = 2**22
"""Room to name every column of the widest table."""


def read_toml(path: str) -> dict[str, Any]:
    """The tables of the TOML file at `path`."""
    if not os.path.isfile(path):
        raise FileNotFoundError(without_secrets(f"There is no pipeline file at {path}."))
    check_size(path, os.path.getsize(path), "bytes", _MOST_BYTES, "Is it a pipeline?")
    with open(path, "rb") as file:
        text = b"".join(decoded(file, path, ReadOptions(), sizes=repeat(-1)))
    return _parse_toml(text.decode(), path)


def _parse_toml(text: str, path: str) -> dict[str, Any]:
    try:
        return limited_toml(text, path)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14, only the message has the line. It has none at the end of the text.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        sentences = [f"{path} is not valid TOML: {error}.", *_typing_hints(line)]
        raise UserError(" ".join(sentences)) from None
    except UserError:
        raise
    except ValueError:  # tomllib lets Python's limit on an integer's digits escape.
        raise UserError(f"{path} is not valid TOML: an integer has too many digits.") from None


def _typing_hints(line: str) -> list[str]:
    """Hints for a line of invalid TOML: a Windows path, or text pasted from a word processor."""
    hints = []
    if re.search(r'"[^"]*\\', line):
        hints.append(BACKSLASH_HINT)
    if re.search("[\u2018-\u201f]", line):
        hints.append("The line has curly quotes. Use straight ones, \" or '.")
    for character in dict.fromkeys(line):
        if character != " " and unicodedata.category(character) in ("Zs", "Cf"):
            name = unicodedata.name(character).lower()
            hints.append(
                f"The line has an invisible character, U+{ord(character):04X} ({name}). Delete "
                "it, or type a plain space."
            )
    return hints
