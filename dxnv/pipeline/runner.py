"""Running a pipeline's stages in order, and keeping those that are already finished."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from dxnv._version import versions
from dxnv.data.inputs import Connect
from dxnv.engine.progress import checkpoint
from dxnv.pipeline.heartbeat import Attempt, take_lease
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.run_folder import FINGERPRINT_KEY, Run, RunFolder, new_token, noting_warnings
from dxnv.pipeline.spec import Spec, read_spec
from dxnv.pipeline.stages import Stage
from dxnv.storage.credentials import without_secrets
from dxnv.storage.errors import rewording_errors
from dxnv.storage.listings import checked_afterwards
from dxnv.storage.locations import PathLike


def run(pipeline: PathLike | Mapping[str, Any], *, overwrite: bool = False) -> Run:
    """Run a pipeline on the active dask client, else on threads.

    Running it again resumes: stages that finished with the same data and settings are kept.

    Parameters
    ----------
    pipeline : path or dict
        A TOML file, or its tables. Paths in a dict are relative to the working folder.
    overwrite : bool, default=False
        Replace the finished results that a change of data or settings has made stale.

    Returns
    -------
    run
        With the attributes `path`, `state`, `status` and `metrics`. A stage that fails raises its
        error, which the run's folder records too.
    """
    return Run(execute(read_spec(pipeline), overwrite=overwrite, connect=nullcontext).path)


def execute(spec: Spec, *, overwrite: bool, connect: Connect) -> RunFolder:
    """Run a checked pipeline from this process. `connect` is called only if there is work left."""
    resume_plan = ResumePlan.of(spec, overwrite=overwrite)
    if not resume_plan.is_done:
        attempt = Attempt(resume_plan.folder, take_lease(resume_plan.folder, new_token()))
        with attempt.holding_lease():
            resume_plan = resume_plan.refreshed()
            resume_plan.check_outputs()
            with connect(resume_plan.plan.n_bytes + resume_plan.plan.sources.parsing_cost):
                try:
                    run_stages(resume_plan, attempt)
                except BaseException as error:
                    attempt.record_failure(error)
                    raise
    return resume_plan.folder


def initial_status(
    resume_plan: ResumePlan, attempt: Attempt, state: str, scheduler: str | None
) -> dict[str, Any]:
    """The run's record before any stage runs. Only a submitted run has a `scheduler` address."""
    plan = resume_plan.plan
    names = [stage.name for stage in resume_plan.stages]
    status = {
        "state": state,
        "token": attempt.token,
        "seed": plan.seed,
        "stages": {name: resume_plan.kept.get(name, {"state": "queued"}) for name in names},
        "pipeline": plan.spec.as_tables(),
        "parameters": plan.parameters,
        "versions": versions(),
    }
    if plan.warnings:
        status["warnings"] = plan.warnings
    if scheduler is not None:
        status["scheduler"] = without_secrets(scheduler)
    return status


def run_stages(resume_plan: ResumePlan, attempt: Attempt, *, scheduler: str | None = None) -> None:
    """Run the stages that are left, and record the run as done. The caller records a failure."""
    status = initial_status(resume_plan, attempt, "running", scheduler)
    with rewording_errors(f"go on with {resume_plan.folder.path}"):
        attempt.record(status)
        resume_plan.remove_leftovers(keep_resumable=True)
        inputs = resume_plan.plan.input_fingerprints
        with checked_afterwards(inputs.refuse_changes), inputs.sources.copying_cubes():
            for stage in resume_plan.stages:
                if stage.name not in resume_plan.kept:
                    _run_stage(stage, attempt, status)
        resume_plan.remove_leftovers(keep_resumable=False)
        attempt.record(status | {"state": "done"})


def _run_stage(stage: Stage, attempt: Attempt, status: dict[str, Any]) -> None:
    """Run one stage. Its entry in `status` is updated and recorded, before and after."""
    checkpoint()
    n_finished = sum(other["state"] == "done" for other in status["stages"].values())
    attempt.headway.begin_stage(stage.name, n_finished)
    record: dict[str, Any] = {"state": "running"}
    status["stages"][stage.name] = record
    attempt.record(status)
    start = time.perf_counter()
    with noting_warnings() as noted:
        stage.work()
    seconds = round(time.perf_counter() - start, 2)
    record |= {"state": "done", FINGERPRINT_KEY: stage.fingerprint, "seconds": seconds}
    if noted:
        record["warnings"] = noted
    attempt.record(status)
