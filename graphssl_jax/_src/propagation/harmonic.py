"""Harmonic functions (Zhu, Ghahramani and Lafferty, 2003)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.core.checks import ArrayLike
from graphssl_jax._src.core.components import component_roots
from graphssl_jax._src.core.graph import Graph
from graphssl_jax._src.core.numerics import any_true
from graphssl_jax._src.core.operators import adjacency, degrees
from graphssl_jax._src.core.solve import map_values
from graphssl_jax._src.core.solvers import DEFAULT_SOLVER, Solver
from graphssl_jax._src.propagation.result import Propagation, from_solution, warn_if_missed
from graphssl_jax._src.propagation.system import solve_on_nodes
from graphssl_jax._src.propagation.targets import check_problem, labelled_rows, reached_nodes

_MAX_LOST_MASS = 0.05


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
    return warn_if_missed("harmonic", _harmonic(graph, targets, mask, solver, init), solver)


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

    # A cluster that hangs by very weak edges can be wrong and yet leave no residual. Where the targets
    # are distributions the scores must be too, which exposes that.
    def sums_to_one(scores: Array, rows: Array, slack: float) -> Array:
        return ~any_true(rows & ~(jnp.abs(scores.sum(axis=1) - 1) <= slack))

    plausible = ~sums_to_one(targets, labelled, _MAX_LOST_MASS / 10) | sums_to_one(
        solution.value, reached, _MAX_LOST_MASS
    )
    return from_solution(graph, dataclasses.replace(solution, converged=solution.converged & plausible), reached)
