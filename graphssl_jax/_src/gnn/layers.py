"""The GCN, GraphSAGE and GAT layers, as pure functions of their parameters. None applies an activation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import by_row, safe_rsqrt, take
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.gnn import features, inputs
from graphssl_jax._src.gnn.aggregators import aggregate_max, aggregate_mean, edge_softmax
from graphssl_jax._src.gnn.features import Features, SparseFeatures, is_off, project, require_rate
from graphssl_jax._src.gnn.inputs import AnyGraph
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.graph.operators import edge_operator, scaled_weights
from graphssl_jax._src.sampling.neighborhoods import Block

_ATTENTION_SLOPE = 0.2


def gcn_layer(
    graph: AnyGraph, nodes: ArrayLike | SparseFeatures, *, kernel: ArrayLike, bias: ArrayLike | None = None
) -> Array:
    """Returns Â X W + b (Kipf and Welling, 2017), where Â = D^-½ (A + I) D^-½ and D holds the degrees of A + I.

    A node that has a self-loop keeps it and gets no second one. In a directed graph, messages follow
    the edges and D counts those that arrive.

    Args:
        graph: A `Graph`, a `jraph.GraphsTuple` or a `Block`.
        nodes: X, `[n, f]`, dense or `SparseFeatures`.
        kernel: W, `float[f, d]`.
        bias: b, `float[d]`.

    >>> graph = gs.from_edges([0], [1], num_nodes=3)
    >>> gs.gcn_layer(graph, [[1.0], [3.0], [5.0]], kernel=jnp.eye(1)).round(3).tolist()
    [[2.0], [2.0], [5.0]]
    """
    nodes = inputs.as_feature_matrix(graph, nodes)
    kernel = _parameter("kernel", kernel, (nodes.shape[1], None))
    return _gcn(graph, nodes, kernel, _bias("bias", bias, kernel))


def sage_layer(
    graph: AnyGraph,
    nodes: ArrayLike | SparseFeatures,
    *,
    self_kernel: ArrayLike,
    neighbor_kernel: ArrayLike,
    bias: ArrayLike | None = None,
    pool_kernel: ArrayLike | None = None,
    pool_bias: ArrayLike | None = None,
) -> Array:
    """Returns xᵢ W_self + aᵢ W_neighbor + b (Hamilton, Ying and Leskovec, 2017).

    aᵢ is the weighted mean of i's neighbours or, given a `pool_kernel`, the elementwise maximum of
    ReLU(xⱼ W_pool + b_pool) over them. It is zero for a node without neighbours.

    Args:
        graph: A `Graph`, a `jraph.GraphsTuple` or a `Block`.
        nodes: `[n, f]`, dense or `SparseFeatures`.
        self_kernel: `float[f, d]`.
        neighbor_kernel: `float[f, d]`, or `float[p, d]` with pooling.
        bias: `float[d]`.
        pool_kernel: `float[f, p]`.
        pool_bias: `float[p]`.

    >>> graph, one = gs.from_edges([0], [1], num_nodes=3), jnp.eye(1)
    >>> gs.sage_layer(graph, [[1.0], [3.0], [5.0]], self_kernel=10 * one, neighbor_kernel=one).tolist()
    [[13.0], [31.0], [50.0]]
    """
    nodes = inputs.as_feature_matrix(graph, nodes)
    width, pool = nodes.shape[1], None
    self_kernel = _parameter("self_kernel", self_kernel, (width, None))
    if pool_kernel is not None:
        pool_kernel = _parameter("pool_kernel", pool_kernel, (width, None))
        width, pool = pool_kernel.shape[1], (pool_kernel, _bias("pool_bias", pool_bias, pool_kernel))
    elif pool_bias is not None:
        raise ValueError("pool_bias is given without pool_kernel. Pass both, or neither for the mean.")
    neighbor_kernel = _parameter("neighbor_kernel", neighbor_kernel, (width, self_kernel.shape[1]))
    return _sage(graph, nodes, self_kernel, neighbor_kernel, _bias("bias", bias, self_kernel), pool)


def gat_layer(
    graph: AnyGraph,
    nodes: ArrayLike | SparseFeatures,
    *,
    kernel: ArrayLike,
    sender_attention: ArrayLike,
    receiver_attention: ArrayLike,
    bias: ArrayLike | None = None,
    key: Array | None = None,
    dropout: float | Array = 0.0,
    dropout_per_head: bool = False,
) -> Array:
    """Returns Σⱼ aⱼᵢ zⱼ + b for each head (Veličković et al., 2018), where z = X W, as `float[n, H, d]`.

    The sum runs over the edges j → i, with a self-loop where there is none. aⱼᵢ sums to one and is
    proportional to wⱼᵢ exp(LeakyReLU₀.₂(s·zⱼ + r·zᵢ)), so that weights of one give the published layer.

    Args:
        graph: A `Graph`, a `jraph.GraphsTuple` or a `Block`.
        nodes: X, `[n, f]`, dense or `SparseFeatures`.
        kernel: W, `float[f, H, d]`.
        sender_attention: s, `float[H, d]`.
        receiver_attention: r, `float[H, d]`.
        bias: b, `float[H, d]`.
        key: A PRNG key, for dropout.
        dropout: The rate on X, on a, and on z after scoring.
        dropout_per_head: Whether each head drops other entries of X, as published. That is slower.

    >>> graph, zero = gs.from_edges([0], [1], num_nodes=3), jnp.zeros((1, 1))
    >>> options = dict(kernel=jnp.ones((1, 1, 1)), sender_attention=zero, receiver_attention=zero)
    >>> gs.gat_layer(graph, [[1.0], [3.0], [5.0]], **options).ravel().tolist()
    [2.0, 2.0, 5.0]
    """
    nodes = inputs.as_feature_matrix(graph, nodes)
    kernel = _parameter("kernel", kernel, (nodes.shape[1], None, None))
    sender_attention = _parameter("sender_attention", sender_attention, kernel.shape[1:])
    receiver_attention = _parameter("receiver_attention", receiver_attention, kernel.shape[1:])
    require_rate("dropout", dropout)
    if key is None and not is_off(dropout):
        raise ValueError("dropout needs random draws. Pass key= as well.")
    noise = None if is_off(dropout) else (key, dropout)
    attention = jnp.stack([sender_attention, receiver_attention])
    return _gat(graph, nodes, kernel, attention, _bias("bias", bias, kernel), noise, bool(dropout_per_head))


def smoothing(graph: AnyGraph, num_nodes: int) -> Callable[[Array], Array]:
    """Returns the product with GCN's Â."""
    loops = inputs.missing_loops(graph, num_nodes)
    scale = safe_rsqrt(inputs.incoming_degrees(graph, num_nodes) + loops)
    if isinstance(graph, Graph):
        return edge_operator(graph, scaled_weights(graph, scale), loops * scale**2).T

    def multiply(nodes: Array) -> Array:
        scaled = by_row(scale, nodes) * nodes
        totals = inputs.weighted_sum(graph, scaled) + inputs.targets_of(graph, by_row(loops, nodes) * scaled)
        return by_row(inputs.targets_of(graph, scale), nodes) * totals

    return multiply


