"""What is left to do in a run's folder: the stages to keep, and those to run."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from dxnv.engine.memory import limit_for
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.stages import Plan, Stage
from dxnv.pipeline.state import PREDICTIONS, Run
from dxnv.storage.locations import (
    exists,
    is_file,
    names_in,
    refuse_overlap,
    refuse_wildcards,
    remove,
)
from dxnv.storage.staging import OLD, PARTIAL


@dataclass(frozen=True)
class ResumePlan:
    """`earlier` is the folder's record, if it has one; `kept` has its stages that still hold."""

    plan: Plan
    stages: list[Stage]
    earlier: dict[str, Any] | None
    kept: dict[str, Any]
    overwrite: bool

    @classmethod
    def of(cls, spec: Spec, *, overwrite: bool) -> Self:
        """Checks all that can be checked without work, and writes nothing."""
        refuse_wildcards(spec.output)
        refuse_overlap(spec.output, spec.inputs)
        if is_file(spec.output):
            raise FileExistsError(f"The output {spec.output} is a file. A run needs a folder.")
        plan = Plan(spec, Run(spec.output), secrets.randbits(31))
        plan.check_inputs()
        return cls._from(plan, overwrite=overwrite)

    def refreshed(self) -> Self:
        """Until the lease was taken, another run could change the folder."""
        return self._from(self.plan, overwrite=self.overwrite)

    @classmethod
    def _from(cls, plan: Plan, *, overwrite: bool) -> Self:
        earlier = plan.run._record() if plan.run._started else None
        if plan.spec.model.seed is not None:
            plan.seed = plan.spec.model.seed
        elif earlier:
            plan.seed = earlier["seed"]
        stages = plan.stages()
        return cls(plan, stages, earlier, _kept(stages, plan.run, earlier, overwrite), overwrite)

    @property
    def run(self) -> Run:
        return self.plan.run

    @property
    def is_done(self) -> bool:
        finished = self.earlier is not None and self.earlier["state"] == "done"
        return finished and len(self.kept) == len(self.stages)

    def sweep(self, *, resumable: bool) -> None:
        """Remove what killed writers left; if `resumable`, also what a stage could go on with."""
        outputs = [name for stage in self.stages for name in stage.outputs]
        ends = (PARTIAL, OLD) if resumable else (PARTIAL,)
        starts = [
            name + end for name in outputs for end in ends if resumable or name != PREDICTIONS
        ]
        for name in names_in(self.run.path):
            if name.startswith(tuple(starts)):
                # A dead driver's last tasks may still be writing there.
                with suppress(OSError):
                    remove(self.run._file(name))

    def preview(self) -> dict[str, Any]:
        """The stages with their passes over the data, and the memory that fitting will need."""
        stages = {
            stage.name: {"state": "kept", "passes": 0}
            if stage.name in self.kept
            else {"state": "to run", "passes": stage.passes}
            for stage in self.stages
        }
        facts: dict[str, Any] = {"path": self.run.path, "stages": stages}
        demand = self.plan.demand()
        memory = {
            "worker_bytes": demand.estimate.worker_bytes(demand.block_bytes),
            "driver_bytes": limit_for(demand.estimate.here),
        }
        return facts | {"data_bytes": self.plan.n_bytes, "projected_memory": memory}


def _kept(
    stages: list[Stage], run: Run, earlier: dict[str, Any] | None, overwrite: bool
) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for stage in stages:
        present = [name for name in stage.outputs if exists(run._file(name))]
        if present and earlier is None and not overwrite:
            raise FileExistsError(
                f"{run._file(present[0])} exists, and no run made it. To replace it, pass "
                "--overwrite (overwrite=True)."
            )
        record = earlier["stages"].get(stage.name, {}) if earlier else {}
        if not present or record.get("state") != "done":
            continue
        if record["stamp"] != stage.stamp:
            if stage.is_result and not overwrite:
                raise FileExistsError(
                    f"{run._file(present[0])} was made from other data or settings. To redo what "
                    "has changed, pass --overwrite (overwrite=True); to keep it, choose another "
                    "output."
                )
        elif present == stage.outputs and all(name in kept for name in stage.follows):
            kept[stage.name] = record
    return kept
