"""Long work on many rows, a batch at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from graphssl_jax._src.core.mesh import as_mesh
from graphssl_jax._src.core.progress import progress_bar


def on_every_device(arrays: Any, mesh: Mesh | None) -> Any:
    """Copies arrays to all of a mesh once, rather than for each batch."""
    return arrays if mesh is None else jax.device_put(arrays, NamedSharding(as_mesh(mesh), PartitionSpec()))


def even_batch_size(count: int, most: int, mesh: Mesh | None) -> int:
    """Returns the size that cuts `count` rows into equal batches, with at most `most` rows for each device."""
    return -(-count // -(-count // (most * (1 if mesh is None else mesh.size))))


def map_batches(function: Callable[[Any], Array], count: int, *, size: int, eager: bool, title: str) -> Array:
    """Returns `function(arange(count))`, by calls on `size` rows. The last row fills up the last batch.

    The `eager` loop shows its progress and can be interrupted. The other can be traced.
    """
    starts = np.arange(0, count, size, dtype=np.int32)

    def batch(start: Any) -> Array:
        return function((start + np.arange(size, dtype=np.int32)).clip(max=count - 1))

    if count == size:
        return batch(0)
    if not eager:
        return lax.collapse(lax.map(batch, starts), 0, 2)[:count]
    parts = []
    with progress_bar(title, count) as show:
        for start in starts:
            parts.append(jax.block_until_ready(batch(start)))
            show(min(int(start) + size, count))
    return _joined(parts, count)


@functools.partial(jax.jit, static_argnames="count")
def _joined(parts: list[Array], count: int) -> Array:
    return jnp.concatenate(parts)[:count]
