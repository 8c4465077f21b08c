"""Running a pipeline's stages in order, and keeping those that are already finished."""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from platform import python_version
from typing import Any

from dxnv._version import __version__
from dxnv.pipeline.spec import Spec, read_spec
from dxnv.pipeline.stages import Plan, Stage
from dxnv.pipeline.state import Run
from dxnv.storage.locations import PathLike, exists, is_file, refuse_overlap

Connect = Callable[[int], AbstractContextManager[Any]]
"""Makes a cluster that suits this many bytes of data the active one."""

_LIBRARIES = ("dask", "numba", "numpy", "scikit-learn", "scipy", "zarr")


def run(pipeline: PathLike | Mapping[str, Any], *, overwrite: bool = False) -> Run:
    """Run a pipeline on the active dask client, else on threads.

    Stages that an earlier run finished, from the same data and settings, are kept.

    Parameters
    ----------
    pipeline : path or dict
        A TOML file, or its tables. Paths in a dict are relative to the working folder.
    overwrite : bool, default=False
        Run every stage again, and replace the results.

    Returns
    -------
    run
        With the attributes `path`, `state`, `status` and `metrics`. A stage that fails raises its
        error, which the run's folder records too.
    """
    return execute(read_spec(pipeline), overwrite=overwrite, connect=nullcontext)


def execute(spec: Spec, *, overwrite: bool, connect: Connect) -> Run:
    refuse_overlap(spec.output, spec.inputs)
    if is_file(spec.output):
        raise FileExistsError(f"The output {spec.output} is a file. A run needs a folder.")
    run = Run(spec.output)
    earlier = run.status if run.started else None
    seed = spec.model.seed
    if seed is None:
        seed = earlier["seed"] if earlier and not overwrite else secrets.randbits(31)
    plan = Plan(spec, run, seed)
    data_bytes = plan.check_inputs()
    stages = plan.stages()
    kept = {} if overwrite else _finished(stages, run, earlier)
    if earlier and earlier["state"] == "done" and len(kept) == len(stages):
        return run
    status = {
        "state": "running",
        "seed": seed,
        "stages": {stage.name: kept.get(stage.name, {"state": "queued"}) for stage in stages},
        "pipeline": json.loads(json.dumps(spec.model_dump(exclude_none=True), default=str)),
        "versions": {"dxnv": __version__, "python": python_version()}
        | {name: version(name) for name in _LIBRARIES},
    }
    with connect(data_bytes):
        for stage in stages:
            if stage.name not in kept:
                _perform(stage, run, status)
    run._write_status(status | {"state": "done"})
    return run


def _finished(stages: list[Stage], run: Run, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """The records of the stages that need not run again. Refuses to replace any other result."""
    kept = {}
    for stage in stages:
        present = [name for name in stage.outputs if exists(run.file(name))]
        if present and earlier is None:
            raise FileExistsError(
                f"{run.file(present[0])} exists, and no run made it. To replace it, pass "
                "--overwrite (overwrite=True)."
            )
        record = earlier["stages"].get(stage.name, {}) if earlier else {}
        if not present or record.get("state") != "done":
            continue
        if record["stamp"] != stage.stamp:
            raise FileExistsError(
                f"{run.file(present[0])} was made from other data or settings. To replace it, "
                "pass --overwrite (overwrite=True); to keep it, choose another output."
            )
        if present == stage.outputs:
            kept[stage.name] = record
    return kept


def _perform(stage: Stage, run: Run, status: dict[str, Any]) -> None:
    record: dict[str, Any] = {"state": "running"}
    status["stages"][stage.name] = record
    run._write_status(status)
    start = time.perf_counter()
    try:
        stage.work()
    except BaseException as error:
        record["state"] = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
        run._write_status(status | {"state": record["state"], "error": str(error) or repr(error)})
        raise
    record.update(state="done", stamp=stage.stamp, seconds=round(time.perf_counter() - start, 2))
    run._write_status(status)
