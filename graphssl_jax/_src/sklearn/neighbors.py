"""The estimators' neighbour search. Most of it is scikit-learn's, which takes sparse points and compiles nothing."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import NearestNeighbors

from graphssl_jax._src.neighbors.distances import Metric, nearest_corner
from graphssl_jax._src.neighbors.exact import nearest_neighbors
from graphssl_jax._src.neighbors.kernels import log_gaussian, scaled_lengths

# From this n²·d on, our search wins back its compilation.
_MIN_WORK_TO_COMPILE = 1e11
# Up to this many features scikit-learn uses a tree, which is not quadratic.
_MAX_TREE_FEATURES = 15


def origin_of(points: Any) -> np.ndarray | None:
    """Returns the corner of the points' box that is nearest to zero, or `None` for sparse points.

    scikit-learn expands |a - b|², which loses the distances of points far from zero, such as timestamps.
    """
    return None if scipy.sparse.issparse(points) else nearest_corner(points)


def moved(points: Any, origin: np.ndarray | None) -> Any:
    if origin is None:
        return points
    # A tree of dense points refuses sparse queries.
    points = points.toarray() if scipy.sparse.issparse(points) else points
    return np.subtract(points, origin, dtype=np.result_type(points, origin, np.float32)) if origin.any() else points


class NeighborKernel:
    """Weighs the `k` nearest `points` by one or, if `gaussian`, as `knn_graph` does by default."""

    def __init__(self, points: Any, k: int, *, metric: Metric, gaussian: bool, n_jobs: int | None) -> None:
        self._k, self._metric, self._gaussian = int(k), metric, gaussian
        self._origin = origin_of(points) if metric == "euclidean" else None
        self._points = moved(points, self._origin)
        self._search = NearestNeighbors(metric=metric, n_jobs=n_jobs).fit(self._points)

    def keep_only(self, rows: np.ndarray) -> None:
        if not rows.all():
            self._points = self._points[rows]
            self._search.fit(self._points)

    def among_points(self) -> Any:
        """Returns a sparse row for each point, which is not its own neighbour."""
        k = min(self._k, self._points.shape[0] - 1)
        if k == 0:
            return scipy.sparse.csr_array((1, 1))
        if not _is_worth_compiling(self._points):
            return self._weights(*self._search.kneighbors(None, k))
        found = nearest_neighbors(self._points, k=k, metric=self._metric)
        return self._weights(np.asarray(found.distances), np.asarray(found.indices))

    def around(self, queries: Any) -> Any:
        """Returns a sparse row for each query."""
        k = min(self._k, self._points.shape[0])
        return self._weights(*self._search.kneighbors(moved(queries, self._origin), k))

    def _weights(self, distances: np.ndarray, indices: np.ndarray) -> Any:
        weights = (
            np.exp(log_gaussian(scaled_lengths(distances.astype(float)))) if self._gaussian else np.ones(indices.shape)
        )
        entries = weights.ravel(), indices.ravel(), np.arange(0, indices.size + 1, indices.shape[1])
        return scipy.sparse.csr_array(entries, shape=(len(indices), self._points.shape[0]))


def _is_worth_compiling(points: Any) -> bool:
    size, width = points.shape
    if scipy.sparse.issparse(points) or width <= _MAX_TREE_FEATURES or size**2 * width < _MIN_WORK_TO_COMPILE:
        return False
    # Our search is in float32, so the points must lie well within its range.
    return 1e-20 < max(float(points.max()), -float(points.min())) < 1e20
