"""NumPy arrays on their way between the processes of a mesh, and onto its devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_MAX_WORDS_A_ROUND = 2**26


class Hosts:
    """The processes that own a mesh's devices. All of them must make the same calls, in the same order.

    Attributes:
        mesh: With one automatic axis.
        count: The number of processes.
        rank: This one's place among them, by process index.
        owners: The rank of the process of each device.
        own_devices: The places in the mesh of this process's devices.
    """

    def __init__(self, mesh: Mesh) -> None:
        processes = [device.process_index for device in mesh.devices]
        if jax.process_index() not in processes:
            raise ValueError(f"mesh has no device of this process, number {jax.process_index()}. Use jax.devices().")
        _, firsts, self.owners = np.unique(processes, return_index=True, return_inverse=True)
        self.mesh, self.count = mesh, len(firsts)
        self.own_devices = np.flatnonzero(np.equal(processes, jax.process_index())).tolist()
        self.rank = int(self.owners[self.own_devices[0]])
        self._delegates = Mesh(mesh.devices[firsts], mesh.axis_names)

    def gather(self, values: Any) -> np.ndarray:
        """Returns every process's `int32` values, along a new first axis."""
        return self._combine(_unchanged, values, PartitionSpec()).astype(np.int64)

    def sum(self, values: Any) -> np.ndarray:
        return self._combine(_sum, values, PartitionSpec())

    def send(self, ranks: np.ndarray, *columns: np.ndarray) -> Sequence[np.ndarray]:
        """Sends row i of the columns to process `ranks[i]`. Returns what arrives, by sender and then in its order."""
        if self.count == 1:
            return columns
        records = np.rec.fromarrays(list(columns))
        width = records.itemsize // 4
        outgoing = [records[ranks == rank].view(np.int32, np.ndarray) for rank in range(self.count)]
        sizes = self.gather([len(words) // width for words in outgoing]) * width
        step = int(np.clip(sizes.max(), 1, _MAX_WORDS_A_ROUND // self.count))
        incoming = [np.empty(size, np.int32) for size in sizes[:, self.rank]]
        for start in range(0, sizes.max(), step):
            window, buffer = slice(start, start + step), np.zeros((self.count, step), np.int32)
            for row, words in zip(buffer, outgoing, strict=True):
                row[: len(words[window])] = words[window]
            (arrived,) = self._combine(_transposed, buffer, PartitionSpec(*self.mesh.axis_names))
            for row, words in zip(arrived, incoming, strict=True):
                words[window] = row[: len(words[window])]
        received = np.concatenate(incoming).view(records.dtype)
        return [np.ascontiguousarray(received[name]) for name in records.dtype.names or ()]

    def join(self, parts: Sequence[np.ndarray]) -> Array:
        """Returns one array, split along its first axis, from a part for each of `own_devices`."""
        return _join(self.mesh, parts)

    def _combine(self, function: Callable[[Array], Array], values: Any, spec: PartitionSpec) -> np.ndarray:
        """Applies `function` to the stack of all processes' values, and returns this process's part of the result."""
        own = np.asarray(values, np.int32)[None]
        if self.count == 1:
            return np.asarray(function(own))  # type: ignore[arg-type]
        with jax.set_mesh(self._delegates):
            result = _jitted(function, NamedSharding(self._delegates, spec))(_join(self._delegates, [own]))
        return np.asarray(result.addressable_data(0))


def _join(mesh: Mesh, parts: Sequence[np.ndarray]) -> Array:
    shape = (mesh.size * len(parts[0]), *parts[0].shape[1:])
    placed = [jax.device_put(part, device) for part, device in zip(parts, mesh.local_devices, strict=True)]
    return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, PartitionSpec(*mesh.axis_names)), placed)


@functools.cache
def _jitted(function: Callable[[Array], Array], sharding: NamedSharding) -> Callable[[Array], Array]:
    return jax.jit(function, out_shardings=sharding)


def _unchanged(stack: Array) -> Array:
    return stack


def _sum(stack: Array) -> Array:
    return stack.sum(axis=0, dtype=np.int32)


def _transposed(stack: Array) -> Array:
    return stack.swapaxes(0, 1)
