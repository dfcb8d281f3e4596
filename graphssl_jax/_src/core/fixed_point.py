"""Nonlinear fixed points with implicit derivatives."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from graphssl_jax._src.core import checks, solvers
from graphssl_jax._src.core.conjugate_gradient import LinearMap, relative_norm
from graphssl_jax._src.core.solve import with_implicit_derivatives
from graphssl_jax._src.core.solvers import Solution


def fixed_point(
    step: Callable[[Any], Any],
    init: Any,
    *,
    tol: float | Array | None = None,
    max_steps: int | Array = 10_000,
    check_derivatives: bool = True,
) -> Solution:
    """Repeats `x = step(x)` until it settles, with derivatives by whatever `step` closes over.

    Derivatives iterate the linearised step, so they store no trajectory. `step` is compiled at every
    call, so call `fixed_point` under `jax.jit` when you repeat it.

    Args:
        step: A map that contracts near its fixed point.
        init: The first x: an array, or a pytree of arrays.
        tol: Stop when `|step(x) - x| <= tol |step(x)|`. `None` is 1e-6 in float32 and 1e-12 in
            float64. If `step` contracts by a factor c, the error is up to `tol / (1 - c)`.
        max_steps: The limit, for the derivative's iteration too.
        check_derivatives: Whether a derivative that does not converge gives NaN.

    Returns:
        A `Solution` whose value has the structure of `init`.

    >>> root = lambda a: gs.fixed_point(lambda x: (x + a / x) / 2, 1.0).value
    >>> round(float(root(4.0)), 4), round(float(jax.grad(root)(4.0)), 4)
    (2.0, 0.25)
    """
    solvers.require_limits(tol, max_steps)
    init = jax.tree.map(lambda leaf: checks.as_finite("init", leaf), init)

    def conform(leaf: Array, image: jax.ShapeDtypeStruct) -> Array:
        checks.require_shape("step(init)", image, leaf.shape, "that of init")
        return leaf.astype(jnp.result_type(leaf, image.dtype))

    start, unravel = ravel_pytree(jax.tree.map(conform, init, jax.eval_shape(lambda x: step(x), init)))
    checks.as_size("the number of entries in init", start.size, maximum=sys.maxsize)

    def flat_step(x: Array) -> Array:
        return ravel_pytree(step(unravel(x)))[0].astype(start.dtype)

    def solve_linear(jacobian: LinearMap, rhs: Array) -> Solution:
        return _settle(lambda x: x - jacobian(x) + rhs, rhs, tol, max_steps)

    solution = with_implicit_derivatives(
        lambda: _settle(flat_step, start, tol, max_steps),
        lambda x: x - flat_step(x),
        start,
        solve_linear,
        check=check_derivatives,
    )
    solvers.warn_unless_converged("fixed_point", solution, "Raise max_steps, or damp the step so that it contracts")
    return dataclasses.replace(solution, value=unravel(solution.value))


def _settle(step: LinearMap, start: Array, tol: float | Array | None, max_steps: int | Array) -> Solution:
    goal = solvers.tolerance(tol, start.dtype)

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x = step(state[0])
        return x, relative_norm(x - state[0], x), state[2] + 1

    x, change, num_steps = lax.while_loop(
        lambda state: (state[1] > goal) & (state[2] < max_steps),
        advance,
        (start, jnp.array(jnp.inf, start.dtype), jnp.int32(0)),
    )
    return Solution(x, change <= goal, num_steps, change)
