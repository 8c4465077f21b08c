"""Predicting with a model that is too large to hold, by grouping rows by the part they need.

A block of shuffled rows would load the whole model. Instead, blocks are taken in *rounds* of a few
times the model's size, and a round has three kinds of task:

1. Each block sorts its rows into the groups of a `Router`, and spills them to disk.
2. Each *lane* answers a few groups, one after another, so that a group's part is loaded once.
3. Each block puts its answers back in the order of its rows.

Unlike `shuffle.py`, this is all one dask graph, so it can stay lazy and needs no shared storage.
"""

import operator
import pickle
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from dxnv.engine import execution
from dxnv.engine.clusters.cluster import active_client
from dxnv.engine.parts import Merge
from dxnv.engine.rows import Rows
from dxnv.engine.streaming import stream
from dxnv.inference.block_prediction import Answered, Answers
from dxnv.inference.predictors import Router
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import StorageError

Value = TypeVar("Value")

_FILE_BYTES = 2**27
"""Values share a file up to this size, which keeps the open files few."""


class _SpillFile:
    """An unnamed temporary file, which is deleted with its last value or with its process."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.n_bytes = 0
        weakref.finalize(self, self.file.close)


_files: weakref.WeakSet[_SpillFile] = weakref.WeakSet()
_lock = threading.Lock()


class Spilled(Generic[Value]):
    """A value in a temporary file of this process.

    If dask moves it to another worker, its bytes go along, into a file there. So workers need not
    share any storage.
    """

    def __init__(self, value: Value) -> None:
        self.__setstate__(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def load(self) -> Value:
        return pickle.loads(self.__getstate__())

    def __setstate__(self, content: bytes) -> None:
        try:
            with _lock:
                with_room = (one for one in _files if one.n_bytes < _FILE_BYTES)
                self._home = home = next(with_room, None) or _SpillFile()
                _files.add(home)
                self._start, self._n_bytes = home.n_bytes, len(content)
                home.n_bytes += len(content)
                home.file.seek(self._start)
                home.file.write(content)
                home.file.flush()
        except OSError as error:
            raise StorageError(
                f"Cannot write a temporary file: {error}. Free some space, or name another folder "
                "in the variable TMPDIR, on every machine that computes."
            ) from error

    def __getstate__(self) -> bytes:
        with _lock:
            self._home.file.seek(self._start)
            return self._home.file.read(self._n_bytes)

    def __sizeof__(self) -> int:
        """The pickled size, by which dask places tasks and limits each transfer."""
        return self._n_bytes


_ROUND_BLOCKS_PER_GROUP = 4
"""Sets a round's size. More reload the model less, but use more disk and lose more on failure."""
_MOST_LANES = 32
"""The most lanes in a round. Each lane adds two small tasks for each block."""
_BATCH_SHARE = 0.5
"""A lane's batch size, as a share of a block. Its worker also holds parts of the model."""
_MOST_DIRECT_GROUPS = 2
"""A block that spans at most this many groups, as sorted rows do, is not regrouped."""


class _Piece(NamedTuple):
    """One block's queries in one group."""

    rows: Spilled[Array]
    n_rows: int


class _Receipt(NamedTuple):
    """What a block keeps while its queries are with the lanes.

    `note` is from `ask`, and `order` sorts the queries by group. `answers` is empty unless
    the block was answered without regrouping.
    """

    note: Answered
    order: Array
    answers: Answers


@dataclass(frozen=True)
class Round:
    """One round's tasks: a result for each block, and empty `ticks` that only track progress."""

    results: list[Delayed]
    ticks: list[Delayed]


