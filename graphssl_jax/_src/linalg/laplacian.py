"""The linear system behind every propagation: (diag(d) - αA) U = B on some of the nodes."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.numerics import inverse_power_of_two, safe_divide, take
from graphssl_jax._src.graph.graph import Graph, real_weights
from graphssl_jax._src.graph.operators import edge_operator
from graphssl_jax._src.linalg.coarse import coarse_correction
from graphssl_jax._src.linalg.frontier import extend_past_underflow, solve_outward
from graphssl_jax._src.linalg.solve import solve_columns, with_linear_derivatives
from graphssl_jax._src.linalg.solvers import Solution, Solver


def solve_on_nodes(
    graph: Graph,
    rhs: Array,
    *,
    degree: Array,
    free: Array,
    solver: Solver,
    init: Array | None,
    alpha: Array | float = 1.0,
    leak: Array | float = 0.0,
    decays: bool = True,
) -> Solution:
    """Solves (diag(degree + leak) - αA) U = rhs on the `free` nodes, with U = 0 on the others.

    A solution that `decays` with distance has its faint rows resolved in further rounds.
    `Iteration` takes Jacobi steps, which are the methods' own fixed-point iterations. The system is
    not normalised to I - αS, because a rounded D^-½ leaks a little at every hop of a long path.
    """
    # An exact rescaling, so that weights may be of any size.
    scale = inverse_power_of_two(jnp.max(degree, where=free, initial=0))
    weights = scale * alpha * real_weights(graph)
    diagonal = jnp.where(free, scale * (degree + leak), 1)
    inner_weights = jnp.where(take(free, graph.senders) & take(free, graph.receivers), weights, 0)
    matvec = edge_operator(graph, -inner_weights, diagonal)
    b = jnp.where(free[:, None], scale * rhs, 0)
    start = None if init is None else jnp.where(free[:, None], init.astype(b.dtype), 0)

    if solver._is_unrolled:
        return solve_columns(matvec, b, solver, lambda x: safe_divide(x, diagonal[:, None]), start)
    if solver._is_direct:
        # Pivoting needs rows of similar size.
        unit = inverse_power_of_two(diagonal)[:, None]
        solution = solve_columns(lambda x: unit * matvec(x), unit * b, solver, lambda x: x, None)
        value = extend_past_underflow(lax.stop_gradient(matvec), lax.stop_gradient(diagonal), solution.value)
        return dataclasses.replace(solution, value=value)
    slack = jnp.where(free, scale * (leak + (1 - alpha) * degree), 0)
    coarse = coarse_correction(*lax.stop_gradient((graph, weights, diagonal, slack, free)))
    inverse_diagonal = 1 / lax.stop_gradient(diagonal)[:, None]

    def precondition(x: Array) -> Array:
        return inverse_diagonal * x + coarse(x)

    if not decays:
        return solve_columns(matvec, b, solver, precondition, start)
    return with_linear_derivatives(
        lambda: solve_outward(matvec, diagonal, b, solver, coarse, start), matvec, b, solver, precondition
    )
