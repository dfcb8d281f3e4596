"""Differentiable linear solves."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.pytree import call_jitted
from graphssl_jax._src.linalg import solvers
from graphssl_jax._src.linalg.conjugate_gradient import DEFAULT_SOLVER
from graphssl_jax._src.linalg.solvers import LinearMap, Solution, Solver


def solve(
    matvec: LinearMap,
    b: ArrayLike,
    *,
    solver: Solver = DEFAULT_SOLVER,
    preconditioner: LinearMap | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Solves `matvec(x) = b`, with derivatives by `b` and by whatever `matvec` closes over.

    A plain function is compiled at every call, so call `solve` under `jax.jit` when you repeat it.
    An `Operator` or a `jax.tree_util.Partial` is compiled once.

    Args:
        matvec: Multiplies by an n x n matrix M, which must be symmetric and positive definite for
            `ConjugateGradient`. It takes `[n]` if `b` is a vector, and otherwise `[n, C]` for any C.
        b: `float[n]` or `float[n, C]`.
        solver: `Iteration` repeats `x += preconditioner(b - matvec(x))`. That diverges unless the
            eigenvalues of the preconditioned M lie between 0 and 2, so it may need a preconditioner.
        preconditioner: Multiplies by an approximate inverse of M, such as `1 / diag(M)`.
        init: A starting point, shaped like `b`.

    Returns:
        A `Solution` whose value is shaped like `b`.

    >>> laplacian = gs.laplacian(gs.from_edges([0], [1], num_nodes=2))
    >>> solution = gs.solve(lambda x: x + laplacian @ x, jnp.array([3.0, 0.0]))
    >>> solution.value.round(3).tolist(), bool(solution.converged)
    ([2.0, 1.0], True)
    """
    b = checks.as_finite("b", b)
    checks.require_shape("b", b, (None,) if b.ndim < 2 else (None, None), "a vector, or a matrix of columns")
    checks.as_size("the number of entries in b", b.size, maximum=sys.maxsize)
    solvers.as_solver(solver, len(b))
    if init is not None:
        init = checks.as_finite("init", init, b.shape, "that of b")
    solution = call_jitted(_solve, [matvec, preconditioner], matvec, b, solver, preconditioner, init)
    if solvers.deserves_warning(solution, solver):
        solvers.warn_unless_converged("solve", solution, _remedy(solution, solver))
    return solution


def _remedy(solution: Solution, solver: Solver) -> str:
    if solver._is_unrolled and solvers.has_blown_up(solution):
        return "The iteration diverged: pass a preconditioner, such as 1 / diag(M), or use ConjugateGradient()"
    if solver._ran_out_of_steps(solution):
        return "It reached the step limit: allow more steps, or pass a preconditioner, such as 1 / diag(M)"
    if solver._needs_symmetry:
        return "Check that matvec is finite, symmetric and positive definite in this precision"
    return "The matrix is not finite, or is singular in this precision"


@jax.jit
def _solve(
    matvec: LinearMap, b: Array, solver: Solver, preconditioner: LinearMap | None, init: Array | None
) -> Solution:
    image = jax.eval_shape(lambda x: matvec(x), b)
    checks.require_shape("matvec(b)", image, b.shape, "that of b")
    if preconditioner is not None:
        checks.require_shape("preconditioner(b)", jax.eval_shape(lambda x: preconditioner(x), b), b.shape, "that of b")
    dtype = jnp.result_type(b, image.dtype)

    def on_columns(function: LinearMap) -> LinearMap:
        mapped = function if b.ndim == 2 else jax.vmap(lambda x: function(x), in_axes=1, out_axes=1)
        return lambda x: mapped(x).astype(dtype)

    def as_columns(x: Array) -> Array:
        return x.reshape(len(b), -1).astype(dtype)

    precondition = on_columns((lambda x: x) if preconditioner is None else preconditioner)
    start = None if init is None else as_columns(init)
    solution = solve_columns(on_columns(matvec), as_columns(b), solver, precondition, start)
    return map_values(lambda x: x.reshape(*x.shape[:-2], *b.shape), solution)


def map_values(function: Callable[[Array], Array], solution: Solution) -> Solution:
    """Applies `function` to a solution's value and to its whole trajectory."""
    value, trajectory = jax.tree.map(function, (solution.value, solution.trajectory))
    return dataclasses.replace(solution, value=value, trajectory=trajectory)


def solve_columns(matvec: LinearMap, b: Array, solver: Solver, precondition: LinearMap, init: Array | None) -> Solution:
    def run() -> Solution:
        return solver.solve(matvec, b, preconditioner=precondition, init=init)

    if solver._is_direct or solver._is_unrolled:
        return run()
    return with_linear_derivatives(run, matvec, b, solver, precondition)


def with_linear_derivatives(
    run: Callable[[], Solution], matvec: LinearMap, b: Array, solver: Solver, precondition: LinearMap
) -> Solution:
    """Gives `run`, any way of solving `matvec(x) = b`, the derivatives of the exact solution."""

    def solve_again(_: LinearMap, rhs: Array) -> Solution:
        return solver._for_derivatives().solve(matvec, rhs, preconditioner=precondition, init=None)

    return with_implicit_derivatives(run, lambda x: matvec(x) - b, b, solve_again, check=solver.check_derivatives)


def with_implicit_derivatives(
    run: Callable[[], Solution],
    equation: Callable[[Array], Array],
    like: Array,
    solve_linear: Callable[[LinearMap, Array], Solution],
    *,
    check: bool,
) -> Solution:
    """Differentiates the root of `equation` that `run` finds, by the implicit function theorem."""

    def find_root(*_: Any) -> tuple[Array, tuple[Array, ...]]:
        solution = run()
        # custom_root gives its extra outputs tangents of their own dtype, so they must be floats.
        report = (solution.converged, solution.num_steps, solution.residual)
        return solution.value, tuple(jnp.asarray(part, like.dtype) for part in report)

    def solve_or_nan(jacobian: LinearMap, rhs: Array) -> Array:
        solution = solve_linear(jacobian, rhs)
        return jnp.where(solution.converged, solution.value, jnp.nan) if check else solution.value

    def solve_tangent(jacobian: LinearMap, rhs: Array) -> Array:
        return lax.custom_linear_solve(jacobian, rhs, solve_or_nan, transpose_solve=solve_or_nan)

    value, report = lax.custom_root(equation, jnp.zeros_like(like), find_root, solve_tangent, has_aux=True)
    converged, num_steps, residual = lax.stop_gradient(report)
    return Solution(value, converged > 0, num_steps.astype(jnp.int32), residual)
