"""The propagations of APPNP and GRAND, which have no parameters."""

import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.gnn import inputs
from graphssl_jax._src.gnn.inputs import AnyGraph
from graphssl_jax._src.gnn.layers import smoothing
from graphssl_jax._src.graph.graph import Graph, require_undirected
from graphssl_jax._src.linalg import solvers
from graphssl_jax._src.linalg.solve import solve_columns
from graphssl_jax._src.linalg.solvers import Iteration, Solution, Solver
from graphssl_jax._src.sampling.neighborhoods import Block

TEN_STEPS = Iteration(10)


def appnp_propagation(
    graph: AnyGraph, nodes: ArrayLike, *, teleport: float | Array = 0.1, solver: Solver = TEN_STEPS
) -> Array:
    """Returns Z = t (I - (1 - t) Â)⁻¹ H (Gasteiger, Bojchevski and Günnemann, 2019), with GCN's Â.

    That is `label_spreading` of H with α = 1 - t, on the graph with self-loops.

    Args:
        graph: A `Graph` or a `jraph.GraphsTuple`.
        nodes: H, `float[n, ...]`.
        teleport: t, in (0, 1]. May be traced and differentiated.
        solver: `Iteration` repeats Z ← (1 - t) Â Z + t H from H, as published. `ConjugateGradient`
            solves exactly, and needs symmetric weights. A solve that misses its tolerance gives NaN.

    >>> pair = gs.from_edges([0], [1], num_nodes=2)
    >>> gs.appnp_propagation(pair, [4.0, 0.0], teleport=0.5).round().tolist()
    [3.0, 1.0]
    """
    nodes = _as_whole_graph_nodes("appnp_propagation", graph, nodes)
    checks.require_shape("teleport", checks.as_array(teleport), (), "one number")
    checks.require("teleport", teleport, lambda t: (t > 0) & (t <= 1), "it must be above 0 and at most 1")
    solvers.as_solver(solver, len(nodes))
    if solver._needs_symmetry and isinstance(graph, Graph):
        require_undirected(graph, "appnp_propagation with ConjugateGradient")
    solution = _appnp(graph, nodes, teleport, solver)
    if not solver._has_goal:
        return solution.value
    remedy = "Allow more steps, or raise teleport"
    if solver._needs_symmetry and not isinstance(graph, Graph):
        remedy = "Check that every edge has a reverse of the same weight, or use Iteration; else allow more steps"
    solvers.warn_unless_converged("appnp_propagation", solution, remedy)
    return jnp.where(solution.converged, solution.value, jnp.nan)


def grand_propagation(graph: AnyGraph, nodes: ArrayLike, *, order: int = 8) -> Array:
    """Returns the mean of Âᵏ X over k = 0, ..., `order` (Feng et al., 2020), with GCN's Â.

    Args:
        graph: A `Graph` or a `jraph.GraphsTuple`.
        nodes: X, `float[n, ...]`.
        order: Static.

    >>> gs.grand_propagation(gs.from_edges([0], [1], num_nodes=2), [4.0, 0.0], order=1).round().tolist()
    [3.0, 1.0]
    """
    nodes = _as_whole_graph_nodes("grand_propagation", graph, nodes)
    return _mean_of_powers(graph, nodes, checks.as_size("order", order, minimum=0))


def _as_whole_graph_nodes(function: str, graph: AnyGraph, nodes: ArrayLike) -> Array:
    if isinstance(graph, Block):
        raise TypeError(f"{function} takes many hops, but graph is a Block, which holds one. Pass the whole graph.")
    nodes = inputs.as_nodes(graph, nodes)
    weights = graph.weights if isinstance(graph, Graph) else inputs.edges_of(graph).weights
    return nodes.astype(jnp.result_type(nodes, weights))


@program
def _appnp(graph: AnyGraph, nodes: Array, teleport: float | Array, solver: Solver) -> Solution:
    smooth, columns, teleport = (
        smoothing(graph, len(nodes)),
        nodes.reshape(len(nodes), -1),
        jnp.asarray(teleport, nodes.dtype),
    )
    solution = solve_columns(lambda z: z - (1 - teleport) * smooth(z), teleport * columns, solver, lambda r: r, columns)
    return Solution(solution.value.reshape(nodes.shape), solution.converged, solution.num_steps, solution.residual)


@program(static="order")
def _mean_of_powers(graph: AnyGraph, nodes: Array, order: int) -> Array:
    smooth = smoothing(graph, len(nodes))
    # Horner's rule, which carries one array.
    return lax.scan(lambda total, _: (nodes + smooth(total), None), nodes, length=order)[0] / (order + 1)
