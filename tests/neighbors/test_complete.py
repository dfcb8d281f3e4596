import numpy as np
import pytest
from scipy.spatial.distance import cdist

import graphssl_jax as gs


def assert_weights(graph, expected):
    expected = expected * (1 - np.eye(len(expected)))
    assert graph.num_edges == len(expected) * (len(expected) - 1) // 2
    np.testing.assert_allclose(gs.to_scipy(graph).toarray(), expected, rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(gs.adjacency(graph) @ np.eye(len(expected)), expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize(("metric", "bandwidth"), [("euclidean", 0.7), ("euclidean", [1, 2, 3]), ("cosine", 0.5)])
def test_gaussian_weights_match_scipy(points, metric, bandwidth):
    x = points.astype(float)
    scaled = cdist(x, x, metric) / bandwidth if metric == "cosine" else cdist(x / bandwidth, x / bandwidth)
    assert_weights(gs.complete_graph(points, bandwidth=bandwidth, metric=metric), np.exp(-(scaled**2) / 2))


def test_the_default_bandwidth_follows_the_tenth_neighbor_that_is_not_a_twin(points):
    points[:12] = points[0]
    squared = cdist(points, points, "sqeuclidean")
    weights = np.exp(-4 * squared / np.sort(np.where(squared > 0, squared, np.inf))[:, [9]])
    assert_weights(gs.complete_graph(points), (weights + weights.T) / 2)


def test_tight_clusters_far_apart_keep_their_weights(points):
    x = (points / 100 + np.repeat([1e4, -1e4], [30, 20])[:, None]).astype(np.float32)
    assert_weights(gs.complete_graph(x, bandwidth=0.03), np.exp(-cdist(x, x, "sqeuclidean") / (2 * 0.03**2)))


@pytest.mark.parametrize("size", [1, 3])
def test_one_point_or_only_twins(size):
    assert_weights(gs.complete_graph(np.ones((size, 2))), np.ones((size, size)))


def test_too_many_points_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="knn_graph"):
        gs.complete_graph(np.zeros((20_001, 1)))
