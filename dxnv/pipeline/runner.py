"""Running a pipeline's stages in order, and keeping those that are already finished."""

import secrets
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
from dxnv.pipeline.state import Run, ended
from dxnv.storage.errors import attempting, without_secrets
from dxnv.storage.locations import PathLike

Connect = Callable[[int], AbstractContextManager[Any]]
"""Makes a cluster that suits this many bytes of data the active one."""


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
    resume_plan = ResumePlan.of(spec, overwrite=overwrite)
    if not resume_plan.is_done:
        attempt = Attempt(resume_plan.run, take_lease(resume_plan.run, secrets.token_hex(8)))
        with attempt.going(), connect(resume_plan.plan.n_bytes):
            perform(resume_plan.refreshed(), attempt, {})
    return resume_plan.run


def first_status(resume_plan: ResumePlan, attempt: Attempt, state: str) -> dict[str, Any]:
    names = [stage.name for stage in resume_plan.stages]
    return {
        "state": state,
        "token": attempt.token,
        "seed": resume_plan.plan.seed,
        "stages": {name: resume_plan.kept.get(name, {"state": "queued"}) for name in names},
        "pipeline": resume_plan.plan.spec.as_tables(),
        "parameters": resume_plan.plan.parameters,
        "versions": versions(),
    } | ({"warnings": resume_plan.plan.warnings} if resume_plan.plan.warnings else {})


def describe(error: BaseException) -> str:
    usual = isinstance(error, OSError | ValueError) and str(error)
    return without_secrets(usual or f"{type(error).__name__}: {error}".removesuffix(": "))


def perform(
    resume_plan: ResumePlan,
    attempt: Attempt,
    facts: dict[str, Any],
    moves_on: Callable[[], bool] = lambda: False,
) -> None:
    """Run the stages that are left. A failure is recorded, unless the job `moves_on` elsewhere."""
    status = first_status(resume_plan, attempt, "running") | facts
    try:
        with attempting(f"go on with {resume_plan.run.path}"):
            attempt.record(status)
            resume_plan.sweep(resumable=False)
            for stage in resume_plan.stages:
                if stage.name not in resume_plan.kept:
                    _perform(stage, attempt, status)
            resume_plan.plan.refuse_changed_inputs()
            resume_plan.sweep(resumable=True)
            attempt.record(status | {"state": "done"})
    except BaseException as error:
        if moves_on():
            attempt.pass_on(unclaimed=False)
            raise
        with suppress(OSError):
            if isinstance(error, KeyboardInterrupt | CancelledError):
                attempt.record(ended(status, "cancelled"))
            else:
                attempt.record(ended(status, "failed", describe(error)))
        raise


def _perform(stage: Stage, attempt: Attempt, status: dict[str, Any]) -> None:
    checkpoint()
    record: dict[str, Any] = {"state": "running"}
    status["stages"][stage.name] = record
    attempt.record(status)
    start = time.perf_counter()
    with noting_warnings() as noted:
        stage.work()
    seconds = round(time.perf_counter() - start, 2)
    record |= {"state": "done", "stamp": stage.stamp, "seconds": seconds}
    record |= {"warnings": noted} if noted else {}
    attempt.record(status)
