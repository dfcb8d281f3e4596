"""Exact nearest neighbours.

A matrix product ranks all points for a block of queries, and direct differences order the best few.
Where the product's rounding could have hidden a nearer point, the query is redone by differences alone.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.batches import even_batch_size, map_batches, on_every_device
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.mesh import map_rows, pad_rows
from graphssl_jax._src.base.numerics import matmul, take
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.base.sizes import in_size_classes, is_worth_padding
from graphssl_jax._src.base.tuning import tuning
from graphssl_jax._src.neighbors import distances
from graphssl_jax._src.neighbors.distances import BLOCK_SIZE, Metric
from graphssl_jax._src.neighbors.listed import Neighbors, as_neighbor_count
from graphssl_jax._src.neighbors.refine import refined

_SPARE_CANDIDATES = 4
_BLOCK_ROWS = 256
_MAX_BLOCK_SIZE = 8 * BLOCK_SIZE
# Multiplications between two updates of the progress bar, and what picking the best costs a pair, in the same unit.
_BATCH_WORK = 2**37
_SELECTION_WORK = 64


def nearest_neighbors(
    x: ArrayLike,
    *,
    k: int,
    queries: ArrayLike | None = None,
    metric: Metric = "euclidean",
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Neighbors:
    """Finds exact nearest neighbours, in O(m·n·d) time and without an m x n array.

    The distances can be differentiated by `x` and `queries`. In float32, those below 1e-22 of the
    largest coordinate lose digits, and in the end read as zero.

    Args:
        x: `[n, d]`, the points to search.
        k: How many neighbours.
        queries: `[m, d]`. Left out, every point of `x` is a query and is never its own neighbour.
        metric: "euclidean", or "cosine" for 1 - cos. A zero vector is at right angles to the others.
        mesh: Devices along one axis, which share out the queries. Each holds all the points.
        progress: Whether a long search shows a bar, on a terminal or in a notebook.

    >>> found = gs.nearest_neighbors([[0.0], [1.0], [3.0]], k=1)
    >>> found.indices.tolist(), found.distances.tolist()
    ([[1], [0], [1]], [[1.0], [1.0], [2.0]])
    """
    x, queries = distances.as_shifted_points(x, metric, queries)
    k = as_neighbor_count(k, x, queries)
    x, queries = on_every_device((x, queries), mesh)
    if _is_long(x, queries) or is_worth_padding(x, queries):
        return _measured_in_class(x, queries, search(x, queries, k, metric, mesh, progress=progress), metric)
    return _search_and_measure(x, queries, k, metric, mesh)


@program(static=("k", "metric", "mesh"), brief=True)
def _search_and_measure(x: Array, queries: Array | None, k: int, metric: Metric, mesh: Mesh | None) -> Neighbors:
    return measured(x, queries, search(x, queries, k, metric, mesh), metric)


@program(static=("metric", "refine"), brief=True)
def measured(x: Array, queries: Array | None, indices: Array, metric: Metric, *, refine: bool = False) -> Neighbors:
    """Adds differentiable distances to a search's indices. `refine` uses them to mend and order approximate ones."""
    is_self = queries is None
    x = distances.embed(x, metric)
    queries = x if queries is None else distances.embed(queries, metric)
    scale = distances.safe_scale(x, queries)
    squared = distances.listed_squared_distances(queries, x, indices, scale)
    if refine:
        indices, squared = refined(indices, squared, is_self=is_self)
    return Neighbors(indices, distances.in_metric(squared, scale, metric))


_measured_in_class = in_size_classes("m_", x="nd", queries="md", indices="m_")(measured)


def search(
    x: Array, queries: Array | None, k: int, metric: Metric, mesh: Mesh | None = None, *, progress: bool = True
) -> Array:
    """Returns the `k` nearest rows of `x` for each query, or for each row of `x` itself."""
    x, queries = lax.stop_gradient((x, queries))
    if _is_long(x, queries):
        return _search(x, queries, k, metric, mesh, progress)
    if mesh is None and is_worth_padding(x, queries):
        indices, certain = _search_padded(x, queries, k, metric, len(x))
        return indices if np.all(certain) else _redone_padded(x, queries, indices, certain, metric, len(x))
    return _search_at_once(x, queries, k, metric, mesh)


