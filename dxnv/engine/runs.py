"""Runs: the consecutive blocks that one task reads in turn.

A task costs a cluster's scheduler over a millisecond, so many blocks share tasks. So do the blocks
of one Parquet row group, which can be decoded only from its start.
"""

import math
from collections.abc import Sequence

import numpy as np

from dxnv.engine.execution import client_for, count_threads
from dxnv.storage.readers import Reader

_MOST_USUAL_BLOCKS = 8
"""Longer runs would save the scheduler little more, and lose more work when a worker dies."""
_TASKS_PER_THREAD = 8
"""Runs are short enough to leave each thread this many tasks, which evens out the load."""
_FEWEST_TASKS = 128
"""They leave this many in any case, for progress to show and for a cluster that grows."""


def runs_of(
    numbers: Sequence[int], firsts: Sequence[int], readers: Sequence[Reader], most: int | None
) -> list[list[int]]:
    """The ascending block `numbers`, in runs of at `most` so many. Blocks begin at `firsts`."""
    n_threads = count_threads(client_for(in_process=False))
    usual = len(numbers) // max(_TASKS_PER_THREAD * n_threads, _FEWEST_TASKS)
    longest = min(math.ceil(len(numbers) / n_threads), most or len(numbers))
    starts = next((one.starts for one in readers if one.starts is not None), firsts)
    groups = np.searchsorted(starts, firsts, "right").tolist()
    runs: list[list[int]] = []
    for number in numbers:
        last = runs[-1] if runs else []
        is_short = len(last) < min(usual, _MOST_USUAL_BLOCKS)
        if 0 < len(last) < longest and (is_short or groups[number] == groups[last[-1]]):
            last.append(number)
        else:
            runs.append([number])
    return runs
