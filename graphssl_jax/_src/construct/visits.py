"""Searches the cells as dense blocks: all the queries that visit a window meet it in matrix products."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from graphssl_jax._src.construct import selection
from graphssl_jax._src.construct.cells import Cells
from graphssl_jax._src.construct.plan import Plan
from graphssl_jax._src.core.mesh import map_rows
from graphssl_jax._src.core.numerics import take


@functools.partial(jax.jit, static_argnames=("plan", "mesh"))
def search_cells(
    rows: Array, x: Array, queries: Array, cells: Cells, probes: Array, plan: Plan, mesh: Mesh | None
) -> Array:
    """Returns the `k` nearest points that each of `queries[rows]` visits, and n where it visits too few."""
    return map_rows(functools.partial(_search_share, plan=plan), mesh, rows, x, queries, cells, probes)


def _search_share(rows: Array, x: Array, queries: Array, cells: Cells, probes: Array, *, plan: Plan) -> Array:
    windows, starts = _itineraries(cells, take(probes, rows), plan)
    keys = _visit(rows, x, queries, cells, windows, plan)
    keys, places = selection.first_keys(keys.reshape(len(rows), -1), plan.k)
    starts = jnp.take_along_axis(starts, places // plan.k, axis=1, mode="clip")
    found = take(cells.members, starts + selection.key_positions(keys, plan.window))
    return jnp.where(keys < selection.MISSING, found, len(x))


def _itineraries(cells: Cells, probes: Array, plan: Plan) -> tuple[Array, Array]:
    """Returns the windows that each query visits, with `max_windows` for none, and where they start in `members`."""
    visits = jnp.arange(plan.num_visits, dtype=jnp.int32)

    def add_cell(state: tuple[Array, Array, Array], cell: Array) -> tuple[tuple[Array, Array, Array], None]:
        windows, starts, used = state
        first, stop = take(cells.first_windows, cell), take(cells.first_windows, cell + 1)
        offsets = visits - used
        here = (offsets >= 0) & (first + offsets < stop)
        starts = jnp.where(here, take(cells.starts, cell) + offsets * plan.window, starts)
        return (jnp.where(here, first + offsets, windows), starts, used + stop - first), None

    none = jnp.full((len(probes), plan.num_visits), plan.max_windows, jnp.int32)
    return lax.scan(add_cell, (none, none, jnp.zeros((len(probes), 1), jnp.int32)), probes.T[:, :, None])[0][:2]


def _visit(rows: Array, x: Array, queries: Array, cells: Cells, windows: Array, plan: Plan) -> Array:
    """Returns the keys of the `k` nearest points of each visit, `uint32[queries, visits, k]`."""
    size = np.uint32(len(rows))
    # Sorting one array is four times as fast as sorting one by another.
    packed = windows.astype(jnp.uint32) * size + jnp.arange(size, dtype=jnp.uint32)[:, None]
    visitors = (lax.sort(packed.ravel(), is_stable=False) % size).astype(jnp.int32)
    counts = jnp.zeros(plan.max_windows + 1, jnp.int32).at[windows.ravel() + 1].add(1, mode="drop")
    first_visitors, first_tiles = jnp.cumsum(jnp.stack([counts, -(-counts // plan.tile)]), axis=1)

    def step(index: Array, keys: Array) -> Array:
        tiles = index * plan.tiles_per_step + jnp.arange(plan.tiles_per_step, dtype=jnp.int32)
        window, rank = _locate(first_tiles, tiles)
        local, is_visitor = _read_piece(visitors, first_visitors, window, rank, plan.tile)
        members, is_member = _read_piece(
            cells.members, cells.starts, *_locate(cells.first_windows, window), plan.window
        )
        askers = take(rows, local)
        excluded = ~is_member[:, :, None] | (plan.is_self & (members[:, :, None] == askers[:, None]))
        squared = _squared_distances(take(x, members) * cells.scale, take(queries, askers) * cells.scale)
        best = selection.smallest_keys(squared, excluded, plan.k, plan.min_bins)
        is_this = take(windows, local) == window[:, None, None]
        visit = jnp.where(is_this, jnp.arange(plan.num_visits, dtype=jnp.int32), 0).max(axis=-1)
        slots = jnp.where(is_visitor, local * plan.num_visits + visit, len(keys))
        return keys.at[slots].set(best, mode="drop", wrap_negative_indices=False)

    keys = jnp.full((windows.size, plan.k), selection.MISSING)
    keys = lax.fori_loop(jnp.int32(0), -(-first_tiles[-1] // plan.tiles_per_step), step, keys)
    return keys.reshape(*windows.shape, plan.k)


def _locate(firsts: Array, items: Array) -> tuple[Array, Array]:
    """Returns each item's group and its rank there, given the groups' first items."""
    groups = (firsts[1:] <= items[:, None]).sum(axis=1, dtype=jnp.int32)
    return groups, items - take(firsts, groups)


def _read_piece(values: Array, firsts: Array, groups: Array, ranks: Array, size: int) -> tuple[Array, Array]:
    """Returns one piece of `size` values from each group, and which of them are inside the group."""
    places = (take(firsts, groups) + ranks * size)[:, None] + jnp.arange(size, dtype=jnp.int32)
    return take(values, places), places < take(firsts, groups + 1)[:, None]


def _squared_distances(points: Array, queries: Array) -> Array:
    # Centred on a point of the window, rounding is small beside the cell, wherever that lies.
    points, queries = points - points[:, :1], queries - points[:, :1]
    products = jnp.einsum("tpd,tqd->tpq", points, queries, precision="highest")
    return (points**2).sum(axis=-1)[:, :, None] + (queries**2).sum(axis=-1)[:, None] - 2 * products
