"""Spectral, factorised and autoencoder embeddings: speed, accuracy and memory."""

import functools
import multiprocessing
import os
import time
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import scoring
from common import in_fresh_process, load, main, mnist_graph, peak_gigabytes, race, report, report_race, timed
from sklearn.manifold import spectral_embedding

import graphssl_jax as gs

SEED = 0
PEER_LIMIT = 90  # seconds
METHODS = os.environ.get("METHODS", "laplacian_eigenmaps lle hope netmf sdne dngr").split()
PUBLISHED_BLOGCATALOG = {"laplacian_eigenmaps": 41.4, "hope": 34.0, "netmf": 42.5}


def embed(method: str, graph: gs.Graph, **options: Any) -> gs.Embedding:
    return getattr(gs, method)(jax.random.key(SEED), graph, **options)


def named_graph(name: str) -> gs.Graph:
    return mnist_graph() if name == "MNIST" else load(name.lower())["graph"]


def compare_with_eigsh(name: str) -> None:
    """eigsh works in float32, as we do, and at the loosest tolerance that leaves a like residual."""
    graph = named_graph(name)
    weights = gs.to_scipy(graph)
    scale = scipy.sparse.diags_array(weights.sum(axis=1) ** -0.5)
    matrix = scipy.sparse.csr_array(scale @ weights @ scale)
    ours = functools.partial(embed, "laplacian_eigenmaps", graph, dim=32)
    first, found = timed(ours)
    for tol in (1e-3, 1e-4, 1e-5, 1e-6):
        theirs = functools.partial(scipy.sparse.linalg.eigsh, matrix, k=33, which="LA", tol=tol, rng=SEED)
        values, vectors = theirs()
        residual = np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max()
        if residual <= max(2 * found.residual, 1e-5):
            break
    gap = np.abs(1 - values[-2::-1] - found.eigenvalues).max()
    note = f"first call {first:.2g} s; residuals {found.residual:.0e} and {residual:.0e}; eigenvalues within {gap:.0e}"
    our_time, their_time = race(ours, theirs, rounds=3)
    report_race(f"eigenmaps, {name}", our_time, f"eigsh (tol {tol:g})", their_time, note)


def eigsh() -> None:
    for name in ("PubMed", "MNIST"):
        compare_with_eigsh(name)


def run_spectral_embedding(weights: Any, pipe: Connection) -> None:
    pipe.send("started")
    pipe.send(timed(lambda: spectral_embedding(weights, n_components=32, random_state=SEED))[0])


def compare_with_sklearn(name: str) -> None:
    graph, context = named_graph(name), multiprocessing.get_context("spawn")
    (ours,) = race(lambda: embed("laplacian_eigenmaps", graph, dim=32), rounds=2)
    pipe, far_end = context.Pipe()
    peer = context.Process(target=run_spectral_embedding, args=(scipy.sparse.csr_matrix(gs.to_scipy(graph)), far_end))
    peer.start()
    pipe.recv()
    finished = pipe.poll(PEER_LIMIT)
    theirs = pipe.recv() if finished else PEER_LIMIT
    peer.kill()
    report_race(f"eigenmaps, {name}", ours, "scikit-learn", theirs, "" if finished else "stopped: a lower bound")


def sklearn_pubmed() -> None:
    compare_with_sklearn("PubMed")


def sklearn_mnist() -> None:
    compare_with_sklearn("MNIST")


def hope() -> None:
    graph = scoring.wiki()[0]
    first, found = timed(lambda: embed("hope", graph))
    scaled = float(found.decay) * gs.to_scipy(graph).toarray()
    identity = np.eye(len(scaled), dtype=scaled.dtype)

    def dense() -> tuple[np.ndarray, Any]:
        katz = scipy.linalg.inv(identity - scaled) - identity
        return katz, scipy.sparse.linalg.svds(katz, k=64, tol=0.03, rng=SEED)

    katz, (left, values, right) = dense()
    source, target = np.split(np.asarray(found.vectors), 2, axis=1)
    excess = np.linalg.norm(katz - source @ target.T) / np.linalg.norm(katz - left * values @ right) - 1
    ours, theirs = race(lambda: embed("hope", graph), dense, rounds=3)
    report_race(
        "HOPE, Wiki", ours, "inverse and svds", theirs, f"first call {first:.2g} s; error {excess:+.4%} of theirs"
    )


def wiki() -> None:
    graph, labels = scoring.wiki()
    for method in METHODS:
        score = scoring.micro_f1(embed(method, graph).vectors, labels, unit_rows=True, c=10, splits=10)
        report(f"{method}, Wiki", f"{score:.1f}")


def blogcatalog() -> None:
    graph, labels = scoring.blogcatalog()
    for method in METHODS:
        start = time.process_time()
        vectors = np.asarray(embed(method, graph).vectors)
        seconds = time.process_time() - start
        score = scoring.micro_f1(vectors, labels, unit_rows=True)
        report(f"{method}, BlogCatalog", f"{score:.1f}", PUBLISHED_BLOGCATALOG.get(method, ""), f"{seconds:.0f} CPU s")


def large_peak(method: str) -> float:
    """Embeds 200,000 nodes in 50 communities, with a million edges of which a tenth go anywhere."""
    rng, size = np.random.default_rng(SEED), 200_000
    senders, anywhere = rng.integers(size, size=(2, 5 * size))
    receivers = np.where(rng.random(len(senders)) < 0.1, anywhere, anywhere // 50 * 50 + senders % 50)
    assert embed(method, gs.from_edges(senders, receivers, num_nodes=size), dim=32).converged
    return peak_gigabytes()


def memory() -> None:
    for method in sorted({"laplacian_eigenmaps", "hope"} & set(METHODS)):
        seconds, peak = timed(functools.partial(in_fresh_process, large_peak, method))
        report(f"{method}, 200,000 nodes, whole process", f"{seconds:.3g} s", f"peak {peak:.2f} GB")


if __name__ == "__main__":
    main(eigsh, sklearn_pubmed, sklearn_mnist, hope, wiki, blogcatalog, memory)
