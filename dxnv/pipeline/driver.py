"""The cluster's side of a submitted run: `drive` runs on a worker, and `tend` on the scheduler.

Both get the job as JSON: its pipeline's `tables`, its `token` and `overwrite`.
"""

import json
from dataclasses import asdict
from typing import Any

from dxnv.engine.clusters.cluster import WorkersDiedError
from dxnv.engine.clusters.detached import is_leaving
from dxnv.engine.clusters.requirements import lacking
from dxnv.pipeline.heartbeat import Attempt, Headway, ReplacedError
from dxnv.pipeline.run_folder import ACTIVE, RunFolder, ended
from dxnv.storage.errors import USER_ERRORS
from dxnv.storage.leases import Holder, Lease, holder_of


def drive(job_json: str) -> None:
    """Run a submitted pipeline. This runs on a worker, and again on another if that one dies."""
    job = json.loads(job_json)
    attempt = _take_over(job)
    if not attempt:
        return
    with attempt.holding_lease():
        try:
            _finish(job, attempt)
        except ReplacedError:
            # dask then restarts the job, in case the lease went to a retired driver of this job.
            raise
        except BaseException as error:
            if is_leaving():
                attempt.pass_on(unclaimed=False)
                raise
            attempt.record_failure(error)
            # A user's error is in the record, and does not belong in the worker's log.
            if not isinstance(error, USER_ERRORS):
                raise


def tend(job_json: str, obstacle: OSError | None) -> None:
    """Renew the lease of a job that waits for a worker, or fail its run with `obstacle`."""
    job = json.loads(job_json)
    folder = RunFolder(job["tables"]["output"])
    if obstacle is None:
        holder = _holder_for(folder, job["token"])
        if holder and not folder.is_cancelled(holder.token):
            Lease(folder.path, holder).renew()
    elif attempt := _take_over(job):
        with attempt.holding_lease():
            attempt.record_failure(obstacle)


def _holder_for(folder: RunFolder, token: str) -> Holder | None:
    """The lease's holder, unless the job `token` has ended or the run was submitted anew."""
    holder = holder_of(folder.path)
    # A driver that died as it took the lease has left one with no token.
    if not holder or holder.token not in (token, ""):
        return None
    return holder if folder.record().get("token") == token else None


def _take_over(job: dict[str, Any]) -> Attempt | None:
    """Take the lease from the submitter, or from a driver that has died, and count that death."""
    folder = RunFolder(job["tables"]["output"])
    while holder := _holder_for(folder, job["token"]):
        headway = Headway.after(holder.news)
        if isinstance(holder.news, dict):  # The submitter's news is `UNCLAIMED`.
            headway.deaths += 1
        news = {"headway": asdict(headway)}
        if lease := Lease.take(folder.path, job["token"], holder, news=news):
            return Attempt(folder, lease, headway)
    return None


def _finish(job: dict[str, Any], attempt: Attempt) -> None:
    """Run the stages that are left, and start again whenever dask gives up on a task."""
    status = attempt.folder.record()
    if status["state"] not in ACTIVE:
        return
    if attempt.folder.is_cancelled(attempt.token):
        attempt.record(ended(status, "cancelled"))
        return
    attempt.headway.raise_if_stuck()
    # These imports can exhaust a small worker. By now, such a death would be counted.
    try:
        from dxnv.pipeline.resume import ResumePlan
        from dxnv.pipeline.runner import run_stages
        from dxnv.pipeline.spec import Spec
    except ImportError as error:
        raise lacking("The worker that drives the run", error) from error

    while True:
        resume_plan = ResumePlan.of(Spec.model_validate(job["tables"]), overwrite=job["overwrite"])
        try:
            run_stages(resume_plan, attempt, scheduler=status["scheduler"])
            return
        except WorkersDiedError as error:
            attempt.headway.deaths += error.n_deaths
        attempt.headway.raise_if_stuck()
