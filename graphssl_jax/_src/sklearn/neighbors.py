"""The estimators' neighbour search. Most of it is scikit-learn's, which takes sparse points and compiles nothing."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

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

    def among_points(self, k: int | None = None) -> Any:
        """Returns a sparse row for each point, which is not its own neighbour."""
        k = min(k or self._k, self._points.shape[0] - 1)
        if k == 0:
            return scipy.sparse.csr_array((1, 1))
        if self._metric == "euclidean" and (quick := _by_repeated_minima(self._points, k)) is not None:
            return self._weights(*quick)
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


def _by_repeated_minima(points: Any, k: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Searches a few thousand points in half of scikit-learn's time. The distances' unit is arbitrary.

    Returns `None` unless float32 is ample for them.
    """
    size, width = points.shape
    if scipy.sparse.issparse(points) or width <= _MAX_TREE_FEATURES or not 1000 <= size <= 5000 or k > 10:
        return None
    x = (points / 2 ** np.frexp(abs(points).max())[1].astype(float)).astype(np.float32)
    norms = np.einsum("nd,nd->n", x, x)
    left, right = np.column_stack([x, np.ones_like(norms)]), np.column_stack([-2 * x, norms])
    squared, indices = np.empty((size, k)), np.empty((size, k), np.intp)
    for block in gen_batches(size, 128):
        table, rows = left[block] @ right.T, np.arange(block.stop - block.start)
        table[rows, rows + block.start] = np.inf
        for rank in range(k):
            best = indices[block, rank] = table.argmin(axis=1)
            squared[block, rank], table[rows, best] = table[rows, best] + norms[block], np.inf
    return (np.sqrt(squared.clip(min=0)), indices) if (squared[:, -1] > 1e-3 * norms + 1e-20).all() else None


def _is_worth_compiling(points: Any) -> bool:
    size, width = points.shape
    if scipy.sparse.issparse(points) or width <= _MAX_TREE_FEATURES or size**2 * width < _MIN_WORK_TO_COMPILE:
        return False
    # Our search is in float32, so the points must lie well within its range.
    return 1e-20 < max(float(points.max()), -float(points.min())) < 1e20
