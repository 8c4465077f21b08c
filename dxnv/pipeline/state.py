"""A run's folder, and the record in it of what has been done."""

from dataclasses import dataclass
from typing import Any

from dxnv.storage.locations import child, exists
from dxnv.storage.marks import FORMAT_VERSION, refuse_newer
from dxnv.storage.records import read_record, write_record

STATE, METRICS = "run.json", "metrics.json"
DATA, TEST, MODEL, PREDICTIONS = "data.zarr", "test.zarr", "model.zarr", "predictions.zarr"


@dataclass(frozen=True)
class Run:
    """A pipeline's run. Everything is read afresh from its folder, `path`."""

    path: str

    def file(self, name: str) -> str:
        return child(self.path, name)

    @property
    def started(self) -> bool:
        return exists(self.file(STATE))

    @property
    def status(self) -> dict[str, Any]:
        """The state, seed, stages, error, pipeline and library versions."""
        status = read_record(self.file(STATE))
        if not isinstance(status, dict) or status.get("kind") != "run":
            raise ValueError(f"{self.file(STATE)} is not the state of a dxnv run.")
        refuse_newer(status["format_version"], self.path)
        return status

    @property
    def state(self) -> str:
        """One of "running", "done", "failed" and "cancelled"."""
        return str(self.status["state"])

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The scores, once this run's evaluate stage is done."""
        done = self.status["stages"]["evaluate"]["state"] == "done"
        return read_record(self.file(METRICS)) if done else None

    def _write_status(self, status: dict[str, Any]) -> None:
        write_record(self.file(STATE), {"kind": "run", "format_version": FORMAT_VERSION, **status})

    def _summary(self) -> dict[str, Any]:
        status = self.status
        facts = {key: status[key] for key in ["kind", "state", "seed", "error"] if key in status}
        seconds = {name: stage.get("seconds") for name, stage in status["stages"].items()}
        return {**facts, "path": self.path, "seconds": seconds, "metrics": self.metrics}
