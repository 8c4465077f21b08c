"""The temporary folder for the copies that `rechunking.py` makes of a cube's variables."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from dxnv.storage.locations import child
from dxnv.storage.scratch import Scratch


class CopyFolder:
    """The scratch folder of one opened cube. It is created only if a variable needs a copy.

    By default it is in this machine's temporary directory, and is removed when this object is
    garbage-collected. Pickled copies on workers use the folder, but never remove it.
    """

    scratch: Scratch

    @property
    def _is_needed(self) -> bool:
        return hasattr(self, "scratch")

    def prepare(self) -> None:
        """Make the default folder, for a reader that needs one."""
        if not self._is_needed:
            stack = ExitStack()
            weakref.finalize(self, stack.close)
            private = stack.enter_context(TemporaryDirectory(prefix="dxnv-"))
            self.scratch = stack.enter_context(Scratch.at(child(private, "cube-")))

    @contextmanager
    def at(self, prefix: str) -> Iterator[None]:
        """Use a folder whose location starts with `prefix` instead, and remove it afterwards."""
        if not self._is_needed:
            yield
            return
        earlier = self.scratch
        try:
            with Scratch.at(prefix) as self.scratch:
                yield
        finally:
            self.scratch = earlier
