"""Showing what dxnv logs, such as the notice that it is compiling, from here or from a worker."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from dxnv.cli.display import tell

_TOPIC = "dxnv-notices"
"""The topic of the scheduler's events under which workers publish their notices."""

_logger = logging.getLogger("dxnv")


class _Handler(logging.Handler):
    """Passes each distinct message to `deliver`, once."""

    def __init__(self, deliver: Callable[[str], None]) -> None:
        super().__init__()
        self._deliver_once = cache(deliver)

    def emit(self, record: logging.LogRecord) -> None:
        self._deliver_once(record.getMessage())


@contextmanager
def showing_notices() -> Iterator[None]:
    """The context of a command, in which each distinct notice is printed once."""
    handler, level = _Handler(tell), _logger.level
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _logger.setLevel(level)
        _logger.removeHandler(handler)


def relay_notices(client: Any) -> None:
    """Log the notices of a dask client's workers in this process too, for as long as it is open."""
    client.subscribe_topic(_TOPIC, _log_event)
    client.run(_publish_notices, on_error="ignore")


def _log_event(event: tuple[float, str]) -> None:
    _, message = event
    _logger.info(message)


def _publish_notices(dask_worker: Any) -> None:
    # An earlier command may have used this worker.
    if not any(isinstance(handler, _Handler) for handler in _logger.handlers):
        _logger.addHandler(_Handler(partial(dask_worker.log_event, _TOPIC)))
        _logger.setLevel(logging.INFO)
