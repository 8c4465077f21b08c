"""The options that say where a command computes: on threads, a local cluster or a scheduler."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from dxnv.cli.display import progress, tell
from dxnv.cli.notices import relay_notices
from dxnv.cli.options import Scheduler


class Computing:
    """A command's cluster. The constructor's parameters are its options, checked at once."""

    def __init__(
        self,
        scheduler: Scheduler = None,
        workers: Annotated[
            int | None, Option(min=1, help="Workers of a local cluster.", show_default="one a core")
        ] = None,
        memory_limit: Annotated[
            str | None, Option(metavar="SIZE", help="Memory for each local worker, such as 2GB.")
        ] = None,
    ) -> None:
        from dxnv.engine.cluster import Cluster

        self._cluster = Cluster(scheduler, workers, memory_limit)

    @contextmanager
    def connect(self, data_bytes: int) -> Iterator[None]:
        """Join or start a cluster that suits `data_bytes` of data, and show progress."""
        from dxnv.engine.cluster import active_client
        from dxnv.engine.progress import reporting

        with self._cluster.connect(data_bytes) as place:
            tell(f"Computing on {place}.")
            if client := active_client():
                relay_notices(client)
            with progress() as listener, reporting(listener):
                yield

    def scratch(self, shared: str) -> str:
        """The prefix of a temporary folder, for a command that imports files but has no output.

        With a scheduler, it is beside `shared`, a path that other machines can see too.
        """
        from dxnv.storage.locations import absolute
        from dxnv.storage.staging import PARTIAL

        if self._cluster.address:
            return absolute(shared) + PARTIAL
        return f"{absolute(tempfile.gettempdir())}/dxnv-"
