"""k-means cells, the index of an approximate search."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.batches import count_threads, map_batches
from graphssl_jax._src.base.bits import mix
from graphssl_jax._src.base.mesh import map_rows, pad_rows
from graphssl_jax._src.base.numerics import any_true, take
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.base.pytree import pytree_dataclass
from graphssl_jax._src.neighbors import distances, selection
from graphssl_jax._src.neighbors.plan import Plan

_KMEANS_STEPS = 5
# Where the centroid of an empty cell goes: far beyond the scaled points, so that no query lists it.
_FAR_AWAY = 2.0**40

_pick = program(take)


@pytree_dataclass
class Centroids:
    """`positions[cells, d]`, and the `origin[d]` on which products are centred. Both are multiplied by `scale`."""

    scale: Array
    origin: Array
    positions: Array


@pytree_dataclass
class Cells:
    """Cell c holds `members[starts[c]:starts[c + 1]]`. Points are multiplied by `scale` before they are squared."""

    scale: Array
    members: Array
    starts: Array


def build_cells(
    key: Array, x: Array, queries: Array, plan: Plan, mesh: Mesh | None, progress: bool
) -> tuple[Cells, Array]:
    """Returns the cells of `x`, and each query's nearest, `int32[m, num_probes]`."""
    shuffled, is_surplus, sample, centroids = _draw(key, x, queries, plan)
    threads = count_threads(sample)

    def nearest(points: Array, ids: Array | None = None) -> Array:
        # Batches of one size share a compilation.
        return map_batches(
            lambda rows: _nearest_cells(rows if ids is None else _pick(ids, rows), points, centroids, plan, mesh),
            len(points if ids is None else ids),
            size=-(-plan.num_samples // threads),
            eager=checks.is_concrete(points, centroids),
            title="Assigning points to cells",
            progress=progress,
            threads=threads,
        )

    for _ in range(_KMEANS_STEPS):
        centroids = _recentre(centroids, x, sample, nearest(x, sample))
    probes = nearest(x)
    return _fill(centroids.scale, probes, shuffled, is_surplus, plan), probes if plan.is_self else nearest(queries)


@program(static="plan")
def _draw(key: Array, x: Array, queries: Array, plan: Plan) -> tuple[Array, Array, Array, Centroids]:
    """Returns the points in random order, which of them no query needs, a sample, and the first centroids.

    Sorting by a salted hash shuffles the points and brings twins together. Past k + 1 copies, more change
    no distance. Leaving those out keeps a pile of twins from making one huge cell.
    """
    words = lax.bitcast_convert_type(x, jnp.uint32).reshape(len(x), -1)
    # The key's own bits are salt enough, and drawing from it would take longer to compile than all the rest.
    bits = jax.random.key_data(key)
    salts = mix(mix(jnp.arange(words.shape[1], dtype=jnp.uint32) + bits[0]) + bits[-1])
    hashes = mix(words ^ salts).sum(axis=1, dtype=jnp.uint32)
    hashes, shuffled = lax.sort_key_val(hashes, jnp.arange(len(x), dtype=jnp.int32))
    is_surplus = jnp.pad(hashes[plan.k + 1 :] == hashes[: -plan.k - 1], (plan.k + 1, 0))

    def spread(count: int) -> Array:
        return take(shuffled, jnp.asarray(np.arange(count) * len(x) // count, jnp.int32))

    scale = distances.safe_scale(x) if plan.is_self else distances.safe_scale(x, queries)
    positions = take(x, spread(plan.num_cells)) * scale
    return shuffled, is_surplus, spread(plan.num_samples), Centroids(scale, positions[0], positions)


@program(static=("plan", "mesh"))
def _nearest_cells(rows: Array, points: Array, centroids: Centroids, plan: Plan, mesh: Mesh | None) -> Array:
    count, cell_ids = max(plan.num_probes, 2), jnp.arange(plan.num_cells)[:, None]

    def rank(blocks: Array, points: Array, centroids: Centroids) -> Array:
        positions = centroids.positions - centroids.origin
        position_norms = (positions**2).sum(axis=1, keepdims=True)

        def rank_block(rows: Array) -> Array:
            scaled = take(points, rows) * centroids.scale
            block = scaled - centroids.origin
            norms = (block**2).sum(axis=1)
            products = jnp.einsum("cd,qd->cq", positions, block, precision="highest")
            keys = selection.as_keys(position_norms + norms - 2 * products, cell_ids, plan.num_cells)
            bins = selection.add_to_bins(selection.empty_bins(plan.cell_bins, len(rows)), keys)
            keys = selection.smallest_keys(bins, count)
            # Tight clusters far apart leave the product nothing but rounding to tell their cells apart.
            runner_up = selection.key_distances(keys[:, 1])
            is_blurred = any_true(runner_up < 4 * distances.rounding_bound(norms, runner_up, block.shape[1]))

            def by_differences() -> Array:
                squared = lax.map(lambda position: ((scaled - position) ** 2).sum(axis=1), centroids.positions)
                return lax.top_k(-squared.T, count)[1]

            return lax.cond(is_blurred, by_differences, lambda: selection.key_positions(keys, plan.num_cells))

        return lax.map(rank_block, blocks)

    blocks = pad_rows(rows, plan.block, mode="edge").reshape(-1, plan.block)
    return map_rows(rank, mesh, blocks, points, centroids).reshape(-1, count)[: len(rows), : plan.num_probes]


@program
def _recentre(centroids: Centroids, x: Array, sample: Array, probes: Array) -> Centroids:
    cells, old = probes[:, 0], centroids.positions
    # Summing offsets rather than positions keeps the digits of a tight cluster.
    offsets = jax.ops.segment_sum(take(x, sample) * centroids.scale - take(old, cells), cells, len(old))
    counts = jnp.bincount(cells, length=len(old))[:, None]
    return dataclasses.replace(centroids, positions=jnp.where(counts > 0, old + offsets / counts.clip(1), _FAR_AWAY))


@program(static="plan")
def _fill(scale: Array, probes: Array, shuffled: Array, is_surplus: Array, plan: Plan) -> Cells:
    cells = jnp.where(is_surplus, plan.num_cells, take(probes[:, 0], shuffled))
    cells, members = lax.sort_key_val(cells, shuffled)
    return Cells(scale, members, jnp.searchsorted(cells, jnp.arange(plan.num_cells + 1)).astype(jnp.int32))
