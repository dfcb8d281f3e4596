"""Checks and times the library on JAX's default device, and prints one table. It needs no data and no extra."""

import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
from common import main, report, timed

import graphssl_jax as gs
from graphssl_jax._src.base import tuning

KEY = jax.random.key(0)
ALPHA = 0.99
NUM_POINTS = 100_000 if jax.default_backend() == "cpu" else 1_000_000
failed: list[str] = []


def clusters(count: int) -> tuple[np.ndarray, jax.Array]:
    """Returns ten overlapping classes on an eight-dimensional subspace of 64, and targets for 100 of the points."""
    rng, classes = np.random.default_rng(0), np.arange(count) % 10
    latent = 1.5 * rng.standard_normal((10, 8))[classes] + rng.standard_normal((count, 8))
    points = np.float32(latent) @ rng.standard_normal((8, 64), np.float32)
    return points, gs.one_hot(np.where(np.arange(count) < 100, classes, -1), 10)


def spreading_system(graph: gs.Graph) -> Any:
    """Returns I - αS in float64."""
    matrix = gs.to_scipy(graph).astype(float)
    scale = scipy.sparse.diags_array(matrix.sum(axis=1) ** -0.5)
    return scipy.sparse.csr_array(scipy.sparse.eye_array(graph.num_nodes) - ALPHA * scale @ matrix @ scale)


def relative_error(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected))


def errors() -> Iterator[tuple[str, float, float]]:
    """Yields each check's name, its error against SciPy in float64, and the error that it allows."""
    x, targets = clusters(10_000)
    true_distances, true_indices = (part[:, 1:] for part in scipy.spatial.KDTree(x).query(x, 11))
    yield "exact neighbours' distances", relative_error(gs.nearest_neighbors(x, k=10).distances, true_distances), 1e-5
    found = np.asarray(gs.approximate_neighbors(KEY, x, k=10).indices)
    yield "approximate neighbours missed", 1 - (found[:, :, None] == true_indices[:, None]).any(axis=1).mean(), 0.1

    graph, y = gs.knn_graph(x, neighbors=true_indices), np.asarray(targets, float)
    matrix = gs.to_scipy(graph).astype(float)
    yield "product", relative_error(gs.adjacency(graph) @ x, matrix @ x), 1e-5

    def solve(system: Any, b: np.ndarray) -> np.ndarray:
        return np.stack([scipy.sparse.linalg.cg(system, column, rtol=1e-11)[0] for column in b.T], axis=1)

    system = spreading_system(graph)
    spread = solve(system, (1 - ALPHA) * y)
    yield "spreading", relative_error(gs.label_spreading(graph, targets, alpha=ALPHA).scores, spread), 1e-3
    laplacian = scipy.sparse.csr_array(scipy.sparse.csgraph.laplacian(matrix))
    harmonic = solve(laplacian[100:, 100:], matrix[100:] @ y)
    yield "harmonic", relative_error(gs.harmonic(graph, targets).scores[100:], harmonic), 1e-3
    potential = solve(laplacian, y - y.any(axis=1, keepdims=True) / 10)
    potential -= np.average(potential, axis=0, weights=matrix.sum(axis=1))
    yield "Poisson", relative_error(gs.poisson(graph, targets).scores, potential), 1e-3
    gradient = jax.grad(lambda y: (gs.label_spreading(graph, y, alpha=ALPHA, mask=graph.node_mask).scores ** 2).sum())
    yield "gradient of a solve", relative_error(gradient(targets), solve(system, 2 * (1 - ALPHA) * spread)), 1e-3

    steps = np.asarray(gs.random_walks(KEY, graph, np.zeros(100_000, int), length=2))[:, 1]
    shares = matrix[[0]].toarray()[0] / matrix[[0]].sum()
    yield "a walk's first step", relative_error(np.bincount(steps, minlength=len(x)) / len(steps), shares), 0.03


def checks() -> None:
    for name, error, limit in errors():
        passed = error <= limit
        report(name, f"error {error:.1e}", f"{'passed' if passed else 'FAILED'}, limit {limit:g}")
        failed.extend([] if passed else [name])


def report_speed(name: str, work: Callable[[], Any]) -> Any:
    first, result = timed(work)
    report(name, f"{min(timed(work)[0] for _ in range(2)):.3g} s", f"first call {first:.3g} s")
    return result


