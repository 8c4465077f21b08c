"""A run's folder, and the record in it of what has been done."""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from dxnv._messages import UserError, hearing_warnings
from dxnv.storage.credentials import without_secrets
from dxnv.storage.errors import OWN_FAULT, USER_ERRORS
from dxnv.storage.integrity import FORMAT_VERSIONS, refuse_newer
from dxnv.storage.leases import Holder, holder_of
from dxnv.storage.locations import PathLike, absolute, child, exists, is_file
from dxnv.storage.small_files import read_record, write_record

# The names in a run's folder.
STATE = "run.json"
CANCEL = "cancel.json"
METRICS = "metrics.json"
DIAGNOSIS = "diagnosis.json"
MODEL = "model.zarr"
PREDICTIONS = "predictions.zarr"
TOP = "top.csv"
ESTIMATE = "estimate.json"
REPORT = "report.html"

FINGERPRINT_KEY = "stamp"
"""The stored key of a fingerprint, in a stage's record and in an imported store's attributes."""
ACTIVE = ("queued", "running")
"""The states of a run that has not ended."""
UNCLAIMED = "unclaimed"
"""The `news` in the lease of a submitted job that no worker has started yet."""
_SHORTEST_POLL_SECONDS = 0.25
_LONGEST_POLL_SECONDS = 2
_POLL_SHARE = 0.1
"""The pause between polls as a share of the time waited, within those two bounds."""


