"""Label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004)."""

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.graph.components import component_roots
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.graph.operators import degrees
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.laplacian import solve_on_nodes
from graphssl_jax._src.linalg.solve import map_values
from graphssl_jax._src.linalg.solvers import Solver
from graphssl_jax._src.propagation.result import Propagation, from_solution, warn_if_missed
from graphssl_jax._src.propagation.targets import check_problem, labelled_rows, reached_nodes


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
    result = _label_spreading(graph, targets, as_alpha(alpha), mask, solver, init)
    return warn_if_missed("label_spreading", result, solver, graph)


def as_alpha(alpha: float | Array) -> Array:
    alpha = checks.as_float("alpha", alpha, (), "one number; sweep several with jax.vmap")
    checks.require("alpha", alpha, lambda a: (a >= 0) & (a < 1), "it must be at least 0 and below 1")
    return alpha


@jax.jit
def _label_spreading(
    graph: Graph, targets: Array, alpha: Array, mask: Array | None, solver: Solver, init: Array | None
) -> Propagation:
    targets, labelled = labelled_rows(graph, targets, mask)
    graph = graph.with_weights(graph.weights.astype(targets.dtype))
    alpha = alpha.astype(targets.dtype)
    reached = reached_nodes(component_roots(graph), labelled)
    degree = degrees(graph)
    degree = jnp.where(degree == 0, 1, degree)
    root = jnp.sqrt(degree)[:, None]
    if init is not None:
        init = jnp.where(reached[:, None], init, 0)
    elif solver._is_unrolled:
        init = targets
    # With F = D^½ U, the system is (D - αA) U = (1 - α) D^½ Y.
    solution = solve_on_nodes(
        graph,
        (1 - alpha) * root * targets,
        degree=degree,
        free=graph.node_mask,
        solver=solver,
        init=None if init is None else init / root,
        alpha=alpha,
    )
    return from_solution(graph, map_values(lambda x: root * x, solution), reached)
