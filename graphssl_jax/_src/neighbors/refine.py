"""Improves an approximate search of the points among themselves, without measuring anything new."""

import jax.numpy as jnp
from jax import Array, lax

from graphssl_jax._src.base.numerics import take


def refined(indices: Array, squared: Array, *, is_self: bool) -> tuple[Array, Array]:
    """Returns the nearest points that are known for each query, in order, and their squared distances."""
    k = indices.shape[1]
    if is_self:
        indices, squared = _with_finders(indices, squared)
    _, places = lax.top_k(-lax.stop_gradient(squared), k)
    indices, squared = (jnp.take_along_axis(values, places, axis=1, mode="clip") for values in (indices, squared))
    return indices, squared


def _with_finders(indices: Array, squared: Array) -> tuple[Array, Array]:
    """Widens each row by the points that found it, but that it missed. Empty places are infinitely far.

    Cells hide a pair from one of its ends far more often than from both, so this mends a third of the misses.
    """
    size, k = indices.shape
    owners = jnp.arange(size, dtype=jnp.int32)
    # A column at a time, so that nothing is n x k x k.
    is_mutual = lax.map(lambda column: (take(indices, column) == owners[:, None]).any(axis=1), indices.T).T
    is_missed = ~is_mutual & (squared < take(squared.max(axis=1), indices))
    # Finders that draw the same place are few, and the last of them keeps it.
    places = jnp.where(is_missed, indices * k + owners[:, None] % k, indices.size).ravel()
    entries = jnp.arange(indices.size, dtype=jnp.int32)
    offers = jnp.full_like(entries, -1).at[places].max(entries, mode="drop").reshape(size, k)
    gaps = jnp.where(offers >= 0, take(squared.ravel(), offers), jnp.inf)
    return jnp.concatenate([indices, offers.clip(min=0) // k], axis=1), jnp.concatenate([squared, gaps], axis=1)
