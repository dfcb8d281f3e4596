import jax
import numpy as np
import pytest
from sklearn.neighbors import kneighbors_graph

import graphssl_jax as gs


def dense(graph):
    return gs.to_scipy(graph).toarray()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("mutual", [False, True])
def test_union_and_mutual_graphs_match_scikit_learn(points, metric, mutual):
    listed = kneighbors_graph(points.astype(float), 4, mode="distance", metric=metric).toarray()
    distance = (np.minimum if mutual else np.maximum)(listed, listed.T)
    graph = gs.knn_graph(points, k=4, bandwidth=0.7, metric=metric, mutual=mutual)
    np.testing.assert_allclose(dense(graph), (distance > 0) * np.exp(-(distance**2) / (2 * 0.7**2)), rtol=1e-5)


def test_the_default_bandwidth_follows_each_points_kth_neighbor(points):
    listed = kneighbors_graph(points.astype(float), 4, mode="distance").toarray()
    weights = (listed > 0) * np.exp(-4 * (listed / listed.max(axis=1, keepdims=True)) ** 2)
    np.testing.assert_allclose(dense(gs.knn_graph(points, k=4)), (weights + weights.T) / 2, rtol=1e-5)


def test_a_bandwidth_for_each_feature_shapes_the_weights_but_not_the_edges(points):
    bandwidth = np.array([0.5, 1, 4])
    listed = kneighbors_graph(points, 4).toarray()
    weights = np.exp(-(((points[:, None] - points) / bandwidth) ** 2).sum(axis=-1) / 2)
    graph = gs.knn_graph(points, k=4, bandwidth=bandwidth)
    np.testing.assert_allclose(dense(graph), np.maximum(listed, listed.T) * weights, rtol=1e-5)


def test_one_way_neighbors_still_carry_labels(edges_of):
    graph = gs.knn_graph([[0], [1], [3], [20], [21]], k=1)
    assert list(edges_of(graph)) == [(0, 1), (1, 2), (3, 4)]
    assert gs.predict(gs.harmonic(graph, gs.one_hot([-1, -1, 1, 0, -1], 2)).scores).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_default_bandwidth_works_at_any_scale(scale):
    graph = gs.knn_graph(scale * np.array([[0.0], [10], [20], [100], [110], [120]]), k=2)
    assert gs.predict(gs.harmonic(graph, gs.one_hot([0, -1, -1, -1, -1, 1], 2)).scores).tolist() == [0, 0, 0, 1, 1, 1]


def test_identical_points_get_real_edges_and_no_self_loops(points):
    matrix = dense(gs.knn_graph(np.zeros_like(points), k=4))
    assert not matrix.diagonal().any()
    assert ((matrix >= 0.5).sum(axis=1) >= 4).all()


def test_an_earlier_search_gives_the_edges_and_x_the_distances(points, edges_of):
    found = gs.nearest_neighbors(points, k=4)
    reused = gs.knn_graph(2 * points, neighbors=found, bandwidth=2.0)
    assert edges_of(reused) == pytest.approx(edges_of(gs.knn_graph(points, k=4, bandwidth=1.0)))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_given_neighbors_skip_missing_repeated_and_own_entries(transform, edges_of):
    def build(neighbors):
        return gs.knn_graph([[0], [1], [3]], k=2, neighbors=neighbors, kernel=gs.binary_kernel, mutual=True)

    assert edges_of(transform(build)(np.array([[1, 1, 0, 2], [1, -1, -1, -1], [-1, 0, 0, 2]]))) == {(0, 2): 1}


def test_missing_neighbors_stay_away_from_a_kernels_pole():
    def total(x):
        return gs.knn_graph(x, neighbors=[[1], [-1]], bandwidth=1.0, kernel=lambda scaled: 1 / scaled).weights.sum()

    assert jax.jit(jax.grad(total))(np.array([[0.0], [1.0]])).tolist() == [[2], [-2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "k is 10, but with 3 points"),
        ({"neighbors": [[1], [0]]}, "neighbors has shape"),
        ({"neighbors": [[1], [0], [3]]}, r"neighbors\[2, 0\] is 3"),
        ({"neighbors": [[1], [0], [0]], "k": 2}, "k is 2"),
    ],
)
def test_bad_neighbors_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gs.knn_graph(np.eye(3), **options)


def test_more_edges_than_int32_can_index_are_refused():
    with pytest.raises(ValueError, match="the number of edges"):
        jax.eval_shape(lambda x: gs.knn_graph(x, k=2_000), jax.ShapeDtypeStruct((10**6, 1), np.float32))


@pytest.mark.parametrize("bandwidth", [None, 1.0])
def test_a_kernel_equal_to_the_gaussian_gives_the_same_graph(points, bandwidth):
    own = gs.knn_graph(points, k=4, bandwidth=bandwidth, kernel=lambda scaled: gs.gaussian_kernel(scaled))
    np.testing.assert_array_equal(own.weights, gs.knn_graph(points, k=4, bandwidth=bandwidth).weights)


def test_halving_one_way_edges_can_be_switched_on_and_off():
    x = [[0.0], [1.0], [3.0]]
    assert gs.knn_graph(x, k=1, kernel=gs.binary_kernel, halve_one_way=True).weights.tolist() == [1, 0.5]
    np.testing.assert_allclose(gs.knn_graph(x, k=1, halve_one_way=False).weights, np.exp(-4), rtol=1e-5)


@pytest.mark.parametrize(("halve", "expected"), [(True, [1, 0.5]), (False, [1, 1])])
def test_given_halve_one_way_a_wrapped_binary_kernel_agrees(halve, expected):
    for kernel in (gs.binary_kernel, lambda scaled: gs.binary_kernel(scaled)):
        assert gs.knn_graph([[0], [1], [3]], k=1, kernel=kernel, halve_one_way=halve).weights.tolist() == expected
