"""`dxnv label`: opens the data and the label files, starts the server, and runs the trainer."""

import multiprocessing
import os
import secrets
import shlex
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import psutil

from dxnv._messages import UserError, matches, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.data.inputs import Input
from dxnv.engine.memory import share_one_heap
from dxnv.engine.progress import reporting
from dxnv.formats.columns.missing import kept_words
from dxnv.formats.label_files import CANNOT_TELL, LABEL
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import TABLE_SUFFIXES
from dxnv.numerics.targets import MOST_CLASSES
from dxnv.page.book_reading import open_book
from dxnv.page.cutouts import Scene
from dxnv.page.entries import CLASSES, NUMBERS, EntryRules, as_text, is_label
from dxnv.page.exchange import LABELS_KEY, REVIEW, SAMPLE, TEACH, Setup
from dxnv.page.item_reading import ItemReader, shown_columns
from dxnv.page.server import Keys, address_of, serve
from dxnv.storage.locations import absolute, exists, is_file, parent, remove, writable
from dxnv.storage.staging import Destination, check_writable, refuse_overlap
from dxnv.storage.stores import is_store, open_node
from dxnv.storage.urls import is_url

_COUNTED_ROWS = 2**20
_NICENESS = 10


def label(
    given: Input,
    labels: str,
    *,
    show: list[str],
    model: str | None,
    overwrite: bool,
    port: int,
    opens_browser: bool,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    """Serve the page until interrupted, and return what was saved. `announce` gets its address."""
    share_one_heap()
    files = _claimed_files(labels, given)
    keys = Keys(secrets.token_urlsafe(24), secrets.token_urlsafe(24) if opens_browser else None)
    with ExitStack() as stack:
        output = _claimed_model(model, files, given, stack, overwrite=overwrite)
        listener = stack.enter_context(_listening(port))
        address = address_of(listener)
        news, changes = stack.enter_context(_server(listener, keys))
        from dxnv.page.trainer import Trainer  # The server starts meanwhile.

        given, data = _opened(given, show, stack)
        counts = _label_counts(data)
        setup = _setup(given, data, counts, files, model=model and output.location)
        trainer = Trainer(setup, ItemReader(data, bool(show)), counts, output, news, changes)
        news.send(setup)
        stack.enter_context(reporting(None))
        with suppress(KeyboardInterrupt):
            trainer.start()
            announce(f"{address}?token={keys.token}")
            _give_way()
            try:
                trainer.run()
            except (EOFError, BrokenPipeError):
                raise OSError("The page's server has ended. Every label is saved.") from None
        news.close()
        with suppress(EOFError):
            while True:
                trainer.listen(None)
        if model and not trainer.is_saved:
            trainer.fit()
        return _summary(setup, is_model_saved=bool(model) and trainer.is_saved)


def _claimed_files(labels: str, given: Input) -> dict[str, str]:
    """The locations of the label file and of the random sample's, by mode."""
    stem, suffix = os.path.splitext(writable(absolute(labels)))
    if suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(
            f"The page writes its labels to a .csv, .xlsx or .parquet, and {labels} is none. To "
            "start from its labels, give it with --labels, and name a new file."
        )
    files = {TEACH: stem + suffix, SAMPLE: f"{stem}.sample{suffix}"}
    for location in files.values():
        refuse_overlap(location, given.paths)
        if exists(location) and not is_file(location):
            raise UserError(f"{location} is a folder. Name a file for the labels.")
        check_writable(location)
    return files


def _claimed_model(
    model: str | None, files: dict[str, str], given: Input, stack: ExitStack, *, overwrite: bool
) -> Destination:
    """Where to save each model. One that an earlier page saved for these labels is replaced."""
    if model is None:
        folder = stack.enter_context(TemporaryDirectory(prefix="dxnv-"))
        model = given.scratch + secrets.token_hex(4) if given.scratch else f"{folder}/model.zarr"
        stack.callback(remove, model)
    elif exists(files[TEACH]) and is_store(absolute(model)):
        saved_for = open_node(absolute(model)).attrs.get(LABELS_KEY)
        overwrite = overwrite or saved_for == os.path.basename(files[TEACH])
    inputs = [*given.paths, *files.values()]
    return replace(
        Destination.claim(model, "model", overwrite=overwrite, inputs=inputs), overwrite=True
    )


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise OSError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None


@contextmanager
def _server(listener: socket.socket, keys: Keys) -> Iterator[tuple[Connection, Connection]]:
    """Run the server in a process. Yields the pipes to it and from it."""
    context = multiprocessing.get_context("spawn")
    (its_news, news), (changes, its_changes) = context.Pipe(False), context.Pipe(False)
    process = context.Process(target=serve, args=(listener, keys, its_news, its_changes))
    with listener, its_news, its_changes:
        process.start()
    try:
        with news, changes:
            yield news, changes
    finally:
        process.join()


def _give_way() -> None:
    """Let the server and the browser go first. Other systems favour such processes themselves."""
    if sys.platform == "linux":
        for thread in psutil.Process().threads():  # Each has a priority of its own.
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread.id, _NICENESS)


