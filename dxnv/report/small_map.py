"""The small map in a spatial run's report, drawn from the cells that the evaluation sampled.

A picture is a list of strings, one for each row, with a character (a mark) for each pixel. Its keys
are the legend: (mark, colour, label).
"""

import re
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from dxnv._messages import readable, silenced
from dxnv.estimators.learners import Learner
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.inference.predictors import Classification
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import class_names
from dxnv.numerics.survey.sampling import Gathered

_MOST_PIXELS = 140
"""The longer side of a picture. A finer one would have more pixels than there are sampled cells."""
_MOST_LABELLED = 20_000
"""Bounds the labelled cells that are drawn, since each must be predicted."""
_REACH = 4
"""A pixel is blank if no sampled cell is within this many times their usual spacing."""

_BLANK = " "
_MARKS = "0123456789"
_CLASS_COLOURS = (
    *("#117733", "#ddcc77", "#88ccee", "#cc6677", "#332288"),
    *("#44aa99", "#aa4499", "#999933", "#882255", "#bbbbbb"),
)
"""Paul Tol's muted scheme, which colour-blind readers can tell apart. The last is for the rest."""
_VALUE_COLOURS = ("#440154", "#443983", "#31688e", "#21918c", "#35b779", "#90d743", "#fde725")
"""Seven steps of viridis."""
_COVERAGE_KEYS = [
    ("0", "#000000", "labelled"),
    ("1", "#d9dee3", "covered"),
    ("2", "#ee7733", "outside"),
]

Keys = list[tuple[str, str, str]]


def map_record(learner: Learner, gathered: Gathered, data: GriddedSource) -> dict[str, Any] | None:
    """Pictures of the predictions and of the labels' coverage. None unless `data` is one layer."""
    shape = np.array(data.grid.shape)[data.map_axes]
    if not data.map_dims or shape.prod() < data.X.shape[0]:
        return None
    samples = gathered.labelled.take(slice(_MOST_LABELLED)), gathered.unlabelled
    labelled, unlabelled = (one.take(np.flatnonzero(one.numbers < shape.prod())) for one in samples)
    if not len(labelled):
        return None
    cells = data.grid.indices_of(np.r_[labelled.numbers, unlabelled.numbers])[data.map_axes].T

    scale = max(shape.max() / _MOST_PIXELS, 1)
    size = np.maximum(np.round(shape / scale), 1).astype(int)
    centres = (np.indices(size).reshape(2, -1).T + 0.5) * shape / size - 0.5
    distances, nearest = KDTree(cells).query(centres)
    # The two samples may differ in density, and the thinner one must still fill its area.
    spacing = max(_spacing(part) for part in np.split(cells, [len(labelled)]))
    is_sampled = bool(spacing > 1 or scale > 1)
    is_blank = distances > (_REACH * spacing if is_sampled else 0)

    shown, positions = np.unique(nearest, return_inverse=True)
    X = np.concatenate([labelled.X, unlabelled.X])[shown]
    with silenced():
        codes, keys = _coloured(learner, X)
        is_outside = learner.novelty(X) > 1 if learner.fitted_.novelty else np.zeros(len(X))
    coverage = np.where(is_outside, 2, 1)[positions]
    label_pixels = np.ravel_multi_index((cells[: len(labelled)] * size // shape).T, size)
    coverage[label_pixels], is_blank[label_pixels] = 0, False

    def picture(values: Array) -> list[str]:
        marks = np.where(is_blank, _BLANK, np.array(list(_MARKS))[values]).reshape(size)
        north, east = (data.coordinate(dim) for dim in data.map_dims or ())
        is_upside_down = data.crs and north[0] < north[-1]
        marks = marks[:: -1 if is_upside_down else 1, :: -1 if east[0] > east[-1] else 1]
        return ["".join(row) for row in marks]

    return {
        "predictions": picture(codes[positions]),
        "prediction_keys": keys,
        "coverage": picture(coverage),
        "coverage_keys": _COVERAGE_KEYS,
        "is_sampled": is_sampled,
    }


def _spacing(cells: Array) -> float:
    """The median distance from a cell to its nearest neighbour among `cells`, in cells."""
    return float(np.median(KDTree(cells).query(cells, [2])[0])) if len(cells) > _MOST_PIXELS else 1


def _coloured(learner: Learner, X: Array) -> tuple[Array, Keys]:
    """Each row's colour index, by its prediction, and the legend for those colours."""
    predictor = learner.predictor_
    if isinstance(predictor, Classification):
        classes = predictor.codes(X, np.float32)
        counts = np.bincount(classes)
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        named = commonest[: len(_CLASS_COLOURS) - 1]
        codes = np.full(len(counts), len(named))
        codes[named] = range(len(named))
        labels = [str(name) for name in class_names(predictor.classes[named])]
        labels += ["others"] if len(commonest) > len(named) else []
        return codes[classes], list(zip(_MARKS, _CLASS_COLOURS, labels, strict=False))
    values = predictor.predict(X, np.float32).reshape(len(X), -1)[:, 0]
    # The ends are open, so that a few extreme cells do not take up the scale.
    low, high = np.quantile(values, [0.02, 0.98])
    edges = np.linspace(low, high, len(_VALUE_COLOURS) + 1)[1:-1]
    texts = [readable(float(edge)) for edge in edges]
    labels = [f"under {texts[0]}", *(f"from {text}" for text in texts)]
    return np.digitize(values, edges), list(zip(_MARKS, _VALUE_COLOURS, labels, strict=False))


def outline(rows: list[str], mark: str) -> str:
    """The SVG path that covers the pixels of a picture that have this `mark`."""
    runs = ((y, run) for y, row in enumerate(rows) for run in re.finditer(f"{mark}+", row))
    return "".join(f"M{run.start()} {y}h{len(run[0])}v1H{run.start()}" for y, run in runs)
