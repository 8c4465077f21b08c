"""Real `dask scheduler` and `dask worker` processes on loopback, which tests may kill."""

import asyncio
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import psutil
from distributed import Client, LocalCluster, Status, Worker

from dxnv.engine.clusters.cluster import checked_workers

ROOT = Path(__file__).parents[2]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition, seconds=500):
    """The condition's first true value. The limit allows for a first compilation."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return value


def forgets_every_task(client, seconds=30):
    def states(dask_scheduler):
        return {key: task.state for key, task in dask_scheduler.tasks.items()}

    deadline = time.monotonic() + seconds
    while left := client.run_on_scheduler(states):
        assert time.monotonic() < deadline, f"The scheduler still has {left}."
        time.sleep(0.05)


def pause(dask_worker):
    dask_worker.status = Status.paused


@contextmanager
def threaded_cluster(n_workers, **options):
    """An active client of `threaded_workers`."""
    with threaded_workers(n_workers, **options) as cluster, Client(cluster) as client:
        yield client


@contextmanager
def threaded_workers(n_workers, *, profile=False, **options):
    """A scheduler and one-thread workers, all in this process."""
    options = {"memory_limit": 0, "silence_logs": logging.CRITICAL} | options
    with (
        dask.config.set({"distributed.worker.profile.enabled": profile}),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
    ):
        yield cluster


def _serve(address, folder, prepare):
    async def serve():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        async with Worker(address, nthreads=1, local_directory=folder, **options) as worker:
            await worker.finished()

    os.chdir(folder)
    logging.disable(logging.CRITICAL)
    dask.config.set({"distributed.worker.profile.enabled": False})
    prepare()
    asyncio.run(serve())


@contextmanager
def forking_workers(client, folder):
    """Yields a function that starts a worker process, which first calls its argument.

    They are forked with dxnv loaded, and so start ten times sooner than those of `Processes`.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "dxnv.pipeline.submission"])
    started = []

    def start(prepare):
        arguments = client.scheduler.address, str(folder), prepare
        started.append(context.Process(target=_serve, args=arguments, daemon=True))
        started[-1].start()
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.join()


class Processes:
    def __init__(self, folder, **environment):
        self.folder, self.running = folder, {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = {"PATH": path, "PYTHONPATH": str(ROOT), **environment}
        self.environment.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")

    def start(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.running[name] = psutil.Popen(
                [str(word) for word in command],
                env=os.environ | self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        return self.running[name]

    def scheduler(self, *command):
        (file := self.folder / "scheduler.json").unlink(missing_ok=True)
        command = command or ("dask", "scheduler", *LOOPBACK)
        self.start("scheduler", *command, "--port", "0", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        return self.address

    def worker(self, name, *options):
        options = "--name", name, "--no-nanny", "--local-directory", self.folder, *options
        return self.start(name, "dask", "worker", self.address, *LOOPBACK, *options)

    def kill(self, *names):
        victims = [self.running.pop(name) for name in names or list(self.running)]
        victims = [one for one in victims if one.poll() is None]
        victims += [child for one in victims for child in one.children(recursive=True)]
        # All stop before any dies, so that none has time to react to another's death.
        for act in psutil.Process.suspend, psutil.Process.kill:
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    act(victim)
        psutil.wait_procs(victims, timeout=1)

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def check_workers(client):
    """Make the checks of `checked_workers`, and let the worker go."""
    with checked_workers(client):
        pass
