"""Handing a pipeline to a cluster, where it goes on without the client."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from dxnv._messages import UserError
from dxnv.engine.cluster import check_workers, run_on_workers
from dxnv.engine.detached import detach, is_leaving
from dxnv.engine.execution import explaining_cluster_failures
from dxnv.engine.memory import check_driver, check_tasks
from dxnv.pipeline.heartbeat import Attempt, take_lease
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.runner import describe_error, initial_status, run_stages
from dxnv.pipeline.spec import Spec, read_spec
from dxnv.pipeline.state import ACTIVE, POLL_SECONDS, Run, ended, new_token
from dxnv.storage.errors import USER_ERRORS
from dxnv.storage.leases import Lease, holder_of
from dxnv.storage.locations import PathLike
from dxnv.storage.shared_access import check_input, check_output, signature, signed

_START_SECONDS = 15
"""How long `submit` waits for a worker to start the job, before it leaves the job queued."""


def submit(pipeline: PathLike | Mapping[str, Any], client: Any, *, overwrite: bool = False) -> Run:
    """Give a pipeline to a dask cluster, and return once the cluster has it.

    The job goes on after `client` has closed, and survives the death of any worker. Submitting
    again resumes it.

    Parameters
    ----------
    pipeline, overwrite
        As for `run`. Every worker must see the inputs and the output under the same paths.
    client : distributed.Client

    Returns
    -------
    run
        With the attributes `path`, `state`, `status` and `metrics`, and the methods
        `wait(timeout=None)` and `cancel()`. They need the run's folder alone.
    """
    if not hasattr(client, "wait_for_workers"):
        raise UserError(f"submit needs a distributed.Client, but got a {type(client).__name__}.")
    resume_plan = ResumePlan.of(read_spec(pipeline), overwrite=overwrite)
    if not resume_plan.is_done:
        check_workers(client)
        hand_over(resume_plan, client)
    return resume_plan.run


def check_cluster(resume_plan: ResumePlan, client: Any) -> None:
    """Refuse workers that cannot read the inputs, or hold the fit. Nothing is written."""
    for location in resume_plan.plan.spec.inputs:
        _check_on_workers(client, check_input, location, signature(location))
    if "fit" in resume_plan.kept:
        return
    demand = resume_plan.plan.memory_demand()
    if demand.exact:
        check_tasks(demand.estimate, demand.block_bytes, demand.n_blocks, client)
        check_driver(demand.estimate, client)


def _check_on_workers(client: Any, check: Callable[..., Any], *arguments: Any) -> None:
    """Call `check(*arguments)` on every worker, and raise the first error with its address."""
    for address, answer in run_on_workers(client, check, *arguments).items():
        if isinstance(answer, USER_ERRORS):
            raise OSError(f"On the worker at {address}: {describe_error(answer)}")
        if isinstance(answer, BaseException):
            answer.add_note(f"Raised on the worker at {address}.")
            raise answer


def hand_over(resume_plan: ResumePlan, client: Any) -> None:
    """Check the cluster, record the run as queued, and have a worker `drive` it."""
    check_cluster(resume_plan, client)
    run = resume_plan.run
    token = new_token()
    with signed(run.path) as sign:
        _check_on_workers(client, check_output, run.path, sign)
    lease = take_lease(run, token)
    attempt = Attempt(run, lease)
    with attempt.holding_lease():
        resume_plan = resume_plan.refreshed()
        status = initial_status(resume_plan, attempt, "queued", client.scheduler.address)
        attempt.record(status)
        job = {"tables": status["pipeline"], "token": token, "overwrite": resume_plan.overwrite}
        attempt.pass_on(unclaimed=True)
        try:
            with explaining_cluster_failures():
                future = detach(client, drive, json.dumps(job), name=f"dxnv-{token}")
                _await_start(future, lease)
        except Exception as error:
            message = describe_error(error)
            attempt.take_back()
            attempt.record(ended(status, "failed", message))
            if not isinstance(error, USER_ERRORS):
                raise
            raise OSError(f"The cluster could not start the run: {message}") from error


def _await_start(future: Any, lease: Lease) -> None:
    """Wait a while for a worker to take over the lease, and raise if the job fails before that.

    From then on the job has a heartbeat, so that its cluster's death is soon noticed.
    """
    deadline = time.monotonic() + _START_SECONDS
    try:
        while lease.is_held() and time.monotonic() < deadline:
            if future.done():
                try:
                    future.result()
                except ImportError as error:
                    raise OSError(f"A worker lacks a package ({error}). Install it.") from error
                return
            time.sleep(POLL_SECONDS / 2)
    finally:
        future.release()


def drive(job_json: str) -> None:
    """Run a submitted pipeline. This runs on a worker, and again on another if that one dies."""
    job = json.loads(job_json)
    spec = Spec.model_validate(job["tables"])
    token = job["token"]
    run = Run(spec.output)
    holder = holder_of(run.path)
    # The job may have ended meanwhile, or have been submitted anew.
    if not holder or holder.token != token:
        return
    lease = Lease.take(run.path, token, holder)
    if not lease:
        return
    attempt = Attempt(run, lease)
    with attempt.holding_lease():
        status = run._record()
        if status["state"] not in ACTIVE:
            return
        if run._is_cancelled(token):
            attempt.record(ended(status, "cancelled"))
            return
        try:
            resume_plan = ResumePlan.of(spec, overwrite=job["overwrite"])
        except Exception as error:
            attempt.record(ended(status, "failed", describe_error(error)))
            if isinstance(error, USER_ERRORS):
                return
            raise
        try:
            run_stages(resume_plan, attempt, scheduler=status["scheduler"], will_restart=is_leaving)
        except USER_ERRORS:
            # A user's error is in the record, and does not belong in the worker's log.
            if is_leaving():
                raise
