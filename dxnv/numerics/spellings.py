"""Which texts are spellings of one class or category, and which spelling stands for them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from dxnv._messages import listed, plain_spelling, warn
from dxnv.numerics.matrices import Array

_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+?)([.,]0)?")
_INVISIBLE = re.compile("[\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]")

_LONGEST_CODE = 2
"""In a text this short, every mark may count: the letters A and a, or the genotypes Aa and aa."""
_SHORT_WORDS = ("no", "ok")


@lru_cache(2**17)
def spelling_key(text: str) -> str:
    """What all spellings of one class share: "Forest " and "forest", or "01" and "1.0"."""
    text = _INVISIBLE.sub("", text)
    plain = plain_spelling(text)
    if number := _WHOLE_NUMBER.fullmatch(plain):
        return number[1] + number[2]
    if len(plain) > _LONGEST_CODE or plain in _SHORT_WORDS:
        return plain
    return unicodedata.normalize("NFKC", text).strip()


def usual_spellings(counts: Mapping[str, int], known: Iterable[str] = ()) -> dict[str, str]:
    """For each counted text, the spelling that stands for it.

    That is one of the `known` spellings if it has any, and else its commonest without padding.
    """
    known = dict.fromkeys(known)
    ranked = sorted(counts, key=lambda text: (text != text.strip(), -counts[text], text))
    keys = {text: spelling_key(text) for text in [*known, *ranked]}
    usual = {key: text for text, key in reversed(keys.items())}
    return {text: text if text in known else usual[keys[text]] for text in counts}


def warn_of_spellings(usual: Mapping[str, str], place: str) -> None:
    """Name the texts that `usual_spellings` has joined, in the column or array `place`."""
    others = defaultdict(list)
    for text, name in usual.items():
        if text != name:
            others[name].append(repr(text))
    if others:
        joined = [f"{' and '.join(sorted(others[name]))} as {name!r}" for name in sorted(others)]
        warn(f"In {place}, some spellings were read as one: {listed(joined)}.")


def class_names(classes: Array) -> list[Any]:
    """The classes as the user wrote them. Whole numbers that were read as floats become ints."""
    return [int(name) if isinstance(name, float) else name for name in classes.tolist()]
