"""k-means centres of a sample, for landmarks and anchors."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from dxnv.engine.memory import check_here
from dxnv.numerics.matrices import Matrix, as_dense

ROWS_PER_CLUSTER = 10
_LLOYD_STEPS = 5


def cluster_centres(points: Matrix, count: int) -> Matrix:
    """A few k-means steps from the first points (Zhang, Tsang and Kwok 2008)."""
    points = points[: ROWS_PER_CLUSTER * count]
    if points.shape[0] <= count:
        return points
    if is_sparse := sparse.issparse(points):
        check_here(3 * 8 * count * points.shape[1], "use another selection than 'kmeans'")
        points = sparse.csr_array(points, copy=True)
        points.indices, points.indptr = (
            a.astype(np.int32) for a in (points.indices, points.indptr)
        )
    means = KMeans(count, init=as_dense(points[:count]), n_init=1, max_iter=_LLOYD_STEPS, tol=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        centres = means.fit(points).cluster_centers_
    return sparse.csr_array(centres) if is_sparse else centres
