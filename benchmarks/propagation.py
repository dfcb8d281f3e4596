"""Graph construction, products and solves, beside their peers."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from common import (
    in_fresh_process,
    keep_only,
    load,
    main,
    mnist_graph,
    mnist_neighbors,
    peak_gigabytes,
    race,
    report,
    report_race,
    timed,
)

import graphssl_jax as gs

METHODS = {
    "harmonic": gs.harmonic,
    "poisson": gs.poisson,
    "spreading": lambda graph, targets, **options: gs.label_spreading(graph, targets, alpha=0.99, **options),
}


def mnist_problem() -> tuple[gs.Graph, np.ndarray, jax.Array]:
    labels = keep_only(load("mnist")["labels"], load("mnist")["labelled_1"][0])
    return mnist_graph(), labels, gs.one_hot(labels, 10)


def converged_labels(method: str) -> np.ndarray:
    """The labels of a float64 solve to 1e-12, against which each side's errors are counted."""
    graph, labels, _ = mnist_problem()
    with jax.enable_x64():
        return np.asarray(gs.predict(METHODS[method](graph, gs.one_hot(labels, 10)).scores))


def compare_solve(method: str, peer: str, run_peer: Callable[[float], np.ndarray]) -> None:
    """Times both at their defaults, then with the peer's tolerance tightened until it is as accurate as ours."""
    graph, _, targets = mnist_problem()
    exact = converged_labels(method)

    def run() -> jax.Array:
        return gs.predict(METHODS[method](graph, targets).scores)

    @functools.cache
    def peer_errors(tightening: float) -> int:
        return int((run_peer(tightening) != exact).sum())

    errors = int((np.asarray(run()) != exact).sum())
    matched = next((factor for factor in (1, 0.3, 0.1, 0.03, 0.01) if peer_errors(factor) <= errors), 0.01)
    factors = sorted({1, matched}, reverse=True)
    ours, *theirs = race(run, *(functools.partial(run_peer, factor) for factor in factors), rounds=3)
    for factor, seconds in zip(factors, theirs, strict=True):
        note = f"labels off the float64 solve: ours {errors}, theirs {peer_errors(factor)}"
        report_race(method, ours, f"{peer} at {factor} x its default tolerance", seconds, note)


def solves() -> None:
    import graphlearning

    graph, labels, _ = mnist_problem()
    matrix = scipy.sparse.csr_matrix(gs.to_scipy(graph), dtype=float)
    given = np.flatnonzero(labels >= 0), labels[labels >= 0]
    laplace, poisson = graphlearning.ssl.laplace, graphlearning.ssl.poisson
    compare_solve("harmonic", "GraphLearning", lambda factor: laplace(matrix, tol=1e-5 * factor).fit_predict(*given))
    compare_solve("poisson", "GraphLearning", lambda factor: poisson(matrix, tol=1e-3 * factor).fit_predict(*given))


def spreading() -> None:
    from sklearn.semi_supervised import LabelSpreading

    graph, labels, _ = mnist_problem()
    matrix = scipy.sparse.csr_matrix(gs.to_scipy(graph), dtype=float)

    def run_peer(factor: float) -> np.ndarray:
        # With its default limit of 30 steps it would stop far from the solution.
        peer = LabelSpreading(kernel=lambda *_: matrix.copy(), alpha=0.99, max_iter=100_000, tol=1e-3 * factor)
        return peer.fit(np.zeros((len(labels), 1)), labels).transduction_

    compare_solve("spreading", "scikit-learn", run_peer)


def neighbors() -> None:
    import faiss

    x = np.random.default_rng(0).standard_normal((50_000, 128), np.float32)
    on_device = jnp.asarray(x)

    def with_faiss():
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(x)
        return index.search(x, 11)[1][:, 1:]

    @jax.jit
    def bare_product(x):
        # Reading one column that depends on the data keeps XLA from dropping the rest.
        return jax.lax.map(lambda block: (block @ x.T)[:, block[0].argmax()], x.reshape(-1, 250, x.shape[1]))

    first, found = timed(lambda: gs.nearest_neighbors(x, k=10))
    shared = (np.asarray(found.indices)[:, :, None] == with_faiss()[:, None]).any(axis=2).mean()
    ours, theirs, bare = race(
        lambda: gs.nearest_neighbors(on_device, k=10), with_faiss, lambda: bare_product(on_device), rounds=2
    )
    report_race("10-NN, 50,000 x 128", ours, "faiss", theirs, f"first call {first:.3g} s; {shared:.3%} the same")
    report_race("10-NN, 50,000 x 128", ours, "the bare product", bare)