def _parameter(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> Array:
    return checks.as_float(name, value, shape, "it must fit the features and the other parameters")


def _bias(name: str, value: ArrayLike | None, kernel: Array) -> Array | float:
    return 0.0 if value is None else _parameter(name, value, kernel.shape[1:])


def _aggregate_and_project(
    graph: AnyGraph, aggregate: Callable[[Array], Array], nodes: Features, kernel: Array
) -> Array:
    """Takes the cheaper order, since a linear aggregation commutes with the kernel."""
    if isinstance(nodes, SparseFeatures) or (kernel.shape[1] <= kernel.shape[0] and not isinstance(graph, Block)):
        return aggregate(project(nodes, kernel))
    return aggregate(nodes) @ kernel


@program
def _gcn(graph: AnyGraph, nodes: Features, kernel: Array, bias: Array) -> Array:
    return _aggregate_and_project(graph, smoothing(graph, nodes.shape[0]), nodes, kernel) + bias


@program
def _sage(
    graph: AnyGraph, nodes: Features, self_kernel: Array, neighbor_kernel: Array, bias: Array, pool: Any
) -> Array:
    if pool is None:
        neighbors = _aggregate_and_project(graph, lambda x: aggregate_mean(graph, x), nodes, neighbor_kernel)
    else:
        neighbors = aggregate_max(graph, jax.nn.relu(project(nodes, pool[0]) + pool[1])) @ neighbor_kernel
    return project(inputs.targets_of(graph, nodes), self_kernel) + neighbors + bias


@program(static="per_head")
def _gat(
    graph: AnyGraph, nodes: Features, kernel: Array, attention: Array, bias: Array, noise: Any, per_head: bool
) -> Array:
    keys = None if noise is None else jax.random.split(noise[0], 4)

    def drop(index: int, values: Any) -> Any:
        return values if keys is None else features.dropout(keys[index], values, noise[1])

    if keys is not None and per_head:
        heads = jax.random.split(keys[0], kernel.shape[1]), kernel.swapaxes(0, 1)
        by_head = lax.map(lambda head: project(features.dropout(head[0], nodes, noise[1]), head[1]), heads)
        values = by_head.swapaxes(0, 1)
    else:
        values = project(drop(0, nodes), kernel)

    # One product with a block-diagonal matrix is much faster than a short sum for each head.
    blocks = attention[:, :, :, None] * jnp.eye(kernel.shape[1], dtype=attention.dtype)[:, None]
    sent, received = (values.reshape(len(values), -1) @ block.reshape(-1, kernel.shape[1]) for block in blocks)
    edges, loops = inputs.edges_of(graph), inputs.missing_loops(graph, len(values))
    scores = jax.nn.leaky_relu(take(sent, edges.senders) + take(received, edges.receivers), _ATTENTION_SLOPE)
    own_scores = jax.nn.leaky_relu(inputs.targets_of(graph, sent + received), _ATTENTION_SLOPE)
    shares, own_shares = edge_softmax(edges, scores, inputs.targets_of(graph, loops).astype(values.dtype), own_scores)
    shares, own_shares, values = drop(1, shares), drop(2, own_shares), drop(3, values)
    return inputs.weighted_sum(graph, values, shares) + own_shares[..., None] * inputs.targets_of(graph, values) + bias
