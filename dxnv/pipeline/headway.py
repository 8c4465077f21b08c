"""Telling a submitted run that gets on, despite deaths, from one that never will."""

from dataclasses import dataclass, field
from typing import Any, Self

MOST_DEATHS = 10
"""Deaths in a row, without headway, that end a run. Chance alone seldom gives so many."""


@dataclass
class Headway:
    """How far a job has ever got, and how many deaths it has had since.

    A stage starts again from the top after a death, so repeated work does not count. A point is
    [stages finished, passes begun in this stage, minus the blocks left in this pass], and a later
    point compares greater. Counting the blocks left lets a resumed prediction show its gain.
    `place` names the latest point for the user. These three fields travel in the lease's news.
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
        """What the lease's last holder left in its `news`."""
        return cls(**news.get("headway", {})) if isinstance(news, dict) else cls()

    def begin_stage(self, name: str, n_finished: int) -> None:
        self._stage = f"in the {name} stage"
        self._n_finished = n_finished
        self._n_passes = 0
        self.place = self._stage
        self._reach([n_finished])

    def note_pass(self, title: str, done: int, total: int) -> bool:
        """Take in a pass's report, and return whether the job had never got so far."""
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

    def refuse_to_go_on(self) -> None:
        """Raise `OSError` if too many workers have died since the last headway."""
        if self.deaths >= MOST_DEATHS:
            raise OSError(
                f"Workers died or left {self.deaths} times while the run got no further, the last "
                f"{self.place}. Most likely they ran out of memory: see their logs, and raise "
                "their memory limit or use smaller chunks. If their time ran out, give them enough "
                "for the whole stage. Submit the run again to resume."
            )
