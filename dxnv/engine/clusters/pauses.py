"""Detecting workers that dask has paused for lack of memory, where tasks would wait for ever.

A worker resumes when its memory falls. That may never happen, since dask cannot spill what
libraries or a driver hold.
"""

import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

if TYPE_CHECKING:
    from distributed import Client, Scheduler

_LOOK_SECONDS = 2
"""The interval between checks of the workers during a wait."""
_PAUSED_SECONDS = 12
"""How long all workers may be paused and idle. Spilling and garbage collection take less."""
_HELD_SECONDS = 60
"""The same for workers without a memory limit, which a person has paused and may resume."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standstill:
    """A cluster whose workers are all paused and idle, with one worker's memory and limit."""

    memory: int
    memory_limit: int | None

    @property
    def patience(self) -> float:
        return _PAUSED_SECONDS if self.memory_limit else _HELD_SECONDS

    def error(self) -> OSError:
        if not self.memory_limit:
            return OSError("Every worker is paused, so no task can run. Resume or restart them.")
        return OSError(
            "dask has paused every worker for lack of memory, so no task can run. One holds "
            f"{format_bytes(self.memory)} of its {format_bytes(self.memory_limit)} while idle. "
            "Raise the workers' memory limit, or restart them."
        )


def _relieve(addresses: list[str], dask_scheduler: "Scheduler") -> Standstill | None:
    """On the scheduler: reschedule the tasks that wait on the paused workers at `addresses`.

    If every worker is paused and idle, it returns a `Standstill` instead. dask's own work stealing
    takes only from a worker with more tasks than threads, which would leave the last few stuck.
    """
    workers = list(dask_scheduler.workers.values())
    paused = [one for one in workers if one.address in addresses and one.status.name == "paused"]
    if len(paused) < len(workers):
        waiting = [
            task.key
            for worker in paused
            for task in worker.processing
            if task not in worker.executing and task not in worker.long_running
        ]
        stimulus_id = f"dxnv-paused-{time.time()}"
        dask_scheduler.transitions(dict.fromkeys(waiting, "released"), stimulus_id)
        return None
    # A task that is still running frees memory when it ends. Drivers are long-running, and wait.
    is_busy = any(task not in one.long_running for one in paused for task in one.executing)
    if not paused or is_busy:
        return None
    return Standstill(paused[0].memory.process, paused[0].memory_limit)


class PauseWatch:
    """Monitors paused workers during one wait, and raises `OSError` if a standstill lasts."""

    def __init__(self) -> None:
        self._looked_at = self._moved_at = time.monotonic()
        self._heartbeats: dict[str, float] = {}
        self._had_workers = True

    def look(self, client: "Client") -> None:
        """Check the workers through a client, at most once in `_LOOK_SECONDS`."""
        if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
            info = client.scheduler_info(n_workers=-1)
            if self._had_workers and not info["workers"]:
                _logger.info("Waiting for the cluster to start a worker.")
            self._had_workers = bool(info["workers"])
            paused = self._paused(info)
            self._note(client.run_on_scheduler(_relieve, paused) if paused else None)

    def look_on(self, scheduler: "Scheduler") -> None:
        """Check the workers from within the scheduler's own event loop."""
        self._note(_relieve(self._paused(scheduler.identity()), scheduler))

    def _paused(self, info: dict[str, Any]) -> list[str]:
        """The workers that have sent a heartbeat since they were first seen paused.

        Only a heartbeat tells the scheduler which of a worker's tasks are running.
        """
        workers = {name: one for name, one in info["workers"].items() if one["status"] == "paused"}
        first = {
            name: self._heartbeats.get(name, one["last_seen"]) for name, one in workers.items()
        }
        self._heartbeats = first
        return [name for name, one in workers.items() if one["last_seen"] > first[name]]

    def _note(self, standstill: Standstill | None) -> None:
        self._looked_at = time.monotonic()
        if standstill is None:
            self._moved_at = self._looked_at
        elif self._looked_at - self._moved_at > standstill.patience:
            raise standstill.error()
