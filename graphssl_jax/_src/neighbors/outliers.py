"""Keeps a few huge rows, such as fill values of 1e36, from setting the scale and the centre for all the others."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.programs import program

_SAMPLE_ROWS = 1024
# Powers of two above a usual row: from where the others' squares would underflow, what is drawn in, and what is far.
_HUGE, _LIMIT, _FAR = 64, 50, 10


def has_huge_rows(*points: Any) -> Any:
    """Concrete points are read on the host."""
    points = tuple(np.asarray(x) if checks.is_concrete(points) else x for x in points if x is not None)
    xp = points[0].__array_namespace__()
    largest = xp.stack([xp.maximum(x.max(), -x.min()) for x in points]).max()
    return (largest * 2.0**-_HUGE > 2 ** _usual_exponent(points[0])) & (largest.dtype == np.float32)


def tamed(x: Array, queries: Array) -> tuple[Array, Array]:
    """Draws huge coordinates in, in their order. They stay far from everything else, whose distances do not change."""
    is_needed = has_huge_rows(x, queries)
    if checks.is_concrete(is_needed) and not is_needed:
        return x, queries
    inner = _drawn_in(x, x, is_needed)
    return inner, inner if queries is x else _drawn_in(queries, x, is_needed)


@program(brief=True)
def _drawn_in(points: Array, x: Array, is_needed: Array) -> Array:
    limit = 2.0**_LIMIT * 2 ** _usual_exponent(lax.stop_gradient(x))
    is_huge = is_needed & (jnp.abs(points) > limit)
    excess = jnp.log2(jnp.where(is_huge, jnp.abs(points), 1)) - jnp.log2(limit)
    return jnp.where(is_huge, lax.stop_gradient(jnp.sign(points) * limit * (1 + excess / 16)), points)


def usual_centre(x: Array, count: Any = None) -> Array:
    """Returns about the mean of the first `count` rows, without the far ones."""
    step = -(-len(x) // _SAMPLE_ROWS)
    is_usual = (jnp.abs(x[::step]).max(axis=1) * 2.0**-_FAR <= 2 ** _usual_exponent(x)) & (
        np.arange(0, len(x), step) < (len(x) if count is None else count)
    )
    return ((is_usual / jnp.maximum(is_usual.sum(), 1)).astype(x.dtype)[:, None] * x[::step]).sum(axis=0)


def _usual_exponent(x: Any) -> Any:
    """Returns the mean log₂ size of the smaller rows that are not zero. A median would take longer to compile."""
    xp = x.__array_namespace__()
    sizes = abs(x[:: -(-len(x) // _SAMPLE_ROWS)]).max(axis=1)
    exponents, counted = xp.log2(xp.where(sizes > 0, sizes, 1)), sizes > 0
    for _ in range(2):
        mean = (exponents * counted).sum() / xp.maximum(counted.sum(), 1).astype(x.dtype)
        counted &= exponents <= mean + 1
    return mean
