"""Running a pipeline's stages in order, and keeping those that are already finished."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from dxnv._version import versions
from dxnv.engine.progress import checkpoint
from dxnv.pipeline.heartbeat import Attempt, CancelledError, noting_warnings, take_lease
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.spec import Spec, read_spec
from dxnv.pipeline.stages import Stage
from dxnv.pipeline.state import FINGERPRINT_KEY, Run, ended, new_token
from dxnv.storage.errors import OWN_FAULT, USER_ERRORS, rewording_errors, without_secrets
from dxnv.storage.locations import PathLike

Connect = Callable[[int], AbstractContextManager[Any]]
"""Given the data's size in bytes, a context in which a cluster that suits it is the active one."""


def run(pipeline: PathLike | Mapping[str, Any], *, overwrite: bool = False) -> Run:
    """Run a pipeline on the active dask client, else on threads.

    What an earlier run finished, from the same data and settings, is kept.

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
    return execute(read_spec(pipeline), overwrite=overwrite, connect=nullcontext)


def execute(spec: Spec, *, overwrite: bool, connect: Connect) -> Run:
    """Run a checked pipeline from this process. `connect` is called only if there is work left."""
    resume_plan = ResumePlan.of(spec, overwrite=overwrite)
    if not resume_plan.is_done:
        attempt = Attempt(resume_plan.run, take_lease(resume_plan.run, new_token()))
        with attempt.holding_lease(), connect(resume_plan.plan.n_bytes):
            run_stages(resume_plan.refreshed(), attempt)
    return resume_plan.run


def initial_status(
    resume_plan: ResumePlan, attempt: Attempt, state: str, scheduler: str | None
) -> dict[str, Any]:
    """The run's record before any stage runs. `scheduler` is the address of a submitted run's."""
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
        status["scheduler"] = scheduler
    return status


def describe_error(error: BaseException) -> str:
    """An error's message, without secrets. A fault in dxnv has its type, and is called one."""
    message = str(error) or type(error).__name__
    if not isinstance(error, USER_ERRORS):
        described = f"{type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")
        message = f"{described}. {OWN_FAULT}"
    return without_secrets(message)


def run_stages(
    resume_plan: ResumePlan,
    attempt: Attempt,
    *,
    scheduler: str | None = None,
    will_restart: Callable[[], bool] = lambda: False,
) -> None:
    """Run the stages that are left, and record how the run ends.

    A failure is not recorded if `will_restart()` says that another worker will take the job.
    """
    status = initial_status(resume_plan, attempt, "running", scheduler)
    try:
        with rewording_errors(f"go on with {resume_plan.run.path}"):
            attempt.record(status)
            resume_plan.remove_leftovers(keep_resumable=True)
            for stage in resume_plan.stages:
                if stage.name not in resume_plan.kept:
                    _run_stage(stage, attempt, status)
            resume_plan.plan.refuse_changed_inputs()
            resume_plan.remove_leftovers(keep_resumable=False)
            attempt.record(status | {"state": "done"})
    except BaseException as error:
        if will_restart():
            attempt.pass_on(unclaimed=False)
            raise
        with suppress(OSError):
            if isinstance(error, KeyboardInterrupt | CancelledError):
                attempt.record(ended(status, "cancelled"))
            else:
                attempt.record(ended(status, "failed", describe_error(error)))
        raise


def _run_stage(stage: Stage, attempt: Attempt, status: dict[str, Any]) -> None:
    """Run one stage. Its entry in `status` is updated and recorded, before and after."""
    checkpoint()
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
