"""Decides, on the hosts, which device holds each entry of a matrix and which rows it must fetch."""

import dataclasses

import jax
import numpy as np

from graphssl_jax._src.graph.hosts import Hosts
from graphssl_jax._src.graph.layout import SparseLayout, arrange, count_chunks, fitted_sizes
from graphssl_jax._src.graph.sharded_layout import ShardedLayout, padded_edge_count

# No device gets more than this many times the mean number of entries.
_MAX_LOAD = 1.2
# A device that reads more than this share of another's rows gets them all, which needs no index and no packing.
_MAX_IMPORTS = 0.5


def partition(
    hosts: Hosts, rows: np.ndarray, columns: np.ndarray, edges: np.ndarray, *, num_nodes: int, num_given_edges: int
) -> ShardedLayout:
    """Lays out a square matrix, of whose entries each process gives any part. Those in row `num_nodes` are padding."""
    num_devices = hosts.mesh.size
    num_own = -(-num_nodes // num_devices)
    rows, columns, edges = (values[rows < num_nodes] for values in (rows, columns, edges))
    degrees = hosts.sum(np.bincount(rows, minlength=num_devices * num_own))
    is_hub = _choose_hubs(degrees.reshape(num_devices, num_own)).ravel()
    hubs = np.flatnonzero(is_hub).astype(np.int32)

    shared = is_hub[rows]
    devices, places = np.divmod(rows, np.int32(num_own))
    devices[shared] = np.arange(shared.sum()) % num_devices
    places[shared] = num_own + np.searchsorted(hubs, rows[shared])
    devices, places, columns, edges = hosts.send(hosts.owners[devices], devices, places, columns, edges)

    # All parts must have one shape.
    shares = np.tile(-(-degrees[hubs] // num_devices), num_devices)
    head_width, chunk_width, _, _ = fitted_sizes(np.append(np.where(is_hub, 0, degrees), shares))
    chunks = [count_chunks(np.bincount(places[devices == d]), head_width, chunk_width).sum() for d in hosts.own_devices]
    sizes = head_width, chunk_width, int(hosts.gather(max(*chunks, 2)).max()), 1
    no_edge = padded_edge_count(num_given_edges, num_devices)

    def part_of(device: int) -> SparseLayout:
        here, ids = devices == device, np.append(np.arange(num_own, dtype=np.int32) + device * num_own, hubs)
        part = arrange(places[here], columns[here], edges[here], len(ids), no_edge, lambda _: sizes)
        # An empty slot reads its own row, which it knows only by its place in the part.
        head, tail = (
            np.where(slot_edges == no_edge, ids.take(slot_columns, mode="clip"), slot_columns)
            for slot_edges, slot_columns in [(part.head_edges, part.head_columns), (part.tail_edges, part.tail_columns)]
        )
        return dataclasses.replace(part, head_columns=head, tail_columns=tail, used_blocks=np.ones(1, np.int32))  # type: ignore[arg-type]

    parts, exports = _plan_imports(hosts, [part_of(device) for device in hosts.own_devices], num_own)
    return ShardedLayout(
        part=jax.tree.map(lambda *arrays: hosts.join(arrays), *parts),
        exports=exports,
        hubs=hosts.join([hubs] * len(parts)) if len(hubs) else None,
        num_rows=num_nodes,
        num_given_edges=num_given_edges,
        mesh=hosts.mesh,
    )


def _choose_hubs(degrees: np.ndarray) -> np.ndarray:
    """Marks the longest of `[devices, rows]` on the fullest devices, until sharing those out overloads none."""
    loads = degrees.sum(axis=1, dtype=np.int64)
    # What a device keeps, plus its share of all that exceeds that, grows with what it keeps.
    kept = np.append(0, np.sort(loads))
    totals = kept + np.maximum(loads - kept[:, None], 0).mean(axis=1)
    excess = loads - np.interp(_MAX_LOAD * loads.mean(), totals, kept)
    is_hub = np.zeros(degrees.shape, bool)
    for device in np.flatnonzero(excess > 0):
        longest = np.argsort(-degrees[device], kind="stable")
        is_hub[device, longest[: np.searchsorted(np.cumsum(degrees[device, longest]), excess[device]) + 1]] = True
    return is_hub


def _plan_imports(hosts: Hosts, parts: list[SparseLayout], num_own: int) -> tuple[list[SparseLayout], jax.Array | None]:
    """Returns the parts with their columns renumbered to match `ShardedLayout._fetch`, and the rows to export."""
    num_devices = hosts.mesh.size
    reads = np.zeros((len(parts), num_devices, num_own), bool)
    for device, part, read in zip(hosts.own_devices, parts, reads, strict=True):
        read.ravel()[part.head_columns] = read.ravel()[part.tail_columns] = True
        read[device] = False
    most = max(int(hosts.gather(reads.sum(axis=2).max()).max()), 1)
    if most > _MAX_IMPORTS * num_own:
        return parts, None

    renumbered, requests = [], []
    for device, part, read in zip(hosts.own_devices, parts, reads, strict=True):
        places = num_own + most * np.arange(num_devices)[:, None] + read.cumsum(axis=1) - 1
        places[device] = np.arange(num_own)
        head, tail = (places.astype(np.int32).take(ids) for ids in (part.head_columns, part.tail_columns))
        renumbered.append(dataclasses.replace(part, head_columns=head, tail_columns=tail))
        requests.append(np.argsort(~read, axis=1, kind="stable")[:, :most].astype(np.int32))

    # What one device reads from another is what that one exports to it.
    readers = np.repeat(np.array(hosts.own_devices, np.int32), num_devices * most)
    owners = np.tile(np.repeat(np.arange(num_devices, dtype=np.int32), most), len(parts))
    readers, owners, wanted = hosts.send(hosts.owners[owners], readers, owners, np.ravel(requests))
    exports = wanted[np.lexsort((readers, owners))].reshape(len(parts), num_devices, most)
    return renumbered, hosts.join(list(exports))
