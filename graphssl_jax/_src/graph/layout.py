"""How a matrix is arranged in memory for fast products.

A layout holds only indices. `place` copies edge weights into its slots, so gradients reach the
weights through a gather, and the other methods work on those placed values. Values may have further
axes, such as attention heads, which then multiply the middle axes of `x[n, ..., C]` one by one.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from graphssl_jax._src.base.numerics import by_row, matmul, take, take_or_zero
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.base.sizes import aligned_empty, padded, row_class, to_device
from graphssl_jax._src.base.tuning import tuning
from graphssl_jax._src.base.xla import is_transformed

_CHUNK_WIDTHS = (4, 8, 16)
_MAX_UNROLLED_SUM = 16
_FILLED_ROWS = 2**13
_MIN_BLOCK = 2048
_MAX_BLOCKS = 32
_MAX_DENSE_GAPS = 256  # rows
_MAX_DENSE_TERMS = 2**22
_COMBINATIONS: dict[str, Any] = {"add": jnp.add, "min": jnp.minimum, "max": jnp.maximum}

Term = Callable[[Array, Array, Array], Array]

# The head's width, a chunk's width, the chunks in a block, and the number of blocks.
Sizes = tuple[int, int, int, int]


class Layout(abc.ABC):
    """What all layouts answer. Each also has `num_rows`, and a `mesh` if it is split over devices."""

    num_rows: Any
    mesh: Any

    @abc.abstractmethod
    def oriented(self, num_edges: int, *, transposed: bool) -> "Layout":
        """Unties a symmetric layout: edge e becomes `num_edges + e` above the diagonal, or below if `transposed`."""

    def kind(self, num_entries: int) -> str:
        """Returns "dense"; "padded" if its sizes follow from the shapes alone; or else "sparse"."""
        return "sparse"

    def renumbered(self, order: np.ndarray, ranks: np.ndarray, num_edges: int) -> "Layout":
        raise NotImplementedError

    def conform(self, weights: Array) -> Array:
        """Returns a user's weights as the graph stores them."""
        return weights

    def sum_squared_gaps(self, weights: Array, x: Array, by_edges: Callable[[], Array]) -> Array:
        """Returns Σ A[i, j] |x[i] - x[j]|² for `x[n, C]`. So does `by_edges()`, with all of x on one device."""
        return by_edges()

    @abc.abstractmethod
    def place(self, weights: Array, diagonal: Array | None = None) -> Any:
        """Returns the matrix's values, from one weight an edge and an optional extra diagonal."""

    @abc.abstractmethod
    def multiply(self, values: Any, x: Array) -> Array:
        """Returns the product with `x[n, C]`."""

    @abc.abstractmethod
    def outer(self, left: Array, right: Array, *, gaps: bool = False) -> Any:
        """Returns `left @ right.T` at the slots, the diagonal's last: `multiply` transposed in its values.

        With `gaps` it is left[i] · (right[i] - right[j]), which transposes `multiply_gaps`.
        """

    @abc.abstractmethod
    def reduce_rows(self, values: Any, x: Array, term: Term, how: str) -> Array:
        """Returns the "add", "min" or "max" of `term(value, x[i], x[j])` over the slots (i, j) of each row.

        Empty slots, which have the value zero, count too. The extra diagonal does not.
        """

    @abc.abstractmethod
    def multiply_gaps(self, values: Any, x: Array) -> Array:
        """Returns Σⱼ value[i, j] (x[i] - x[j]) plus the diagonal's product: a Laplacian's, without cancellation."""


@pytree_dataclass
class Gaps:
    """A symmetric layout whose product is `multiply_gaps`."""

    layout: Layout

    @property
    def num_rows(self) -> int:
        return self.layout.num_rows

    @property
    def mesh(self) -> Any:
        return self.layout.mesh

    def multiply(self, values: Any, x: Array) -> Array:
        return self.layout.multiply_gaps(values, x)

    def outer(self, left: Array, right: Array) -> Any:
        return self.layout.outer(left, right, gaps=True)


