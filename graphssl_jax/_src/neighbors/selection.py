"""Picks the few smallest distances of many, with vector instructions alone.

`lax.top_k` takes ten times as long as the matrix product that feeds it. Here a distance and its position
share one integer key, so a plain minimum finds both, for a whole row of queries at once. Keys are dealt
into bins that keep their smallest three. So a key is lost only if three smaller ones share its bin.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Stands for no point. It is a finite float32 far above any scaled distance.
MISSING = np.uint32(0x7F000000)

_KEPT_PER_BIN = 3
_MAX_PASSES = 32


def as_keys(squared: Array, positions: Array, count: Array | int) -> Array:
    """Replaces the last digits of squared distances by their positions, which are below `count`."""
    bits = lax.bitcast_convert_type(jnp.abs(squared).astype(jnp.float32), jnp.uint32)
    return bits & ~_position_mask(count) | positions.astype(jnp.uint32)


def key_distances(keys: Array) -> Array:
    return lax.bitcast_convert_type(keys, jnp.float32)


def key_positions(keys: Array, count: Array | int) -> Array:
    return (keys & _position_mask(count)).astype(jnp.int32)


def empty_bins(num_bins: int, num_queries: int) -> list[Array]:
    return [jnp.full((num_bins, num_queries), MISSING)] * _KEPT_PER_BIN


def add_to_bins(bins: list[Array], keys: Array) -> list[Array]:
    """Deals out `keys[a multiple of the bins, queries]`: an insertion sort, written out so that XLA fuses it."""
    bins = list(bins)
    for key in jnp.split(keys, len(keys) // len(bins[0])):
        for rank, held in enumerate(bins):
            bins[rank], key = lax.min(held, key), lax.max(held, key)
    return bins


def smallest_keys(bins: list[Array], count: int) -> Array:
    """Returns each query's `count` smallest keys, `uint32[queries, count]`, ascending."""
    if count > _MAX_PASSES:
        # On a CPU, top_k is fast only for float32.
        keys = jnp.concatenate(bins).T
        return jnp.take_along_axis(keys, lax.top_k(-key_distances(keys), count)[1], axis=-1, mode="clip")

    def next_key(floor: Array, _: None) -> tuple[Array, Array]:
        # Keys below the floor wrap round to the top.
        key = functools.reduce(lax.min, [keys - floor for keys in bins]).min(axis=0) + floor
        return jnp.minimum(key + 1, MISSING), key

    return lax.scan(next_key, jnp.zeros_like(bins[0][0]), length=count)[1].T


def _position_mask(count: Array | int) -> Array:
    return np.uint32(2**32 - 1) >> lax.clz(jnp.asarray(count, jnp.uint32) - 1 | 1)
