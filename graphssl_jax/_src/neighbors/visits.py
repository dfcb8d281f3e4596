"""Searches the cells as dense blocks: all the queries that visit a cell meet its points in matrix products."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from graphssl_jax._src.base.mesh import map_rows
from graphssl_jax._src.base.numerics import take
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.neighbors import selection
from graphssl_jax._src.neighbors.cells import Cells
from graphssl_jax._src.neighbors.plan import Plan


@program(static=("plan", "mesh"))
def search_cells(
    rows: Array, x: Array, queries: Array, cells: Cells, probes: Array, plan: Plan, mesh: Mesh | None
) -> Array:
    """Returns the `k` nearest points that each of `queries[rows]` visits, and n where it visits too few."""
    return map_rows(functools.partial(_search_share, plan=plan), mesh, rows, x, queries, cells, probes)


def _search_share(rows: Array, x: Array, queries: Array, cells: Cells, probes: Array, *, plan: Plan) -> Array:
    probes = take(probes, rows)
    keys = _visit_all(rows, x, queries, cells, probes, plan)
    keys, places = selection.first_keys(keys.reshape(len(rows), -1), plan.k)
    cell = jnp.take_along_axis(probes, places // plan.k, axis=1, mode="clip")
    start, stop = take(cells.starts, cell), take(cells.starts, cell + 1)
    found = take(cells.members, start + selection.key_positions(keys, stop - start))
    return jnp.where(keys < selection.MISSING, found, len(x))


def _visit_all(rows: Array, x: Array, queries: Array, cells: Cells, probes: Array, plan: Plan) -> Array:
    """Returns the keys of the `k` nearest points of each visit, `uint32[queries * probes, k]`."""
    size = np.uint32(len(rows))
    # Sorting one array is four times as fast as sorting one by another.
    visits = probes.astype(jnp.uint32) * size + jnp.arange(size, dtype=jnp.uint32)[:, None]
    visits = jnp.pad(lax.sort(visits.ravel(), is_stable=False), (0, plan.tile), constant_values=np.uint32(2**32 - 1))

    def visit_next_tile(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, keys = state
        tile = lax.dynamic_slice_in_dim(visits, done, plan.tile, allow_negative_indices=False)
        cell, visitors = (tile[0] // size).astype(jnp.int32), (tile % size).astype(jnp.int32)
        best = _visit(take(rows, visitors), x, queries, cells, cell, plan)
        # Those at the tile's end may be bound for the next cell. They come again.
        is_here = tile // size == tile[0] // size
        probe = jnp.where(take(probes, visitors) == cell, jnp.arange(plan.num_probes, dtype=jnp.int32), 0).max(axis=1)
        slots = jnp.where(is_here, visitors * plan.num_probes + probe, len(keys))
        return done + is_here.sum(dtype=jnp.int32), keys.at[slots].set(best, mode="drop", wrap_negative_indices=False)

    start = jnp.int32(0), jnp.full((probes.size, plan.k), selection.MISSING)
    return lax.while_loop(lambda state: state[0] < probes.size, visit_next_tile, start)[1]


def _visit(rows: Array, x: Array, queries: Array, cells: Cells, cell: Array, plan: Plan) -> Array:
    """Returns the keys of the `k` points of one cell that are nearest to each of `queries[rows]`."""
    start, stop = take(cells.starts, cell), take(cells.starts, cell + 1)
    # Centred on one of its points, rounding is small beside the cell, wherever that lies.
    origin = take(x, take(cells.members, start)) * cells.scale
    visitors = take(queries, rows) * cells.scale - origin
    visitor_norms = (visitors**2).sum(axis=1)

    def add_window(window: Array, best: list[Array]) -> list[Array]:
        positions = window * plan.window + jnp.arange(plan.window, dtype=jnp.int32)
        members = take(cells.members, start + positions)
        is_inside = (positions < stop - start)[:, None]
        # The `where` keeps XLA from moving this line into the product's kernel, which would be slower.
        points = jnp.where(is_inside, take(x, members) * cells.scale - origin, 0)
        products = jnp.einsum("pd,qd->pq", points, visitors, precision="highest")
        squared = (points**2).sum(axis=1, keepdims=True) + visitor_norms - 2 * products
        keys = selection.as_keys(squared, positions[:, None], stop - start)
        excluded = ~is_inside | (plan.is_self & (members[:, None] == rows))
        return selection.add_to_bins(best, jnp.where(excluded, selection.MISSING, keys))

    num_windows = lax.div(stop - start + plan.window - 1, np.int32(plan.window))
    best = lax.fori_loop(jnp.int32(0), num_windows, add_window, selection.empty_bins(plan.num_bins, len(rows)))
    return selection.smallest_keys(best, plan.k)