def _is_long(x: Array, queries: Array | None) -> bool:
    """Whether to search in batches, with a progress bar, rather than as a single program."""
    return len(x if queries is None else queries) > _batch_rows(x) and checks.is_concrete(x, queries)


def _batch_rows(x: Array) -> int:
    num_blocks = max(4, _BATCH_WORK // (_BLOCK_ROWS * len(x) * (x.shape[1] + _SELECTION_WORK)))
    return num_blocks * _BLOCK_ROWS * tuning().search_scale


def _search(
    x: Array, queries: Array | None, k: int, metric: Metric, mesh: Mesh | None, progress: bool = False
) -> Array:
    is_self = queries is None
    x, queries = distances.embedded(x, queries, metric)
    ranker = _ranker(x, queries, k + is_self, len(x))
    eager = checks.is_concrete(ranker)
    return map_batches(
        lambda rows: _search_rows(rows, x, queries, ranker, k, is_self, mesh),
        len(queries),
        size=even_batch_size(len(queries), _batch_rows(x), mesh) if eager else len(queries),
        eager=eager,
        title="Finding neighbours",
        progress=progress,
    )


_search_at_once = program(_search, static=("k", "metric", "mesh"), brief=True)


@in_size_classes("m_", x="nd", queries="md")
@program(static=("k", "metric"), brief=True)
def _search_padded(x: Array, queries: Array | None, k: int, metric: Metric, count: int) -> tuple[Array, Array]:
    """Searches the first `count` points. Few searches need to redo a row, so that is a program of its own."""
    points, queries_or_points = distances.embedded(x, queries, metric)
    ranker = _ranker(points, queries_or_points, k + (queries is None), count)
    rows = jnp.arange(len(queries_or_points), dtype=jnp.int32)
    return _by_products(rows, points, queries_or_points, ranker, k, queries is None)


@in_size_classes("m_", x="nd", queries="md", indices="m_", certain=("m", True))
@program(static="metric", brief=True)
def _redone_padded(
    x: Array, queries: Array | None, indices: Array, certain: Array, metric: Metric, count: int
) -> Array:
    points = distances.embedded(x, queries, metric)
    rows = jnp.arange(len(indices), dtype=jnp.int32)
    return redone(indices, ~certain, rows, *points, distances.safe_scale(*points), queries is None, count)


class _Ranker(NamedTuple):
    count: Array | int  # of the points that are not padding
    scale: Array
    centre: Array
    matrix: Array  # [d + 1, n and padding]


def _candidate_sizes(num_points: int, needed: int) -> tuple[int, int]:
    """Returns how many candidates the product picks, and the size of the groups in which it looks for them."""
    num_candidates = needed + _SPARE_CANDIDATES + needed // 8
    return num_candidates, 2 ** max(0, round(math.log2(num_points / num_candidates) / 2))


@program(static="needed", brief=True)
def _ranker(x: Array, queries: Array, needed: int, count: Array | int) -> _Ranker:
    is_real = jnp.arange(len(x))[:, None] < count
    scale, centre = distances.safe_scale(x, queries), jnp.where(is_real, x / count, 0).sum(axis=0)
    # One more feature holds -|x|²/2, so that the product alone ranks the points.
    centred, padding = (x - centre) * scale, -len(x) % _candidate_sizes(len(x), needed)[1]
    centred = jnp.pad(centred, ((0, padding), (0, 0)))
    offsets = jnp.where(jnp.arange(len(centred)) < count, -(centred**2).sum(axis=1) / 2, -jnp.finfo(x.dtype).max / 4)
    return _Ranker(count, scale, centre, jnp.concatenate([centred.T, offsets[None]]))


@program(static=("k", "is_self", "mesh"), brief=True)
def _search_rows(
    rows: Array, x: Array, queries: Array, ranker: _Ranker, k: int, is_self: bool, mesh: Mesh | None
) -> Array:
    return map_rows(functools.partial(_search_share, k=k, is_self=is_self), mesh, rows, x, queries, ranker)


def _search_share(rows: Array, x: Array, queries: Array, ranker: _Ranker, *, k: int, is_self: bool) -> Array:
    indices, certain = _by_products(rows, x, queries, ranker, k, is_self)
    return redone(indices, ~certain, rows, x, queries, ranker.scale, is_self, ranker.count)


def _by_products(rows: Array, x: Array, queries: Array, ranker: _Ranker, k: int, is_self: bool) -> tuple[Array, Array]:
    """Returns the neighbours of `queries[rows]`, and whether each row is certain."""
    by_differences = functools.partial(_by_differences, x, queries, ranker.scale, ranker.count, k, is_self)
    num_candidates, group_size = _candidate_sizes(len(x), k + is_self)
    if len(x) <= 4 * num_candidates:
        indices = lax.map(lambda row: by_differences(row[None], None)[0][0], rows, batch_size=_direct_rows(x, rows))
        return indices, jnp.ones(len(rows), bool)

    def search_block(rows: Array) -> tuple[Array, Array]:
        block = (take(queries, rows) - ranker.centre) * ranker.scale
        products = matmul(jnp.pad(block, ((0, 0), (0, 1)), constant_values=1), ranker.matrix)
        closeness, candidates = _largest(products, num_candidates, group_size)
        indices, kth = by_differences(rows, candidates)
        norms = (block**2).sum(axis=1)
        nearest_rejected = norms - 2 * closeness.min(axis=1)
        error = distances.rounding_bound(norms, kth, x.shape[1])
        # An error this small beside the distance can only swap ties, as rounding the differences does.
        return indices, (kth + error <= nearest_rejected) | (kth == 0) | (error <= 256 * jnp.finfo(x.dtype).eps * kth)

    most_rows = min(_BLOCK_ROWS, max(1, _MAX_BLOCK_SIZE // max(len(x), num_candidates * x.shape[1])))
    block_rows = min(most_rows * tuning().search_scale, len(rows))
    blocks = pad_rows(rows, block_rows, mode="edge").reshape(-1, block_rows)
    indices, certain = (lax.collapse(a, 0, 2)[: len(rows)] for a in lax.map(search_block, blocks))
    return indices, certain


def redone(
    indices: Array, doubtful: Array, rows: Array, x: Array, queries: Array, scale: Array, is_self: bool, count: Any
) -> Array:
    """Replaces the `doubtful` rows of `indices`, which belong to `queries[rows]`, by direct differences."""
    size = _direct_rows(x, rows)
    places = jnp.nonzero(doubtful, size=len(rows) + size, fill_value=len(rows))[0].astype(jnp.int32)

    def redo(block: Array, indices: Array) -> Array:
        chosen = lax.dynamic_slice_in_dim(places, block * size, size)
        found, _ = _by_differences(x, queries, scale, count, indices.shape[1], is_self, take(rows, chosen), None)
        return indices.at[chosen].set(found, mode="drop")

    return lax.fori_loop(0, -(-doubtful.sum() // size), redo, indices)


def _direct_rows(x: Array, rows: Array) -> int:
    return max(1, min(len(rows), BLOCK_SIZE // x.size))


def _by_differences(
    x: Array, queries: Array, scale: Array, count: Any, k: int, is_self: bool, rows: Array, candidates: Array | None
) -> tuple[Array, Array]:
    """Returns the nearest of the candidates, or of all points, and the squared distance to the last of them."""
    ids = jnp.arange(len(x), dtype=jnp.int32)[None] if candidates is None else candidates
    points = x if candidates is None else take(x, candidates)
    squared = (((take(queries, rows)[:, None] - points) * scale) ** 2).sum(axis=-1)
    excluded = (ids >= count) | (is_self & (ids == rows[:, None]))
    closeness, best = lax.top_k(jnp.where(excluded, -jnp.inf, -squared), k)
    # Slicing off the last column instead would make XLA sort whole rows.
    return best if candidates is None else jnp.take_along_axis(ids, best, axis=1), -closeness.min(axis=1)


def _largest(values: Array, count: int, group_size: int) -> tuple[Array, Array]:
    """`lax.top_k` in two stages: the best columns all lie in the groups with the best maxima."""
    num_groups = values.shape[1] // group_size
    _, groups = lax.top_k(values.reshape(-1, group_size, num_groups).max(axis=1), count)
    columns = (groups[:, :, None] + num_groups * jnp.arange(group_size, dtype=jnp.int32)).reshape(len(values), -1)
    best, positions = lax.top_k(jnp.take_along_axis(values, columns, axis=1, mode="clip"), count)
    return best, jnp.take_along_axis(columns, positions, axis=1, mode="clip")
