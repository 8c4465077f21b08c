"""Where a command computes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from dxnv.cli.display import progress, tell


def connector(
    scheduler: str | None, workers: int | None, memory_limit: str | None
) -> Callable[[int], AbstractContextManager[None]]:
    """Checks the cluster's options now. The result joins or starts it, and shows progress."""
    from dxnv.engine.cluster import Cluster
    from dxnv.engine.progress import reporting

    cluster = Cluster(scheduler, workers, memory_limit)

    @contextmanager
    def connect(data_bytes: int) -> Iterator[None]:
        with cluster.connect(data_bytes) as place:
            tell(f"Computing on {place}.")
            with progress() as listener, reporting(listener):
                yield

    return connect
