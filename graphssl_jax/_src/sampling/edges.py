"""Edges drawn by weight."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base.numerics import take
from graphssl_jax._src.base.pytree import pytree_dataclass
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.sampling.alias import Categorical, as_shape, categorical
from graphssl_jax._src.sampling.pairs import Pairs, masked_pairs
from graphssl_jax._src.sampling.rows import matrix_entries


@pytree_dataclass
class EdgeSampler:
    """A graph's table for drawing edges by weight, from `edge_sampler`."""

    _senders: Array
    _receivers: Array
    _entries: Categorical

    def sample(self, key: Array, shape: int | Sequence[int]) -> Pairs:
        """Returns independent `Pairs` of a static `shape`, masked only if a traced graph had no edges."""
        return _sample(key, self, as_shape(shape))


def edge_sampler(graph: Graph) -> EdgeSampler:
    """Builds a sampler that draws the pair (i, j) with chance `A[i, j] / sum(A)`, in constant time.

    An undirected edge is so drawn in both directions, and a self-loop counts once.

    >>> graph = gs.from_edges([0, 1], [1, 2], [0.0, 2.0], num_nodes=3, directed=True)
    >>> pairs = gs.edge_sampler(graph).sample(jax.random.key(0), (2,))
    >>> pairs.centers.tolist(), pairs.contexts.tolist()
    ([1, 1], [2, 2])
    """
    senders, receivers, weights = matrix_entries(graph)
    return EdgeSampler(jnp.asarray(senders), jnp.asarray(receivers), categorical(weights))


@functools.partial(jax.jit, static_argnames="shape")
def _sample(key: Array, sampler: EdgeSampler, shape: tuple[int, ...]) -> Pairs:
    entries = sampler._entries.sample(key, shape)
    mask = jnp.broadcast_to(sampler._entries.size > 0, shape)
    return masked_pairs(take(sampler._senders, entries), take(sampler._receivers, entries), mask)
