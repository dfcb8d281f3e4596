"""Which nodes to label next."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.graph.graph import Graph, real_weights, require_undirected
from graphssl_jax._src.graph.operators import normalized_adjacency
from graphssl_jax._src.linalg import solvers
from graphssl_jax._src.linalg.conjugate_gradient import ConjugateGradient
from graphssl_jax._src.linalg.solve import solve_columns
from graphssl_jax._src.linalg.solvers import Solution
from graphssl_jax._src.propagation.scores import probabilities, refuse_whole_result
from graphssl_jax._src.propagation.spreading import as_alpha

_MIN_CANDIDATES = 512
# The columns in one solve.
_BLOCK_SIZE = 32
# Enough to rank the candidates.
_SOLVER = ConjugateGradient(tol=1e-4)


def select_by_uncertainty(scores: ArrayLike, mask: ArrayLike, *, count: int) -> Array:
    """Returns the unlabelled nodes with the smallest gap between their two largest `probabilities`.

    Nodes that no label reaches have no gap, and come first. A large batch tends to crowd along one
    boundary, so take small ones and propagate in between.

    Args:
        scores: `float[n, C]`, from any propagation or model.
        mask: `bool[n]`, the nodes not to choose: those already labelled, and any padding.
        count: How many nodes. Static.

    Returns:
        `int32[count]`, the least certain first. If traced inputs leave too few nodes with finite scores,
        the rest is -1.

    >>> gs.select_by_uncertainty([[0.5, 0.5], [0.9, 0.1], [0.4, 0.6]], [True, False, False], count=1).tolist()
    [2]
    """
    refuse_whole_result("scores", scores)
    scores = checks.as_finite("scores", scores, (None, None), "a row for each node and a column for each class")
    checks.as_size("the number of classes in scores", scores.shape[1], minimum=2)
    mask = checks.as_mask("mask", mask, len(scores))
    return _smallest_gaps(probabilities(scores), mask, _as_count(count, mask))


@program(static="count")
def _smallest_gaps(shares: Array, mask: Array, count: int) -> Array:
    best, _ = lax.top_k(lax.stop_gradient(shares), 2)
    closeness = best[:, 1] - best[:, 0]
    closeness, nodes = lax.top_k(jnp.where(mask | jnp.isnan(closeness), -jnp.inf, closeness), count)
    return jnp.where(closeness > -jnp.inf, nodes, -1)


def select_by_variance(
    key: Array,
    graph: Graph,
    mask: ArrayLike,
    *,
    count: int,
    alpha: float | Array = 0.99,
    num_candidates: int | None = None,
) -> Array:
    """Returns the unlabelled nodes whose labels would most reduce the variance of the class totals.

    This is Σ-optimality. Scores are taken for a Gaussian field with the covariance K = (I - αS)⁻¹, given its
    values on the labelled nodes. Each pick maximises (Σᵢ Kᵢₖ)² / Kₖₖ, and K is then conditioned on it too,
    so a batch spreads out. Label values play no part, so it can choose the very first labels.

    The sums run over all nodes, but the picks come from m random candidates. That takes sparse solves for
    m columns, 32 at a time, and O(n + E + m²) memory.

    Args:
        key: A PRNG key, for the candidates.
        graph: An undirected graph.
        mask: `bool[n]`, the labelled nodes. There may be none.
        count: How many nodes. Static.
        alpha: As in `label_spreading`: the nearer to one, the further a label counts. May be traced.
        num_candidates: m, from `count` to 20,000. Left out, 512 or twice `count`, whichever is more. Static.

    Returns:
        `int32[count]`, in the order chosen. If a traced mask leaves too few nodes, the rest is -1. All are -1
        if a solve fails, which warns outside `jit`.

    >>> stars = gs.from_edges([0, 0, 0, 4, 4], [1, 2, 3, 5, 6], num_nodes=7)
    >>> gs.select_by_variance(jax.random.key(0), stars, [False] * 7, count=2).tolist()
    [0, 4]
    """
    checks.require_key(key)
    require_undirected(graph, "select_by_variance")
    mask = checks.as_mask("mask", mask, graph.num_nodes) | ~graph.node_mask
    count = _as_count(count, mask)
    if num_candidates is None:
        num_candidates = max(_MIN_CANDIDATES, 2 * count)
    size = min(checks.as_size("num_candidates", num_candidates, minimum=count), graph.num_nodes)
    checks.require_dense_size("select_by_variance, among its candidates,", size, "Lower count or num_candidates")
    picks, solution = _select_by_variance(key, graph, ~mask, as_alpha(alpha), count, size)
    remedy = "Lower alpha, and check the graph's weights and its overflow"
    solvers.warn_unless_converged("select_by_variance", solution, remedy)
    return picks


@program(static=("count", "size"))
def _select_by_variance(
    key: Array, graph: Graph, free: Array, alpha: Array, count: int, size: int
) -> tuple[Array, Solution]:
    graph, alpha = lax.stop_gradient((graph, alpha))
    _, candidates = lax.top_k(jnp.where(free, jax.random.uniform(key, free.shape), -1), size)
    solution = _covariances(graph, free, alpha, candidates)

    def pick(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
        covariance, sums, available = state
        best = jnp.where(available, sums**2 / jnp.diag(covariance), -1).argmax()
        # An unlabelled node keeps a variance of at least one, whatever else is known.
        slopes = covariance[best] / covariance[best, best]
        state = (
            covariance - jnp.outer(covariance[best], slopes),
            sums - sums[best] * slopes,
            available.at[best].set(False),
        )
        return state, jnp.where(available[best] & solution.converged, candidates[best], -1)

    covariance, sums = solution.value
    return lax.scan(pick, (covariance, sums, free[candidates]), length=count)[1], solution


def _covariances(graph: Graph, free: Array, alpha: Array, candidates: Array) -> Solution:
    """Solves for K among the candidates, `[m, m]`, and for their columns' sums over all nodes, `[m]`."""
    smooth = normalized_adjacency(graph)
    pull = jnp.where(free, alpha, 0).astype(graph.weights.dtype)[:, None]

    def solve_block(nodes: Array) -> Solution:
        units = (free[:, None] & (jnp.arange(len(free))[:, None] == nodes)).astype(pull.dtype)
        # Every iterate is zero on the labelled rows, so their columns need no mask.
        block = solve_columns(lambda x: x - pull * (smooth @ x), units, _SOLVER, lambda x: x, None)
        return dataclasses.replace(block, value=(block.value[candidates].T, block.value.sum(axis=0)))

    size = len(candidates)
    padded = jnp.pad(candidates, (0, -size % _BLOCK_SIZE), constant_values=-1)
    blocks = lax.map(solve_block, padded.reshape(-1, _BLOCK_SIZE))
    value = tuple(part.reshape(-1, *part.shape[2:])[:size] for part in blocks.value)
    sound = blocks.converged.all() & ~graph.overflow & (real_weights(graph) >= 0).all()
    return Solution(value, sound, blocks.num_steps.max(), blocks.residual.max())


def _as_count(count: int, mask: Array) -> int:
    count = checks.as_size("count", count)
    available = len(mask) - (int(np.sum(np.asarray(mask))) if checks.is_concrete(mask) else 0)
    if count > available:
        raise ValueError(f"count is {count}, but only {available} of the {len(mask)} nodes are unlabelled. Lower it.")
    return count