def time_all(label: str) -> None:
    points, targets = clusters(NUM_POINTS)
    x, few = jnp.asarray(points), jnp.asarray(points[: NUM_POINTS // 5])
    report_speed(f"exact 10-NN of {len(few):,}, {label}", lambda: gs.nearest_neighbors(few, k=10))
    found = report_speed(f"approximate 10-NN of {len(x):,}, {label}", lambda: gs.approximate_neighbors(KEY, x, k=10))
    graph = gs.knn_graph(x, neighbors=found)
    matrix = gs.adjacency(graph)
    report_speed(f"product with 64 columns, {label}", lambda: matrix @ x)
    report_speed(f"Poisson, {label}", lambda: gs.poisson(graph, targets))


def speeds() -> None:
    """Times both backends' sizes, to show which suit the device."""
    for label, sizes in (("CPU sizes", tuning.CPU), ("accelerator sizes", tuning.ACCELERATOR)):
        with mock.patch.multiple(tuning, CPU=sizes, ACCELERATOR=sizes):
            jax.clear_caches()
            time_all(label)
    jax.clear_caches()


def by_conjugate_gradients(system: Any, y: np.ndarray) -> tuple[str, Callable[[], Any]] | None:
    """CuPy on a GPU and SciPy, whose interface it copies, on a CPU. Both stop at a relative residual of 1e-5."""
    if jax.default_backend() == "cpu":
        name, arrays, sparse, linalg = "SciPy", np, scipy.sparse, scipy.sparse.linalg
    elif jax.default_backend() == "gpu" and importlib.util.find_spec("cupy"):
        modules = "cupy", "cupyx.scipy.sparse", "cupyx.scipy.sparse.linalg"
        name, arrays, sparse, linalg = "CuPy", *map(importlib.import_module, modules)
    else:
        return None
    matrix = sparse.csr_matrix(scipy.sparse.csr_matrix(system, dtype=np.float32))
    columns = arrays.asarray(np.ascontiguousarray((1 - ALPHA) * y.T))
    return f"{name}'s CG", lambda: arrays.stack([linalg.cg(matrix, column)[0] for column in columns], axis=1)


def by_pytorch_geometric(system: Any, y: np.ndarray) -> tuple[str, Callable[[], Any]] | None:
    if jax.default_backend() == "tpu" or not importlib.util.find_spec("torch_geometric"):
        return None
    import torch
    from torch_geometric.nn import LabelPropagation

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    normalized = scipy.sparse.csr_array((scipy.sparse.eye_array(len(y)) - system) / ALPHA, dtype=np.float32)
    parts = map(torch.from_numpy, (normalized.indptr, normalized.indices, normalized.data))
    with warnings.catch_warnings(action="ignore"):
        matrix = torch.sparse_csr_tensor(*parts, normalized.shape).to(device)
    start, model = torch.from_numpy(y).to(device), LabelPropagation(1, ALPHA)

    def step(scores: Any) -> Any:
        # Its own step, without the normalising that `forward` would repeat at each call.
        return model.propagate(matrix, x=scores, edge_weight=None).mul_(ALPHA).add_(start, alpha=1 - ALPHA)

    # It has no tolerance, so it gets the fewest steps that reach the same residual, which is the next change.
    scores, num_steps = start, 0
    while ((following := step(scores)) - scores).norm() > 1e-5 * (1 - ALPHA) * start.norm() and num_steps < 2000:
        scores, num_steps = following, num_steps + 1

    def run() -> Any:
        return functools.reduce(lambda scores, _: step(scores), range(num_steps), start)

    return f"PyTorch Geometric, {num_steps} steps", run


def peers() -> None:
    points, targets = clusters(NUM_POINTS)
    graph, y = gs.knn_graph(points, neighbors=gs.approximate_neighbors(KEY, points, k=10)), np.array(targets)
    system = spreading_system(graph)
    ours = "ours", lambda: gs.label_spreading(graph, targets, alpha=ALPHA).scores
    for name, run in filter(None, (ours, by_conjugate_gradients(system, y), by_pytorch_geometric(system, y))):
        residual = relative_error(system @ np.array(run().tolist()), (1 - ALPHA) * y)
        # Reading a number waits for any library's device.
        seconds = min(timed(lambda run=run: float(run().sum()))[0] for _ in range(2))
        report(f"spreading on {len(y):,} nodes, {name}", f"{seconds:.3g} s", f"residual {residual:.1e}")


if __name__ == "__main__":
    main(checks, speeds, peers, header=("work", "result", "note"))
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)
