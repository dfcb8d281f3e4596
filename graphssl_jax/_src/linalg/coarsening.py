"""Ever smaller graphs for the multilevel preconditioner, made on the host."""

import dataclasses
import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.graph.graph import Graph, assemble, require_graph, with_layouts
from graphssl_jax._src.graph.layout import sorted_stably
from graphssl_jax._src.linalg.clusters import JITTER

_MIN_NODES = 4096
_MAX_CELLS = 512
# Where this many hops reach half the nodes, as in a social graph, one coarse level does as well as many.
_MAX_HOPS = 9
# A group joins another only by a weight of this share of its degrees, so that no weak link is hidden.
_MIN_STRENGTH = 0.01
# New weights keep the groups unless they have changed, beside one another, by more than this factor.
_MAX_CHANGE = 30
_MILD = 3e-5


@pytree_dataclass
class Level:
    """A graph whose nodes are groups of a finer graph's. An id past the end is none."""

    graph: Graph
    groups: Any  # for each finer node
    edges: Any  # for each finer edge
    num_steps: int = static()  # taken here for each step on the finer graph


@pytree_dataclass
class Coarsening:
    """Everything here is of `graph`, in which the nodes of a group follow one another, so that they share a cache."""

    graph: Graph  # with the weights that decided the groups
    order: Any  # each of its nodes' id in the original
    ranks: Any  # the inverse
    levels: tuple[Level, ...]
    cells: Any  # of the last level's nodes, few enough for a dense solve
    num_cells: int = static()

    def sees_all_errors(self, weights: Array) -> Array:
        """Whether the groups still follow the strong edges, and no link is so weak that the dense solve loses it."""
        ratios = jnp.where((weights > 0) | (self.graph.weights > 0), weights / self.graph.weights, jnp.nan)
        lightest = jnp.where(weights > 0, weights, jnp.inf).min()
        return (jnp.nanmax(ratios) <= _MAX_CHANGE * jnp.nanmin(ratios)) & (lightest >= _MILD * weights.max())


class _Edges(NamedTuple):
    senders: np.ndarray
    receivers: np.ndarray
    weights: np.ndarray


# By the identity of a graph's senders, for as long as those live: the weights that it was made for, and the result.
_known: dict[int, tuple[Any, Coarsening | None]] = {}


def coarsen(graph: Graph) -> Graph:
    """Returns the graph with the coarser graphs that let `laplacian_solve` take the same few steps at any size.

    A plain call of a solver or a rule does this by itself, once for each graph. Call it only before you pass a graph
    into `jax.jit`, where its edges can no longer be read. `with_weights` keeps the result. A graph that is small,
    directed, sharded or traced, or in which a few hops reach most nodes, is returned as it is.

    >>> path = gs.coarsen(gs.from_edges(range(4999), range(1, 5000), num_nodes=5000))
    >>> bool(jax.jit(gs.poisson)(path, gs.one_hot([0] + [-1] * 4998 + [1], 2)).num_steps < 100)
    True
    """
    require_graph(graph)
    is_plain = graph.mesh is None and not graph.directed and checks.is_concrete(graph.senders, graph.receivers)
    is_plain = is_plain and graph._layouts[0].kind(2 * graph.num_edges) != "dense"
    if graph._coarsening is not None or graph.num_nodes < _MIN_NODES or not is_plain:
        return graph
    name = id(graph.senders)
    weights, coarsening = _known.get(name, (None, None))
    if checks.is_concrete(graph.weights) and (weights is None or (coarsening and _differ(weights, graph.weights))):
        if weights is None:
            weakref.finalize(graph.senders, _known.pop, name, None)
        with jax.ensure_compile_time_eval():
            weights, coarsening = _known[name] = graph.weights, _coarsening(graph)
    return dataclasses.replace(graph, _coarsening=coarsening)


def _differ(old: Array, new: Array) -> bool:
    if old is new:
        return False
    with np.errstate(all="ignore"):
        ratios = np.asarray(new) / np.asarray(old)
        return bool(np.fmax.reduce(ratios) > _MAX_CHANGE * np.fmin.reduce(ratios))


def _coarsening(graph: Graph) -> Coarsening | None:
    size, edges = graph.num_nodes, _Edges(*map(np.asarray, (graph.senders, graph.receivers, graph.weights)))
    is_real = (edges.senders != edges.receivers) & (edges.weights > 0) & np.isfinite(edges.weights)
    weights = np.where(is_real, edges.weights, 0)
    weights = (weights / (weights.max(initial=0) or 1)).astype(np.float32)
    edges = edges._replace(weights=weights)
    real = edges if is_real.all() else _Edges(*(values[is_real] for values in edges))
    if not _is_wide(size, real):
        return None
    rng, levels = np.random.default_rng(0), []
    while True:
        groups, size = _grouped(rng, size, real)
        if size <= _MAX_CELLS:
            return _in_order(graph, weights, levels, np.where(groups < size, groups, _MAX_CELLS))
        places, coarse = _contracted(np.append(groups, np.int32(size)), size, edges)
        # Each level must cost less than the one before, or the work would grow with their number.
        num_steps = int(np.clip(len(real.senders) / (1.5 * len(coarse.senders) + 1), 1, 3))
        smaller = assemble(*coarse, num_nodes=size, directed=False, fitted=True)
        levels.append(Level(smaller, groups, places, num_steps))
        edges = real = coarse


