"""`Trainer`: the jobs behind the page. It fits, suggests and scores as the labels come in."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from dxnv._messages import UserError, hearing_warnings
from dxnv.data.dataset import Dataset
from dxnv.data.label_join import with_row_labels
from dxnv.data.unanswered import skipped_as_labelled
from dxnv.estimators.fitted import learner_of
from dxnv.estimators.registry import build
from dxnv.estimators.suggestions import NoneLeftError
from dxnv.jobs.cross_validation import DEFAULT_FOLDS, Scored
from dxnv.jobs.doubts import doubter_of
from dxnv.jobs.evaluating import evaluate
from dxnv.jobs.fitting import fit
from dxnv.jobs.models import load
from dxnv.jobs.suggesting import RANDOM, suggestions
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.spellings import class_names
from dxnv.page.cards import Card
from dxnv.page.cutouts import Bands
from dxnv.page.entries import CLASSES, as_text, is_label, kind_of_labels
from dxnv.page.exchange import LABELS_KEY, SAMPLE, SHOWN_AHEAD, TEACH, Choice, Setup
from dxnv.page.glimpse import glimpse_of, is_large
from dxnv.page.honest_score import score_record
from dxnv.page.item_reading import ItemReader
from dxnv.storage.errors import USER_ERRORS
from dxnv.storage.staging import Destination

_FEWEST_FITTED = 4
_FEWEST_SCORED = 20
_FEWEST_TO_SUGGEST = 50
"""Until there are so many labels, the items are spread over the data, to find the classes."""
_SPREAD_ROWS = 300
_FEWEST_WAITING = 100
"""More items are found when fewer wait. So many outlast any round of fitting and scoring."""
_MOST_WAITING = 500
_BATCH_ROWS = 60
_CHANGES_PER_FIT = 5
_PAUSE_SECONDS = 3
"""After such a pause in the labelling, the model and the score catch up with every label."""
_MOST_REVIEWED = 100
_LEAST_CLASS_DOUBT = 0.5
_LEAST_NUMBER_DOUBT = 2
"""A label is offered for review from these doubts on, as `evaluate --output` gives them."""
_N_GUESSES = 9
"""One for each number key."""


def _mixed(rows: Array) -> Array:
    """The order that deals a classifier's last third, which explores, evenly among the rest."""
    n_exploring = len(rows) // 3
    places = np.r_[np.arange(len(rows) - n_exploring), 2 * np.arange(n_exploring) + 1.5]
    return np.argsort(places)


def _class_guesses(classes: Array, probabilities: Array) -> list[dict[str, Any]]:
    names = [as_text(name) for name in class_names(classes)]
    likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, :_N_GUESSES]
    pairs = zip(probabilities.tolist(), likeliest.tolist(), strict=True)
    return [{"classes": [[names[at], row[at]] for at in best]} for row, best in pairs]


