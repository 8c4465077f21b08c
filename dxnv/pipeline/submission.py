"""Handing a pipeline to a cluster, where it goes on without the client."""

import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

from dxnv.engine.cluster import ask_all, check_workers
from dxnv.engine.detached import detach, is_leaving
from dxnv.engine.memory import check_driver, check_tasks
from dxnv.pipeline.heartbeat import Attempt, take_lease
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.runner import describe, first_status, perform
from dxnv.pipeline.spec import Spec, read_spec
from dxnv.pipeline.state import ACTIVE, POLL_SECONDS, Run, ended
from dxnv.storage.leases import Lease, holder_of
from dxnv.storage.locations import PathLike
from dxnv.storage.shared_access import check_input, check_output, signature, signed

_START_SECONDS = 15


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
        raise ValueError(f"submit needs a distributed.Client, but got a {type(client).__name__}.")
    resume_plan = ResumePlan.of(read_spec(pipeline), overwrite=overwrite)
    if not resume_plan.is_done:
        check_workers(client)
        hand_over(resume_plan, client)
    return resume_plan.run


def check_cluster(resume_plan: ResumePlan, client: Any) -> None:
    """Refuse workers that cannot read the inputs, or hold the fit. Nothing is written."""
    for location in resume_plan.plan.spec.inputs:
        _require(client, check_input, location, signature(location))
    if "fit" not in resume_plan.kept and (demand := resume_plan.plan.demand()).exact:
        check_tasks(demand.estimate, demand.block_bytes, demand.n_blocks, client)
        check_driver(demand.estimate, client)


def _require(client: Any, *question: Any) -> None:
    for address, answer in ask_all(client, *question).items():
        if isinstance(answer, BaseException):
            raise OSError(f"On the worker at {address}: {describe(answer)}")


def hand_over(resume_plan: ResumePlan, client: Any) -> None:
    check_cluster(resume_plan, client)
    run, token = resume_plan.run, secrets.token_hex(8)
    with signed(run.path) as sign:
        _require(client, check_output, run.path, sign)
    attempt = Attempt(run, lease := take_lease(run, token))
    with attempt.going():
        resume_plan = resume_plan.refreshed()
        status = first_status(resume_plan, attempt, "queued") | {
            "scheduler": client.scheduler.address
        }
        attempt.record(status)
        order = {"tables": status["pipeline"], "token": token, "overwrite": resume_plan.overwrite}
        attempt.pass_on(unclaimed=True)
        try:
            _await_start(detach(client, drive, json.dumps(order), name=f"dxnv-{token}"), lease)
        except Exception as error:
            attempt.take_back()
            attempt.record(ended(status, "failed", describe(error)))
            raise OSError(f"The cluster could not start the run: {describe(error)}") from error


def _await_start(future: Any, lease: Lease) -> None:
    """From then on the job shows life, so that its cluster's death is soon noticed."""
    deadline = time.monotonic() + _START_SECONDS
    try:
        while lease.is_held() and time.monotonic() < deadline:
            if future.done():
                future.result()
                return
            time.sleep(POLL_SECONDS / 2)
    finally:
        future.release()


def drive(text: str) -> None:
    """Runs on a worker, and again on another if that one dies."""
    order = json.loads(text)
    spec, token = Spec.model_validate(order["tables"]), order["token"]
    run = Run(spec.output)
    holder = holder_of(run.path)
    # The job may have ended meanwhile, or have been submitted anew.
    if not holder or holder.token != token or not (lease := Lease.take(run.path, token, holder)):
        return
    attempt = Attempt(run, lease)
    with attempt.going():
        status = run._record()
        if status["state"] not in ACTIVE:
            return
        if run._is_cancelled(token):
            attempt.record(ended(status, "cancelled"))
            return
        try:
            resume_plan = ResumePlan.of(spec, overwrite=order["overwrite"])
        except Exception as error:
            attempt.record(ended(status, "failed", describe(error)))
            return
        try:
            perform(resume_plan, attempt, {"scheduler": status["scheduler"]}, is_leaving)
        except (OSError, ValueError):
            # A user's error is in the record, and does not belong in the worker's log.
            if is_leaving():
                raise
