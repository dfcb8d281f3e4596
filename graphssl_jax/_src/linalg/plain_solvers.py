"""The solvers that JAX differentiates through: a fixed number of steps, and a direct solve."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.numerics import relative_norm
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.linalg.solvers import LinearMap, Solution, Solver, require_limits, tolerance


@pytree_dataclass
class Iteration(Solver):
    """Runs the fixed-point iteration as a `lax.scan`, and differentiates by unrolling it.

    Attributes:
        num_steps: How many steps to take, converged or not.
        trajectory: Whether to return the state after each step.
        tol: The relative residual that counts as converged. If given, missing it also warns. A
            result that is not finite always warns.
    """

    num_steps: int = static()
    _: dataclasses.KW_ONLY
    trajectory: bool = static(default=False)
    tol: float | Array | None = None
    _is_unrolled = True

    def solve(self, matvec: LinearMap, b: Array, *, preconditioner: LinearMap, init: Array | None) -> Solution:
        def advance(x: Array, _: None) -> tuple[Array, Array | None]:
            x = x + preconditioner(b - matvec(x))
            return x, x if self.trajectory else None

        x, trajectory = lax.scan(advance, jnp.zeros_like(b) if init is None else init, length=self.num_steps)
        update = preconditioner(b - matvec(x))
        residual = relative_norm(update, preconditioner(b))
        stalled = _has_stalled(x, update, middle_update=preconditioner(b - matvec(x + update / 2)))
        converged = (residual <= tolerance(self.tol, b.dtype)) | stalled
        return Solution(x, converged, jnp.int32(self.num_steps), residual, trajectory)

    def check(self, size: int) -> None:
        require_limits(self.tol, checks.as_size("num_steps", self.num_steps, minimum=0))


@pytree_dataclass
class ClosedForm(Solver):
    """Builds the dense matrix and solves directly, in O(n³) time. Limited to 20,000 nodes."""

    _is_direct = True

    def solve(self, matvec: LinearMap, b: Array, *, preconditioner: LinearMap, init: Array | None) -> Solution:
        with jax.default_matmul_precision("highest"):
            x = jnp.linalg.solve(matvec(jnp.eye(len(b), dtype=b.dtype)), b)
        residual = relative_norm(b - matvec(x), b)
        return Solution(x, residual <= jnp.finfo(b.dtype).eps ** (1 / 3), jnp.int32(0), residual)

    def check(self, size: int) -> None:
        checks.require_dense_size("ClosedForm", size, "Use the default solver, ConjugateGradient()")


def _has_stalled(x: Array, update: Array, *, middle_update: Array) -> Array:
    """Whether `update` is lost in the rounding of `x`, and so is as small as it will ever be.

    On a bipartite graph rounding also keeps x swinging slightly. The swing cancels at its middle,
    `x + update / 2`, where the update is `middle_update`.
    """
    eps = jnp.finfo(x.dtype).eps
    size = relative_norm(update, x)
    only_swings = (size <= eps ** (2 / 3)) & (relative_norm(middle_update, x) <= 2 * eps)
    return (size <= 2 * eps) | only_swings
