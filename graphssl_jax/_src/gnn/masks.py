"""Dropout masks from a hash, which costs a fraction of `jax.random.bernoulli`."""

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.bits import mix

_BITS_OF_ONE = 0x3F800000


def require_rate(name: str, rate: float | Array) -> None:
    checks.require_shape(name, checks.as_array(rate), (), "one number")
    checks.require(name, rate, lambda r: (r >= 0) & (r < 1), "it must be at least 0 and below 1")


def is_off(rate: float | Array) -> bool:
    return checks.is_concrete(rate) and float(rate) == 0


def thin(key: Array, values: Array, ids: Array, rate: float | Array) -> Array:
    """Zeroes values with probability `rate` and scales the rest up. Values with the same id share their fate."""
    first, second = jax.random.key_data(key)[-2:]
    bits = mix(mix(ids.ravel().astype(jnp.uint32) + first) ^ second)
    dropped = ((bits >> 8) - jnp.asarray(rate * 2**24).astype(jnp.uint32)) >> 31
    # One or infinity. A select would become a branch that the CPU cannot predict, and XLA would move a
    # product, hash and all, into the inner loop of whatever uses it. It does not move a division.
    divisors = jax.lax.bitcast_convert_type(_BITS_OF_ONE | (dropped << 30), jnp.float32).astype(values.dtype)
    return (values.ravel() * jnp.asarray(1 / (1 - rate), values.dtype) / divisors).reshape(values.shape)
