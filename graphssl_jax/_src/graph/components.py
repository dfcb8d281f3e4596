"""Connected components."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from graphssl_jax._src.base.mesh import map_columns
from graphssl_jax._src.base.numerics import any_true, take
from graphssl_jax._src.graph.graph import Graph, checks_graph
from graphssl_jax._src.graph.layout import UNREACHABLE


@checks_graph
@jax.jit
def connected_components(graph: Graph) -> Array:
    """Returns each node's component, `int32[n]`, numbered from 0 in order of their first nodes.

    Direction is ignored, an edge of weight zero joins nothing, and padding nodes get -1.

    >>> gs.connected_components(gs.from_edges([0, 2], [3, 4], num_nodes=5)).tolist()
    [0, 1, 2, 0, 2]
    """
    roots = component_roots(graph)
    is_root = (roots == jnp.arange(graph.num_nodes)) & graph.node_mask
    return jnp.where(graph.node_mask, take(jnp.cumsum(is_root, dtype=jnp.int32), roots) - 1, -1)


def component_roots(graph: Graph) -> Array:
    """Returns the smallest id in each node's component.

    Each round hooks every tree under its smallest neighbouring tree and flattens the result, so even
    a long path takes few rounds.
    """
    smallest_nearby = shortest_step(graph, jnp.where(graph.weights > 0, jnp.int32(0), UNREACHABLE))

    def flatten(state: tuple[Array, Array]) -> tuple[Array, Array]:
        parents = take(state[0], state[0])
        return parents, any_true(parents != state[0])

    def hook(state: tuple[Array, Array]) -> tuple[Array, Array]:
        roots, smallest = state[0], smallest_nearby(state[0])
        changed = any_true(smallest != roots)
        return lax.while_loop(lambda s: s[1], flatten, (roots.at[roots].min(smallest), changed))[0], changed

    return lax.while_loop(lambda s: s[1], hook, (jnp.arange(graph.num_nodes, dtype=jnp.int32), jnp.array(True)))[0]


def shortest_step(graph: Graph, costs: Array) -> Callable[[Array], Array]:
    """Returns the map from `int32` keys to min(keys[i], keys[j] + cost) over each node's edges, either way."""
    matrices = [(layout, layout.place(UNREACHABLE - costs)) for layout in graph._layouts]
    return lambda keys: functools.reduce(lambda keys, matrix: matrix[0].min_plus(matrix[1], keys), matrices, keys)


def component_sums(roots: Array, values: Array, mesh: Mesh | None = None) -> Array:
    """Returns, for each node, the sum of `values[n]` or `values[n, C]` over its component."""

    def total(x: Array) -> Array:
        return take(jax.ops.segment_sum(x, roots, len(roots)), roots)

    return total(values) if values.ndim == 1 else map_columns(total, values, mesh)
