"""Features as Planetoid's layers read them: a few rows at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from graphssl_jax._src.base.numerics import take
from graphssl_jax._src.base.pytree import pytree_dataclass, static

_MIN_WIDTH = 8
_KEEP = 0.5  # the share of an average sparse row that a step reads


@pytree_dataclass
class Entries:
    """Some rows of features: `float[B, K]` values, and their columns, `int32[B, K]` or `int32[K]` for all rows."""

    values: Array
    columns: Array

    def __matmul__(self, rows: Array) -> Array:
        """Multiplies by a table, given as `table[self.columns]`."""
        return self.values @ rows if self.columns.ndim == 1 else (self.values[..., None] * rows).sum(axis=1)

    def last(self, count: int) -> "Entries":
        return Entries(self.values[-count:], self.columns if self.columns.ndim == 1 else self.columns[-count:])


@pytree_dataclass
class DenseFeatures:
    values: Array

    def draw(self, key: Array, nodes: Array) -> Entries:
        return Entries(take(self.values, nodes), jnp.arange(self.values.shape[1]))

    def __matmul__(self, table: Array) -> Array:
        return self.values @ table


@pytree_dataclass
class RowFeatures:
    """A CSR matrix with one spare entry, so that an empty row has something to read."""

    values: Array
    columns: Array
    offsets: Array
    width: int = static()

    def draw(self, key: Array, nodes: Array) -> Entries:
        """Draws `width` entries of each row, scaled to keep its mean. It is dropout, at a cost that no row raises."""
        first = take(self.offsets, nodes)[:, None]
        size = take(self.offsets, nodes + 1)[:, None] - first
        slots = jnp.arange(self.width)
        # One entry from each of `width` equal stretches of a long row; all of a short one.
        strata = (slots + jax.random.uniform(key, (len(nodes), self.width))) / self.width
        entries = first + jnp.where(size > self.width, jnp.minimum(strata * size, size - 1).astype(jnp.int32), slots)
        values = jnp.where(slots < size, take(self.values, entries) * jnp.maximum(size / self.width, 1), 0)
        return Entries(values.astype(self.values.dtype), jnp.where(slots < size, take(self.columns, entries), -1))

    def __matmul__(self, table: Array) -> Array:
        rows = jnp.zeros(len(self.values), jnp.int32).at[self.offsets[1:]].add(1).cumsum()

        def multiply(column: Array) -> Array:
            return jax.ops.segment_sum(self.values * take(column, self.columns), rows, len(self.offsets) - 1)

        # A column at a time, so that memory does not grow with the table's width.
        return jax.lax.map(multiply, table.T).T


Features = DenseFeatures | RowFeatures


def on_device(features: Any) -> Features:
    if not scipy.sparse.issparse(features):
        return DenseFeatures(jnp.asarray(features))
    mean_size = features.nnz / max(np.count_nonzero(np.diff(features.indptr)), 1)
    values, columns = (jnp.asarray(np.pad(part, (0, 1))) for part in (features.data, features.indices.astype(np.int32)))
    offsets = jnp.asarray(features.indptr.astype(np.int32))
    return RowFeatures(values, columns, offsets, max(int(_KEEP * mean_size), _MIN_WIDTH))
