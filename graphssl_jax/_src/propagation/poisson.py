"""Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.mesh import map_columns
from graphssl_jax._src.base.numerics import safe_divide, take
from graphssl_jax._src.graph.components import component_roots, component_sums
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.graph.operators import degrees, laplacian
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.laplacian import solve_on_nodes
from graphssl_jax._src.linalg.solve import map_values, solve_columns
from graphssl_jax._src.linalg.solvers import Solver
from graphssl_jax._src.propagation.result import Propagation, from_solution, warn_if_missed
from graphssl_jax._src.propagation.targets import check_problem, labelled_rows, reached_nodes

# An undamped iteration oscillates for ever on a bipartite graph.
_DAMPING = 0.9
# These scores are neither nearly constant nor faint, so they need a digit less than the other methods'.
_FLOAT32_TOLERANCE = 1e-5


def poisson(
    graph: Graph,
    targets: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    solver: Solver = DEFAULT_SOLVER,
    init: ArrayLike | None = None,
) -> Propagation:
    """Treats labels as sources and sinks. The method of choice for very few labels.

    On each component it solves LU = B with Σ dᵢUᵢ = 0, where B is the targets less their mean on the
    labelled rows, and zero elsewhere. The scores are signed. A component whose labels all agree has
    no source, and takes that label as its scores.

    Args:
        graph: An undirected graph.
        targets: `float[n, C]`.
        mask: `bool[n]`, the labelled rows. Left out, it is the non-zero rows, which must then be
            probabilities or multi-hot.
        solver: The default tolerance in float32 is 1e-5. `Iteration` repeats U ← U + 0.9 D⁻¹(B - LU),
            starting from zero.
        init: `float[n, C]`, earlier scores to start from.

    >>> path = gs.from_edges([0, 1, 2], [1, 2, 3], num_nodes=4)
    >>> gs.predict(gs.poisson(path, gs.one_hot([0, -1, -1, 1], 2)).scores).tolist()
    [0, 0, 1, 1]
    """
    targets, mask, init = check_problem("poisson", graph, targets, mask, solver, init, zeros_matter=True)
    return warn_if_missed("poisson", _poisson(graph, targets, mask, solver, init), solver, graph)


@jax.jit
def _poisson(graph: Graph, targets: Array, mask: Array | None, solver: Solver, init: Array | None) -> Propagation:
    targets, labelled = labelled_rows(graph, targets, mask)
    graph = graph.with_weights(graph.weights.astype(targets.dtype))
    roots, degree = component_roots(graph), degrees(graph)
    reached = reached_nodes(roots, labelled)

    def component_mean(values: Array, weights: Array) -> Array:
        shares = safe_divide(weights, component_sums(roots, weights))
        return component_sums(roots, shares[:, None] * values, graph.mesh)

    def rows_at(values: Array, nodes: Array) -> Array:
        return map_columns(lambda x: take(x, nodes), values, graph.mesh)

    mean_label = component_mean(targets, labelled.astype(targets.dtype))
    differs = (targets != rows_at(targets, _component_argmax(labelled.astype(jnp.int32), roots))).any(axis=1)
    free = reached_nodes(roots, labelled & differs)
    source = jnp.where((labelled & free)[:, None], targets - mean_label, 0)

    if source.dtype == jnp.float32:
        solver = solver._with_default_tolerance(_FLOAT32_TOLERANCE)
    if solver._is_unrolled:
        step_size = safe_divide(_DAMPING, degree)[:, None]
        start = None if init is None else init.astype(source.dtype)
        solution = solve_columns(laplacian(graph), source, solver, lambda x: step_size * x, start)
    else:
        # L is singular. Grounding one node a component picks one solution, since the source sums to zero.
        ground = _component_argmax(lax.stop_gradient(degree), roots)
        leak = jnp.where(ground == jnp.arange(len(roots)), lax.stop_gradient(degree), 0)
        start = None if init is None else init - rows_at(init, ground)
        solution = solve_on_nodes(
            graph, source, degree=degree, free=free, solver=solver, init=start, leak=leak, decays=False
        )

    def finish(potential: Array) -> Array:
        centred = potential - component_mean(potential, degree)
        # A node exactly between its labels scores zero, which would read as out of reach.
        tied = (centred == 0).all(axis=1, keepdims=True)
        nudge = jnp.finfo(centred.dtype).tiny ** 0.5 * lax.stop_gradient(mean_label)
        return jnp.where(free[:, None], centred + jnp.where(tied, nudge, 0), mean_label)

    return from_solution(graph, map_values(jnp.vectorize(finish, signature="(n,c)->(n,c)"), solution), reached)


def _component_argmax(values: Array, roots: Array) -> Array:
    """Returns, for each node, the first node of its component that has the largest value."""
    size = len(roots)
    is_largest = values == take(jax.ops.segment_max(values, roots, size), roots)
    candidates = jnp.where(is_largest, jnp.arange(size, dtype=jnp.int32), size)
    return take(jax.ops.segment_min(candidates, roots, size), roots)
