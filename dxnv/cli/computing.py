"""Where a command computes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from typer import Option

from dxnv.cli.display import progress, tell
from dxnv.cli.options import Scheduler

_COMPILING = "Compiling loops for this machine, which only a first use has to wait for."


class Computing:
    """The cluster's options, which are checked at once."""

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
        """Joins or starts the cluster, and shows progress."""
        from dxnv.engine.progress import reporting
        from dxnv.numerics.jit import on_first_compilation

        with self._cluster.connect(data_bytes) as place:
            tell(f"Computing on {place}.")
            compiling = on_first_compilation(partial(tell, _COMPILING))
            with progress() as listener, reporting(listener), compiling:
                yield

    def scratch(self, shared: str) -> str:
        """Where a command without an output imports files. Other machines can see `shared`."""
        from dxnv.storage.locations import absolute
        from dxnv.storage.staging import PARTIAL

        return (
            absolute(shared) + PARTIAL
            if self._cluster.address
            else f"{absolute(tempfile.gettempdir())}/dxnv-"
        )
