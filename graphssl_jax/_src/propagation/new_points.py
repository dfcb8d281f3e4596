"""Scores for points that arrive after a solve (Delalleau, Bengio and Le Roux, 2005)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import safe_divide, take
from graphssl_jax._src.graph.graph import require_weights
from graphssl_jax._src.neighbors import distances, kernels
from graphssl_jax._src.neighbors.distances import Metric
from graphssl_jax._src.neighbors.exact import search
from graphssl_jax._src.neighbors.kernels import Kernel, gaussian_kernel
from graphssl_jax._src.neighbors.listed import Neighbors, as_indices
from graphssl_jax._src.propagation.scores import refuse_whole_result


def extend_scores(
    x: ArrayLike,
    scores: ArrayLike,
    queries: ArrayLike,
    *,
    k: int | None = None,
    bandwidth: ArrayLike | None = None,
    kernel: Kernel = gaussian_kernel,
    metric: Metric = "euclidean",
    neighbors: Neighbors | ArrayLike | None = None,
) -> Array:
    """Scores new points without solving again: f(q) = Σⱼ wⱼFⱼ / Σⱼ wⱼ, over the `k` nearest points of `x`.

    Pass the options that built the graph. The Gaussian is normalised in log space, so a query far from
    all data still gets the scores of its nearest points. The result can be differentiated by `x`,
    `scores`, `queries` and `bandwidth`.

    Args:
        x: `[n, d]`, the points of the graph.
        scores: `float[n, C]`, from any propagation on it; they may be signed.
        queries: `[m, d]`, the new points.
        k: Left out, 10, or all of `neighbors`, or all of `x` if that has fewer.
        bandwidth: σ, one number or `float[d]`. Left out, each query has σ² = r²/8, with r the distance
            to its k-th neighbour, as in `knn_graph`.
        kernel: Maps (d/σ)² to a weight, elementwise.
        metric: As in `nearest_neighbors`.
        neighbors: An earlier search of `x` for `queries`, or its `int[m, k]` indices. Distances still
            come from the points. Entries of -1 are skipped.

    Returns:
        `float[m, C]`. A row is zero only if no neighbour has both a weight and a score.

    >>> scores = gs.extend_scores([[0.0], [1.0]], jnp.eye(2), [[0.5], [100.0]], bandwidth=1.0)
    >>> scores.round(3).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    kernels.require_kernel(kernel)
    x, queries = distances.as_shifted_points(x, metric, checks.as_array(queries))
    bandwidth = kernels.as_bandwidth(bandwidth, x, metric)
    refuse_whole_result("scores", scores)
    scores = checks.as_finite("scores", scores, (len(x), None), "a row for each row of x")
    checks.as_size("the number of columns in scores", scores.shape[1])
    if neighbors is None:
        k = checks.as_size("k", min(10, len(x)) if k is None else k, maximum=len(x))
        indices = search(*lax.stop_gradient((x, queries)), k, metric)
    else:
        indices, k = as_indices(neighbors, len(x), len(queries), k, row="row of queries")
        indices = indices[:, :k]
    scaled = _scaled_distances(x, queries, indices, bandwidth, metric)
    return _weighted_mean(scores, indices, -scaled / 2 if kernel is gaussian_kernel else _log_weights(kernel, scaled))


@functools.partial(jax.jit, static_argnames="metric")
def _scaled_distances(x: Array, queries: Array, indices: Array, bandwidth: Array | None, metric: Metric) -> Array:
    def measure(points: Array, scale: Array) -> Array:
        return distances.listed_squared_distances(points[len(x) :], points[: len(x)], indices, scale)

    squared = kernels.scaled_distances(jnp.concatenate([x, queries]), bandwidth, metric, measure)
    squared = jnp.minimum(squared, jnp.finfo(squared.dtype).max)
    if bandwidth is None:
        squared = kernels.relative_to_rim(squared, squared.max(axis=1, keepdims=True, where=indices >= 0, initial=0))
    return jnp.where(indices >= 0, squared, 1)


def _log_weights(kernel: Kernel, scaled: Array) -> Array:
    weights = kernels.apply_kernel(kernel, scaled)
    require_weights("the kernel's weights", weights)
    return jnp.where(weights == 0, -jnp.inf, jnp.log(jnp.where(weights == 0, 1, weights)))


@jax.jit
def _weighted_mean(scores: Array, indices: Array, log_weights: Array) -> Array:
    joined = (indices >= 0) & (log_weights != -jnp.inf)
    log_weights = jnp.where(joined, log_weights, jnp.finfo(log_weights.dtype).min)
    shares = jnp.where(joined, jax.nn.softmax(log_weights), 0)
    rows = take(scores, indices)
    mean = (shares[:, :, None] * rows).sum(axis=1)

    # A mean that underflowed or cancelled would read as out of reach. It takes the direction of the
    # heaviest neighbour that has one, at the size that a solve gives its faintest rows.
    has_scores = joined & (rows != 0).any(axis=2)
    heaviest = jnp.where(has_scores, log_weights, -jnp.inf).argmax(axis=1)
    row = lax.stop_gradient(rows)[jnp.arange(len(rows)), heaviest]
    nudge = safe_divide(row, jnp.abs(row).max(axis=1, keepdims=True)) * jnp.finfo(row.dtype).tiny ** 0.5
    return mean + jnp.where((has_scores.any(axis=1) & (mean == 0).all(axis=1))[:, None], nudge, 0)