def power_law_graph(num_nodes: int = 170_000, num_edges: int = 1_200_000) -> gs.Graph:
    rng = np.random.default_rng(0)
    popularity = rng.permutation(np.arange(1, num_nodes + 1) ** -0.7)
    ends = rng.choice(num_nodes, (2, num_edges), p=popularity / popularity.sum())
    return gs.from_edges(*ends, rng.random(num_edges), num_nodes=num_nodes)


def compare_products(name: str, graph: gs.Graph, width: int) -> None:
    import torch

    matrix, operator = gs.to_scipy(graph), gs.adjacency(graph)
    x = np.random.default_rng(0).standard_normal((graph.num_nodes, width), np.float32)
    parts = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    tensor, on_device = torch.sparse_csr_tensor(*map(torch.from_numpy, parts), matrix.shape), jnp.asarray(x)
    np.testing.assert_allclose(operator @ x, matrix @ x, atol=1e-2)
    # Each runs by itself, because torch's idle threads spin for a while.
    works = (lambda: operator @ on_device, lambda: matrix @ x, lambda: tensor @ torch.from_numpy(x))
    ours, *theirs = np.min([[race(work, rounds=10)[0] for work in works] for _ in range(3)], axis=0)
    for peer, seconds in zip(("SciPy", "torch CSR"), theirs, strict=True):
        report_race(f"A @ X, {name}, {width} columns", ours, peer, seconds)


def products() -> None:
    for name, graph in (("MNIST", mnist_graph()), ("power law", power_law_graph())):
        for width in (10, 64):
            compare_products(name, graph, width)


def compare_transformed(name: str, traced_graph: gs.Graph) -> None:
    graph, _, targets = mnist_problem()
    method, truth = METHODS[name], gs.one_hot(load("mnist")["labels"], 10)

    def loss(weights, graph):
        return jnp.sum((method(graph.with_weights(weights), targets).scores - truth) ** 2)

    gradient = jax.jit(jax.value_and_grad(loss))
    forward, traced, both = race(
        lambda: method(graph, targets), lambda: method(traced_graph, targets), lambda: gradient(graph.weights, graph)
    )
    assert jnp.isfinite(gradient(graph.weights, graph)[1]).all()
    report(f"{name} on a graph built under jit", f"{traced:.3g} s", f"{traced / forward:.2f}x the eager graph's time")
    report(f"{name}, value and gradient", f"{both:.3g} s", f"{both / forward:.2f}x the forward time")


def transforms() -> None:
    traced_graph = jax.jit(lambda x, found: gs.knn_graph(x, neighbors=found))(
        load("mnist")["images"], mnist_neighbors()
    )
    for name in METHODS:
        compare_transformed(name, traced_graph)


def first_solve(name: str) -> float:
    graph, _, targets = jax.block_until_ready(mnist_problem())
    return timed(lambda: METHODS[name](graph, targets))[0]


def first_calls() -> None:
    for name in METHODS:
        report(f"{name}, first call", f"{min(in_fresh_process(first_solve, name) for _ in range(3)):.3g} s")


def mnist_search_peak() -> float:
    jax.block_until_ready(gs.knn_graph(load("mnist")["images"]))
    return peak_gigabytes()


def memory() -> None:
    seconds, peak = timed(lambda: in_fresh_process(mnist_search_peak))
    report("kNN graph of MNIST, whole process", f"{seconds:.3g} s", f"peak {peak:.2f} GB")


if __name__ == "__main__":
    main(solves, spreading, neighbors, products, transforms, first_calls, memory)
