"""Flax modules that own the parameters of one layer. The parameters' names are stored data: keep them."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.gnn import inputs
from graphssl_jax._src.gnn.features import is_off, project
from graphssl_jax._src.gnn.inputs import AnyGraph
from graphssl_jax._src.gnn.layers import gat_layer, gcn_layer, sage_layer

_GLOROT = nn.initializers.glorot_uniform()
_GLOROT_BY_HEAD = nn.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=1)
# Glorot's rule for a head's d x 1 matrix.
_ATTENTION = nn.initializers.variance_scaling(2.0, "fan_in", "uniform", in_axis=1, out_axis=0)


class Dense(nn.Module):
    """`flax.linen.Dense` for sparse features too, optionally with a learned `scale` for each input."""

    features: int
    use_scale: bool = False

    @nn.compact
    def __call__(self, nodes: Any, before_bias: Callable[[Array], Array] = lambda x: x) -> Array:
        kernel = self.param("kernel", _GLOROT, (nodes.shape[1], checks.as_size("features", self.features)))
        if self.use_scale:
            kernel = kernel * self.param("scale", nn.initializers.ones, kernel.shape[:1])[:, None]
        return before_bias(project(nodes, kernel)) + self.param("bias", nn.initializers.zeros, kernel.shape[1:])


class GCNLayer(nn.Module):
    """`gcn_layer`, with the parameters `kernel` and `bias`.

    Attributes:
        features: The width of the output.
        use_bias: Whether to add a bias.
    """

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, graph: AnyGraph, nodes: Any) -> Array:
        nodes = inputs.as_feature_matrix(graph, nodes)
        kernel = self.param("kernel", _GLOROT, (nodes.shape[1], checks.as_size("features", self.features)))
        bias = self.param("bias", nn.initializers.zeros, kernel.shape[1:]) if self.use_bias else None
        return gcn_layer(graph, nodes, kernel=kernel, bias=bias)


class SAGELayer(nn.Module):
    """`sage_layer`, with the parameters `self_kernel`, `neighbor_kernel`, `bias`, `pool_kernel` and `pool_bias`.

    Attributes:
        features: The width of the output.
        pool_features: The width of the max-pool. Left out, the layer takes the neighbours' mean.
    """

    features: int
    pool_features: int | None = None

    @nn.compact
    def __call__(self, graph: AnyGraph, nodes: Any) -> Array:
        nodes = inputs.as_feature_matrix(graph, nodes)
        width, size = nodes.shape[1], checks.as_size("features", self.features)
        params = {"self_kernel": self.param("self_kernel", _GLOROT, (width, size))}
        if self.pool_features is not None:
            width = checks.as_size("pool_features", self.pool_features)
            params["pool_kernel"] = self.param("pool_kernel", _GLOROT, (nodes.shape[1], width))
            params["pool_bias"] = self.param("pool_bias", nn.initializers.zeros, (width,))
        params["neighbor_kernel"] = self.param("neighbor_kernel", _GLOROT, (width, size))
        return sage_layer(graph, nodes, bias=self.param("bias", nn.initializers.zeros, (size,)), **params)


class GATLayer(nn.Module):
    """`gat_layer`, with the parameters `kernel`, `sender_attention`, `receiver_attention` and `bias`.

    Attributes:
        features: The width of each head.
        num_heads: The number of heads.
        concatenate: Whether to put the heads side by side. If false, they are averaged.
        dropout: The rate if `train` is true, which then needs `rngs={"dropout": key}`.
        dropout_per_head: As in `gat_layer`.
    """

    features: int
    num_heads: int = 1
    concatenate: bool = True
    dropout: float | Array = 0.0
    dropout_per_head: bool = False

    @nn.compact
    def __call__(self, graph: AnyGraph, nodes: Any, *, train: bool = False) -> Array:
        nodes = inputs.as_feature_matrix(graph, nodes)
        shape = checks.as_size("num_heads", self.num_heads), checks.as_size("features", self.features)
        is_noisy = train and not is_off(self.dropout)
        heads = gat_layer(
            graph,
            nodes,
            kernel=self.param("kernel", _GLOROT_BY_HEAD, (nodes.shape[1], *shape)),
            sender_attention=self.param("sender_attention", _ATTENTION, shape),
            receiver_attention=self.param("receiver_attention", _ATTENTION, shape),
            bias=self.param("bias", nn.initializers.zeros, shape),
            key=self.make_rng("dropout") if is_noisy else None,
            dropout=self.dropout if is_noisy else 0.0,
            dropout_per_head=self.dropout_per_head,
        )
        return heads.reshape(len(heads), -1) if self.concatenate else heads.mean(axis=1)
