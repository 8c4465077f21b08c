"""Standard streams that outlast their reader, so that `dxnv fit ... | head` finishes its work."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from dxnv.storage.credentials import without_secrets


class _Tolerant:
    """An unbuffered view of `stream`, which drops all text once a write has raised `ignored`."""

    def __init__(self, stream: TextIO, ignored: type[OSError]) -> None:
        self._stream = stream
        self._ignored = ignored

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Python flushes what is left at exit, and workers inherit the descriptor.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, self._ignored):
                raise
        return len(text)

    def flush(self) -> None:
        self.write("")


class _Masked(_Tolerant):
    """A stream that also hides credentials, whichever library's message or log has them."""

    def write(self, text: str) -> int:
        super().write(without_secrets(text))
        return len(text)


@contextmanager
def ignoring_closed_streams() -> Iterator[None]:
    """The context of a command, which goes on when nobody reads its stdout or stderr.

    Progress may be lost for any reason. A result that cannot be written to a file is an error.
    """
    with open(os.devnull, "w") as nowhere:
        # Python has None for a stream that was closed before it started.
        results: Any = _Tolerant(sys.stdout or nowhere, BrokenPipeError)
        progress: Any = _Masked(sys.stderr or nowhere, OSError)
        with redirect_stdout(results), redirect_stderr(progress):
            try:
                yield
            finally:
                progress.flush()