@dataclass
class Trainer:
    """Works through whatever the latest labels call for, and sends each result to the server.

    Attributes
    ----------
    items
        Reads the data, whose labels are all those from outside the page's file.
    own_counts
        How often each of those occurs.
    output
        Where each model is saved.
    """

    setup: Setup
    items: ItemReader
    own_counts: Counter[str]
    output: Destination
    news: Connection
    changes: Connection

    model: Any = None
    _fitted_data: Dataset | None = None
    _chosen_kind: str | None = None
    _bands: Bands | None = None
    _waiting: dict[int, tuple[Card, Matrix]] = field(default_factory=dict)
    _sample: list[Card] = field(default_factory=list)
    _scores: list[dict[str, Any]] = field(default_factory=list)
    _n_changes: int = 0
    _done_at: dict[str, int] = field(default_factory=dict)  # `_n_changes` when each job last ran.
    _saved_at: int | None = None
    _next_score_time: float = 0.0
    _is_sample_whole: bool = False

    # The labels.

    def listen(self, seconds: float | None) -> bool:
        """Take in the server's changes. Returns whether any came within so many `seconds`."""
        has_come = self.changes.poll(seconds)
        while self.changes.poll():
            change = self.changes.recv()
            if isinstance(change, Choice):
                self._chosen_kind, self._n_changes = change.kind, self._n_changes + _CHANGES_PER_FIT
            else:
                self.setup.books[change.mode].put(change.row, change.line)
                self._n_changes += change.mode != SAMPLE
        return has_come

    def _labelled(self) -> Dataset:
        rules = self.setup.rules
        labels = self.setup.books[TEACH].labels
        return with_row_labels(self.items.data, rules.reading, rules.target, labels)

    def other_counts(self) -> Counter[str]:
        """The counts of the labels from outside the page's file that it does not replace."""
        y, labels = self.items.data.labels, self.setup.books[TEACH].labels
        rows = np.array([row for row, label in labels.items() if label], np.int64)
        replaced = (
            [as_text(one) for one in y.take(rows).tolist() if one == one and one is not None]
            if self.own_counts
            else []
        )
        return self.own_counts - Counter("" if "" in self.own_counts else one for one in replaced)

    def _kind(self, counts: Counter[str]) -> str | None:
        sampled = filter(is_label, self.setup.books[SAMPLE].labels.values())
        return self.setup.kind or kind_of_labels([*{*counts, *sampled}]) or self._chosen_kind

    # Which job is next.

    def start(self) -> None:
        """Send the first items. An error here is the command's."""
        self._send(other_counts=dict(self.other_counts()), activity="Choosing the first items")
        if is_large(self.items.data):
            glimpse, numbers = glimpse_of(skipped_as_labelled(self._labelled()))
            with suppress(UserError):  # These places may be without data, or all labelled.
                found = suggestions(glimpse, _SPREAD_ROWS, random_state=0)
                self._queue(numbers[found.rows], found.X, is_urgent=True)

    def run(self) -> None:
        """Work until interrupted."""
        is_paused = True
        while True:
            self.listen(0)
            if job := self._next_job(is_paused=is_paused):
                job()
                is_paused = is_paused and not self.changes.poll()
            elif is_paused:
                self._send(activity="")
                is_paused = not self.listen(None)
            else:
                is_paused = not self.listen(_PAUSE_SECONDS)

    def _n_since(self, job: str) -> float:
        return self._n_changes - self._done_at.get(job, -np.inf)

    def _next_job(self, *, is_paused: bool) -> Callable[[], None] | None:
        labels = self.setup.books[TEACH].labels
        n_waiting = sum(not labels.get(row) for row in self._waiting)
        n_to_sample = sum(not self.setup.books[SAMPLE].label_of(one.row) for one in self._sample)
        is_score_due = self.model and self._done_at.get("score") != self._done_at["fit"]
        if "spread" not in self._done_at:
            return self._spread
        # Scoring takes five fits, so it gets at most half of the time while labels come in.
        if is_score_due and not is_paused and time.monotonic() > self._next_score_time:
            return self._score
        if self._n_since("fit") >= (1 if is_paused else _CHANGES_PER_FIT):
            return self._teach
        if n_to_sample < _FEWEST_WAITING and not self._is_sample_whole:
            return self._draw_sample
        if n_waiting < _FEWEST_WAITING and self._n_since("spread") > (
            _FEWEST_WAITING if n_waiting else 0
        ):
            return self._spread
        return self._score if is_score_due and is_paused else None

    @contextmanager
    def _doing(self, activity: str) -> Iterator[list[str]]:
        """The context of a job, which gives its warnings. Its error is shown in the page."""
        self._send(activity=activity)
        heard: list[str] = []
        try:
            with hearing_warnings(heard.append), warnings.catch_warnings(action="ignore"):
                yield heard
        except BrokenPipeError:
            raise
        except USER_ERRORS as error:
            self._send(problem=f"{activity} failed. {error}")

    def _send(self, **news: Any) -> None:
        if not self.news.closed:
            self.news.send(news)

    # The jobs.

    def _suggested(self, data: Dataset, count: int, **options: Any) -> tuple[Array, Matrix]:
        """Suggested rows and their features. Their other columns are read only for new cards."""
        found = suggestions(replace(data, ids=None, kept={}), count, **options)
        return found.rows, found.X

    def _spread(self) -> None:
        is_first = "spread" not in self._done_at
        self._done_at["spread"] = self._n_changes
        with self._doing("Choosing items"), suppress(NoneLeftError):
            found = self._suggested(self._labelled(), _SPREAD_ROWS, random_state=0)
            self._queue(*found, is_urgent=is_first)

    def _draw_sample(self) -> None:
        """Extend the random sample, which is that of `dxnv suggest --goal random`."""
        count = len(self.setup.books[SAMPLE].lines) + len(self._sample) + 2 * _FEWEST_WAITING
        self._is_sample_whole = True  # Unless this succeeds.
        with self._doing("Drawing the random sample"):
            rows, X = self._suggested(self.items.data, count, goal=RANDOM, random_state=0)
            self._sample += self._cards(rows[len(self._sample) :], X[len(self._sample) :])
            self._is_sample_whole = len(rows) < count
            self._send(sample=self._sample)

    def _teach(self) -> None:
        n_new = int(min(self._n_since("fit"), self._n_changes))
        self._done_at["fit"] = self._n_changes
        with self._doing("Fitting") as heard, suppress(NoneLeftError):
            data = self.fit()
            self._send(problem="", notes=list(dict.fromkeys(heard)))
            self._send_line()
            if data and learner_of(self.model).n_labeled_ >= _FEWEST_TO_SUGGEST:
                self._send(activity="Choosing items")
                count = min(max(_BATCH_ROWS, 2 * n_new), _MOST_WAITING)
                rows, X = self._suggested(self._skipping_pending(data), count, model=self.model)
                has_classes = hasattr(learner_of(self.model), "classes_")
                order = _mixed(rows) if has_classes else np.arange(len(rows))
                self._queue(rows[order], X[order], is_urgent=True)

    def _skipping_pending(self, data: Dataset) -> Dataset:
        """`data` less the rows that were answered during the fit, or that the browser has next.

        Suggestions keep away from skipped rows, and would otherwise ask for the same again.
        """
        self.listen(0)
        answered = {row for row, label in self.setup.books[TEACH].labels.items() if label}
        next_rows = [row for row in self._waiting if row not in answered][:SHOWN_AHEAD]
        pending = np.array([*answered, *next_rows], np.int64)
        return replace(data, skipped=np.union1d(data.skipped, pending))

    @property
    def is_saved(self) -> bool:
        """Whether the saved model has all the labels."""
        return self._saved_at == self._n_changes

    def fit(self) -> Dataset | None:
        """Fit and save a model, and return its data; or None if there are too few labels."""
        self.model, others = None, self.other_counts()
        self._send(other_counts=dict(others))
        counts = others + Counter(filter(is_label, self.setup.books[TEACH].labels.values()))
        kind = self._kind(counts)
        if not kind or counts.total() < _FEWEST_FITTED or (kind == CLASSES and len(counts) < 2):
            self._scores = []
            self._send(scores=[], review=[])
            return None
        data = self._labelled()
        method = "auto-classifier" if kind == CLASSES else "auto-regressor"
        attributes = {LABELS_KEY: self.setup.books[TEACH].name}
        fit(
            build(method, {"random_state": 0}),
            data,
            self.output,
            features={},
            attributes=attributes,
        )
        self.model, self._fitted_data = load(self.output.location), data
        self._saved_at = self._n_changes
        return data

    def _score(self) -> None:
        self._done_at["score"], started = self._done_at["fit"], time.monotonic()
        if learner_of(self.model).n_labeled_ < _FEWEST_SCORED:
            return
        with self._doing("Scoring"):
            evaluation = evaluate(self.model, self._fitted_data, folds=DEFAULT_FOLDS)
            if record := score_record(evaluation):
                earlier = [one for one in self._scores if one["labels"] < record["labels"]]
                self._scores = [one for one in earlier if one["name"] == record["name"]]
                self._scores.append(record | {"notes": evaluation.notes})
            assert evaluation.scored
            self._send(scores=self._scores, review=self._doubtful(evaluation.scored))
        self._next_score_time = 2 * time.monotonic() - started

    # The cards.

    def _cards(self, rows: Array, X: Matrix) -> list[Card]:
        data = self.items.data
        if self._bands is None and len(rows) and (self.items.has_profiles or data.gridded):
            assert data.stored
            self._bands = Bands.of(data.feature_names or data.stored.names, X)
            self._send(bands=self._bands)
        return self.items.cards(rows, X) if len(rows) else []

    def _queue(self, rows: Array, X: Matrix, *, is_urgent: bool) -> None:
        """Put these rows first or last in line."""
        new = np.flatnonzero(~np.isin(rows, list(self._waiting)))
        cards = self._cards(rows[new], X[new]) if new.size else []
        waiting = self._waiting | {
            card.row: (card, X[at : at + 1]) for at, card in zip(new, cards, strict=True)
        }
        labels = self.setup.books[TEACH].labels
        order = dict.fromkeys([*rows.tolist(), *waiting] if is_urgent else waiting)
        line = [row for row in order if not labels.get(row)][:_MOST_WAITING]
        self._waiting = {row: waiting[row] for row in line}
        self._send_line()

    def _send_line(self) -> None:
        """Send the waiting cards, with the latest model's guesses."""
        cards = [card for card, _ in self._waiting.values()]
        if self.model and cards:
            guesses = self._guesses(stack([X for _, X in self._waiting.values()]))
            cards = [replace(card, guess=one) for card, one in zip(cards, guesses, strict=True)]
        self._send(teach=cards)

    def _guesses(self, X: Matrix) -> list[dict[str, Any]]:
        learner = learner_of(self.model)
        if hasattr(learner, "classes_"):
            return _class_guesses(learner.classes_, learner.predict_proba(X))
        values = np.column_stack([learner.predict(X), *learner.predict_interval(X)])
        return [
            {"numbers": [one if np.isfinite(one) else None for one in row]}
            for row in values.tolist()
        ]

    def _doubtful(self, scored: Scored) -> list[Card]:
        """The labels that their held-out predictions contradict most, unless they were reviewed."""
        sample, predictions, book = scored.sample, scored.predictions, self.setup.books[TEACH]
        assert sample.y is not None
        review = doubter_of(scored)(sample.numbers, sample.y, predictions)
        if scored.classes is None:
            is_doubtful = review.doubts >= _LEAST_NUMBER_DOUBT
        else:
            is_contradicted = scored.classes[review.predictions] != sample.y
            is_doubtful = is_contradicted & (review.doubts >= _LEAST_CLASS_DOUBT)
        is_doubtful &= ~np.isin(sample.numbers, [*filter(book.is_reviewed, book.lines)])
        order = np.argsort(-review.doubts, kind="stable")
        order = order[is_doubtful[order]][:_MOST_REVIEWED]
        if scored.classes is None:
            guesses = [{"numbers": [one, None, None]} for one in predictions[order].tolist()]
        else:
            guesses = _class_guesses(scored.classes, predictions[order])
        cards = self._cards(sample.numbers[order], sample.X[order])
        return [
            replace(card, guess=guess, label=as_text(label))
            for card, guess, label in zip(cards, guesses, sample.y[order].tolist(), strict=True)
        ]
