"""The coarse level of a two-level preconditioner.

Conjugate gradients is slow on errors that are nearly constant over whole regions of the graph.
Grouping the nodes into cells, and solving exactly for one constant a cell, removes most of those.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.mesh import sum_into_groups
from graphssl_jax._src.base.numerics import any_true, safe_rsqrt, take
from graphssl_jax._src.graph.components import shortest_step
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.graph.layout import UNREACHABLE
from graphssl_jax._src.graph.operators import scaled_weights
from graphssl_jax._src.linalg.solvers import LinearMap

# With 2√n cells, their dense matrix is as large as four columns of scores.
_CELLS_PER_ROOT = 2
_MIN_CELLS, _MAX_CELLS = 256, 2048
# A smaller graph is solved in less time than this level takes to compile.
_MIN_NODES = 8192


def coarse_correction(graph: Graph, weights: Array, diagonal: Array, slack: Array, free: Array) -> LinearMap:
    """Returns x -> Z (ZᵀMZ)⁻¹ Zᵀ x, where Z marks the cells and M = diag(diagonal) - weights on free nodes.

    `slack` is the amount by which the diagonal exceeds the row sums of `weights`.
    """
    if graph.num_nodes < _MIN_NODES:
        return jnp.zeros_like
    num_cells = min(max(2 ** round(math.log2(_CELLS_PER_ROOT * graph.num_nodes**0.5)), _MIN_CELLS), _MAX_CELLS)
    scaled = scaled_weights(graph.with_weights(weights), free * lax.rsqrt(diagonal))
    cells = _grow_cells(graph, scaled, free, num_cells)

    # The last cell stands for all fixed nodes. Adding up what leaves each cell, rather than
    # subtracting what stays, keeps the matrix diagonally dominant in spite of rounding.
    size = num_cells + 1
    pairs = take(cells, graph.senders) * size + take(cells, graph.receivers)
    flows = jax.ops.segment_sum(weights, jnp.where(graph.edge_mask, pairs, size**2), size**2)
    flows = flows.reshape(size, size)
    flows = jnp.where(jnp.eye(size, dtype=bool), 0, flows + flows.T)[:-1]
    eps = jnp.finfo(weights.dtype).eps
    outflow = (flows.sum(axis=1) + jax.ops.segment_sum(slack + eps * diagonal, cells, num_cells)) * (1 + 64 * eps)
    unit = safe_rsqrt(outflow)
    identity = jnp.eye(num_cells, dtype=weights.dtype)
    with jax.default_matmul_precision("highest"):
        factor = jnp.linalg.cholesky(identity - unit[:, None] * flows[:, :-1] * unit)
        inverse_factor = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
        inverse = (inverse_factor * unit).T @ (inverse_factor * unit)
    inverse = jnp.pad(inverse, ((0, 1), (0, 0)))

    def correct(x: Array) -> Array:
        return take(jnp.matmul(inverse, sum_into_groups(x, cells, num_cells, graph.mesh), precision="highest"), cells)

    return correct


def _grow_cells(graph: Graph, scaled: Array, free: Array, num_cells: int) -> Array:
    """Gives each free node to the nearest of some evenly spread seeds, where strong edges are short."""
    nodes = jnp.arange(graph.num_nodes, dtype=jnp.int32)
    spacing = -(-graph.num_nodes // num_cells)
    # A key is a distance in its high bits and a cell in its low ones.
    keys = jnp.where(free & (nodes % spacing == 0), nodes // spacing, UNREACHABLE)
    lengths = jnp.clip(-4 * jnp.log(scaled), 1, 255).astype(jnp.int32)
    step = shortest_step(graph, jnp.where(scaled > 0, lengths * num_cells, UNREACHABLE))

    def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        grown = step(state[0])
        return grown, any_true((grown < UNREACHABLE) & (state[0] == UNREACHABLE))

    keys, _ = lax.while_loop(lambda state: state[1], grow, (keys, jnp.array(True)))
    return jnp.where(keys < UNREACHABLE, keys % num_cells, num_cells)
