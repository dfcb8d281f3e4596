"""Picks the few smallest distances of many, with vector instructions alone.

`lax.top_k` takes ten times as long as the matrix product that feeds it. Here a distance and its position
share one integer key, so a plain minimum finds both, for a whole row of queries at once.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Stands for no point. It is a finite float32 far above any scaled distance.
MISSING = np.uint32(0x7F000000)

_KEPT_PER_BIN = 3
_MAX_BIN_SIZE = 16  # its comparisons are written out one by one
_MAX_PASSES = 32


def smallest_keys(squared: Array, excluded: Array | bool, count: int, min_bins: int) -> Array:
    """Returns the keys of the `count` smallest of each column of `squared[..., width, queries]`.

    The result is `uint32[..., queries, count]`, ascending. Positions are dealt into at least `min_bins`
    bins, and a key is lost if three smaller ones share its bin. So the first three are always right.
    """
    width = squared.shape[-2]
    bits = lax.bitcast_convert_type(jnp.abs(squared).astype(jnp.float32), jnp.uint32)
    keys = jnp.where(excluded, MISSING, bits) & ~_position_mask(width) | jnp.arange(width, dtype=jnp.uint32)[:, None]
    bin_size = max(
        size for size in range(1, _MAX_BIN_SIZE + 1) if width % size == 0 and size <= max(width // min_bins, 1)
    )
    if bin_size > _KEPT_PER_BIN:
        keys = _best_of_each_bin(keys, bin_size)
    if count > _MAX_PASSES:
        return first_keys(keys.swapaxes(-1, -2), count)[0]

    def next_key(floor: Array, _: None) -> tuple[Array, Array]:
        # Keys below the floor wrap round to the top.
        key = (keys - floor[..., None, :]).min(axis=-2) + floor
        return key + 1, key

    return jnp.moveaxis(lax.scan(next_key, jnp.zeros_like(keys[..., 0, :]), length=count)[1], 0, -1)


def first_keys(keys: Array, count: int) -> tuple[Array, Array]:
    """Returns the `count` smallest keys of the last axis, and where they stand."""
    # On a CPU, top_k is fast only for float32.
    _, places = lax.top_k(-key_distances(keys), count)
    return jnp.take_along_axis(keys, places, axis=-1, mode="clip"), places


def key_distances(keys: Array) -> Array:
    """Returns squared distances, whose last digits the positions have replaced."""
    return lax.bitcast_convert_type(keys, jnp.float32)


def key_positions(keys: Array, width: int) -> Array:
    return (keys & _position_mask(width)).astype(jnp.int32)


def _position_mask(width: int) -> np.uint32:
    return np.uint32(2 ** (width - 1).bit_length() - 1)


def _best_of_each_bin(keys: Array, bin_size: int) -> Array:
    """An insertion sort in every bin, written out so that XLA fuses it into one loop."""
    best: list[Array] = []
    for key in jnp.split(keys, bin_size, axis=-2):
        for rank, held in enumerate(best):
            best[rank], key = lax.min(held, key), lax.max(held, key)
        best = [*best, key][:_KEPT_PER_BIN]
    return jnp.concatenate(best, axis=-2)