@dataclass(frozen=True)
class Regrouping:
    """The tasks of a `RowMap` whose queries are regrouped by a `router`.

    Only `function` needs the model. `ask` gives a block's queries, and all that `step` needs
    besides their answers. `block_rows` queries fit in a block, and their answers do too.
    """

    ask: Callable[[Block], tuple[Array, Answered]]
    function: Callable[[Array], Answers]
    step: Callable[[Answered], Any]
    router: Router
    block_rows: int

    @property
    def _n_lanes(self) -> int:
        return min(self.router.n_groups, _MOST_LANES)

    def send(self, block: Block) -> tuple[Any, ...]:
        """A block's first task. It gives each lane's spilled queries by group, and a receipt."""
        X, note = self.ask(block)
        groups = self.router.groups_of(X)
        present, counts = np.unique(groups, return_counts=True)
        lanes: list[dict[int, _Piece]] = [{} for _ in range(self._n_lanes)]
        if len(present) <= _MOST_DIRECT_GROUPS:
            return *lanes, Spilled(_Receipt(note, np.arange(0), self.function(X)))
        order = np.argsort(groups, kind="stable")
        rows_by_group = np.split(order, np.cumsum(counts)[:-1])
        for group, rows in zip(present.tolist(), rows_by_group, strict=True):
            lanes[group % self._n_lanes][group] = _Piece(Spilled(X[rows]), len(rows))
        return *lanes, Spilled(_Receipt(note, order, {}))

    def _answer_lane(self, blocks: list[dict[int, _Piece]]) -> list[Any]:
        """A lane's task. It turns each block's spilled queries into spilled answers, by group."""
        answered: list[dict[int, Spilled[Answers]]] = [{} for _ in blocks]
        for group in sorted({group for block in blocks for group in block}):
            pieces = {at: block[group] for at, block in enumerate(blocks) if group in block}
            for batch in self._batches(pieces):
                answers = self.function(np.concatenate([pieces[at].rows.load() for at in batch]))
                start = 0
                for at in batch:
                    span = slice(start, start + pieces[at].n_rows)
                    answered[at][group] = Spilled({key: one[span] for key, one in answers.items()})
                    start = span.stop
            self.router.release(group)
        return answered

    def _batches(self, pieces: dict[int, _Piece]) -> Iterator[list[int]]:
        """The keys of `pieces`, in batches of about `_BATCH_SHARE` of a block's rows."""
        batch: list[int] = []
        n_rows = 0
        for at, piece in pieces.items():
            if batch and n_rows + piece.n_rows > _BATCH_SHARE * self.block_rows:
                yield batch
                batch, n_rows = [], 0
            batch.append(at)
            n_rows += piece.n_rows
        yield batch

    def _receive(
        self,
        wrap: Callable[[Any], Any] | None,
        receipt: Spilled[_Receipt],
        lanes: list[dict[int, Spilled[Answers]]],
    ) -> Any:
        """A block's last task. It puts the answers back in row order, and calls `step`."""
        note, order, answers = receipt.load()
        by_group = {group: piece for lane in lanes for group, piece in lane.items()}
        start = 0
        for group in sorted(by_group):
            for key, values in by_group[group].load().items():
                if key not in answers:
                    answers[key] = np.empty((len(order), *values.shape[1:]), values.dtype)
                answers[key][order[start : start + len(values)]] = values
            start += len(values)
        result = self.step(replace(note, answers=answers))
        return wrap(result) if wrap else result

    def rounds(
        self,
        sent: Sequence[Delayed],
        sizes: Sequence[float],
        wrap: Callable[[Any], Any] | None = None,
    ) -> Iterator[Round]:
        """Split the blocks into rounds, and build each round's tasks.

        `sent` has each block's `send` task, and `sizes` its number of rows, or NaN if that is
        unknown. `wrap`, if given, is applied to each block's result.
        """
        round_rows = _ROUND_BLOCKS_PER_GROUP * self.router.n_groups * self.block_rows
        known_sizes = np.nan_to_num(np.array(sizes, float), nan=self.block_rows)
        numbers = (np.cumsum(known_sizes) - known_sizes) // round_rows
        answer_lane = execution.constant(self._answer_lane)
        receive = execution.constant(partial(self._receive, wrap))
        for number in np.unique(numbers):
            blocks = [sent[at] for at in np.flatnonzero(numbers == number).tolist()]
            yield _round(blocks, self._n_lanes, answer_lane=answer_lane, receive=receive)

    def reduce(self, rows: Rows, merge: Merge, title: str, skipped: Container[int]) -> Any:
        """Run one pass over the blocks whose numbers are not `skipped`, and `merge` the results."""
        (part,) = rows.parts
        sent = part.tasks(self.send, offset=0)
        kept = [at for at in range(len(sent)) if at not in skipped]
        if not kept:
            return merge([])
        rounds = self.rounds([sent[at] for at in kept], [part.sizes[at] for at in kept], _listed)
        tasks = [task for one in rounds for task in (*one.ticks, *one.results)]
        merge_lists = partial(_merged, merge)
        return merge(execution.tree_reduce(tasks, merge_lists, title, in_process=not part.lazy))

    def stream(self, rows: Rows, title: str) -> Iterator[Any]:
        """Run one pass, and yield each block's result in order. A round's results wait on disk."""
        (part,) = rows.parts
        rounds = list(self.rounds(part.tasks(self.send, offset=0), part.sizes, Spilled))
        client = active_client() if part.lazy else None
        for number, one in enumerate(rounds, start=1):
            # Otherwise each wave of the stream would compute its whole round again.
            if client:
                results = client.persist(one.results)
            else:
                results = dask.persist(
                    *one.results, scheduler=execution.local_scheduler(in_process=True)
                )
            round_title = f"{title}, round {number} of {len(rounds)}"
            for result in stream(results, round_title, in_process=not client):
                yield result.load()


def _round(sent: list[Delayed], n_lanes: int, *, answer_lane: Delayed, receive: Delayed) -> Round:
    """One round's graph. It is a single layer, since `delayed` would make one for every task."""
    token = uuid.uuid4().hex
    piece, lane, answers, result, tick = (
        f"{name}-{token}" for name in ("queries", "lane", "answers", "receive", "tick")
    )
    blocks, lanes = range(len(sent)), range(n_lanes)
    layer: dict[Any, Any] = {}
    for at in blocks:
        # Separate tasks take the pieces apart, so that a worker is sent only those that it needs.
        for number in range(n_lanes + 1):  # The last piece is the receipt.
            layer[piece, at, number] = (operator.getitem, sent[at].key, number)
        for number in lanes:
            layer[answers, at, number] = (operator.getitem, (lane, number), at)
        by_lane = [(answers, at, number) for number in lanes]
        layer[result, at] = (execution.apply, receive.key, (piece, at, n_lanes), by_lane)
    for number in lanes:
        by_block = [(piece, at, number) for at in blocks]
        layer[lane, number] = (execution.apply, answer_lane.key, by_block)
    ticked = [*((piece, at, n_lanes) for at in blocks), *((answers, 0, one) for one in lanes)]
    layer |= {(tick, at): (_no_result, key) for at, key in enumerate(ticked)}
    graph = HighLevelGraph.from_collections(result, layer, [*sent, answer_lane, receive])
    return Round(
        results=[Delayed((result, at), graph, layer=result) for at in blocks],
        ticks=[Delayed((tick, at), graph, layer=result) for at in range(len(ticked))],
    )


def _listed(result: Any) -> list[Any]:
    return [result]


def _no_result(_: Any) -> list[Any]:
    return []


def _merged(merge: Merge, parts: Sequence[list[Any]]) -> list[Any]:
    results = execution.chained(parts)
    return [merge(results)] if results else []