def _opened(given: Input, show: list[str], stack: ExitStack) -> tuple[Input, Dataset]:
    """The data with the columns to show. The target need not be one of its columns."""
    options = given.options.allowing_absent("target")
    if any(matches([*options.target, LABEL], options.text)):
        options = options.allowing_absent("text")
    given = replace(given, options=options, has_classes=True)
    try:
        given = replace(given, options=replace(options, keep=shown_columns(given, show)))
        given.check_options()
        # The jobs read little for each round, so only parsing is worth starting a cluster for.
        stack.enter_context(given.connect(given.files.parsing_cost if given.files else 0))
        data = given.read(stack)
    except UserError as error:
        raise UserError(str(error).replace(option("keep"), "--show")) from error
    if len(data.options.get("target", ())) > 1 or (data.labels and data.labels.ndim > 1):
        raise UserError(f"The page labels one target at a time. Name it with {option('target')}.")
    if isinstance(data.X, Graphs) and "smiles" in data.options and not data.kept:
        name = data.options["smiles"]
        warn(f"{data.name} has no SMILES to draw. To keep them, import it with --keep {name}.")
    return given, data


def _label_counts(data: Dataset) -> Counter[str]:
    """How often each of the data's labels occurs. Numbers that are no classes count under ""."""
    counts: Counter[str] = Counter()
    for first in range(0, len(data) if data.labels else 0, _COUNTED_ROWS):
        found = pd.Series(data.labels[first : first + _COUNTED_ROWS]).value_counts()
        found = found.drop("", errors="ignore")
        are_numbers = not data.has_text_labels and (found.index.to_numpy(float) % 1).any()
        if "" in counts or are_numbers or len(counts) + len(found) > 2 * MOST_CLASSES:
            counts = Counter({"": counts.total() + int(found.sum())})
        else:
            counts.update(
                dict(zip(map(as_text, found.index.tolist()), found.tolist(), strict=True))
            )
    return counts


def _setup(
    given: Input, data: Dataset, counts: Counter[str], files: dict[str, str], model: str | None
) -> Setup:
    reading = given.label_options.inheriting(data.options).inheriting(kept_words(counts))
    (target,) = data.options.get("target") or reading.target or [LABEL]
    taught = open_book(files[TEACH], data, reading, target)
    # Any target reads a column `label`, so `estimate` can be kept from the data's own labels.
    sampled = open_book(files[SAMPLE], data, reading, LABEL)
    is_text = data.has_text_labels or any(matches([taught.target, target], reading.text))
    kind = CLASSES if is_text or (data.labels and data.labels.classes) else None

    words = ["dxnv", "estimate", _short(model or "MODEL"), _short(data.name)]
    words += ["--labels", _short(sampled.location), *(["--target", "sampled"] if counts else [])]
    is_map = data.gridded and data.gridded.map_dims
    home = [] if is_url(data.name) else [parent(data.name)]
    return Setup(
        name=data.name,
        n_rows=len(data),
        books={TEACH: taught, REVIEW: taught, SAMPLE: sampled},
        rules=EntryRules(taught.target, reading, is_text=is_text),
        kind=NUMBERS if "" in counts else kind,
        folders=list(dict.fromkeys([*home, os.getcwd()])),
        scene=Scene.of(data.gridded) if data.gridded and is_map else None,
        model=model,
        estimate_command=shlex.join(words),
    )


def _short(location: str) -> str:
    return location.removeprefix(os.getcwd() + os.sep)


def _summary(setup: Setup, *, is_model_saved: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name, mode in ("labels", TEACH), ("random sample", SAMPLE):
        book = setup.books[mode]
        answers = list(book.labels.values())
        if answers or mode == TEACH:
            n_unsure = answers.count(CANNOT_TELL)
            unsure = f', and {n_unsure:,} "cannot tell"' if n_unsure else ""
            facts[name] = f"{sum(map(is_label, answers)):,}{unsure}, in {book.location}"
    if setup.model:
        facts["model"] = setup.model if is_model_saved else "none yet, as there are too few labels"
    return facts
