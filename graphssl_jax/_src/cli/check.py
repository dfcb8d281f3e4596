"""`graphssl-jax check`: compares the main parts, on JAX's default device, with SciPy in float64."""

import platform
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg
import scipy.spatial

import graphssl_jax as gs

ALPHA = 0.99


def check() -> None:
    """Prints a Markdown table."""
    device, failed, start = jax.devices()[0], [], time.monotonic()
    print(
        f"graphssl_jax {gs.__version__}, JAX {jax.__version__}, on {device.device_kind} ({device.platform}, "
        f"{platform.machine()})"
    )
    print("\n| check | error | limit | result | seconds, with SciPy's and compiling |\n" + "| --- " * 5 + "|")
    for name, error, limit in errors():
        failed += [] if error <= limit else [name]
        verdict, seconds, start = "FAILED" if name in failed else "passed", time.monotonic() - start, time.monotonic()
        print(f"| {name} | {error:.1e} | {limit:g} | {verdict} | {seconds:.1f} |", flush=True)
    if failed:
        raise ValueError(f"these checks failed: {', '.join(failed)}.")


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
    key, (x, targets) = jax.random.key(0), clusters(10_000)
    true_distances, true_indices = (part[:, 1:] for part in scipy.spatial.KDTree(x).query(x, 11))
    yield "exact neighbours' distances", relative_error(gs.nearest_neighbors(x, k=10).distances, true_distances), 1e-5
    found: Any = np.asarray(gs.approximate_neighbors(key, x, k=10).indices)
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

    ranks = np.sqrt(matrix.sum(axis=1))[:, None] * solve(system, y / np.sqrt(matrix.sum(axis=1))[:, None])
    found = gs.personalized_pagerank(graph, targets, alpha=ALPHA).scores
    yield "PageRank", relative_error(found, ranks / ranks.sum(axis=0)), 1e-3
    smallest = np.sort(scipy.sparse.linalg.eigsh(system, 5, which="SA", v0=np.ones(len(x)), return_eigenvectors=False))
    found = gs.laplacian_eigenmaps(key, graph, dim=4).eigenvalues
    yield "eigenvalues", relative_error(found, (smallest[1:] - 1 + ALPHA) / ALPHA), 1e-3
    dense = gs.complete_graph(x[:500])
    expected = solve(spreading_system(dense), (1 - ALPHA) * y[:500])
    yield (
        "spreading on a complete graph",
        relative_error(gs.label_spreading(dense, y[:500], alpha=ALPHA).scores, expected),
        1e-3,
    )
    ids = np.arange(10_000).reshape(100, 100)
    grid = gs.from_edges(np.append(ids[:, :-1], ids[:-1]), np.append(ids[:, 1:], ids[1:]), num_nodes=ids.size)
    ramp = ids.reshape(-1, 1) % 100 / 99
    yield "a ramp on a grid", relative_error(gs.harmonic(grid, ramp, mask=ramp[:, 0] % 1 == 0).scores, ramp), 1e-3

    steps = np.asarray(gs.random_walks(key, graph, np.zeros(100_000, int), walk_length=2))[:, 1]
    shares = matrix[[0]].toarray()[0] / matrix[[0]].sum()
    yield "a walk's first step", relative_error(np.bincount(steps, minlength=len(x)) / len(steps), shares), 0.03

    # After 0 → v, a walk with q = 4 goes back, or to a neighbour of 0, four times as readily as elsewhere.
    biased = matrix.multiply(np.where((shares > 0) | (np.arange(len(x)) == 0), 1, 0.25)).tocsr()
    expected = shares / biased.sum(axis=1) @ biased
    steps = np.asarray(gs.random_walks(key, graph, np.zeros(100_000, int), walk_length=3, q=4.0))[:, 2]
    yield (
        "a biased walk's second step",
        relative_error(np.bincount(steps, minlength=len(x)) / len(steps), expected),
        0.04,
    )
