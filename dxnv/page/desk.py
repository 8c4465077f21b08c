"""`Desk`: the server's state. It saves each answer, and says which items come next."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from os.path import basename
from typing import Any

from dxnv._messages import UserError
from dxnv.formats.label_files import CANNOT_TELL, REVIEWED
from dxnv.page.cards import CUTOUT, Card
from dxnv.page.entries import CLASSES, NUMBERS, is_label, kind_of_labels
from dxnv.page.exchange import (
    MODES,
    REVIEW,
    SAMPLE,
    SHOWN_AHEAD,
    TEACH,
    Change,
    Choice,
    Offer,
    Setup,
)
from dxnv.page.label_book import Line


@dataclass(frozen=True)
class _Step:
    """An answer that can be undone: the row's line `before` and `after` it."""

    mode: str
    card: Card
    before: Line | None
    after: Line


@dataclass
class Desk:
    """`tell` passes a message to the trainer."""

    setup: Setup
    tell: Callable[[Change | Choice], Any]
    offer: Offer = field(default_factory=Offer)
    _shown: dict[tuple[str, int], Card] = field(default_factory=dict)
    _steps: list[_Step] = field(default_factory=list)
    _chosen_kind: str | None = None
    _classes: dict[str, None] = field(default_factory=dict)

    def receive(self, news: dict[str, Any]) -> None:
        """Take new results. The items that a browser already has stay first in line."""
        for mode in {TEACH, SAMPLE} & news.keys():
            fresh = {card.row: card for card in news[mode]}
            ahead = {one.row: one for one in self._next(mode) if (mode, one.row) in self._shown}
            news[mode] = list((ahead | fresh).values())
        self.offer = replace(self.offer, **news)

    def shown_card(self, row: int) -> Card | None:
        """The row's card, if a browser has been given it."""
        return next(filter(None, (self._shown.get((mode, row)) for mode in MODES)), None)

    def _is_open(self, mode: str, card: Card) -> bool:
        book = self.setup.books[mode]
        if mode == REVIEW:
            is_current = book.label_of(card.row) in ("", card.label)
            return is_current and not book.is_reviewed(card.row)
        return not book.label_of(card.row)

    def _next(self, mode: str, most: int | None = SHOWN_AHEAD) -> list[Card]:
        return [
            *islice((one for one in getattr(self.offer, mode) if self._is_open(mode, one)), most)
        ]

    def _counts(self, mode: str) -> Counter[str]:
        counts = Counter(filter(is_label, self.setup.books[mode].labels.values()))
        return counts if mode == SAMPLE else counts + Counter(self.offer.other_counts)

    def _known(self) -> list[str]:
        """All distinct labels. Each keeps its place, and so its key, while the server runs."""
        counts = self._counts(TEACH) + self._counts(SAMPLE)
        places = {name: None for name in self._classes if name in counts}
        self._classes = places | dict.fromkeys(sorted(filter(None, counts)))
        return list(self._classes)

    def _evident_kind(self, known: list[str]) -> str | None:
        return self.setup.kind or kind_of_labels(known)

    def choose(self, kind: str) -> None:
        """Say what labels that are all whole numbers stand for."""
        if kind not in (CLASSES, NUMBERS):
            raise UserError(f"Labels are {CLASSES} or {NUMBERS}.")
        self._chosen_kind = kind
        self.tell(Choice(kind))

    def answer(self, mode: str, row: int, entry: str) -> dict[str, Any]:
        """Save an item's label. Returns that, with the number of the step for `undo`."""
        book, known = self.setup.books[mode], self._known()
        card = self._shown.get((mode, row))
        if card is None:
            raise UserError("That item was never shown. Reload the page.")
        beside = [text for at, text in book.labels.items() if at != row and is_label(text)]
        kind = self._evident_kind(known) or self._chosen_kind
        label = self.setup.rules.checked(entry, kind, known, beside)
        is_answered = book.is_reviewed(row) if mode == REVIEW else book.label_of(row)
        if is_answered:
            return {"label": book.label_of(row), "step": None}
        line = book.line_for(row, card.identifiers, label)
        line |= {REVIEWED: "yes"} if mode == REVIEW else {}
        step = _Step(mode, card, book.lines.get(row), line)
        self._save(mode, row, line)
        self._steps.append(step)
        return {"label": label, "step": len(self._steps) - 1}

    def undo(self, number: int) -> str:
        """Take an answer back, and put its item first in line. Returns its mode."""
        if not 0 <= number < len(self._steps):
            raise UserError("There is nothing to undo.")
        step = self._steps[number]
        if self.setup.books[step.mode].lines.get(step.card.row) != step.after:
            raise UserError("That label has been changed since, so it was left as it is.")
        self._save(step.mode, step.card.row, step.before)
        others = [one for one in getattr(self.offer, step.mode) if one.row != step.card.row]
        setattr(self.offer, step.mode, [step.card, *others])
        return step.mode

    def _save(self, mode: str, row: int, line: Line | None) -> None:
        self.setup.books[mode].save(row, line)
        self.tell(Change(mode, row, line))

    def view(self, mode: str) -> dict[str, Any]:
        """All that the page shows in a mode, as JSON."""
        setup, offer, book = self.setup, self.offer, self.setup.books[mode]
        cards, known, counts = self._next(mode), self._known(), self._counts(mode)
        self._shown |= {(mode, card.row): card for card in cards}
        evident = self._evident_kind(known)
        kind = evident or self._chosen_kind
        return {
            "mode": mode,
            "data": basename(setup.name),
            "rows": setup.n_rows,
            "file": book.name,
            "original": book.original and basename(book.original),
            "model": setup.model and basename(setup.model),
            "estimate_command": setup.estimate_command,
            "kind": kind,
            "may_choose": bool(known and not evident),
            "classes": [{"name": one, "count": counts[one]} for one in known if kind == CLASSES],
            "labels": counts.total(),
            "cannot_tell": list(book.labels.values()).count(CANNOT_TELL),
            "doubts": len(self._next(REVIEW, None)),
            "items": [self._item(card) for card in cards],
            **{name: getattr(offer, name) for name in ("scores", "notes", "problem", "activity")},
        }

    def _item(self, card: Card) -> dict[str, Any]:
        bands = self.offer.bands
        fields = [
            replace(one, text=bands.legend) if bands and one.kind == CUTOUT else one
            for one in card.fields
        ]
        return {
            "row": card.row,
            # As text, since JavaScript would round a long id.
            "identifiers": {name: _readable(one) for name, one in card.identifiers.items()},
            "fields": [*map(asdict, fields)],
            "profile": bands.profile(card.profile) if bands and card.profile is not None else None,
            "guess": card.guess,
            "label": card.label,
        }


def _readable(value: Any) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)
