"""The settings that choose a solver, and what a solve returns."""

import dataclasses
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.pytree import pytree_dataclass, static


class ConvergenceWarning(RuntimeWarning):
    """A solve that was called outside `jit` missed its tolerance."""


@pytree_dataclass
class ConjugateGradient:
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


@pytree_dataclass
class Iteration:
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


@pytree_dataclass
class ClosedForm:
    """Builds the dense matrix and solves directly, in O(n³) time. Limited to 20,000 nodes."""


Solver = ConjugateGradient | Iteration | ClosedForm
DEFAULT_SOLVER = ConjugateGradient()


@pytree_dataclass
class Solution:
    """The result of `solve` or `fixed_point`.

    Attributes:
        value: The solution.
        converged: `bool[]`.
        num_steps: `int32[]`.
        residual: `float[]`, the relative residual; for `solve`, that of the worst column.
        trajectory: `[num_steps, ...]` from `Iteration(trajectory=True)`, otherwise `None`.
    """

    value: Any
    converged: Array
    num_steps: Array
    residual: Array
    trajectory: Array | None = None


def tolerance(tol: float | Array | None, dtype: Any) -> float | Array:
    if tol is not None:
        return tol
    return 1e-12 if dtype == jnp.float64 else 1e-6


def require_limits(tol: float | Array | None, max_steps: int | Array) -> None:
    checks.require("max_steps", max_steps, lambda v: (v >= 0) & (v < 2**31), "it must be from 0 to 2**31 - 1")
    if tol is not None:
        checks.require("tol", tol, lambda v: v >= 0, "it must not be negative")


def require_solver(solver: Solver, size: int) -> None:
    if isinstance(solver, ConjugateGradient):
        require_limits(solver.tol, solver.max_steps)
    elif isinstance(solver, Iteration):
        require_limits(solver.tol, checks.as_size("num_steps", solver.num_steps, minimum=0))
    elif isinstance(solver, ClosedForm):
        checks.require_dense_size("ClosedForm", size, "Use the default solver, ConjugateGradient()")
    else:
        raise TypeError(f"solver is {solver!r}, but must be ConjugateGradient(), Iteration(num_steps) or ClosedForm().")


def has_tolerance(solver: Solver) -> bool:
    return not isinstance(solver, Iteration) or solver.tol is not None


def deserves_warning(result: Any, solver: Solver) -> bool:
    """Whether an eager solve missed a tolerance that was asked for, or is not even finite."""
    if not checks.is_concrete(result.converged, result.num_steps) or np.all(result.converged):
        return False
    return has_tolerance(solver) or has_blown_up(result)


def has_blown_up(result: Any) -> bool:
    return checks.is_concrete(result.residual) and not np.isfinite(result.residual).all()


def ran_out_of_steps(result: Any, solver: Solver) -> bool:
    if isinstance(solver, ConjugateGradient) and checks.is_concrete(solver.max_steps):
        return bool(np.max(result.num_steps) >= np.asarray(solver.max_steps))
    return isinstance(solver, Iteration)


def warn_unless_converged(name: str, result: Any, remedy: str, *, stacklevel: int = 3) -> None:
    if checks.is_concrete(result.converged, result.num_steps) and not np.all(result.converged):
        residual = f" (relative residual {np.max(result.residual):.1e})" if checks.is_concrete(result.residual) else ""
        message = f"{name} did not converge in {np.max(result.num_steps)} steps{residual}. {remedy}."
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
