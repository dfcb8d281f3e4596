"""Preconditioned conjugate gradients, independently in each column."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.numerics import inverse_power_of_two, safe_divide
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.base.tuning import tuning
from graphssl_jax._src.linalg.solvers import LinearMap, Solution, Solver, require_limits, tolerance

# The recurrence's residual drifts from the true one through rounding. A true residual above this
# share of b means more than rounding: the matrix is singular in this precision, or is not linear.
_MAX_DRIFT = 0.05
_MIN_WIDENED_ROWS = 2**15


@pytree_dataclass
class ConjugateGradient(Solver):
    """Solves each column to a tolerance, and differentiates implicitly. The default solver.

    A derivative costs one more solve, and no memory for the steps taken.

    Attributes:
        tol: The relative residual to reach in every column, in the preconditioner's norm. `None` is
            1e-6 in float32 and 1e-12 in float64. May be traced.
        max_steps: The limit for one solve. May be traced.
        check_derivatives: A derivative solve has no flag to return, so one that does not converge
            gives NaN. If false, it gives its last iterate.
    """

    tol: float | Array | None = None
    _: dataclasses.KW_ONLY
    max_steps: int | Array = 10_000
    check_derivatives: bool = static(default=True)
    # Asks for the tolerance in the Euclidean norm as well as the preconditioner's.
    _plain_norm = False
    _needs_symmetry = True

    def solve(self, matvec: LinearMap, b: Array, *, preconditioner: LinearMap, init: Array | None) -> Solution:
        return _conjugate_gradient(matvec, b, self, preconditioner, init)

    def check(self, size: int) -> None:
        require_limits(self.tol, self.max_steps)

    def _ran_out_of_steps(self, result: Any) -> bool:
        return checks.is_concrete(self.max_steps) and bool(np.max(result.num_steps) >= np.asarray(self.max_steps))

    def _with_default_tolerance(self, tol: float) -> Solver:
        return dataclasses.replace(self, tol=tol) if self.tol is None else self

    def _for_derivatives(self) -> Solver:
        # A cotangent is as large on a node of tiny degree as elsewhere, and would swamp the other norm.
        solver = dataclasses.replace(self)
        vars(solver)["_plain_norm"] = True
        return solver


DEFAULT_SOLVER = ConjugateGradient()


class _State(NamedTuple):
    x: Array
    residual: Array
    preconditioned: Array
    direction: Array
    momentum: Array
    energy: Array  # the residual's squared norm under the preconditioner
    error: Array  # its squared norm relative to that of b
    active: Array
    step: Array


def _conjugate_gradient(
    matvec: LinearMap, b: Array, solver: ConjugateGradient, precondition: LinearMap, init: Array | None
) -> Solution:
    # Scaling each column keeps the squares of a tiny b, such as a cotangent, from underflowing.
    largest = jnp.abs(b).max(axis=0)
    scale = inverse_power_of_two(largest)
    b = b * scale
    preconditioned = precondition(b)
    energy = full_energy = _dot(b, preconditioned)
    full_norm = _dot(b, b)

    def error_of(residual: Array, energy: Array) -> Array:
        error = jnp.abs(safe_divide(energy, full_energy))
        return jnp.maximum(error, safe_divide(_dot(residual, residual), full_norm)) if solver._plain_norm else error

    x, residual = jnp.zeros_like(b), b
    if init is not None:
        x = jnp.where(largest > 0, init * scale, 0)
        residual = b - matvec(x)
        preconditioned = precondition(residual)
        energy = _dot(residual, preconditioned)
    # Far below rounding, the recurrence would underflow and divide zero by zero.
    goal = jnp.maximum(tolerance(solver.tol, b.dtype), jnp.finfo(b.dtype).eps ** 2) ** 2

    def advance(state: _State) -> _State:
        # Updating the direction first lets XLA do it in place.
        direction = state.preconditioned + state.momentum * state.direction
        image = matvec(direction)
        curvature = _dot(direction, image)
        active = state.active & (curvature > 0)
        length = jnp.where(active, state.energy / curvature, 0)
        x, residual = state.x + length * direction, state.residual - length * image
        preconditioned = precondition(residual)
        energy = _dot(residual, preconditioned)
        momentum = jnp.where(active, energy / state.energy, 0)
        error = error_of(residual, energy)
        active &= error > goal
        return _State(x, residual, preconditioned, direction, momentum, energy, error, active, state.step + 1)

    error = error_of(residual, energy)
    final = lax.while_loop(
        lambda state: state.active.any() & (state.step < solver.max_steps),
        advance,
        _State(x, residual, preconditioned, b, jnp.zeros_like(energy), energy, error, error > goal, jnp.int32(0)),
    )
    true_residual = b - matvec(final.x)
    reached = jnp.sqrt(final.error.max())
    drift = jnp.sqrt(safe_divide(_dot(true_residual, true_residual), full_norm).max())
    trusted = drift <= jnp.maximum(_MAX_DRIFT, 100 * reached)
    converged = jnp.all(final.error <= goal) & trusted
    return Solution(final.x / scale, converged, final.step, jnp.where(trusted, reached, drift))


def _dot(left: Array, right: Array) -> Array:
    products, width = left * right, math.gcd(len(left), tuning().sum_width)
    # A CPU adds up long rows faster than short ones. On a mesh, the reshape would move rows between devices.
    if len(left) >= _MIN_WIDENED_ROWS and jax.typeof(products).sharding.mesh.empty:
        products = products.reshape(len(left) // width, -1).sum(axis=0).reshape(width, -1)
    return products.sum(axis=0)
