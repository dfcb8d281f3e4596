"""PRNG keys that run on a small hash.

On a CPU each Threefry call compiles to a loop of its own, and Flax makes one for every parameter and
every dropout. Those loops took a third of a network's first call. These keys are for such noise alone.
"""

import math

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.base.bits import mix

# Keep the streams of the three operations, and of a key's two words, apart.
_FOLD, _SPLIT, _BITS = np.array([[0x243F6A88, 0x85A308D3], [0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]], "u4")


def _hash(key: Array, counters: Array, salts: np.ndarray) -> Array:
    return mix(mix(counters[..., None] + (key[0] ^ salts)) ^ key[1])


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(key: Array, data: Array | int) -> Array:
    return _hash(key, jnp.asarray(data, jnp.uint32), _FOLD)


def _random_bits(key: Array, bit_width: int, shape: tuple[int, ...]) -> Array:
    if bit_width == 64:
        return jax.lax.bitcast_convert_type(_hash(key, _counters(shape), _BITS), jnp.uint64)
    return _hash(key, _counters(shape), _BITS[:1])[..., 0].astype(f"uint{bit_width}")


_HASHED = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _hash(key, _counters(shape), _SPLIT),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="graphssl_hashed",
    tag="gsh",
)


def hashed_key(key: Array) -> Array:
    return jax.random.wrap_key_data(jax.random.key_data(key)[-2:], impl=_HASHED)
