"""Submitting a pipeline to a cluster, where it keeps running without the client."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from dxnv._messages import UserError
from dxnv.data.file_formats import FORMATS
from dxnv.engine.clusters.cluster import checked_workers, explaining_cluster_failures
from dxnv.engine.clusters.detached import detach
from dxnv.engine.clusters.requirements import (
    lacking,
    require_on_scheduler,
    require_on_workers,
    run_on_workers,
)
from dxnv.formats.geo_files import GEO_PACKAGES
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.pipeline.driver import drive, tend
from dxnv.pipeline.heartbeat import Attempt, take_lease
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.run_folder import Run, describe_error, new_token, poll_seconds
from dxnv.pipeline.runner import initial_status
from dxnv.pipeline.spec import read_spec
from dxnv.storage.errors import USER_ERRORS
from dxnv.storage.leases import Lease
from dxnv.storage.locations import PathLike
from dxnv.storage.shared_access import check_input, check_output, signature, signed

_START_SECONDS = 15
"""How long `submit` waits for a worker to start the job, before it leaves the job queued."""


def submit(pipeline: PathLike | Mapping[str, Any], client: Any, *, overwrite: bool = False) -> Run:
    """Give a pipeline to a dask cluster, and return once the cluster has it.

    The job goes on after `client` has closed, and survives the deaths of workers for as long
    as it makes progress. Submitting again resumes it.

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
        with checked_workers(client):
            hand_over(resume_plan, client)
    return Run(resume_plan.folder.path)


def check_cluster(resume_plan: ResumePlan, client: Any) -> None:
    """Refuse workers that lack a package, or cannot read the inputs or hold the fit.

    Nothing is written.
    """
    _check_packages(resume_plan, client)
    for location in resume_plan.plan.spec.inputs:
        _check_on_workers(client, check_input, location, signature(location))
    if "fit" in resume_plan.kept or not resume_plan.plan.spec.model:
        return
    resume_plan.plan.memory_demand().check(client)


def _check_packages(resume_plan: ResumePlan, client: Any) -> None:
    """Refuse a cluster without a package that this job needs. Any worker may come to drive it."""
    spec = resume_plan.plan.spec
    inputs = resume_plan.plan.sources.inputs.values()
    sources = resume_plan.plan.sources.descriptions.values()
    in_tasks = {"pyarrow", *(one.package for one in sources if isinstance(one, GriddedSource))}
    if spec.map or "rasterio" in in_tasks:
        in_tasks |= set(GEO_PACKAGES)
    require_on_scheduler(client, in_tasks)
    on_workers = set(in_tasks)
    if any("s3://" in location for location in [spec.output, *spec.inputs]):
        on_workers.add("s3fs")
    formats = [given.files.format for given in inputs if given.files]
    if FORMATS["smiles"] in formats and "data" not in resume_plan.kept:
        on_workers.add("rdkit")
    require_on_workers(client, on_workers)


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
    folder = resume_plan.folder
    token = new_token()
    with signed(folder.path) as sign:
        _check_on_workers(client, check_output, folder.path, sign)
    lease = take_lease(folder, token)
    attempt = Attempt(folder, lease)
    with attempt.holding_lease():
        resume_plan = resume_plan.refreshed()
        resume_plan.check_outputs()
        status = initial_status(resume_plan, attempt, "queued", client.scheduler.address)
        attempt.record(status)
        job = {"tables": status["pipeline"], "token": token, "overwrite": resume_plan.overwrite}
        attempt.pass_on(unclaimed=True)
        try:
            with explaining_cluster_failures():
                future = detach(client, drive, json.dumps(job), name=f"dxnv-{token}", tend=tend)
                _await_start(future, lease)
        except Exception as error:
            attempt.take_back()
            attempt.record_failure(error)
            if not isinstance(error, USER_ERRORS):
                raise
            raise OSError(
                f"The cluster could not start the run: {describe_error(error)}"
            ) from error


def _await_start(future: Any, lease: Lease) -> None:
    """Wait a while for a worker to take over the lease, and raise if the job fails before that.

    Once a worker has it, the job has a heartbeat, so a dead cluster is soon noticed.
    """
    start = time.monotonic()
    try:
        while lease.is_held() and time.monotonic() - start < _START_SECONDS:
            if future.done():
                try:
                    future.result()
                except ImportError as error:
                    raise lacking("A worker", error) from error
                return
            time.sleep(poll_seconds(time.monotonic() - start))
    finally:
        future.release()
