import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import locally_linear_embedding, spectral_embedding

import graphssl_jax as gs
from tests import quick
from tests.embedding.matrices import SIZE, dense, inverse, padded, random_graph, transition

KEY, DIM = jax.random.key(0), 6
lle = quick.jit(gs.lle, static_argnames="dim")
METHODS = [gs.laplacian_eigenmaps, lle]


def problem(method, graph):
    """Returns the method's symmetric matrix, and the factors that turn its embedding into unit eigenvectors."""
    degree = dense(graph).sum(axis=1)
    if method is lle:
        misfit = np.diag(degree > 0) - transition(graph)
        return misfit.T @ misfit, np.ones((len(degree), 1))
    root = np.sqrt(degree)[:, None]
    return np.diag(degree > 0) - inverse(root) * dense(graph) * inverse(root).T, root


def assert_solves(method, graph):
    found, (matrix, factors) = method(KEY, graph, dim=DIM), problem(method, graph)
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[values > 1e-12][:DIM], vectors[:, values > 1e-12][:, :DIM]
    ours, count = factors * found.vectors, len(values)
    assert found.converged
    assert_allclose(found.eigenvalues, np.pad(values, (0, DIM - count)), atol=1e-5)
    assert_allclose(ours.T @ ours, np.diag(np.arange(DIM) < count), atol=1e-4)
    assert_allclose(matrix @ ours, ours * found.eigenvalues, atol=2e-4)
    return ours, vectors


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1.0, 1e-25, 1e25]))
def test_a_disconnected_padded_graph_matches_float64(method, seed, scale):
    ours, expected = assert_solves(method, random_graph(seed, scale=scale))
    assert scipy.linalg.subspace_angles(ours, expected).max() < 2e-3
    assert not ours[280:].any()


NODES = np.arange(SIZE)
SHAPES = {
    "ring": (NODES, (NODES + 1) % SIZE, SIZE),
    "star": (0 * NODES[1:], NODES[1:], SIZE),
    "complete": (*np.triu_indices(45, 1), 45),
    "equal triangles": (NODES, NODES // 3 * 3 + (NODES + 1) % 3, SIZE),
    "pairs": (NODES[::2], NODES[1::2], SIZE),
    "fewer nodes than the block is wide": (NODES[:9], NODES[1:10], 10),
    "fewer eigenvectors than dimensions": ([1, 2], [2, 3], 10),
    "no edges": ([], [], 10),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", SHAPES)
def test_repeated_and_missing_eigenvalues(method, shape):
    *edges, num_nodes = SHAPES[shape]
    assert_solves(method, padded(*edges, num_nodes=num_nodes))


def test_coordinates_are_divided_by_the_root_degree():
    path = gs.from_edges([0, 1, 2], [1, 2, 3], num_nodes=4)
    found = quick.jit(gs.laplacian_eigenmaps, static_argnames="dim")(KEY, path, dim=1)
    assert_allclose(found.eigenvalues, [0.5], atol=1e-6)
    assert_allclose(found.vectors[:, 0] * np.sign(found.vectors[0]), np.array([1, 0.5, -0.5, -1]) * 0.577350, atol=1e-6)


def test_an_outlier_lies_by_its_neighbour():
    graph = padded(NODES[:-1], NODES[1:], np.append(np.ones(SIZE - 3), [1e-12, 1e-24]), num_nodes=SIZE)
    found = gs.laplacian_eigenmaps(KEY, graph, dim=DIM)
    assert_allclose(found.vectors[-2:] * (1 - found.eigenvalues), found.vectors[-3:-1], atol=1e-5)
    assert np.abs(found.vectors).max() < 0.1


def test_a_missed_tolerance_is_reported():
    with pytest.warns(gs.ConvergenceWarning, match="laplacian_eigenmaps did not converge"):
        assert not gs.laplacian_eigenmaps(KEY, random_graph(), dim=DIM, max_steps=5).converged


def test_pubmed_eigenvalues(load):
    graph = gs.from_edges(*load("pubmed")["edges"].T, num_nodes=19_717)
    values = np.asarray(gs.laplacian_eigenmaps(KEY, graph, dim=32).eigenvalues)
    assert_allclose(values[[0, -1]], [0.0140666, 0.0407431], atol=1e-6)


def test_eigenmaps_match_scikit_learn_on_a_swiss_roll():
    x = make_swiss_roll(SIZE, random_state=0)[0]
    distances = np.linalg.norm(x[:, None] - x, axis=2)
    senders, receivers = NODES.repeat(6), distances.argsort(axis=1)[:, 1:7].ravel()
    graph = padded(senders, receivers, np.exp(-(distances[senders, receivers] ** 2) / 10), num_nodes=SIZE)
    theirs = spectral_embedding(scipy.sparse.csr_matrix(dense(graph)), n_components=DIM, random_state=0)
    ours = np.asarray(gs.laplacian_eigenmaps(KEY, graph, dim=DIM).vectors)
    assert_allclose(ours @ scipy.linalg.orthogonal_procrustes(ours, theirs)[0], theirs, atol=3e-4)


@pytest.mark.parametrize("scale", [1.0, 1e-25])
def test_point_lle_matches_scikit_learn_on_a_swiss_roll(scale):
    x = make_swiss_roll(600, random_state=0)[0]
    theirs, error = locally_linear_embedding(x, n_neighbors=12, n_components=2, eigen_solver="dense")
    found = gs.lle_points(scale * x, k=12)
    ours = np.asarray(found.vectors)
    assert_allclose(ours @ scipy.linalg.orthogonal_procrustes(ours, theirs)[0], theirs, atol=5e-4)
    assert found.eigenvalues.sum() == pytest.approx(error, rel=0.01)


def test_point_lle_takes_twin_points():
    vectors = np.asarray(gs.lle_points(np.arange(600 * 3).reshape(-1, 3) // 60, k=12).vectors)
    assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-4)


def test_point_lle_refuses_bad_input_and_derivatives():
    for x, options, message in [
        (np.zeros((10_001, 1)), {}, "limited to 10,000"),
        (np.eye(4), {"k": 2, "dim": 4}, "dim is 4"),
        (np.eye(4), {"k": 4}, "k is 4"),
        (np.eye(4), {"k": 2, "regularization": 0.0}, "regularization is 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            gs.lle_points(x, **options)
    with pytest.raises(TypeError, match="lle_points cannot be differentiated"):
        jax.grad(lambda x: gs.lle_points(x, k=2).vectors[0, 0])(jnp.eye(4))


def test_lle_says_when_float32_cannot_resolve_a_chain():
    chain = gs.from_edges(np.arange(999), np.arange(1, 1000), num_nodes=1000)
    with pytest.warns(gs.ConvergenceWarning, match="too small for float32"):
        assert not gs.lle(jax.random.key(0), chain, dim=2).converged