@pytree_dataclass
class DenseLayout(Layout):
    """A full matrix. `edges[i, j]` is an entry's edge, or the number of edges for none."""

    edges: Array
    mesh = None

    @property
    def num_rows(self) -> int:
        return self.edges.shape[-2]

    def kind(self, num_entries: int) -> str:
        return "dense"

    def oriented(self, num_edges: int, *, transposed: bool) -> "DenseLayout":
        ids = jnp.arange(self.num_rows)
        return DenseLayout(oriented_edges(self.edges, ids, ids, num_edges, transposed))

    def place(self, weights: Array, diagonal: Array | None = None) -> tuple[Array, Array | None]:
        return take_or_zero(weights, self.edges), diagonal

    def multiply(self, values: tuple[Array, Array | None], x: Array) -> Array:
        matrix, diagonal = values
        result = (
            matmul(matrix, x) if matrix.ndim == 2 else jnp.einsum("ij...,j...c->i...c", matrix, x, precision="highest")
        )
        return plus_diagonal(result, diagonal, x)

    def outer(self, left: Array, right: Array, *, gaps: bool = False) -> tuple[Array, Array]:
        products, own = jnp.einsum("i...c,j...c->ij...", left, right, precision="highest"), (left * right).sum(axis=-1)
        return own[:, None] - products if gaps else products, own

    def reduce_rows(self, values: tuple[Array, Any], x: Array, term: Term, how: str) -> Array:
        def reduce(row: tuple[Array, Array]) -> Array:
            return _COMBINATIONS[how].reduce(term(by_row(row[0], x), row[1], x), axis=0)

        return lax.map(reduce, (values[0], x), batch_size=max(tuning().batch_scale * _MAX_DENSE_TERMS // x.size, 1))

    def multiply_gaps(self, values: tuple[Array, Array | None], x: Array) -> Array:
        matrix, diagonal = values
        if x.shape[1] < len(x) <= _MAX_DENSE_GAPS:
            return plus_diagonal((matrix[:, :, None] * (x[:, None] - x)).sum(axis=1), diagonal, x)
        # A matrix product is too much faster. The solver's refinement makes up for what it cancels.
        return plus_diagonal(matrix.sum(axis=1, keepdims=True) * x - matmul(matrix, x), diagonal, x)


def plus_diagonal(result: Array, diagonal: Array | None, x: Array) -> Array:
    return result if diagonal is None else result + by_row(diagonal, x) * x


class Slots(NamedTuple):
    head: Array
    tail: Array
    diagonal: Array | None


@pytree_dataclass
class SparseLayout(Layout):
    """Each row's first entries in a rectangle (the head), and the rest in short chunks (the tail).

    The head needs no scatter, and the tail one for each chunk rather than each entry. An empty
    slot reads its own row with a value of zero. Where the tail's size was fixed before the degrees
    were known, it is cut into `num_blocks`, and a product visits only the `used_blocks` first.
    """

    head_columns: Array  # [n, head width]
    head_edges: Array
    tail_columns: Array  # [chunks, chunk width]
    tail_edges: Array
    tail_rows: Array  # [chunks], ascending; n for an unused chunk
    used_blocks: Array
    num_blocks: int = static()
    mesh = None

    @property
    def num_rows(self) -> int:
        return self.head_columns.shape[-2]

    @property
    def entries(self) -> Slots:
        """Each slot's edge, arranged like placed values."""
        return Slots(self.head_edges, self.tail_edges, None)

    def kind(self, num_entries: int) -> str:
        num_chunks, chunk_width = self.tail_columns.shape[-2:]
        sizes = self.head_columns.shape[-1], chunk_width, num_chunks // self.num_blocks, self.num_blocks
        return "padded" if sizes == _worst_case_sizes(self.num_rows, num_entries) else "sparse"

    def oriented(self, num_edges: int, *, transposed: bool) -> "SparseLayout":
        head = oriented_edges(self.head_edges, jnp.arange(self.num_rows), self.head_columns, num_edges, transposed)
        tail = oriented_edges(self.tail_edges, self.tail_rows, self.tail_columns, num_edges, transposed)
        return dataclasses.replace(self, head_edges=head, tail_edges=tail)

    def renumbered(self, order: np.ndarray, ranks: np.ndarray, num_edges: int) -> "SparseLayout":
        """Moves node `order[i]` to i, on the host. `ranks` is the inverse, and ends with the new number of rows.

        The result's sizes are those of a class. Its empty slots may name any edge of weight zero.
        """
        old, size = jax.tree.map(np.asarray, self), int(ranks[-1])
        rows, chunks = sorted_stably(ranks.take(old.tail_rows[old.tail_rows < len(order)]))
        head, tail = (size, old.head_columns.shape[1]), (row_class(len(rows)), old.tail_columns.shape[1])

        def moved(slots: np.ndarray, rows: np.ndarray, shape: tuple[int, int], fill: int | None = None) -> np.ndarray:
            """Without a `fill`, the slots hold nodes."""
            result = aligned_empty(shape, np.int32)
            for first in range(0, len(rows), _FILLED_ROWS):
                block = slots.take(rows[first : first + _FILLED_ROWS], axis=0)
                result[first : first + len(block)] = ranks.take(block) if fill is None else block
            result[len(rows) :] = fill or 0
            return result

        head_columns = moved(old.head_columns, order, head)
        head_columns[len(order) :] = np.arange(len(order), size)[:, None]
        parts: Any = (
            head_columns,
            moved(old.head_edges, order, head, num_edges),
            moved(old.tail_columns, chunks, tail),
            moved(old.tail_edges, chunks, tail, num_edges),
            padded(rows, tail[:1], size),
            np.int32(1),
            1,
        )
        return jax.device_put(SparseLayout(*parts))

    def place(self, weights: Array, diagonal: Array | None = None) -> Slots:
        return Slots(take_or_zero(weights, self.head_edges), take_or_zero(weights, self.tail_edges), diagonal)

    def multiply(self, values: Slots, x: Array, own: Array | None = None) -> Array:
        """With each row's `own` x, the terms are gaps."""

        def row_sums(own: Array | None, columns: Array, slots: Array) -> Array:
            # Written out one gather at a time, because XLA then fuses them into a single loop.
            # An unsigned id takes half the instructions to clamp.
            others = (take(x, _column(columns, j).astype(jnp.uint32)) for j in range(columns.shape[1]))
            gaps = others if own is None else (own - other for other in others)
            return functools.reduce(jnp.add, (by_row(_column(slots, j), x) * gap for j, gap in enumerate(gaps)))

        head = plus_diagonal(row_sums(own, self.head_columns, values.head), values.diagonal, x)
        return self._fold_tail(head, values.tail, own, row_sums, "add")

    def multiply_gaps(self, values: Slots, x: Array) -> Array:
        return self.multiply(values, x, x)

    def outer(self, left: Array, right: Array, *, gaps: bool = False, own: Array | None = None) -> Slots:
        def row_products(rows: Array, own: Array, columns: Array) -> Array:
            if gaps:
                return (rows[:, None] * (own[:, None] - take(right, columns))).sum(axis=-1)
            if rows.ndim == 2 or rows.shape[-1] > _MAX_UNROLLED_SUM:
                return (rows[:, None] * take(right, columns)).sum(axis=-1)
            # XLA would store the gathered rows, and is slow to reduce a short last axis.
            terms = (rows[:, None, ..., c] * take(right[..., c], columns) for c in range(rows.shape[-1]))
            return functools.reduce(jnp.add, terms)

        own = right if own is None else own
        tail = row_products(take_or_zero(left, self.tail_rows), take(own, self.tail_rows), self.tail_columns)
        diagonal = (left * right).sum(axis=-1) if len(left) == len(right) else None
        return Slots(row_products(left, own, self.head_columns), tail, diagonal)

    def reduce_rows(self, values: Slots, x: Array, term: Term, how: str, own: Array | None = None) -> Array:
        """`own` is each row's x, if the rows are not those of `x`."""

        def reduce(own: Array, columns: Array, slots: Array) -> Array:
            others = take(x, columns)
            # XLA on a CPU is ten times slower to reduce a short axis than to combine its slices.
            terms = (term(by_row(_column(slots, j), x), own, _column(others, j)) for j in range(columns.shape[1]))
            return functools.reduce(_COMBINATIONS[how], terms)

        own = x if own is None else own
        return self._fold_tail(reduce(own, self.head_columns, values.head), values.tail, own, reduce, how)

    def _fold_tail(
        self, head: Array, values: Array, own: Array | None, reduce: Callable[..., Array], how: str
    ) -> Array:
        def fold(total: Array, rows: Array, columns: Array, slots: Array) -> Array:
            chunks = reduce(None if own is None else take(own, rows), columns, slots)
            update = getattr(total.at[rows], how)
            return update(chunks, mode="drop", indices_are_sorted=True, wrap_negative_indices=False)

        tail = (self.tail_rows, self.tail_columns, values)
        if self.num_blocks == 1:
            return fold(head, *tail)
        size = len(self.tail_rows) // self.num_blocks

        def fold_block(block: Array, total: Array) -> Array:
            return fold(total, *(lax.dynamic_slice_in_dim(part, block * size, size) for part in tail))

        return lax.fori_loop(jnp.int32(0), self.used_blocks, fold_block, head)


def _column(x: Array, j: int) -> Array:
    return lax.index_in_dim(x, j, axis=1, keepdims=False)


def oriented_edges(edges: Array, rows: Array, columns: Array, num_edges: int, transposed: bool) -> Array:
    is_twin = rows[:, None] > columns if transposed else rows[:, None] < columns
    return jnp.where(is_twin | (edges == num_edges), edges + num_edges, edges)


def sparse_layout(rows: Any, columns: Any, edges: Any, *, num_nodes: int, num_edges: int, fitted: bool) -> SparseLayout:
    """Lays out matrix entries, given as NumPy or JAX arrays. Entries in row `num_nodes` are padding.

    A `fitted` layout takes its sizes from the degrees, which must be concrete. Otherwise they follow
    from the shapes alone. The matrix may have any number of columns.
    """
    sizes = fitted_sizes if fitted else lambda _: _worst_case_sizes(num_nodes, len(rows))
    layout = arrange(rows, columns, edges, num_nodes, num_edges, sizes)
    return jax.tree.map(to_device, layout) if is_transformed() else jax.device_put(layout)


def arrange(
    rows: Any, columns: Any, edges: Any, num_nodes: int, num_edges: int, sizes: Callable[[Any], Sizes]
) -> SparseLayout:
    """`sparse_layout` with any `sizes(degrees)`. NumPy entries give a layout of NumPy arrays."""
    xp: Any = np if isinstance(rows, np.ndarray) else jnp
    num_entries = len(rows)
    offsets, order = _by_row(rows, num_nodes)
    if not num_entries:
        order, columns, edges = xp.zeros((3, 1), "int32")
    degrees = xp.diff(offsets)

    head_width, chunk_width, block_size, num_blocks = sizes(degrees)

    def fill(owners: Any, starts: Any, stops: Any, width: int) -> tuple[Any, Any]:
        if xp is np and len(owners) > _FILLED_ROWS:
            # In blocks that stay in the cache, and need no memory beside the result.
            filled = [aligned_empty((len(owners), width), np.int32) for _ in range(2)]
            for block in (slice(first, first + _FILLED_ROWS) for first in range(0, len(owners), _FILLED_ROWS)):
                filled[0][block], filled[1][block] = fill(owners[block], starts[block], stops[block], width)
            return filled[0], filled[1]
        places = starts[:, None] + xp.arange(width, dtype="int32")
        used, entries = places < stops[:, None], order.take(places, mode="clip")
        found = (ids.take(entries, mode="clip") for ids in (columns, edges))
        return xp.where(used, next(found), owners[:, None]), xp.where(used, next(found), np.int32(num_edges))

    head = fill(xp.arange(num_nodes, dtype="int32"), offsets[:-1], offsets[1:], head_width)
    chunks_per_row = count_chunks(degrees, head_width, chunk_width)
    chunk_stops = xp.cumsum(chunks_per_row, dtype="int32")
    chunks = xp.arange(block_size * num_blocks, dtype="int32")
    tail_rows = xp.searchsorted(chunk_stops, chunks, side="right").astype("int32")
    owners = xp.minimum(tail_rows, num_nodes - 1)
    rank = chunks - (chunk_stops - chunks_per_row)[owners]
    tail = fill(owners, offsets[owners] + head_width + rank * chunk_width, offsets[owners + 1], chunk_width)
    used_blocks = -(-chunk_stops[-1] // block_size)
    return SparseLayout(*head, *tail, tail_rows, used_blocks, num_blocks)


def _by_row(rows: Any, num_rows: int) -> tuple[Any, Any]:
    """Returns where each row starts among the sorted entries, and where each of those stood."""
    if not isinstance(rows, np.ndarray):
        rows, order = sorted_stably(rows)
        return jnp.searchsorted(rows, jnp.arange(num_rows + 1, dtype=rows.dtype)).astype("int32"), order
    # SciPy's conversion is a stable counting sort.
    one_each = np.ones(len(rows), bool), rows, np.arange(len(rows) + 1, dtype=np.int32)
    by_row = scipy.sparse.csr_array(one_each, (len(rows), num_rows + 1)).tocsc()
    return by_row.indptr[:-1].astype(np.int32, copy=False), by_row.indices


def sorted_stably(rows: Any) -> tuple[Any, Any]:
    """Returns the rows in order, and where each stood."""
    if not isinstance(rows, np.ndarray):
        return lax.sort_key_val(rows, jnp.arange(len(rows), dtype=jnp.int32))
    # NumPy sorts plain numbers with vector instructions, several times as fast as a stable `argsort`.
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(rows), dtype=np.uint32)
    keys.sort()
    order = keys.astype(np.int32)
    keys >>= 32
    return keys.astype(rows.dtype), order


def count_chunks(degrees: Any, head_width: int, chunk_width: int) -> Any:
    return -(-(degrees - head_width).clip(min=0) // chunk_width)


def fitted_sizes(degrees: np.ndarray) -> Sizes:
    distinct, counts = np.unique(degrees, return_counts=True)
    options = []
    for head_width in range(1, tuning().max_head_width + 1):
        for chunk_width in _CHUNK_WIDTHS:
            chunks = int(counts @ count_chunks(distinct, head_width, chunk_width))
            cost = len(degrees) * head_width + chunks * (chunk_width + tuning().scatter_cost)
            options.append((cost, head_width, chunk_width, chunks))
    _, head_width, chunk_width, chunks = min(options)
    # Two chunks at least: XLA turns a scatter of one into a slice, and then fuses successive
    # products into one another, at a cost that is exponential in their number.
    return head_width, chunk_width, max(chunks, 2), 1


def _worst_case_sizes(num_nodes: int, num_entries: int) -> Sizes:
    # A kNN graph has room for 2k entries a row and fills about 1.5k of them.
    head_width = int(np.clip(round(0.7 * num_entries / num_nodes), 3, tuning().max_head_width))
    chunk_width = 8 if head_width >= 7 else 4
    # With head_width >= chunk_width - 1, a row needs at most degree / chunk_width chunks.
    capacity = max(num_entries // chunk_width, 2)
    num_blocks = int(np.clip(capacity // _MIN_BLOCK, 1, _MAX_BLOCKS if tuning().has_cheap_branches else 1))
    return head_width, chunk_width, -(-capacity // num_blocks), num_blocks
