"""From walks to the dense blocks that skip-gram trains on."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.base.xla import softplus
from graphssl_jax._src.losses.hierarchical import HuffmanTree
from graphssl_jax._src.sampling.by_weight import NegativeSampler
from graphssl_jax._src.training.steps import Metrics

_SHARED_NEGATIVES = 32
_DECISIONS_PER_CONTEXT, _TOP_DECISIONS = 2, 63
_CHANCE_RATIO = 0.9  # from one level of a path to the next one up
# The most contexts in a block. Larger blocks fetch fewer rows, but score more pairs that are out of reach.
_MAX_CONTEXTS = 80
_FREQUENT_SHARE = 1e-3


@pytree_dataclass
class WalkBatch:
    """Blocks of centers and targets, one block for each segment of a walk.

    The first targets belong to the segment's contexts, `per_context` of them each, and count for the
    centers in a context's window. Any further targets are shared. They are negatives, which count for every
    pair, or else the decisions at the top of the tree, which count for the contexts below them.
    """

    ids: dict[str, Array]  # "vectors": [blocks, centers], "targets": [blocks, targets]; -1 for none
    center_weights: Array  # [blocks, centers]
    has_context: Array  # [blocks, contexts]
    target_weights: Array  # [blocks, targets], negative where the score should be low
    top_signs: Array | None  # [blocks, contexts * shared targets]: each context's branch there, or zero
    window: int = static()
    per_context: int = static()


def thinned(key: Array, walks: Array, visits: Array) -> Array:
    """Drops visits to frequent nodes at random, as word2vec does, and closes the gaps."""
    # In a small graph every node has a large share, but an average one is not frequent.
    rarity = max(_FREQUENT_SHARE, 1 / len(visits)) * visits.sum() / visits[walks]
    kept = (walks >= 0) & (jax.random.uniform(key, walks.shape) < jnp.sqrt(rarity) + rarity)
    places = jnp.where(kept, jnp.cumsum(kept, axis=1) - 1, walks.shape[1])
    return jnp.full_like(walks, -1).at[jnp.arange(len(walks))[:, None], places].set(walks, mode="drop")


def with_negatives(sampler: NegativeSampler, per_pair: Array, key: Array, walks: Array, window: int) -> WalkBatch:
    """Each context is its own target, and a segment's pairs share their negatives."""
    centers, contexts = _segments(walks, window)
    negatives = sampler.sample(key, (len(contexts), _SHARED_NEGATIVES))
    weights = jnp.hstack([contexts >= 0, jnp.full(negatives.shape, -per_pair / _SHARED_NEGATIVES, jnp.float32)])
    ids = {"vectors": centers, "targets": jnp.hstack([contexts, negatives])}
    return WalkBatch(ids, _center_weights(centers), contexts >= 0, weights, None, window, 1)


def split_tree(tree: HuffmanTree) -> tuple[Array, Array]:
    """Returns the length of each path below the top of the tree, and its signs at the top, `int8[n, top]`."""
    paths, signs = np.asarray(tree.paths), np.asarray(tree.signs)
    # The inner nodes are numbered by their counts, so the last ones are the top.
    first = max(len(paths) - 1 - _TOP_DECISIONS, 0)
    top, is_top = np.zeros((len(paths), len(paths) - 1 - first), np.int8), (signs != 0) & (paths >= first)
    top[np.nonzero(is_top)[0], paths[is_top] - first] = signs[is_top]
    return jnp.asarray(((signs != 0) & ~is_top).sum(axis=1), jnp.int32), jnp.asarray(top)


