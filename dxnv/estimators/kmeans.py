"""k-means centres of a sample, for landmarks and anchors."""

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from dxnv._messages import ignoring
from dxnv.engine.memory import check_this_process
from dxnv.numerics.matrices import Matrix, as_dense

ROWS_PER_CLUSTER = 10
"""The rows clustered for each centre, which bounds the cost of k-means on any data."""
_LLOYD_STEPS = 5
"""Iterations of k-means. The centres need only cover the rows, so they need not converge."""
_CENTRE_COPIES = 3
"""Dense copies of the centres that the memory check allows for."""


def cluster_centres(points: Matrix, count: int) -> Matrix:
    """`count` k-means centres, started from the first points (Zhang, Tsang and Kwok 2008).

    `points` is (n_points, n_columns), in random order. The result is (count, n_columns), and sparse
    if `points` is. With no more than `count` points, it is the points themselves.

    scikit-learn centres dense `points` in place, which rounds them, so pass a copy.
    """
    points = points[: ROWS_PER_CLUSTER * count]
    if points.shape[0] <= count:
        return points
    from sklearn.cluster import KMeans  # Only some fits need it, and it is slow to import.

    is_sparse = sparse.issparse(points)
    if is_sparse:
        # scikit-learn keeps the centres dense, and takes only 32-bit indices.
        centre_bytes = 8 * count * points.shape[1]
        check_this_process(_CENTRE_COPIES * centre_bytes, "use another selection than 'kmeans'")
        points = sparse.csr_array(points, copy=True)
        points.indices = points.indices.astype(np.int32)
        points.indptr = points.indptr.astype(np.int32)
    kmeans = KMeans(
        count,
        init=np.array(as_dense(points[:count])),
        n_init=1,
        max_iter=_LLOYD_STEPS,
        tol=0,
        copy_x=False,
    )
    with ignoring(ConvergenceWarning):
        centres = kmeans.fit(points).cluster_centers_
    return sparse.csr_array(centres) if is_sparse else centres
