"""Finding plots: labelled cells of a map that touch, or that lie far closer than chance allows.

Neighbouring cells are alike, so a model that is tested next to its training labels seems too good
(Roberts et al., Ecography 40, 2017).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from dxnv.numerics.matrices import Array

_TOUCHING = 1.5
"""The distance, in cells, within which two cells share a side or a corner."""
_SAMPLED_NEIGHBOURS = 12
"""Links in a sample reach this many sampled cells of a solid plot, which then stays whole."""
_CHANCE_NEIGHBOURS = 0.2
"""Links also reach as far as gives labels drawn at random this many neighbours each."""
_CLUSTERED_RATIO = 3.0
"""Labels are in plots if they have this many times the neighbours that chance would give."""
_SOLID_SHARE = 0.8
"""They are also if this share of the cells around them is labelled, however common labels are."""
_FEWEST_PAIRS = 10
"""With fewer pairs of neighbours, chance alone too often gives that ratio."""
_MOST_LINKS = 32
"""A cell is linked to at most this many of its nearest, which bounds the memory."""
_PIECES = 16
"""A plot that holds most of the labels is cut into pieces of at most one in this many."""


def touching(cells: Array, *, n_labelled: int, n_rows: int, n_layers: int = 1) -> Array | None:
    """The plot of each of `cells`, (n_sampled, 2), or None if they are scattered at random.

    They are the row and column of a uniform sample of `n_labelled` labels, on a grid that has
    `n_rows` cells with data in all its `n_layers`, such as dates.
    """
    sampled_share = len(cells) / n_labelled
    density = len(cells) * n_layers / n_rows
    areas = (_SAMPLED_NEIGHBOURS * (1 / sampled_share - 1), _CHANCE_NEIGHBOURS / density)
    area = max(np.pi * _TOUCHING**2, *areas)
    radius = np.sqrt(area / np.pi)

    tree = KDTree(cells)
    n_pairs = (tree.count_neighbors(tree, radius) - len(cells)) / 2
    by_chance, if_solid = len(cells) * area / 2 * np.array([density, sampled_share * n_layers])
    if n_pairs < max(min(_CLUSTERED_RATIO * by_chance, _SOLID_SHARE * if_solid), _FEWEST_PAIRS):
        return None
    places, codes = np.unique(cells, axis=0, return_inverse=True)
    _, nearest = KDTree(places).query(places, _MOST_LINKS, distance_upper_bound=radius)
    first, rank = np.nonzero(nearest < len(places))
    links = sparse.coo_array(
        (np.ones(len(first)), (first, nearest[first, rank])), (len(places),) * 2
    )
    return np.asarray(connected_components(links, directed=False)[1])[codes.ravel()]


def cut_up(plots: Array, cells: Array, fewest: int) -> Array:
    """`plots`, with the largest halved until there are `fewest`, and none holds most labels.

    Otherwise, holding one out would leave too little to learn from. The codes count from 0.
    """
    plots, sizes = plots.copy(), np.bincount(plots)
    most = len(plots) / _PIECES if sizes.max() > len(plots) / 2 else len(plots)
    while sizes.max() > 1 and (sizes.max() > most or len(sizes) < fewest):
        rows = np.flatnonzero(plots == sizes.argmax())
        along = cells[rows, np.ptp(cells[rows], axis=0).argmax()]
        plots[rows[np.argsort(along, kind="stable")[len(rows) // 2 :]]] = len(sizes)
        sizes = np.bincount(plots)
    return plots