def with_decisions(tree: HuffmanTree, depths: Array, top: Array, key: Array, walks: Array, window: int) -> WalkBatch:
    """All contexts pass through the top of the tree, which is trained whole. A sample stands for the rest of a path."""
    centers, contexts = _segments(walks, window)
    nodes, depth, chances = contexts[..., None], depths[contexts][..., None], _decision_chances(tree.paths.shape[1])
    # Evenly spaced marks along the summed chances pick each level with its own chance.
    marks = jax.random.uniform(key, nodes.shape, jnp.float32) + np.arange(_DECISIONS_PER_CONTEXT, dtype=np.float32)
    levels = (jnp.asarray(chances.cumsum(axis=1))[depth] <= marks[..., None]).sum(axis=-1)
    is_real = (nodes >= 0) & (levels < depth)
    levels = jnp.minimum(levels, depth - 1).clip(min=0)
    weights = jnp.where(is_real, tree.signs[nodes, levels] / jnp.asarray(chances)[depth, levels], 0)
    shared = jnp.broadcast_to(np.arange(-top.shape[1], 0, dtype=np.int32) + len(top) - 1, (len(contexts), top.shape[1]))
    ids = {"vectors": centers, "targets": jnp.hstack([tree.paths[nodes, levels].reshape(len(contexts), -1), shared])}
    weights = jnp.hstack([weights.reshape(len(contexts), -1), jnp.ones(shared.shape, weights.dtype)])
    signs = jnp.where(nodes >= 0, top[contexts], 0).reshape(len(contexts), -1)
    # Without shared negatives the gradients are steadier, so repeats need less damping. Sampling needs more.
    return WalkBatch(
        ids, 2 / 3 * jnp.sqrt(_center_weights(centers)), contexts >= 0, weights, signs, window, _DECISIONS_PER_CONTEXT
    )


def _decision_chances(max_depth: int) -> np.ndarray:
    """Returns the chance of training each level, `[a path's depth, level]`. Those near the leaf tell the most."""
    on_path = np.tri(max_depth + 1, max_depth, -1)
    chances = on_path * _CHANCE_RATIO ** np.arange(max_depth)
    for _ in range(max_depth):
        chances = np.minimum(1, chances * _DECISIONS_PER_CONTEXT / chances.sum(axis=1, keepdims=True).clip(1e-9))
    return chances.astype(np.float32)


def _center_weights(centers: Array) -> Array:
    """Averages over the visits to a node that a walk repeats: its gradients all agree, so their sum would overshoot."""
    repeats = (centers[:, :, None] == centers[:, None, :]).sum(axis=2, dtype=jnp.float32)
    return jnp.where(centers >= 0, 1 / repeats, 0)


def _segments(walks: Array, window: int) -> tuple[Array, Array]:
    """Cuts long walks into runs of contexts, each with the centers that reach it, so that cost stays linear."""
    length = walks.shape[1]
    if length <= _MAX_CONTEXTS + 2 * window:
        return walks, walks
    count = -(-length // _MAX_CONTEXTS)
    size = -(-length // count)
    padded = jnp.pad(walks, ((0, 0), (window, window + count * size - length)), constant_values=-1)
    positions = size * np.arange(count)[:, None] + np.arange(size + 2 * window)
    centers = padded[:, positions].reshape(-1, size + 2 * window)
    return centers, centers[:, window:-window]


def walk_loss(rows: dict[str, Array], model_state: None, key: Array, batch: WalkBatch) -> tuple[Array, Metrics]:
    """Returns the skip-gram loss, summed over the batch's pairs."""
    (num_blocks, num_contexts), num_centers = batch.has_context.shape, batch.center_weights.shape[1]
    gaps = np.abs(np.arange(num_centers)[:, None] - np.arange(num_contexts) - (num_centers - num_contexts) // 2)
    # word2vec draws each center's window from 1 to the largest. This is the chance that a pair is in it.
    closeness = ((gaps > 0) * (1 - (gaps - 1) / batch.window).clip(min=0)).astype(np.float32)
    pairs = batch.center_weights * (batch.has_context.astype(jnp.float32) @ closeness.T)
    scores = jnp.einsum("bid,bjd->bij", rows["vectors"], rows["targets"])
    own, centers = np.repeat(closeness, batch.per_context, axis=1), batch.center_weights[:, :, None]
    shared, tilt = jnp.broadcast_to(pairs[:, :, None], scores[..., own.shape[1] :].shape), 0.0
    if batch.top_signs is not None:
        signs = batch.top_signs.reshape(num_blocks, num_contexts, -1)
        # A branch to the left costs softplus(s), which is softplus(-s) + s.
        shared, left = (
            centers * jnp.einsum("ic,bct->bit", closeness, part.astype(jnp.float32)) for part in (signs != 0, signs < 0)
        )
        tilt = jnp.pad(left, ((0, 0), (0, 0), (own.shape[1], 0)))
    counts, weights = jnp.concatenate([centers * own, shared], axis=2), batch.target_weights[:, None, :]
    return (counts * jnp.abs(weights) * softplus(-jnp.sign(weights) * scores) + tilt * scores).sum(), {
        "pairs": pairs.sum()
    }
