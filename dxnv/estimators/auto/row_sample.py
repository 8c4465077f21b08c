"""The labelled rows and a sample of the others, in memory, so that more rows cost a fit no time.

The chunks that hold labels must be read anyway. The data is cut into *strata*, which are equal runs
of chunks, and one chunk is read from each stratum that has none yet. The strata are then halved for
as long as new chunks are likely to hold new kinds of row, as they do in sorted data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dxnv.engine.execution import chained
from dxnv.engine.memory import DataShape
from dxnv.engine.parts import Part
from dxnv.engine.rows import Rows
from dxnv.inference.coverage import neutral_space, squared_distances
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import row_keys, stratified_rows
from dxnv.numerics.survey.extremes import Extremes
from dxnv.numerics.survey.groups import ranks_in_groups
from dxnv.numerics.survey.sampling import Sample

MOST_WHOLE_ROWS = 100_000
"""Up to this many unlabelled rows are all used."""
_SAMPLE_ROWS = 50_000
"""The size of the sample. It gives each anchor of an anchor graph a hundred rows."""
_SAMPLE_BYTES = 2**25
"""Wide rows get a smaller sample, of this size. It bounds the labelled rows too."""
_FEWEST_STRATA = 64
_MOST_STRATA = 4096
"""Bounds the time on sorted data. So many chunks are several for each anchor."""
_MOST_UNSEEN_SHARE = 0.005
"""Reading stops once under this share of all rows is likely to be of a kind that was not seen."""
_COMPARED_ROWS = 4000
"""The sampled rows that show whether chunks are alike, at least `_FEWEST_COMPARED` from each."""
_FEWEST_COMPARED = 4
_MOST_DISTANCES = 2**21
"""Bounds those rows times the ones whose neighbours are found."""


def sample_bytes(shape: DataShape) -> int:
    """The memory that `sampled` rows take, or 0 if data of this shape is not sampled."""
    n_bytes = shape.n_labelled * shape.example_bytes
    has_many = shape.n_rows - shape.n_labelled > MOST_WHOLE_ROWS
    if shape.is_sparse or not has_many or n_bytes > _SAMPLE_BYTES:
        return 0
    return n_bytes + _sample_rows(shape) * shape.row_bytes


def _sample_rows(shape: DataShape) -> int:
    return min(_SAMPLE_ROWS, math.ceil(_SAMPLE_BYTES / shape.row_bytes))


def sampled(rows: Rows, shape: DataShape, seed: int) -> Rows:
    """Every labelled row, with its number, and a uniform sample of the others in random order."""
    share = _sample_rows(shape) / (shape.n_rows - shape.n_labelled)
    samples = [_drawn_from(part, share, seed + 2 * at) for at, part in enumerate(rows.parts)]
    labelled, first = samples[0].labelled, rows.parts[0]
    others = [one.unlabelled for one in samples]
    return Rows.of(
        labelled.X,
        labelled.y,
        first.label_format,
        sample_weight=labelled.weights,
        numbers=labelled.numbers,
        X_unlabeled=Sample.merge(others, sum(map(len, others))).X,
        names=first.names,
    )


@dataclass(frozen=True)
class _Drawn:
    """Some blocks' labelled rows, whose keys are their positions, and their sampled rows."""

    labelled: Sample
    unlabelled: Sample

    @classmethod
    def join(cls, parts: list["_Drawn"]) -> "_Drawn":
        samples = [one.labelled for one in parts], [one.unlabelled for one in parts]
        return cls(*(Sample.merge(each, sum(map(len, each))) for each in samples))


