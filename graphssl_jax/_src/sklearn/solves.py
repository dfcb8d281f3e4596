"""The estimators' solves: from NumPy to NumPy, in float64 as scikit-learn's are.

Every new shape compiles, so problems are padded to a few sizes, which the folds of a search then share.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from graphssl_jax._src.base.numerics import safe_divide
from graphssl_jax._src.base.programs import program
from graphssl_jax._src.graph.graph import Graph, assemble
from graphssl_jax._src.graph.operators import adjacency
from graphssl_jax._src.linalg.conjugate_gradient import ConjugateGradient
from graphssl_jax._src.propagation.result import Propagation

_NODE_STEP = 256
_CLASS_STEP = 4
_MIN_EDGES_PER_NODE = 8
_MAX_STEPS = 2**31 - 1


class Solved(NamedTuple):
    scores: np.ndarray
    num_steps: int
    converged: bool


@contextlib.contextmanager
def _in_float64() -> Iterator[None]:
    """Turns float64 on for this thread. Where the accelerator lacks it, as a TPU does, the work goes to the CPU."""
    has_float64 = jax.default_backend() in ("cpu", "gpu")
    device = jax.default_device.value if has_float64 else jax.local_devices(backend="cpu")[0]
    with jax.enable_x64(), jax.default_device(device):
        yield


def solve_on_neighbors(
    method: Callable[..., Propagation], weights: Any, targets: np.ndarray, *, tol: float, max_steps: int
) -> Solved:
    """Runs `method(graph, solver, targets)` on the sparse, symmetric matrix `weights`."""
    with _in_float64():
        entries = scipy.sparse.triu(weights)
        ends = (ids.astype(np.int32) for ids in entries.coords)
        graph = assemble(*ends, entries.data, num_nodes=len(targets), directed=False, fitted=True)
        result = method(graph, ConjugateGradient(float(tol), max_steps=min(int(max_steps), _MAX_STEPS)), targets)
        return Solved(np.asarray(result.scores), int(result.num_steps), bool(result.converged))


def iterate_on_kernel(weights: Any, targets: np.ndarray, *, alpha: float | None, tol: float, max_steps: int) -> Solved:
    """Takes scikit-learn's steps on a dense or sparse kernel matrix: spreading or, without `alpha`, propagation.

    Its default kernel gives weights that span hundreds of orders of magnitude. A converged solve is then
    singular even in float64, whereas these steps only ever add numbers that are not negative.
    """
    with _in_float64():
        multiply = (_sparse_product if scipy.sparse.issparse(weights) else _dense_product)(weights, alpha is not None)
        limits = float(tol), min(int(max_steps), _MAX_STEPS)
        scores, num_steps = _iterate(multiply, _padded_targets(targets), alpha, *limits)
        return _unpadded(scores, num_steps, int(num_steps) < max_steps, targets)


def _dense_product(weights: np.ndarray, normalized: bool) -> Callable[[Array], Array]:
    matrix = _aligned_zeros(_bucket(len(weights), _NODE_STEP))
    matrix[: len(weights), : len(weights)] = weights
    if normalized:
        np.fill_diagonal(matrix, 0)
        scale = _inverse_roots(matrix)
        matrix *= scale
        matrix *= scale[:, None]
    return jax.tree_util.Partial(jnp.matmul, matrix)


def _aligned_zeros(size: int) -> np.ndarray:
    """Returns a square that starts at a multiple of 64 bytes, which JAX on a CPU takes without a copy."""
    buffer = np.zeros(size**2 + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size**2].reshape(size, size)


def _sparse_product(weights: Any, normalized: bool) -> Callable[[Array], Array]:
    matrix = scipy.sparse.csr_array(weights, dtype=float)
    if normalized:
        matrix = matrix - scipy.sparse.diags_array(matrix.diagonal())
        scale = scipy.sparse.diags_array(_inverse_roots(matrix))
        matrix = scale @ matrix @ scale
    return adjacency(_padded_graph(matrix.tocoo(), directed=True))


def _inverse_roots(matrix: Any) -> np.ndarray:
    # scikit-learn takes the columns' sums, which matters for a kernel that is not symmetric.
    degrees = matrix.sum(axis=0)
    return np.where(degrees > 0, degrees, 1) ** -0.5


@program(brief=True)
def _iterate(
    multiply: Callable[[Array], Array], targets: Array, alpha: Array | None, tol: Array, max_steps: Array
) -> tuple[Array, Array]:
    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scores, _, step = state
        mixed = multiply(scores)
        if alpha is None:
            mixed = safe_divide(mixed, mixed.sum(axis=1, keepdims=True))
            mixed = jnp.where(targets.any(axis=1, keepdims=True), targets, mixed)
        else:
            mixed = alpha * mixed + (1 - alpha) * targets
        return mixed, jnp.abs(mixed - scores).sum(), step + 1

    start = targets, targets.sum(), jnp.int32(0)
    scores, _, num_steps = lax.while_loop(lambda state: (state[1] >= tol) & (state[2] < max_steps), advance, start)
    return scores, num_steps


def _bucket(size: int, smallest_step: int) -> int:
    """Rounds up to a multiple of `smallest_step`, and a large size by at most an eighth."""
    step = max(smallest_step, 2 ** size.bit_length() // 16)
    return -(-size // step) * step


def _padded_graph(entries: Any, *, directed: bool) -> Graph:
    """Pads with isolated nodes before JAX sees an array, because even copying one in compiles for its shape."""
    size = _bucket(entries.shape[0], _NODE_STEP)
    # Products skip most unused edge slots, so these buckets can be coarse.
    spare = 0, size * max(_MIN_EDGES_PER_NODE, 2 ** (entries.nnz // size).bit_length()) - entries.nnz
    senders, receivers = (np.pad(ends.astype(np.int32), spare, constant_values=size) for ends in entries.coords)
    return assemble(senders, receivers, np.pad(entries.data, spare), num_nodes=size, directed=directed, fitted=False)


def _padded_targets(targets: np.ndarray) -> np.ndarray:
    rows, columns = targets.shape
    return np.pad(targets, ((0, _bucket(rows, _NODE_STEP) - rows), (0, _bucket(columns, _CLASS_STEP) - columns)))


def _unpadded(scores: Array, num_steps: Array, converged: Array | bool, targets: np.ndarray) -> Solved:
    return Solved(np.asarray(scores)[: len(targets), : targets.shape[1]], int(num_steps), bool(converged))
