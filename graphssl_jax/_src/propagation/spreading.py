"""Label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import inverse_power_of_two
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.graph.components import component_roots, reached_nodes
from graphssl_jax._src.graph.graph import Graph, real_weights
from graphssl_jax._src.graph.operators import degrees
from graphssl_jax._src.linalg.calls import call_on_graph
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.laplacian import laplacian_solve, warn_if_missed
from graphssl_jax._src.linalg.solve import map_values
from graphssl_jax._src.linalg.solvers import Solver
from graphssl_jax._src.propagation.result import Propagation, from_solution
from graphssl_jax._src.propagation.targets import check_problem, labelled_rows


def label_spreading(
    graph: Graph,
    targets: ArrayLike,
    *,
    alpha: float | Array = 0.9,
    mask: ArrayLike | None = None,
    solver: Solver = DEFAULT_SOLVER,
    init: ArrayLike | None = None,
) -> Propagation:
    """Returns F = (1 - α)(I - αS)⁻¹Y, which minimises `spreading_loss`. Labelled rows may change.

    Args:
        graph: An undirected graph. Self-loops count; the published method has none.
        targets: `float[n, C]`, any real values.
        alpha: How much a node listens to its neighbours, in [0, 1). May be traced and differentiated.
        mask: `bool[n]`, the labelled rows; the others count as zero. Left out, the non-zero rows.
        solver: `Iteration` repeats F ← αSF + (1 - α)Y, starting from Y.
        init: `float[n, C]`, earlier scores to start from.

    >>> pair = gs.from_edges([0], [1], num_nodes=2)
    >>> [round(s, 3) for s in gs.label_spreading(pair, gs.one_hot([0, 1], 2), alpha=0.5).scores[0].tolist()]
    [0.667, 0.333]
    """
    targets, mask, init = check_problem("label_spreading", graph, targets, mask, solver, init, zeros_matter=False)
    result = solve_spreading(graph, solver, targets, mask, init, alpha=as_alpha(alpha))
    return warn_if_missed("label_spreading", result, solver, graph)


def solve_spreading(
    graph: Graph, solver: Solver, targets: Array, mask: Any = None, init: Any = None, *, alpha: Any
) -> Propagation:
    """Neither checks nor warns."""
    by_node, shares = (targets, mask, init), lambda: 1 - np.asarray(alpha)
    return call_on_graph(_label_spreading, graph, solver, by_node, alpha, shift_shares=shares, is_anchored=True)


def as_alpha(alpha: float | Array) -> Array:
    alpha = checks.as_float("alpha", alpha, (), "one number; sweep several with jax.vmap")
    checks.require("alpha", alpha, lambda a: (a >= 0) & (a < 1), "it must be at least 0 and below 1")
    return alpha


@program(brief=True)
def _label_spreading(
    graph: Graph, solver: Solver, targets: Array, mask: Array | None, init: Array | None, alpha: Array
) -> Propagation:
    targets, labelled = labelled_rows(graph, targets, mask)
    reached = reached_nodes(component_roots(graph), labelled)
    # F does not depend on the weights' unit. A large one keeps the lightest from underflowing.
    weights = real_weights(graph).astype(targets.dtype)
    weights = weights * inverse_power_of_two(weights.max(initial=0) / 2**20)
    degree, alpha = degrees(graph.with_weights(weights)), alpha.astype(targets.dtype)
    root = jnp.sqrt(jnp.where(degree == 0, 1, degree))[:, None]
    init = targets if init is None and solver._is_unrolled else init
    # With F = D^½ U, the system is (αL + (1 - α)D) U = (1 - α) D^½ Y.
    solution = laplacian_solve(
        graph.with_weights(alpha * weights),
        (1 - alpha) * root * targets,
        shift=jnp.where(degree == 0, 1, (1 - alpha) * degree),
        mask=~reached,
        solver=solver,
        init=None if init is None else init / root,
    )
    return from_solution(map_values(lambda x: root * x, solution), reached)
