"""A scheduler on this node, with workers in Slurm jobs, until it is interrupted.

A job that ends, as at its walltime, is replaced. Set DASK_CONFIG to the folder from credentials.sh,
on a file system that the nodes share.
"""

import argparse
import getpass
import signal
import subprocess
import sys
import threading

from dask_jobqueue import SLURMCluster
from distributed import Security

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--interface", default="lo", help="the nodes' private network, such as ib0")
parser.add_argument("--jobs", type=int, default=2)
parser.add_argument("--cores", type=int, default=8, help="for each job")
parser.add_argument("--memory", default="16GB", help="for each job")
parser.add_argument("--queue")
parser.add_argument("--walltime", default="04:00:00")
parser.add_argument("--poll", type=float, default=30, help="seconds between looks at the queue")
options = parser.parse_args()

if not (security := Security()).require_encryption:
    parser.error("Run credentials.sh, and set DASK_CONFIG.")


def replace_ended_jobs(cluster: SLURMCluster) -> None:
    """Submit a job for each that Slurm no longer lists.

    `cluster.adapt` would not do: it never notices the end of a job with several workers.
    """
    command = ["squeue", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    listed = subprocess.check_output(command, text=True).split()
    ended = [name for name, job in list(cluster.workers.items()) if job.job_id not in listed]
    cluster.sync(cluster.scale_down, ended)
    cluster.scale(jobs=options.jobs)


stop = threading.Event()
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: stop.set())

with SLURMCluster(
    n_workers=options.jobs * options.cores,
    cores=options.cores,
    processes=options.cores,
    memory=options.memory,
    queue=options.queue,
    walltime=options.walltime,
    protocol="tls://",
    security=security,
    interface=options.interface,
    scheduler_options={"dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster:
    print(f"export DASK_SCHEDULER_ADDRESS={cluster.scheduler_address}", flush=True)
    while not stop.wait(options.poll):
        try:
            replace_ended_jobs(cluster)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"Slurm did not answer, and will be asked again: {error}", file=sys.stderr)
