"""Size classes. Every new shape compiles, so concrete arrays are padded to a few sizes an octave, on the host."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from graphssl_jax._src.base.xla import is_transformed

MIN_ROWS = 64
# From here on, the work on padding counts for more than a compilation.
_LARGE = 2**13
_ALIGNMENT = 64


def size_class(size: int, minimum: int = 1) -> int:
    """Rounds up by less than a quarter, and a large size by less than a sixteenth."""
    step = max(2 ** size.bit_length() // (32 if size > _LARGE else 8), 1)
    return max(-(-size // step) * step, minimum)


def is_eager(*trees: Any) -> bool:
    """Whether this is a plain call on arrays that each lie on one device, or on the host."""
    leaves = jax.tree.leaves(trees)
    return not is_transformed() and all(len(leaf.devices()) == 1 for leaf in leaves if isinstance(leaf, Array))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Returns a host array that JAX on a CPU takes without a copy."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(length + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + length].view(dtype).reshape(shape)


def padded(array: Any, shape: tuple[int, ...], fill: Any = 0) -> np.ndarray:
    """Returns a host copy of `array` in the corner of a larger one."""
    array = np.asarray(array)
    result = aligned_empty(shape, array.dtype)
    for axis, size in enumerate(array.shape):
        result[(slice(None),) * axis + (slice(size, None),)] = fill
    result[tuple(map(slice, array.shape))] = array
    return result


def to_device(array: Any, dtype: Any = None) -> Array:
    """As `jnp.asarray`, which would compile a program for each shape of a NumPy array."""
    if not isinstance(array, np.ndarray | np.generic) or is_transformed():
        return jax.numpy.asarray(array, dtype)
    # JAX may share memory with what it is given, so that must not be the caller's array.
    copy = aligned_empty(array.shape, jax.dtypes.canonicalize_dtype(dtype or array.dtype))
    with np.errstate(over="ignore"):
        copy[...] = array
    return jax.device_put(copy)


def trimmed(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else to_device(np.asarray(array)[tuple(map(slice, shape))])
