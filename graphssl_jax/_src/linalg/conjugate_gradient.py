"""Preconditioned conjugate gradients, independently in each column."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.numerics import inverse_power_of_two, safe_divide
from graphssl_jax._src.base.tuning import tuning
from graphssl_jax._src.linalg.solvers import ConjugateGradient, Solution, tolerance

LinearMap = Callable[[Array], Array]

# The recurrence's residual drifts from the true one through rounding. A true residual above this
# share of b means more than rounding: the matrix is singular in this precision, or is not linear.
_MAX_DRIFT = 0.05
_MIN_WIDENED_ROWS = 2**15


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


def conjugate_gradient(
    matvec: LinearMap,
    b: Array,
    solver: ConjugateGradient,
    precondition: LinearMap,
    *,
    init: Array | None = None,
    rows: Array | bool = True,
    plain_norm: bool = False,
) -> tuple[Solution, Array]:
    """Solves for `b[n, C]`, without derivatives. Also returns the true residual `b - matvec(x)`.

    `rows[n, 1]` restricts the system to some rows and columns; `b` and `init` are zero in the others.
    `plain_norm` asks for the tolerance in the Euclidean norm as well as the preconditioner's.
    """

    def restricted(residual: Array) -> Array:
        return jnp.where(rows, precondition(residual), 0)

    # Scaling each column keeps the squares of a tiny b, such as a cotangent, from underflowing.
    largest = jnp.abs(b).max(axis=0)
    scale = inverse_power_of_two(largest)
    b = b * scale
    preconditioned = restricted(b)
    energy = full_energy = _dot(b, preconditioned)
    full_norm = _dot(b, b)

    def error_of(residual: Array, energy: Array) -> Array:
        error = jnp.abs(safe_divide(energy, full_energy))
        return jnp.maximum(error, safe_divide(_dot(residual, residual), full_norm)) if plain_norm else error

    x, residual = jnp.zeros_like(b), b
    if init is not None:
        x = jnp.where(largest > 0, init * scale, 0)
        residual = b - matvec(x)
        preconditioned = restricted(residual)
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
        preconditioned = restricted(residual)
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
    true_residual = jnp.where(rows, b - matvec(final.x), 0)
    reached = jnp.sqrt(final.error.max())
    drift = jnp.sqrt(safe_divide(_dot(true_residual, true_residual), full_norm).max())
    trusted = drift <= jnp.maximum(_MAX_DRIFT, 100 * reached)
    converged = jnp.all(final.error <= goal) & trusted
    return Solution(final.x / scale, converged, final.step, jnp.where(trusted, reached, drift)), true_residual / scale


def _dot(left: Array, right: Array) -> Array:
    products, width = left * right, math.gcd(len(left), tuning().sum_width)
    # A CPU adds up long rows faster than short ones. On a mesh, the reshape would move rows between devices.
    if len(left) >= _MIN_WIDENED_ROWS and jax.typeof(products).sharding.mesh.empty:
        products = products.reshape(len(left) // width, -1).sum(axis=0).reshape(width, -1)
    return products.sum(axis=0)


def relative_norm(x: Array, reference: Array) -> Array:
    """Returns the largest ratio between the norms of matching columns."""
    scale = inverse_power_of_two(jnp.abs(reference).max(axis=0))
    size, reference_size = (jnp.linalg.norm(lax.stop_gradient(v) * scale, axis=0) for v in (x, reference))
    return jnp.where(reference_size == 0, size, size / reference_size).max()