def poll_seconds(waited: float) -> float:
    """The pause before polling a run's folder again. It grows, since a poll costs a request."""
    return min(max(_POLL_SHARE * waited, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)


def new_token() -> str:
    """A random name for a job. Its lease, its record and a request to cancel it all carry this."""
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Run:
    """A handle on a pipeline's run. Every attribute is read afresh from its folder, `path`."""

    path: str

    @property
    def status(self) -> dict[str, Any]:
        """The state, stages, progress and any error; and the seed, pipeline and versions."""
        return RunFolder(self.path).status()

    @property
    def state(self) -> str:
        """One of "queued", "running", "done", "failed" and "cancelled"."""
        return str(self.status["state"])

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The scores, once this run's evaluate stage is done."""
        return RunFolder(self.path).metrics()

    def wait(self, timeout: float | None = None) -> Self:
        """Return once the run is done, failed or cancelled, or raise `TimeoutError`."""
        RunFolder(self.path).wait(timeout)
        return self

    def cancel(self) -> None:
        """Ask the run to stop. What it has finished is kept, and running it again resumes."""
        RunFolder(self.path).cancel()


@dataclass(frozen=True)
class RunFolder:
    """The files in a run's folder: its record, its lease and any request to cancel it."""

    path: str

    @classmethod
    def at(cls, path: PathLike) -> Self:
        """The run in the folder `path`, which must hold one."""
        folder = cls(absolute(path))
        if not folder.has_record():
            raise FileNotFoundError(f"{folder.path} is not a run's folder: it has no {STATE}.")
        return folder

    def file(self, name: str) -> str:
        return child(self.path, name)

    def has_record(self) -> bool:
        return is_file(self.file(STATE))

    def status(self) -> dict[str, Any]:
        """The record, with the lease's progress. An active run without a live lease has ended."""
        return self._poll(None)[0]

    def _poll(self, holder: Holder | None) -> tuple[dict[str, Any], Holder | None]:
        """Read the status and the lease's holder. A given `holder` is reused until it lapses."""
        # The holder may be out of date, and a run may begin or end between the two reads.
        for _ in range(3 if holder else 2):
            status = self.record()
            if status["state"] not in ACTIVE:
                return status, None
            if not holder or holder.news == UNCLAIMED or holder.token != status.get("token"):
                holder = holder_of(self.path)
            if holder and not self.has_stopped(holder, restarts="scheduler" in status):
                if isinstance(holder.news, dict) and "progress" in holder.news:
                    status["progress"] = holder.news["progress"]
                return status, holder
            silent, holder = holder, None
        if self.is_cancelled(status.get("token")):
            return ended(status, "cancelled"), None
        return ended(status, "failed", _silence_message(silent, status)), None

    def metrics(self) -> dict[str, Any] | None:
        done = self.record()["stages"].get("evaluate", {}).get("state") == "done"
        return read_record(self.file(METRICS)) if done and exists(self.file(METRICS)) else None

    def wait(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        status, holder = self._poll(None)
        while (state := status["state"]) in ACTIVE:
            waited = time.monotonic() - start
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"The run {self.path} is still {state} after {timeout:g} s.")
            time.sleep(min(poll_seconds(waited), math.inf if timeout is None else timeout - waited))
            status, holder = self._poll(holder)

    def cancel(self) -> None:
        record = self.record()
        if record["state"] in ACTIVE:
            write_record(self.file(CANCEL), {"token": record.get("token")})

    def is_cancelled(self, token: str | None) -> bool:
        """Whether there is a request to cancel the job `token`."""
        with suppress(FileNotFoundError):
            return bool(read_record(self.file(CANCEL)) == {"token": token})
        return False

    def has_stopped(self, holder: Holder, *, restarts: bool) -> bool:
        """Whether the lease's holder has ended without releasing it.

        A submitted job `restarts` on another worker, so the death of its process does not end it.
        """
        if holder.news == UNCLAIMED and self.is_cancelled(holder.token):
            return True
        return holder.lapsed or (not restarts and holder.known_dead)

    def record(self) -> dict[str, Any]:
        """The record as it was last written. Unlike `status`, it takes no account of the lease."""
        status = read_record(self.file(STATE))
        if not isinstance(status, dict) or status.get("kind") != "run":
            raise UserError(f"{self.file(STATE)} is not the state of a dxnv run.")
        if isinstance(status.get("format_version"), int):
            refuse_newer("run", status["format_version"], self.path)
        if not _is_complete(status):
            raise OSError(
                f"{self.file(STATE)} is damaged, or was edited. Restore it, or delete it and run "
                "the pipeline again with --overwrite (overwrite=True)."
            )
        return status

    def write(self, status: dict[str, Any]) -> None:
        header = {"kind": "run", "format_version": FORMAT_VERSIONS["run"]}
        write_record(self.file(STATE), header | status)

    def summary(self) -> dict[str, Any]:
        """What the commands print of a run."""
        status = self.status()
        stages = {
            name: {key: stage[key] for key in ("state", "seconds", "warnings") if key in stage}
            for name, stage in status["stages"].items()
        }
        keys = ["kind", "state", "error", "warnings", "progress", "seed", "scheduler"]
        facts = {key: status[key] for key in keys if key in status}
        return {**facts, "path": self.path, "stages": stages, "metrics": self.metrics()}


def method_of(tables: dict[str, Any]) -> str | None:
    """The method in a recorded pipeline. One that only suggests a first batch has none."""
    match tables:
        case {"model": {"method": str() as method}}:
            return method
    return None


def _is_complete(status: dict[str, Any]) -> bool:
    """Whether a run's record has every field that is read from it. It has no checksum."""
    match status:
        case {
            "format_version": int(),
            "state": str(),
            "seed": int(),
            "pipeline": dict() as tables,
            "stages": dict() as stages,
        }:
            has_states = all(isinstance(one, dict) and "state" in one for one in stages.values())
            return has_states and ("evaluate" if method_of(tables) else "suggest") in stages
    return False


def ended(status: dict[str, Any], state: str, error: str | None = None) -> dict[str, Any]:
    """A copy of `status` in which the run, and any running stage, have the final `state`."""
    stages = dict(status["stages"])
    for name, stage in status["stages"].items():
        if stage["state"] == "running":
            stages[name] = stage | {"state": state}
    final = status | {"state": state, "stages": stages}
    if error:
        final["error"] = error
    return final


def describe_error(error: BaseException) -> str:
    """An error's message, without secrets. A bug in dxnv gets its type and a note saying so."""
    message = str(error) or type(error).__name__
    if not isinstance(error, USER_ERRORS):
        described = f"{type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")
        message = f"{described}. {OWN_FAULT}"
    return without_secrets(message)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collect the block's user warnings for the run's record. They are also shown as usual.

    Nobody watches a submitted run, so they would otherwise be lost.
    """
    noted: list[str] = []

    def note(message: str) -> None:
        text = without_secrets(message)
        if text not in noted:
            noted.append(text)

    with hearing_warnings(note):
        yield noted


def _silence_message(holder: Holder | None, status: dict[str, Any]) -> str:
    """The error message for a run that is recorded as active, but has no live lease."""
    since = time.strftime(" since %F %T UTC", time.gmtime(holder.renewed)) if holder else ""
    cause = "its process was killed"
    if "scheduler" in status:
        cause = "its cluster has gone, or has no worker for it"
    return (
        f"The run has shown no sign of life{since}: {cause}, or it cannot write to its folder. "
        "Run or submit it again to resume."
    )
