"""What every propagation returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.numerics import any_true
from graphssl_jax._src.base.pytree import pytree_dataclass
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.linalg import solvers
from graphssl_jax._src.linalg.solvers import Solution, Solver

# Not None, which JAX puts in fields when it rebuilds a pytree.
_FROM_SCORES: Any = ...


@pytree_dataclass
class Propagation:
    """The result of a rule. Your own may return one too, as `Propagation(scores, converged=solution.converged)`.

    Left out, `reached` is the rows that are not zero, `converged` whether all scores are finite, and the rest zero.

    Attributes:
        scores: `float[n, C]`; zero where no label reaches. NaN if a traced weight is negative or
            not finite.
        reached: `bool[n]`, whether a node has a path to a label.
        converged: `bool[]`. Also false if the graph's `overflow` is set, if a score is not finite, or
            if `harmonic`'s scores are not averages of its targets.
        num_steps: `int32[]`.
        residual: `float[]`, the relative residual of the worst column.
        trajectory: `float[num_steps, n, C]` from `Iteration(trajectory=True)`, otherwise `None`.
    """

    scores: Array
    reached: Array = _FROM_SCORES
    converged: Array = _FROM_SCORES
    num_steps: Array = _FROM_SCORES
    residual: Array = _FROM_SCORES
    trajectory: Array | None = None

    def __post_init__(self) -> None:
        if left_out := [name for name, value in vars(self).items() if value is _FROM_SCORES]:
            scores = checks.as_float("scores", self.scores, (..., None, None), "a row for each node")
            vars(self).update(
                {name: value for name, value in _defaults(scores).items() if name in left_out}, scores=scores
            )


@jax.jit
def _defaults(scores: Array) -> dict[str, Array]:
    zeros = jnp.zeros(scores.shape[:-2], scores.dtype)
    is_finite = jnp.isfinite(scores).all(axis=(-2, -1))
    return {
        "reached": (scores != 0).any(axis=-1),
        "converged": is_finite,
        "num_steps": jnp.int32(zeros),
        "residual": zeros,
    }


def from_solution(graph: Graph, solution: Solution, reached: Array) -> Propagation:
    # Traced weights cannot be refused, and a bad one may pass for a missing edge. A factor, unlike
    # a `where`, spoils the gradient too.
    spoiler = jnp.where(_has_bad_weights(graph), jnp.nan, 1)
    scores, residual, trajectory = jax.tree.map(
        lambda x: x * spoiler, (solution.value, solution.residual, solution.trajectory)
    )
    converged = solution.converged & ~graph.overflow & ~any_true(~jnp.isfinite(scores))
    return Propagation(scores, reached, converged, solution.num_steps, residual, trajectory)


def _has_bad_weights(graph: Graph) -> Array:
    weights = lax.stop_gradient(graph.weights)
    return any_true(graph.edge_mask & ~(jnp.isfinite(weights) & (weights >= 0)))


def warn_if_missed(method: str, result: Propagation, solver: Solver, graph: Graph | None = None) -> Propagation:
    if solvers.deserves_warning(result, solver):
        solvers.warn_unless_converged(method, result, _cause(result, solver, graph), stacklevel=4)
    return result


def _cause(result: Propagation, solver: Solver, graph: Graph | None) -> str:
    if graph is not None:
        bad_weights = _has_bad_weights(graph)
        if checks.is_concrete(bad_weights) and bad_weights:
            return "A weight is negative or not finite, so the scores are NaN: check what computed the weights"
        if checks.is_concrete(graph.overflow) and np.any(graph.overflow):
            return "The graph's overflow is set, so edges are missing: raise max_neighbors"
    if solver._ran_out_of_steps(result) and not solvers.has_blown_up(result):
        return "It reached the step limit: allow the solver more steps"
    remedy = "widen the bandwidth" + ("" if result.scores.dtype == jnp.float64 else " or use float64")
    return f"The graph is too nearly disconnected for {result.scores.dtype} and this tolerance: {remedy}"