@dataclass(frozen=True)
class _Drawing:
    """The pass that keeps each row of the block at `firsts[i]` with the chance `chances[i]`."""

    firsts: Array
    chances: Array
    seed: int

    merge = staticmethod(chained)

    def blocks_of(self, numbers: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.firsts, numbers, "right") - 1)

    def block(self, block: Block) -> list[_Drawn]:
        labels, others = block.labels, block.unlabelled_positions()
        places = block.first + labels.positions
        numbers = places if block.numbers is None else block.numbers[labels.positions]
        X = block.X[labels.positions]
        labelled = Sample(places, X, y=labels.values, weights=labels.weights, numbers=numbers)
        # Over its chance, a key that is kept is again uniform in [0, 1).
        keys = row_keys(block.first + others, self.seed) / self.chances[self.blocks_of(block.first)]
        kept = np.flatnonzero(keys < 1)
        rows = others[kept]
        return [_Drawn(labelled, Sample(keys[kept], block.X[rows], numbers=block.first + rows))]

    def thinned(self, drawn: _Drawn) -> _Drawn:
        """Rows that were drawn with higher chances, as if they had been drawn with these."""
        sample = drawn.unlabelled
        keys = row_keys(sample.numbers, self.seed) / self.chances[self.blocks_of(sample.numbers)]
        return replace(drawn, unlabelled=replace(sample, keys=keys).take(np.flatnonzero(keys < 1)))


def _drawn_from(part: Part, share: float, seed: int) -> _Drawn:
    """A part's labelled rows, and about a `share` of its others."""
    # Labels that are still lazy could be in any chunk.
    may_skip = part.lazy and not part.row_arrays and len(part.chunk_sizes) > _FEWEST_STRATA
    part = part.in_stored_chunks() if may_skip else part
    sizes = np.array(part.sizes)
    firsts, n_chunks = np.cumsum(sizes) - sizes, len(sizes)
    drawing = _Drawing(firsts, np.full(n_chunks, share), seed)
    if not may_skip:
        return _Drawn.join(Rows((part,)).reduce(drawing, "Sampling rows"))

    is_wanted, is_read = np.zeros((2, n_chunks), bool)
    is_wanted[drawing.blocks_of(part.labels.positions)] = True
    n_strata = max(_FEWEST_STRATA, math.ceil(share * n_chunks))
    found: list[_Drawn] = []
    while True:
        candidates = stratified_rows(0, n_chunks, n_chunks, n_chosen=n_strata, seed=seed + 1)
        starts = (np.arange(len(candidates)) * (n_chunks / len(candidates))).astype(int)
        is_wanted[candidates[np.add.reduceat(sizes * is_wanted, starts) == 0]] = True
        # The chunks that are read stand for all the rows of their stratum.
        n_read = np.maximum(np.add.reduceat(sizes * is_wanted, starts), 1)
        weights = np.add.reduceat(sizes, starts) / n_read
        chances = share * np.repeat(weights, np.diff(starts, append=n_chunks))
        drawing = replace(drawing, chances=chances)
        skipped = set(np.flatnonzero(is_read | ~is_wanted).tolist())
        found = [*map(drawing.thinned, found)]
        found += Rows((part,)).reduce(drawing, "Sampling rows", skipped=skipped)
        found, is_read = [_Drawn.join(found)], is_wanted.copy()

        sample, unread_share = found[0].unlabelled, sizes[~is_read].sum() / part.n_rows
        if n_strata >= _MOST_STRATA or unread_share < _MOST_UNSEEN_SHARE:
            return found[0]
        chunks = drawing.blocks_of(sample.numbers)
        if unread_share * _lone_share(sample.X, chunks) < _MOST_UNSEEN_SHARE:
            return found[0]
        n_strata *= 2


def _lone_share(X: Array, chunks: Array) -> float:
    """The share of rows, in random order, whose two nearest others are both of their own chunk.

    Such rows would be unlike any that were seen, had their chunk not been read. So this is Good and
    Turing's estimate of the share of new kinds of row in a further chunk.
    """
    per_chunk = max(_COMPARED_ROWS // max(len(np.unique(chunks)), 1), _FEWEST_COMPARED)
    compared = np.flatnonzero(ranks_in_groups(chunks) < per_chunk)
    if len(compared) < _FEWEST_COMPARED:
        return 0.0
    X, chunks = Extremes.of(X)(X[compared]), chunks[compared]
    points = neutral_space(X).with_landmarks(X).points
    probes = np.arange(min(len(points), _MOST_DISTANCES // len(points)))
    distances = squared_distances(points[probes], points).round(9)
    distances[probes, probes] = np.inf
    nearest = np.argpartition(distances, 1, axis=1)[:, :2]
    return float((chunks[nearest] == chunks[probes, None]).all(axis=1).mean())
