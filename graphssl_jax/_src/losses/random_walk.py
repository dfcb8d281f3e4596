"""The unsupervised loss of GraphSAGE (Hamilton, Ying and Leskovec, 2017)."""

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.losses.skip_gram import negative_sampling_loss
from graphssl_jax._src.sampling.by_weight import NegativeSampler
from graphssl_jax._src.sampling.walks import WalkSampler


def random_walk_loss(
    key: Array,
    vectors: ArrayLike,
    walks: WalkSampler,
    negatives: NegativeSampler,
    *,
    window: int = 5,
    num_negatives: int = 20,
) -> Array:
    """Asks each node to score higher with a node that a short walk reaches than with random nodes.

    It is the mean over nodes of -log σ(u·c) - meanₖ log σ(-u·nₖ). A node whose walk ends early is left out.

    Args:
        key: A PRNG key.
        vectors: `float[n, d]`, such as a network's output.
        walks: From `walk_sampler(graph)`.
        negatives: From `negative_sampler(graph)`.
        window: c is where the node's walk stands after one to this many steps. Static.
        num_negatives: How many random nodes to draw. All nodes share them. Static.

    >>> pair = gs.from_edges([0], [1], num_nodes=2)
    >>> samplers = gs.walk_sampler(pair), gs.negative_sampler(pair)
    >>> round(float(gs.random_walk_loss(jax.random.key(0), jnp.zeros((2, 8)), *samplers) / jnp.log(2)), 4)
    2.0
    """
    if not (isinstance(walks, WalkSampler) and isinstance(negatives, NegativeSampler)):
        raise TypeError("walks must come from walk_sampler(graph), and negatives from negative_sampler(graph).")
    vectors = checks.as_float("vectors", vectors, (len(walks._rows.offsets) - 1, None), "a vector for each node")
    window, num_negatives = checks.as_size("window", window), checks.as_size("num_negatives", num_negatives)
    walk_key, step_key, negative_key = jax.random.split(key, 3)
    nodes = jnp.arange(len(vectors), dtype=jnp.int32)
    steps = jax.random.randint(step_key, nodes.shape, 1, window + 1)
    contexts = walks.sample(walk_key, nodes, walk_length=window + 1)[nodes, steps]
    others = vectors[negatives.sample(negative_key, num_negatives)]
    return negative_sampling_loss(
        vectors, vectors[contexts], others, mask=contexts >= 0, negative_weight=1 / num_negatives
    )