def _in_order(graph: Graph, weights: np.ndarray, levels: list[Level], cells: np.ndarray) -> Coarsening:
    ranks = np.arange(_MAX_CELLS + 1, dtype=np.int32)
    for groups in [cells, *(level.groups for level in reversed(levels))]:
        order = sorted_stably(ranks.take(groups))[1]
        ranks = np.full(len(order) + 1, len(order), np.int32)
        ranks[order] = np.arange(len(order), dtype=np.int32)
    if levels:
        levels[0] = dataclasses.replace(levels[0], groups=levels[0].groups[order])
    ends = ranks.take(np.asarray(graph.senders)), ranks.take(np.asarray(graph.receivers))
    ordered = with_layouts(*ends, weights, (graph._layouts[0].renumbered(order, ranks),), num_nodes=graph.num_nodes)
    cells = cells if levels else cells[order]
    return jax.device_put(Coarsening(ordered, order, ranks[:-1], tuple(levels), cells, _MAX_CELLS))


def _is_wide(size: int, edges: _Edges) -> bool:
    if not len(edges.senders):
        return False
    reached = np.zeros(size, bool)
    reached[edges.senders[len(edges.senders) // 2]] = True
    for _ in range(_MAX_HOPS):
        crossing = np.flatnonzero(reached.take(edges.senders) != reached.take(edges.receivers))
        reached[edges.senders[crossing]] = reached[edges.receivers[crossing]] = True
        if 2 * np.count_nonzero(reached) > size:
            return False
    return True


def _grouped(rng: np.random.Generator, size: int, edges: _Edges) -> tuple[np.ndarray, int]:
    """Joins heaviest neighbours twice, for groups of about ten. Returns each node's group, and their number."""
    degrees = np.bincount(edges.senders, edges.weights, size) + np.bincount(edges.receivers, edges.weights, size)
    groups, count = _joined(rng, edges, degrees, 0, degrees > 0)
    if count <= _MAX_CELLS:
        return groups, count
    ends = groups.take(edges.senders), groups.take(edges.receivers)
    crossing = np.flatnonzero(ends[0] != ends[1])
    ends = ends[0][crossing], ends[1][crossing]
    sums = scipy.sparse.csr_array((edges.weights[crossing], (np.minimum(*ends), np.maximum(*ends))), (count, count))
    sums, degrees = sums.tocoo(), np.bincount(groups, degrees, count)[:count]
    larger, count = _joined(rng, _Edges(sums.row, sums.col, sums.data), degrees, _MIN_STRENGTH, np.ones(count, bool))
    return np.append(larger, np.int32(count)).take(groups), count


def _joined(
    rng: np.random.Generator, edges: _Edges, degrees: np.ndarray, min_strength: float, is_kept: np.ndarray
) -> tuple[np.ndarray, int]:
    """Joins each node to the neighbour at its heaviest edge, unless that is weak beside its degree."""
    own = np.arange(len(degrees), dtype=np.int32)
    # A weight in the high bits and the far end in the low ones, so that one maximum finds both.
    keys = (edges.weights * (1 + JITTER * rng.random(len(edges.weights), np.float32))).view(np.int32).astype(
        np.int64
    ) << 32
    best = own.astype(np.int64)
    np.maximum.at(best, edges.senders, keys | edges.receivers)
    np.maximum.at(best, edges.receivers, keys | edges.senders)
    is_strong = (best >> 32).astype(np.int32).view(np.float32) > min_strength * degrees
    roots = np.where(is_strong, best.astype(np.int32), own)
    roots = np.where((roots.take(roots) == own) & (own < roots), own, roots)
    while not np.array_equal(further := roots.take(roots), roots):
        roots = further
    numbers = np.cumsum((roots == own) & is_kept, dtype=np.int32)
    return np.where(is_kept.take(roots), numbers.take(roots) - 1, numbers[-1]), int(numbers[-1])


def _contracted(groups: np.ndarray, size: int, edges: _Edges) -> tuple[np.ndarray, _Edges]:
    """Returns the place of each edge among those between the groups, and those."""
    ends = groups.take(edges.senders), groups.take(edges.receivers)
    low, high = np.minimum(*ends), np.maximum(*ends)
    crossing = np.flatnonzero((low != high) & (high < size))
    pairs, inverse = np.unique(low[crossing].astype(np.int64) * size + high[crossing], return_inverse=True)
    places = np.full(len(low), len(pairs), np.int32)
    places[crossing] = inverse
    senders, receivers = (part.astype(np.int32) for part in np.divmod(pairs, size))
    return places, _Edges(
        senders, receivers, np.bincount(inverse, edges.weights[crossing], len(pairs)).astype(np.float32)
    )
