"""The commands for pipelines and their runs."""

import time
from typing import Annotated, Any

from typer import Exit, Option

from dxnv._messages import UserError
from dxnv.cli.display import show, tell
from dxnv.cli.options import (
    AsJson,
    Computing,
    DryRun,
    Overwrite,
    Pipeline,
    RunPath,
    Scheduler,
    with_options,
)

_WATCH_SECONDS = 2
"""The pause between looks at a watched run, whose lease brings news no more often."""


@with_options(computing=Computing)
def run(
    pipeline: Pipeline,
    *,
    dry_run: DryRun = False,
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline, and wait for it. What is already finished is kept."""
    from dxnv.pipeline.resume import ResumePlan
    from dxnv.pipeline.runner import execute
    from dxnv.pipeline.spec import read_spec

    spec = read_spec(pipeline)
    if dry_run:
        show(ResumePlan.of(spec, overwrite=overwrite).preview(), as_json=as_json)
    else:
        finished = execute(spec, overwrite=overwrite, connect=computing.connect)
        show(finished.summary(), as_json=as_json)


def submit(
    pipeline: Pipeline,
    dry_run: DryRun = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Give a pipeline to a running cluster, which goes on with it after this command ends."""
    from dxnv.engine.clusters.cluster import Cluster, joined
    from dxnv.pipeline.resume import ResumePlan
    from dxnv.pipeline.spec import read_spec
    from dxnv.pipeline.submission import check_cluster, hand_over

    resume_plan = ResumePlan.of(read_spec(pipeline), overwrite=overwrite)
    address = Cluster(scheduler).address
    if not address and not dry_run:
        raise UserError(
            "submit needs a running cluster: pass --scheduler ADDRESS, or set "
            "DASK_SCHEDULER_ADDRESS. To run on this machine, use `dxnv run`."
        )
    if address and not resume_plan.is_done:
        with joined(address) as client:
            if dry_run:
                check_cluster(resume_plan, client)
            else:
                hand_over(resume_plan, client)
                tell(f"Submitted. Follow it with: dxnv status {resume_plan.folder.path} --watch")
    show(resume_plan.preview() if dry_run else resume_plan.folder.summary(), as_json=as_json)


def status(
    folder: RunPath,
    watch: Annotated[
        bool, Option("--watch", help="Follow the run to its end; exit with 1 unless it is done.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run's state, stages, progress and errors."""
    from dxnv.pipeline.run_folder import ACTIVE, RunFolder

    found = RunFolder.at(folder)
    last_line = ""
    while watch and (latest := found.status())["state"] in ACTIVE:
        line = _progress_line(latest)
        if line != last_line:
            tell(line)
            last_line = line
        time.sleep(_WATCH_SECONDS)
    summary = found.summary()
    show(summary, as_json=as_json)
    if watch and summary["state"] != "done":
        raise Exit(1)


def _progress_line(status: dict[str, Any]) -> str:
    """A run's state, stage and pass in one line, such as "running: predict: Predicting 40%"."""
    stages = [name for name, stage in status["stages"].items() if stage["state"] == "running"]
    parts = [status["state"], *stages]
    if progress := status.get("progress"):
        done, total = progress["done"], progress["total"]
        share = f"{done / total:.0%}" if total else f"{done:,} blocks"
        parts.append(f"{progress['pass']} {share}")
    return ": ".join(parts)


def cancel(folder: RunPath, as_json: AsJson = False) -> None:
    """Stop a run, and wait until it has stopped. Running it again resumes it."""
    from dxnv.pipeline.run_folder import RunFolder

    found = RunFolder.at(folder)
    found.cancel()
    found.wait()
    show(found.summary(), as_json=as_json)
