"""Runs the benchmarks one after another, each in a process of its own."""

import argparse
import subprocess
import sys
import time

from benchmarks.harness import NO_DATA

NAMES = (
    *("xnv_accuracy", "xnv_default", "xnv_predict", "xnv_pruning", "xnv_reads", "xnv_speed"),
    *("nystrom_accuracy", "nystrom_speed", "first_use"),
    *("falk_peers", "falk_scale", "wl_peers", "wl_scale"),
    *("table_import", "cluster_scale", "cluster_overhead"),
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that they run")
    options, failed = parser.parse_args(), []
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    for name in options.names or NAMES:
        print(f"## {name}\n", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * options.quick]
        start, code = time.monotonic(), subprocess.call(command)
        outcome = {0: "finished", NO_DATA: "was skipped"}.get(code, "FAILED")
        print(f"{name} {outcome} after {time.monotonic() - start:.0f} s.\n", flush=True)
        failed += [name] * (code not in (0, NO_DATA))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
