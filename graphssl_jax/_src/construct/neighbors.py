"""Exact nearest neighbours.

A matrix product ranks all points for a block of queries, and direct differences order the best few.
Where the product's rounding could have hidden a nearer point, the query is redone by differences alone.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.construct import distances
from graphssl_jax._src.construct.distances import BLOCK_SIZE, Metric
from graphssl_jax._src.core import checks
from graphssl_jax._src.core.checks import ArrayLike
from graphssl_jax._src.core.numerics import safe_sqrt, take
from graphssl_jax._src.core.pytree import pytree_dataclass

_SPARE_CANDIDATES = 4
_BLOCK_ROWS = 256
_MAX_BLOCK_SIZE = 8 * BLOCK_SIZE


@pytree_dataclass
class Neighbors:
    """The result of a neighbour search, nearest first.

    Attributes:
        indices: `int32[m, k]`, rows of the searched points.
        distances: `float[m, k]`.
    """

    indices: Array
    distances: Array


def nearest_neighbors(
    x: ArrayLike, *, k: int, queries: ArrayLike | None = None, metric: Metric = "euclidean"
) -> Neighbors:
    """Finds exact nearest neighbours, in O(m·n·d) time and without an m x n array.

    The distances can be differentiated by `x` and `queries`. In float32, those below 1e-22 of the
    largest coordinate lose digits, and in the end read as zero.

    Args:
        x: `[n, d]`, the points to search.
        k: How many neighbours.
        queries: `[m, d]`. Left out, every point of `x` is a query and is never its own neighbour.
        metric: "euclidean", or "cosine" for 1 - cos. A zero vector is at right angles to the others.

    >>> found = gs.nearest_neighbors([[0.0], [1.0], [3.0]], k=1)
    >>> found.indices.tolist(), found.distances.tolist()
    ([[1], [0], [1]], [[1.0], [1.0], [2.0]])
    """
    x, queries = distances.as_shifted_points(x, metric, queries)
    return _nearest_neighbors(x, queries, as_neighbor_count(k, len(x), is_self=queries is None), metric)


def as_neighbor_count(k: int, num_points: int, *, is_self: bool) -> int:
    k, available = checks.as_size("k", k), num_points - is_self
    if k > available:
        raise ValueError(
            f"k is {k}, but with {num_points} points a query has only {available} neighbours. "
            "Lower k, or use complete_graph."
        )
    return k


@functools.partial(jax.jit, static_argnames=("k", "metric"))
def _nearest_neighbors(x: Array, queries: Array | None, k: int, metric: Metric) -> Neighbors:
    indices = search(*lax.stop_gradient((x, queries)), k, metric)
    x = distances.embed(x, metric)
    queries = x if queries is None else distances.embed(queries, metric)
    scale = distances.safe_scale(x, queries)
    squared = distances.listed_squared_distances(queries, x, indices, scale)
    return Neighbors(indices, safe_sqrt(squared) / scale if metric == "euclidean" else squared / (2 * scale**2))


@functools.partial(jax.jit, static_argnames=("k", "metric"))
def search(x: Array, queries: Array | None, k: int, metric: Metric) -> Array:
    """Returns the `k` nearest rows of `x` for each query, or for each row of `x` itself."""
    is_self = queries is None
    dtype = x.dtype if queries is None else jnp.result_type(x, queries)
    x = distances.embed(x.astype(dtype), metric)
    queries = x if queries is None else distances.embed(queries.astype(dtype), metric)
    scale = distances.safe_scale(x, queries)

    def by_differences(rows: Array, candidates: Array | None) -> tuple[Array, Array]:
        ids = jnp.arange(len(x), dtype=jnp.int32)[None] if candidates is None else candidates
        points = x if candidates is None else take(x, candidates)
        squared = (((take(queries, rows)[:, None] - points) * scale) ** 2).sum(axis=-1)
        excluded = (ids >= len(x)) | (is_self & (ids == rows[:, None]))
        closeness, best = lax.top_k(jnp.where(excluded, -jnp.inf, -squared), k)
        # Slicing off the last column instead would make XLA sort whole rows.
        return best if candidates is None else jnp.take_along_axis(ids, best, axis=1), -closeness.min(axis=1)

    num_candidates = k + is_self + _SPARE_CANDIDATES + k // 8
    all_rows = jnp.arange(len(queries), dtype=jnp.int32)
    direct_rows = max(1, min(len(queries), BLOCK_SIZE // x.size))
    if len(x) <= 4 * num_candidates:
        return lax.map(lambda row: by_differences(row[None], None)[0][0], all_rows, batch_size=direct_rows)

    group_size = 2 ** round(math.log2(len(x) / num_candidates) / 2)
    centre = x.mean(axis=0)
    # One more feature holds -|x|²/2, so that the product alone ranks the points.
    centred, padding = (x - centre) * scale, -len(x) % group_size
    offsets = jnp.pad(-(centred**2).sum(axis=1) / 2, (0, padding), constant_values=-jnp.finfo(dtype).max / 4)
    ranker = jnp.concatenate([jnp.pad(centred, ((0, padding), (0, 0))).T, offsets[None]])

    def search_block(rows: Array) -> tuple[Array, Array]:
        block = (take(queries, rows) - centre) * scale
        products = jnp.matmul(jnp.pad(block, ((0, 0), (0, 1)), constant_values=1), ranker, precision="highest")
        closeness, candidates = _largest(products, num_candidates, group_size)
        indices, kth = by_differences(rows, candidates)
        norms = (block**2).sum(axis=1)
        nearest_rejected = norms - 2 * closeness.min(axis=1)
        error = rounding_bound(norms, kth, x.shape[1])
        # An error this small beside the distance can only swap ties, as rounding the differences does.
        return indices, (kth + error <= nearest_rejected) | (kth == 0) | (error <= 256 * jnp.finfo(dtype).eps * kth)

    block_rows = min(_BLOCK_ROWS, len(queries), max(1, _MAX_BLOCK_SIZE // max(len(x), num_candidates * x.shape[1])))
    blocks = jnp.arange(len(queries) + -len(queries) % block_rows, dtype=jnp.int32).reshape(-1, block_rows)
    indices, certain = (a.reshape(-1, *a.shape[2:])[: len(queries)] for a in lax.map(search_block, blocks))

    doubtful = jnp.nonzero(~certain, size=len(queries) + direct_rows, fill_value=len(queries))[0].astype(jnp.int32)

    def redo(block: Array, indices: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(doubtful, block * direct_rows, direct_rows)
        return indices.at[rows].set(by_differences(rows, None)[0], mode="drop")

    return lax.fori_loop(0, -(-(~certain).sum() // direct_rows), redo, indices)


def rounding_bound(query_norms: Array, squared_radius: Array, num_features: int) -> Array:
    """Bounds the rounding of a squared distance from a product, for points within the radius.

    Both inputs are squared. Errors are taken to add up as a random walk over the features.
    """
    span = 2 * jnp.sqrt(query_norms) + jnp.sqrt(squared_radius)
    return (2 + math.sqrt(num_features) / 2) * jnp.finfo(query_norms.dtype).eps * span**2


def _largest(values: Array, count: int, group_size: int) -> tuple[Array, Array]:
    """`lax.top_k` in two stages: the best columns all lie in the groups with the best maxima."""
    num_groups = values.shape[1] // group_size
    _, groups = lax.top_k(values.reshape(-1, group_size, num_groups).max(axis=1), count)
    columns = (groups[:, :, None] + num_groups * jnp.arange(group_size, dtype=jnp.int32)).reshape(len(values), -1)
    best, positions = lax.top_k(jnp.take_along_axis(values, columns, axis=1, mode="clip"), count)
    return best, jnp.take_along_axis(columns, positions, axis=1, mode="clip")
