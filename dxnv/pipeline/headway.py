"""Detecting a submitted run that is stuck: its workers keep dying, and it gets no further."""

from dataclasses import dataclass, field
from typing import Any, Self

MOST_DEATHS = 10
"""Worker deaths without any progress that fail a run. Chance alone seldom gives so many."""


@dataclass
class Headway:
    """A job's furthest progress, and the worker deaths since it got there.

    A stage restarts from its beginning after a death, so repeated work is not progress. The fields
    pass from one attempt to the next in the lease's `news`.

    Attributes
    ----------
    furthest
        [stages finished, passes begun in this stage, minus the blocks left in this pass], so that
        a later point compares greater. Counting the blocks left credits a resumed prediction.
    place
        The latest stage and pass, for the error message.
    """

    furthest: list[int] = field(default_factory=list)
    deaths: int = 0
    place: str = "before the first stage"

    def __post_init__(self) -> None:
        self._stage = ""
        self._n_finished = 0
        self._n_passes = 0

    @classmethod
    def after(cls, news: Any) -> Self:
        """The headway that the lease's previous holder left in its `news`."""
        return cls(**news.get("headway", {})) if isinstance(news, dict) else cls()

    def begin_stage(self, name: str, n_finished: int) -> None:
        self._stage = f"in the {name} stage"
        self._n_finished = n_finished
        self._n_passes = 0
        self.place = self._stage
        self._reach([n_finished])

    def note_pass(self, title: str, done: int, total: int) -> bool:
        """Record a pass's progress, and return whether it is the job's furthest yet."""
        if not done:
            self._n_passes += 1
        self.place = f"{self._stage} ({title})"
        return self._reach([self._n_finished, self._n_passes, done - total])

    def _reach(self, point: list[int]) -> bool:
        is_new = point > self.furthest
        if is_new:
            self.furthest = point
            self.deaths = 0
        return is_new

    def raise_if_stuck(self) -> None:
        """Raise `OSError` if too many workers have died since the last progress."""
        if self.deaths >= MOST_DEATHS:
            raise OSError(
                f"Workers died or left {self.deaths} times while the run got no further, the last "
                f"{self.place}. Most likely they ran out of memory: see their logs, and raise "
                "their memory limit or use smaller chunks. If their time ran out, give them enough "
                "for the whole stage. Submit the run again to resume."
            )
