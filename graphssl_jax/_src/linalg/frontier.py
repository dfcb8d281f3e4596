"""Gives a direction to scores that are far below the solver's tolerance.

Scores can fall off exponentially with the distance from a label, so a converged solve leaves distant
rows as zeros or noise. Holding the trustworthy rows fixed and solving the remainder again, rescaled,
resolves a few more orders of magnitude in each round. Rows are measured as the solver weighs them,
times the root of their diagonal entry, so nodes that hang by tiny weights are redone as well.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.numerics import any_true, safe_divide
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.solvers import LinearMap, Solution, Solver

# A row is trusted when it is this many times the largest entry of the residual.
_MARGIN = 100


class _Round(NamedTuple):
    value: Array
    remaining: Array
    rhs: Array  # of the remaining rows, divided by magnitude
    magnitude: Array
    init: Array | None
    first: Array
    converged: Array
    num_steps: Array
    residual: Array


def solve_outward(
    matvec: LinearMap, diagonal: Array, b: Array, solver: Solver, coarse: LinearMap, init: Array | None
) -> Solution:
    """Solves `matvec(x) = b` so that every row that `b` can reach has the right direction."""
    zero, true = jnp.zeros((), b.dtype), jnp.array(True)
    start = _Round(jnp.zeros_like(b), jnp.ones((len(b), 1), bool), b, zero + 1, init, true, true, jnp.int32(0), zero)
    final = _run_rounds(matvec, diagonal, start, solver, coarse)
    return Solution(final.value, final.converged, final.num_steps, final.residual)


def extend_past_underflow(matvec: LinearMap, diagonal: Array, x: Array) -> Array:
    """Fills in the rows of a direct solution that underflowed. Derivatives stay those of `x`."""
    known = lax.stop_gradient(x)
    remaining = _row_sizes(known) < _smallest_size(x)
    rhs = jnp.where(remaining, -matvec(jnp.where(remaining, 0, known)), 0)
    zero, true = jnp.zeros((), x.dtype), jnp.array(True)
    start = _Round(known, remaining, rhs, zero + 1, None, ~true, true, jnp.int32(0), zero)
    return _run_rounds(matvec, diagonal, start, DEFAULT_SOLVER, jnp.zeros_like).value + (x - known)


def _row_sizes(x: Array) -> Array:
    return jnp.abs(x).max(axis=1, keepdims=True)


def _smallest_size(x: Array) -> float:
    """Rows are stored no smaller than this, which leaves room to rescale them without underflow."""
    return float(jnp.finfo(x.dtype).tiny) ** 0.5


def _run_rounds(matvec: LinearMap, diagonal: Array, start: _Round, solver: Solver, coarse: LinearMap) -> _Round:
    inverse_diagonal, root = 1 / diagonal[:, None], jnp.sqrt(diagonal)[:, None]

    def advance(state: _Round) -> _Round:
        def precondition(x: Array) -> Array:
            # The coarse level describes the whole system, so it only suits the first round.
            return inverse_diagonal * x + jnp.where(state.first, coarse(x), 0)

        def restricted(x: Array) -> Array:
            return jnp.where(state.remaining, matvec(x), x)

        solution = solver.solve(restricted, state.rhs, preconditioner=precondition, init=state.init)
        residual = state.rhs - restricted(solution.value)
        x, sizes = solution.value, _row_sizes(solution.value)
        threshold = jnp.minimum(_MARGIN * jnp.abs(residual / root).max(), (root * sizes).max() / _MARGIN)
        trusted = root * sizes > threshold
        remaining = state.remaining & ~trusted
        rhs = jnp.where(remaining, state.rhs - matvec(jnp.where(trusted, x, 0)), 0)
        largest = jnp.abs(rhs / root).max()
        underflows = ~state.first & (sizes * state.magnitude < _smallest_size(x))
        stored = jnp.where(underflows, safe_divide(x, sizes) * _smallest_size(x), x * state.magnitude)
        return _Round(
            value=jnp.where(state.remaining, stored, state.value),
            remaining=remaining,
            rhs=jnp.where(any_true(trusted), safe_divide(rhs, largest), 0),
            magnitude=state.magnitude * largest,
            init=None if state.init is None else jnp.zeros_like(x),
            first=jnp.array(False),
            converged=solution.converged,
            num_steps=state.num_steps + solution.num_steps,
            residual=jnp.maximum(state.residual, solution.residual),
        )

    return lax.while_loop(lambda state: state.converged & (jnp.abs(state.rhs).max() > 0), advance, start)
