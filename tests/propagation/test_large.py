"""Graphs large enough for the two-level preconditioner, and for scores to fade with distance."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests.propagation import reference

pytestmark = pytest.mark.large

SIZE = 20_000
# Under jit every draw has the same shapes, and so shares one compiled solve.
knn_graph = jax.jit(gs.knn_graph)


@functools.cache
def moons(seed):
    x, targets = reference.moons(seed, SIZE)
    return knn_graph(x), targets


@pytest.mark.slow
def test_spreading_gives_distant_nodes_the_class_of_a_direct_solve():
    agreements = []
    for graph, targets in map(moons, range(5)):
        predicted = np.asarray(gs.predict(gs.label_spreading(graph, targets, alpha=0.9).scores))
        assert np.array_equal(predicted >= 0, reference.reached(graph, np.arange(SIZE) < 4))
        agreements.append(np.mean(predicted == reference.predict(reference.label_spreading(graph, targets))))
    assert min(agreements) >= 0.95


@pytest.mark.parametrize("method", [gs.harmonic, gs.poisson])
@pytest.mark.slow
def test_value_and_gradient_match_direct_solves(method):
    graph, targets = moons(0)
    rng = np.random.default_rng(0)
    cotangent = rng.normal(size=targets.shape).astype(np.float32)

    def loss(weights, graph):
        result = method(graph.with_weights(weights), targets)
        return (result.scores * cotangent).sum(), result

    gradient, result = jax.jit(jax.grad(loss, has_aux=True))(graph.weights, graph)
    expected = reference.DIRECT[method](graph, targets)
    assert result.converged
    assert_allclose(result.scores, expected, atol=2e-3 * np.abs(expected).max())

    weights = np.asarray(graph.weights, float)
    direction = weights * rng.normal(size=weights.shape)
    with jax.enable_x64():
        up, down = (
            reference.DIRECT[method](graph.with_weights(weights + h * direction), targets) for h in (1e-4, -1e-4)
        )
    assert np.vdot(gradient, direction) == pytest.approx(np.vdot(up - down, cotangent) / 2e-4, rel=0.01)
