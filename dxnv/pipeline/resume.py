"""What is left to do in a run's folder: the stages to keep, and those to run."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from dxnv._messages import UserError
from dxnv.pipeline.run_folder import FINGERPRINT_KEY, MODEL, PREDICTIONS, STATE, RunFolder
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.stages import Plan, Stage
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import child, exists, is_file, names_in, remove
from dxnv.storage.shared_access import signature
from dxnv.storage.staging import OLD, PARTIAL, refuse_overlap, refuse_wildcards

_SEED_BITS = 31
"""A seed that is drawn for a run fits a signed 32-bit integer."""
_TABLES_WITH_PATHS = ("data", "evaluate", "predict")


@dataclass(frozen=True)
class ResumePlan:
    """A plan compared with the run's folder: which stages are kept, and which must run.

    Attributes
    ----------
    earlier
        The record that an earlier run left in the folder, if any.
    kept
        By name, the earlier records of the stages whose outputs are still valid.
    """

    plan: Plan
    stages: list[Stage]
    earlier: dict[str, Any] | None
    kept: dict[str, Any]
    overwrite: bool

    @classmethod
    def of(cls, spec: Spec, *, overwrite: bool) -> Self:
        """Plan a pipeline's run. This makes every check that needs no work, and writes nothing."""
        refuse_wildcards(spec.output)
        refuse_overlap(spec.output, spec.inputs)
        if is_file(spec.output):
            raise FileExistsError(f"The output {spec.output} is a file. A run needs a folder.")
        return cls._from(Plan.of(spec, seed=secrets.randbits(_SEED_BITS)), overwrite=overwrite)

    def refreshed(self) -> Self:
        """Read the folder again, since another run may have changed it before we took the lease."""
        return self._from(self.plan, overwrite=self.overwrite)

    @classmethod
    def _from(cls, plan: Plan, *, overwrite: bool) -> Self:
        earlier = plan.folder.record() if plan.folder.has_record() else None
        if plan.spec.model and plan.spec.model.seed is not None:
            plan = replace(plan, seed=plan.spec.model.seed)
        elif earlier:
            plan = replace(plan, seed=earlier["seed"])
        if earlier:
            _refuse_lookalike_files(plan, earlier["pipeline"])
            plan = _fingerprinted_as_before(plan, earlier["stages"])
        stages = plan.stages()
        kept = _kept_stages(stages, plan.folder, earlier, overwrite=overwrite)
        return cls(plan, stages, earlier=earlier, kept=kept, overwrite=overwrite)

    @property
    def folder(self) -> RunFolder:
        return self.plan.folder

    @property
    def is_done(self) -> bool:
        """Whether an earlier run finished, and all that it made is still valid."""
        finished = self.earlier is not None and self.earlier["state"] == "done"
        return finished and len(self.kept) == len(self.stages)

    def check_outputs(self) -> None:
        """Refuse an output that cannot be written now, rather than after a long fit."""
        for stage in self.stages:
            if stage.name != "data" and stage.name not in self.kept:
                for name in stage.outputs:
                    self.plan.output(name)

    def remove_leftovers(self, *, keep_resumable: bool) -> None:
        """Remove the partial outputs and the backups that killed writers left.

        `keep_resumable` spares partial predictions, which the predict stage can resume, and old
        outputs that were moved aside to be replaced.
        """
        outputs = [name for stage in self.stages for name in stage.outputs]
        if keep_resumable:
            prefixes = [name + PARTIAL for name in outputs if name != PREDICTIONS]
        else:
            prefixes = [name + suffix for name in outputs for suffix in (PARTIAL, OLD)]
        for name in names_in(self.folder.path):
            if name.startswith(tuple(prefixes)):
                # A dead driver's last tasks may still be writing there.
                with suppress(OSError):
                    remove(self.folder.file(name))

    def preview(self) -> dict[str, Any]:
        """What `--dry-run` prints: the stages, their passes and the fit's projected memory."""
        stages = {}
        for stage in self.stages:
            if stage.name in self.kept:
                stages[stage.name] = {"state": "kept", "passes": 0}
            else:
                stages[stage.name] = {"state": "to run", "passes": stage.passes}
        facts = {"path": self.folder.path, "stages": stages, "data_bytes": self.plan.n_bytes}
        if self.plan.spec.model:
            facts["projected_memory"] = self.plan.memory_demand().limits()
        return facts


def _fingerprinted_as_before(plan: Plan, records: dict[str, Any]) -> Plan:
    """`plan` with the fingerprints that an earlier dxnv took, if they match more `records`."""
    recorded = {record.get(FINGERPRINT_KEY) for record in records.values()} - {None}

    def n_stale(candidate: Plan) -> int:
        return len(recorded - {stage.fingerprint for stage in candidate.stages()})

    if not n_stale(plan):
        return plan
    model = child(plan.folder.file(MODEL), "zarr.json")
    earlier = plan.input_fingerprints.as_before(model if exists(model) else plan.folder.file(STATE))
    return min([plan, *(replace(plan, input_fingerprints=one) for one in earlier)], key=n_stale)


def _paths_by_key(tables: dict[str, Any]) -> dict[str, str]:
    """The paths of the inputs in a pipeline's tables, by the keys that give them."""
    data = tables.get("data", {})
    paths = {f"{name}.path": tables.get(name, {}).get("path") for name in _TABLES_WITH_PATHS}
    paths["data.unlabeled"] = data.get("unlabeled")
    paths |= {f"data.labels[{at}]": path for at, path in enumerate(data.get("labels", []))}
    return {key: path for key, path in paths.items() if path}


def _refuse_lookalike_files(plan: Plan, earlier_tables: dict[str, Any]) -> None:
    """Refuse a file that has the fingerprint of the one it replaces, but other content.

    Fingerprints leave paths out, so that a project can move. But arrays of one shape from one
    archive share their size and their modification time too.
    """
    earlier_paths = _paths_by_key(earlier_tables)
    for key, path in _paths_by_key(plan.spec.as_tables()).items():
        earlier = earlier_paths.get(key, path)
        if earlier == path or not os.path.isfile(earlier):
            continue
        looks_alike = content_fingerprint(earlier) == plan.input_fingerprints.listed[path]
        if looks_alike and signature(earlier) != signature(path):
            raise UserError(
                f"{key} is now {path}, which has the size and modification time of {earlier}, so "
                f"the run cannot tell them apart. Run `touch {path}`, or choose another output."
            )


def _kept_stages(
    stages: list[Stage], folder: RunFolder, earlier: dict[str, Any] | None, *, overwrite: bool
) -> dict[str, Any]:
    """The earlier records of the stages that need not run again, by name.

    Without `overwrite`, this refuses to replace a stale result, or a file that no run made.
    """
    kept: dict[str, Any] = {}
    for stage in stages:
        present = [name for name in stage.outputs if exists(folder.file(name))]
        if present and earlier is None and not overwrite:
            raise FileExistsError(
                f"{folder.file(present[0])} exists, and no run made it. To replace it, pass "
                "--overwrite (overwrite=True)."
            )
        record = earlier["stages"].get(stage.name, {}) if earlier else {}
        if not present or record.get("state") != "done":
            continue
        if record.get(FINGERPRINT_KEY) != stage.fingerprint or stage.is_stale:
            if stage.is_result and not overwrite:
                raise FileExistsError(
                    f"{folder.file(present[0])} was made from other data or settings. To redo what "
                    "has changed, pass --overwrite (overwrite=True); to keep it, choose another "
                    "output."
                )
        elif present == stage.outputs and all(name in kept for name in stage.follows):
            kept[stage.name] = record
    return kept
