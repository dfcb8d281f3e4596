"""The rule that the manual shows gets all that a built-in one does."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests import manual, quick

smoothing = manual.function("own-methods.md", "smoothing")
TRUTH = np.arange(40) % 2
X = np.float32(np.random.default_rng(0).normal(size=(40, 2)) + 2.5 * TRUTH[:, None])
LABELS = np.where(np.arange(40) < 6, TRUTH, -1)
GRAPH, TARGETS = gs.knn_graph(X), np.float32(LABELS[:, None] == np.arange(2))


def exact(strength=1.0):
    matrix = np.float64(gs.to_dense(GRAPH))
    return np.linalg.solve(
        np.diag(matrix.sum(axis=1) + strength * (LABELS >= 0)) - matrix, strength * np.float64(TARGETS)
    )


def test_in_classify():
    result = gs.classify(jax.random.key(0), LABELS, graph=GRAPH, method=smoothing)
    assert_allclose(result.probabilities[6:], exact()[6:], atol=1e-4)


def test_in_an_episode():
    logits = gs.episode_logits(X[:6], TARGETS[:6], X[6:], propagate=smoothing, build_graph=gs.knn_graph)
    assert_allclose(jax.nn.softmax(logits), exact()[6:], atol=1e-3)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_under_grad_and_vmap(mesh, is_sharded):
    def score(graph, strength):
        return smoothing(graph, TARGETS, strength=strength).scores[9, 1]

    graph = gs.shard(GRAPH, mesh) if is_sharded else GRAPH
    values, slopes = quick.jit(jax.vmap(jax.value_and_grad(score, 1), (None, 0)))(graph, np.float32([0.5, 2]))
    assert_allclose(values, [exact(s)[9, 1] for s in (0.5, 2)], atol=1e-4)
    assert_allclose(slopes, [(exact(s + 1e-6) - exact(s - 1e-6))[9, 1] / 2e-6 for s in (0.5, 2)], rtol=1e-2)
    assert len(values.sharding.device_set) == (4 if is_sharded else 1)
