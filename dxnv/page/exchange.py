"""What the page's two processes send each other."""

from dataclasses import dataclass, field
from typing import Any

from dxnv.page.cards import Card
from dxnv.page.cutouts import Bands, Scene
from dxnv.page.entries import EntryRules
from dxnv.page.label_book import LabelBook, Line

TEACH, REVIEW, SAMPLE = MODES = "teach", "review", "sample"

SHOWN_AHEAD = 4
"""The items that the browser is told of, so that it can load their images early."""

LABELS_KEY = "labelled_in"
"""The attribute of a saved model that names the page's label file."""


@dataclass(frozen=True)
class Setup:
    """What the server starts from.

    Attributes
    ----------
    books
        By mode. Teaching and reviewing share one.
    kind
        CLASSES or NUMBERS, if the data or the options settle that.
    folders
        Where pictures are looked for.
    estimate_command
        The command that uses the random sample.
    """

    name: str
    n_rows: int
    books: dict[str, LabelBook]
    rules: EntryRules
    kind: str | None
    folders: list[str]
    scene: Scene | None
    model: str | None
    estimate_command: str


@dataclass
class Offer:
    """The trainer's latest results. It sends the attributes that have changed, as a dict.

    Attributes
    ----------
    teach, review, sample
        Each mode's cards, in the order to show them.
    other_counts
        How often each label occurs outside the page's file. Numbers are all counted under "".
    scores
        A record for each evaluation so far.
    activity
        What the trainer is doing, or "" if it has caught up with the labels.
    """

    teach: list[Card] = field(default_factory=list)
    review: list[Card] = field(default_factory=list)
    sample: list[Card] = field(default_factory=list)
    bands: Bands | None = None
    other_counts: dict[str, int] = field(default_factory=dict)
    scores: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    activity: str = ""


@dataclass(frozen=True)
class Change:
    """A line that the server has saved in a mode's book, or with None has removed."""

    mode: str
    row: int
    line: Line | None


@dataclass(frozen=True)
class Choice:
    """The user has said that the labels are of this `kind`."""

    kind: str
