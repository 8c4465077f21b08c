"""Runs the benchmarks, each in a process of its own. Only quick ones share the machine."""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress

from benchmarks.harness import NO_DATA, add_mode_flags

NAMES = (
    *("paths", "speed_targets"),
    *("tabarena", "embeddings", "boundaries"),
    *("auto_accuracy", "auto_scale", "extremes", "intervals"),
    "related_labels",
    *("labelling", "labelling_page", "totals", "screening", "map_scores", "map_scale"),
    *("xnv_accuracy", "xnv_default", "xnv_pruning", "xnv_reads", "xnv_speed"),
    *("nystrom_accuracy", "nystrom_speed", "first_use"),
    *("falk_peers", "falk_scale", "wl_peers", "wl_scale"),
    *("cluster_scale", "cluster_overhead"),
    *("linear_costs", "memory_projection"),
)
QUICK_AT_ONCE = 2


def run(name: str, *, quick: bool, full: bool) -> bool:
    """Run one benchmark, and return whether it failed. A quick one's output is shown at its end."""
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    start, output = time.monotonic(), ""
    if quick:
        ended = subprocess.run(
            [*command, "--quick"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        code, output = ended.returncode, f"## {name}\n\n{ended.stdout}"
    else:
        print(f"## {name}\n", flush=True)
        code = subprocess.call([*command, "--full"] if full else command)
    outcome = {0: "finished", NO_DATA: "was skipped"}.get(code, "FAILED")
    print(f"{output}{name} {outcome} after {time.monotonic() - start:.0f} s.\n", flush=True)
    return code not in (0, NO_DATA)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    add_mode_flags(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    names = options.names or NAMES
    start, work = time.monotonic(), partial(run, quick=options.quick, full=options.full)
    with ThreadPoolExecutor(QUICK_AT_ONCE if options.quick else 1) as pool:
        failed = list(compress(names, pool.map(work, names)))
    print(f"In all, {(time.monotonic() - start) / 60:.0f} minutes.")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
