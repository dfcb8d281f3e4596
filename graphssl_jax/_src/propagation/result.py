"""What every propagation returns."""

from jax import Array

from graphssl_jax._src.core import solvers
from graphssl_jax._src.core.graph import Graph
from graphssl_jax._src.core.pytree import pytree_dataclass
from graphssl_jax._src.core.solvers import Solution, Solver


@pytree_dataclass
class Propagation:
    """The result of a propagation.

    Attributes:
        scores: `float[n, C]`; zero where no label reaches.
        reached: `bool[n]`, whether a node has a path to a label.
        converged: `bool[]`. Also false if the graph's `overflow` is set.
        num_steps: `int32[]`.
        residual: `float[]`, the relative residual of the worst column.
        trajectory: `float[num_steps, n, C]` from `Iteration(trajectory=True)`, otherwise `None`.
    """

    scores: Array
    reached: Array
    converged: Array
    num_steps: Array
    residual: Array
    trajectory: Array | None = None


def from_solution(graph: Graph, solution: Solution, reached: Array) -> Propagation:
    converged = solution.converged & ~graph.overflow
    return Propagation(solution.value, reached, converged, solution.num_steps, solution.residual, solution.trajectory)


def warn_if_missed(method: str, result: Propagation, solver: Solver) -> Propagation:
    if solvers.has_tolerance(solver):
        remedy = (
            "If that is the solver's limit, allow more steps. Otherwise check graph.overflow, or the graph is "
            "nearly disconnected for this precision: widen the bandwidth or use float64"
        )
        solvers.warn_unless_converged(method, result, remedy, stacklevel=4)
    return result
