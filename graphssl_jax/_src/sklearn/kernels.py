"""The estimators' kernels on all pairs. scikit-learn measures the distances, since it takes sparse points."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special
from sklearn.metrics import pairwise_distances_chunked
from sklearn.metrics.pairwise import rbf_kernel

from graphssl_jax._src.base import checks
from graphssl_jax._src.graph.graph import require_weights
from graphssl_jax._src.sklearn.neighbors import moved, origin_of


def rbf_weights(points: Any, gamma: float) -> np.ndarray:
    if points.shape[0] > checks.MAX_DENSE_NODES:
        raise ValueError(
            f"X has {points.shape[0]:,} rows, but kernel='rbf' holds n x n arrays of "
            f"{8e-9 * points.shape[0] ** 2:,.1f} GB each, and is limited to {checks.MAX_DENSE_NODES:,}. "
            "Use kernel='knn'."
        )
    return rbf_kernel(moved(points.astype(float), origin_of(points)), gamma=gamma)


def rbf_means(points: Any, values: np.ndarray, queries: Any, gamma: float) -> np.ndarray:
    """Returns the mean of `values` around each query. Its weights are normalised in log space."""

    def means(squared: np.ndarray, _: int) -> np.ndarray:
        return scipy.special.softmax(-gamma * squared, axis=1) @ values

    origin = origin_of(points)
    pair = moved(queries.astype(float), origin), moved(points.astype(float), origin)
    return np.concatenate(list(pairwise_distances_chunked(*pair, reduce_func=means, working_memory=64, squared=True)))


def own_weights(kernel: Callable[[Any, Any], Any], points: Any, others: Any) -> Any:
    """Returns a user's `kernel(points, others)`, checked."""
    weights = kernel(points, others)
    is_sparse = scipy.sparse.issparse(weights)
    weights = scipy.sparse.csr_array(weights) if is_sparse else np.asarray(weights)
    shape, meaning = (points.shape[0], others.shape[0]), "a row for each row of its first argument"
    checks.require_shape("the kernel's result", weights, shape, f"{meaning}, and a column for each of its second")
    require_weights("the kernel's weights", weights.data if is_sparse else weights)
    return weights
