"""Random bits that are cheap enough to draw at every step of a walk."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Seeds = tuple[Array, Array]


def mix(x: Any) -> Any:
    """Scrambles `uint32` values one to one, with the constants of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def stream_seeds(key: Array, shape: tuple[int, ...]) -> Seeds:
    """Returns two `uint32[shape]`: 64 bits of seed for each of some independent streams."""
    words = jax.random.bits(key, (*shape, 2), jnp.uint32)
    return words[..., 0], words[..., 1]


def stream_bits(seeds: Seeds, step: Array | int, draw: Array | int) -> Array:
    """Returns each stream's `uint32` number `draw` of `step`. XLA fuses this, unlike `jax.random`, into its users."""
    steps, draws = jnp.asarray(step).astype(jnp.uint32), jnp.asarray(draw).astype(jnp.uint32)
    counter = steps * np.uint32(0x9E3779B9) + draws * np.uint32(0x6A09E667)
    return mix(mix(seeds[0] + counter) ^ (seeds[1] + draws))


def below(bits: Any, size: Any) -> Any:
    """Turns `uint32` bits into an `int32` from 0 to `size - 1`, or 0 if `size` is 0."""
    if isinstance(bits, np.ndarray):
        return (bits * size.astype(np.int64) >> 32).astype(np.int32)
    # The same product in 16-bit halves, which vectorises, as a remainder does not.
    size = size.astype(jnp.uint32)
    bits_high, bits_low, size_high, size_low = bits >> 16, bits & 0xFFFF, size >> 16, size & 0xFFFF
    middle = bits_high * size_low + (bits_low * size_low >> 16)
    carry = (bits_low * size_high + (middle & 0xFFFF)) >> 16
    return (bits_high * size_high + (middle >> 16) + carry).astype(jnp.int32)


def unit_interval(bits: Array) -> Array:
    """Turns `uint32` bits into a `float32` strictly between 0 and 1, which keeps all 32 of them near 0."""
    return jnp.minimum((bits.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
