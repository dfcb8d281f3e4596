"""Harmonic functions (Zhu, Ghahramani and Lafferty, 2003)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import any_true
from graphssl_jax._src.graph.components import component_roots
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.graph.operators import adjacency, degrees
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.laplacian import solve_on_nodes
from graphssl_jax._src.linalg.solve import map_values
from graphssl_jax._src.linalg.solvers import Solver
from graphssl_jax._src.propagation.result import Propagation, from_solution, warn_if_missed
from graphssl_jax._src.propagation.targets import check_problem, labelled_rows, reached_nodes

# How far a score may lie outside its targets' range, as a share of that range, and a row's sum from one.
_SLACK = 0.05
# Rounding grows with the targets' size, so their range counts as at least this share of it.
_MIN_RANGE = 0.2


def harmonic(
    graph: Graph,
    targets: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    solver: Solver = DEFAULT_SOLVER,
    init: ArrayLike | None = None,
) -> Propagation:
    """Holds the labelled rows fixed, and makes every other row the mean of its neighbours.

    The scores minimise `laplacian_loss` subject to F_l = Y_l, so L_uu F_u = A_ul Y_l. With very few
    labels they are nearly constant: apply `class_mass_normalize`, or use `poisson`.

    Args:
        graph: An undirected graph.
        targets: `float[n, C]`: one-hot, soft, multi-label or real-valued.
        mask: `bool[n]`, the labelled rows. Left out, it is the non-zero rows, which must then be
            probabilities or multi-hot.
        solver: `Iteration` repeats F ← D⁻¹AF and resets the labelled rows, starting from `targets`.
        init: `float[n, C]`, earlier scores to start from.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> gs.harmonic(path, gs.one_hot([0, -1, 1], 2)).scores[1].round(4).tolist()
    [0.25, 0.75]
    """
    targets, mask, init = check_problem("harmonic", graph, targets, mask, solver, init, zeros_matter=True)
    return warn_if_missed("harmonic", _harmonic(graph, targets, mask, solver, init), solver, graph)


@jax.jit
def _harmonic(graph: Graph, targets: Array, mask: Array | None, solver: Solver, init: Array | None) -> Propagation:
    targets, labelled = labelled_rows(graph, targets, mask)
    targets = jnp.where(labelled[:, None], targets, 0)
    graph = graph.with_weights(graph.weights.astype(targets.dtype))
    reached = reached_nodes(component_roots(graph), labelled)
    solution = solve_on_nodes(
        graph, adjacency(graph) @ targets, degree=degrees(graph), free=reached & ~labelled, solver=solver, init=init
    )
    solution = map_values(lambda x: x + targets, solution)
    plausible = _are_averages(*lax.stop_gradient((solution.value, targets)), labelled, reached)
    return from_solution(graph, dataclasses.replace(solution, converged=solution.converged & plausible), reached)


def _are_averages(scores: Array, targets: Array, labelled: Array, reached: Array) -> Array:
    """Whether the reached rows could be weighted means of the labelled ones, as exact scores are.

    A cluster that hangs by very weak edges can be wrong and yet leave no residual. It then tends to
    leave the targets' range (the maximum principle) or, where they are distributions, not to be one.
    """
    low = targets.min(axis=0, where=labelled[:, None], initial=jnp.inf)
    high = targets.max(axis=0, where=labelled[:, None], initial=-jnp.inf)
    margin = _SLACK * jnp.maximum(high - low, _MIN_RANGE * jnp.maximum(high, -low))
    out_of_range = (scores < low - margin) | (scores > high + margin)

    are_distributions = ~any_true(labelled & (jnp.abs(targets.sum(axis=1) - 1) > _SLACK / 10))
    lost_mass = are_distributions & (jnp.abs(scores.sum(axis=1, keepdims=True) - 1) > _SLACK)
    return ~any_true(reached[:, None] & (out_of_range | lost_mass))
