"""A graph's matrices, as operators on the fast product."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.mesh import split_rows
from graphssl_jax._src.base.numerics import safe_divide, safe_rsqrt, take
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.graph.graph import Graph, checks_graph, real_weights, require_undirected
from graphssl_jax._src.graph.product import Matrix, product
from graphssl_jax._src.graph.sharded_layout import ShardedLayout


@pytree_dataclass
class Operator:
    """An n x n matrix of a graph, ready for repeated products.

    `operator @ x` and `operator(x)` take `x[n, ...]`, and `operator.T` is the transpose. Derivatives
    reach `x` and the graph's weights, in both modes and to any order.
    """

    # The operator is diag(_left) M diag(_right), with None for a factor left out. A symmetric M is
    # stored once, and any other is followed by its transpose.
    _matrices: tuple[Matrix, ...]
    _left: Array | None
    _right: Array | None
    _size: int = static()

    # Keeps NumPy from treating `array @ operator` as a product with an object scalar.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return self._size, self._size

    @property
    def T(self) -> "Operator":
        return dataclasses.replace(self, _matrices=self._matrices[::-1], _left=self._right, _right=self._left)

    def __matmul__(self, x: ArrayLike) -> Array:
        return _apply(self, checks.as_array(x))

    __call__ = __matmul__

    def __repr__(self) -> str:
        return f"Operator(shape={self.shape})"


@jax.jit
def _apply(operator: Operator, x: Array) -> Array:
    checks.require_shape("x", x, (operator._size, ...), "one row for each node")
    dtype = jnp.result_type(checks.as_float("x", x), *jax.tree.leaves(operator._matrices[0][1]))
    matrices = [(layout, jax.tree.map(lambda v: v.astype(dtype), values)) for layout, values in operator._matrices]
    columns = x.reshape(len(x), math.prod(x.shape[1:])).astype(dtype)
    if isinstance(layout := matrices[0][0], ShardedLayout):
        # Also shows jit the mesh of an operator that it got through a closure.
        columns = split_rows(columns, layout.mesh)
    scaled = columns if operator._right is None else operator._right[:, None] * columns
    result = product(matrices[0], matrices[-1], scaled)
    if operator._left is not None:
        result = operator._left[:, None] * result
    return result.reshape(x.shape)


def edge_operator(graph: Graph, weights: Array, diagonal: Array | None = None) -> Operator:
    """Returns the matrix with the graph's edges and any `weights`, signed ones too, plus a diagonal."""
    matrices = tuple((layout, layout.place(weights, diagonal)) for layout in graph._layouts)
    return Operator(matrices, None, None, graph.num_nodes)


def scaled_weights(graph: Graph, scale: Array) -> Array:
    """Returns the edge weights of diag(scale) A diag(scale)."""
    return take(scale, graph.senders) * real_weights(graph) * take(scale, graph.receivers)


@checks_graph
@functools.partial(jax.jit, static_argnames=("weighted", "incoming"))
def degrees(graph: Graph, *, weighted: bool = True, incoming: bool = False) -> Array:
    """Returns the row sums of A, `float[n]`. A self-loop counts once.

    Args:
        graph: Any graph.
        weighted: If false, count edges instead of adding their weights.
        incoming: For a directed graph, sum the columns instead.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> gs.degrees(path).tolist()
    [1.0, 4.0, 3.0]
    """
    weights = graph.weights if weighted else jnp.ones_like(graph.weights)
    if graph.directed:
        return jax.ops.segment_sum(weights, graph.receivers if incoming else graph.senders, graph.num_nodes)
    other_ends = jnp.where(graph.senders == graph.receivers, graph.num_nodes, graph.receivers)
    return jax.ops.segment_sum(weights, graph.senders, graph.num_nodes).at[other_ends].add(weights, mode="drop")


@checks_graph
@jax.jit
def adjacency(graph: Graph) -> Operator:
    """Returns A. `(A @ x)[i]` sums over the edges that leave i; `A.T` sums over those that arrive.

    >>> graph = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> (gs.adjacency(graph) @ jnp.array([1.0, 10.0, 100.0])).tolist()
    [10.0, 301.0, 30.0]
    """
    return edge_operator(graph, graph.weights)


@checks_graph
@jax.jit
def transition(graph: Graph) -> Operator:
    """Returns the random walk's P = D⁻¹A, which averages over neighbours. Isolated nodes get zero.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> (gs.transition(path) @ jnp.array([1.0, 10.0, 100.0]))[1].item()
    75.25
    """
    return dataclasses.replace(adjacency(graph), _left=safe_divide(1.0, degrees(graph)))


@checks_graph
@jax.jit
def normalized_adjacency(graph: Graph) -> Operator:
    """Returns S = D^-½ A D^-½ of an undirected graph. Isolated nodes get zero.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> (gs.normalized_adjacency(path) @ jnp.array([1.0, 10.0, 100.0]))[0].item()
    5.0
    """
    require_undirected(graph, "normalized_adjacency")
    return edge_operator(graph, scaled_weights(graph, safe_rsqrt(degrees(graph))))


@checks_graph
@functools.partial(jax.jit, static_argnames="normalized")
def laplacian(graph: Graph, *, normalized: bool = False) -> Operator:
    """Returns L = D - A or, for an undirected graph, the `normalized` I - S. Isolated nodes get zero.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> (gs.laplacian(path) @ jnp.array([1.0, 10.0, 100.0])).tolist()
    [-9.0, -261.0, 270.0]
    """
    degree = degrees(graph)
    if not normalized:
        return edge_operator(graph, -graph.weights, degree)
    require_undirected(graph, "The normalized Laplacian")
    return edge_operator(graph, -scaled_weights(graph, safe_rsqrt(degree)), (degree > 0).astype(degree.dtype))


@checks_graph
@jax.jit
def random_walk_laplacian(graph: Graph) -> Operator:
    """Returns D⁻¹L = I - P. Isolated nodes get zero.

    >>> path = gs.from_edges([0, 1], [1, 2], [1.0, 3.0], num_nodes=3)
    >>> (gs.random_walk_laplacian(path) @ jnp.array([1.0, 10.0, 100.0]))[1].item()
    -65.25
    """
    return dataclasses.replace(laplacian(graph), _left=safe_divide(1.0, degrees(graph)))
