"""DNGR's input: the positive pointwise mutual information of random surfing."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import safe_divide, without_derivative
from graphssl_jax._src.base.pytree import pytree_dataclass
from graphssl_jax._src.embedding.inputs import fixed_unit_weights
from graphssl_jax._src.embedding.row_blocks import indicators, node_blocks
from graphssl_jax._src.graph.graph import Graph, require_graph
from graphssl_jax._src.graph.operators import Operator, transition


@pytree_dataclass
class SurfingPPMI:
    """An n x n matrix from `surfing_ppmi`, whose rows are made when they are asked for."""

    _walk: Operator
    _alpha: Array
    _window: Array
    _inverse_shares: Array  # one over each column's share of all visits

    def rows(self, nodes: ArrayLike) -> Array:
        """Returns `float[len(nodes), n]`, at the cost of `window` products with that many columns."""
        nodes = checks.as_ids("nodes", nodes, (None,), "a list of node ids", stop=self._walk.shape[0])
        return _rows(self, nodes)


def surfing_ppmi(graph: Graph, *, window: int = 4, alpha: float | Array = 0.98) -> SurfingPPMI:
    """Prepares the matrix that `dngr` autoencodes, in one pass over its rows. Not differentiable.

    A surfer's position is R₀ = I, Rₖ = αRₖ₋₁P + (1 - α)I. M is R₁ + … + R_window with a zero diagonal and
    rows that sum to one. The result is max(0, log(Mᵢⱼ ΣM / Σᵢ Mᵢⱼ)), and zero in a row without edges.

    Args:
        graph: Any graph.
        window: The number of steps.
        alpha: The chance of going on at each step, rather than back to the start.

    >>> ppmi = gs.surfing_ppmi(gs.from_edges([0], [1], num_nodes=3))
    >>> [round(value, 3) for value in ppmi.rows([0])[0].tolist()]  # log 2
    [0.0, 0.693, 0.0]
    """
    require_graph(graph)
    alpha = checks.as_scalar("alpha", alpha)
    checks.require("alpha", alpha, lambda v: v <= 1, "it must be at most 1")
    return _surfing_ppmi(graph, alpha, jnp.int32(checks.as_size("window", window)))


@jax.jit
def _surfing_ppmi(graph: Graph, alpha: Array, window: Array) -> SurfingPPMI:
    graph, _ = fixed_unit_weights(graph, "surfing_ppmi")
    walk, alpha = transition(graph), without_derivative("surfing_ppmi", alpha).astype(graph.weights.dtype)

    def add_block(totals: Array, nodes: Array) -> tuple[Array, None]:
        return totals + _visits(walk, alpha, window, nodes).sum(axis=1), None

    totals = lax.scan(add_block, jnp.zeros(graph.num_nodes, alpha.dtype), node_blocks(graph.num_nodes))[0]
    return SurfingPPMI(walk, alpha, window, safe_divide(totals.sum(), totals))


def _visits(walk: Operator, alpha: Array, window: Array, nodes: Array) -> Array:
    """Returns the rows of M as columns, `[n, len(nodes)]`."""
    start = indicators(nodes, walk.shape[0], alpha.dtype)

    # Horner's rule. (αP)ʲ is in Rⱼ once, and in each of the later ones 1 - α times, from a restart.
    def add_power(later: Array, total: Array) -> Array:
        return walk.T @ (alpha * (total + (1 + later * (1 - alpha)) * start))

    visits = lax.fori_loop(jnp.int32(0), window, add_power, jnp.zeros_like(start)) * (1 - start)
    return visits * safe_divide(1.0, visits.sum(axis=0))


@jax.jit
def _rows(ppmi: SurfingPPMI, nodes: Array) -> Array:
    visits = _visits(ppmi._walk, ppmi._alpha, ppmi._window, nodes)
    return jnp.log(jnp.maximum(visits * ppmi._inverse_shares[:, None], 1)).T
