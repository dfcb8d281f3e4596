"""What the kNN, radius and complete graphs share: kernels, bandwidths, tracing and derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphssl_jax as gs

BUILDERS = {
    "knn": functools.partial(gs.knn_graph, k=4),
    "radius": functools.partial(gs.radius_graph, radius=1.0, max_neighbors=20),
    "complete": gs.complete_graph,
}
each_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@each_builder
def test_binary_and_custom_kernels(build, points):
    assert set(build(points, kernel=gs.binary_kernel).weights.tolist()) == {1}
    graph = build(points, bandwidth=2.0, kernel=lambda scaled: 1 / (1 + scaled))
    squared = ((points[np.asarray(graph.senders)] - points[np.asarray(graph.receivers)]) ** 2).sum(axis=1)
    np.testing.assert_allclose(graph.weights, 1 / (1 + squared / 4), rtol=1e-5)


@each_builder
def test_graphs_built_under_jit_and_vmap_equal_eager_ones(build, points):
    batch = np.stack([points, 2 * points[::-1]])
    matrices = jax.jit(jax.vmap(lambda x: gs.adjacency(build(x)) @ jnp.eye(len(x))))(batch)
    np.testing.assert_allclose(matrices, [gs.to_scipy(build(x)).toarray() for x in batch], rtol=1e-4, atol=1e-30)


@each_builder
@pytest.mark.parametrize("dtype", [np.int8, jnp.bfloat16])
def test_narrow_features_give_the_float32_graph(build, points, dtype):
    x = (2 * points).astype(dtype)
    np.testing.assert_array_equal(build(x).weights, build(x.astype(np.float32)).weights, strict=True)


@each_builder
def test_a_traced_nan_point_is_not_silently_left_out(build, points):
    points[7, 0] = np.nan
    assert np.isnan(jax.jit(lambda x: gs.degrees(build(x)))(points)).any()


@pytest.mark.parametrize(
    ("kind", "metric", "bandwidth"),
    [
        ("knn", "euclidean", None),
        ("knn", "cosine", 0.5),
        ("radius", "euclidean", [0.7, 1.0, 1.5]),
        ("complete", "euclidean", None),
        ("complete", "euclidean", 0.7),
    ],
)
def test_two_derivatives_by_points_and_bandwidth_match_finite_differences(kind, metric, bandwidth, float64):
    build, rng, h = BUILDERS[kind], np.random.default_rng(0), 1e-6
    point = rng.normal(size=(12, 3)) / 2, None if bandwidth is None else np.array(bandwidth)
    direction = jax.tree.map(lambda p: rng.normal(size=p.shape), point)

    def loss(point):
        return jnp.sin(gs.degrees(build(point[0], bandwidth=point[1], metric=metric))).sum()

    @jax.jit
    def derivatives(step):
        moved = jax.tree.map(lambda p, d: p + step * d, point, direction)
        results = jax.jvp(jax.value_and_grad(loss), (moved,), (direction,))
        return [jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(result)]) for result in results]

    (before, _), (here, tangent), (after, _) = (np.array(derivatives(step)) for step in (-h, 0.0, h))
    differences = (after - before) / (2 * h)  # of the loss, then of its gradient
    np.testing.assert_allclose(tangent, differences, rtol=1e-5, atol=1e-6)
    assert here[1:] @ np.hstack([d.ravel() for d in jax.tree.leaves(direction)]) == pytest.approx(differences[0])


@pytest.mark.parametrize(
    "build",
    [functools.partial(gs.knn_graph, k=2), functools.partial(gs.radius_graph, radius=2.0), gs.complete_graph],
    ids=BUILDERS,
)
def test_the_gradient_at_twin_points_is_finite(build):
    def total(x, bandwidth):
        graph = build(x[:, None], bandwidth=bandwidth)
        return jnp.where(graph.receivers - graph.senders == 1, graph.weights, 0).sum()

    value, (by_x, by_bandwidth) = jax.value_and_grad(total, (0, 1))(np.array([0.0, 0.0, 1.0]), 1.0)
    np.testing.assert_allclose([value, *by_x, by_bandwidth], [1.606531, 0, 0.606531, -0.606531, 0.606531], atol=1e-6)


@each_builder
def test_the_default_bandwidth_has_finite_gradients_among_twins(build):
    x = np.array([[0.0]] * 5 + [[0.5]])
    assert np.isfinite(jax.jit(jax.grad(lambda x: build(x).weights.sum()))(x)).all()


def test_weights_that_underflow_are_reported():
    with pytest.raises(ValueError, match="Every edge weight is zero"):
        gs.knn_graph([[0], [10], [20], [100], [110], [120]], k=2, bandwidth=0.025**0.5)
    with pytest.warns(RuntimeWarning, match="1 of 6 points"):
        gs.knn_graph([[0], [1], [2], [3], [4], [120]], k=2, bandwidth=1.0)


@each_builder
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [[0.0], [np.inf]]}, r"x\[1, 0\] is inf"),
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"bandwidth": np.nan}, "bandwidth is nan"),
        ({"bandwidth": [1, 1]}, "one for each feature"),
        ({"bandwidth": [1, 1, 1], "metric": "cosine"}, "needs metric='euclidean'"),
        ({"kernel": lambda scaled: -scaled}, "kernel's weights"),
        ({"kernel": lambda scaled: 1.0}, "elementwise"),
    ],
)
def test_bad_points_bandwidths_and_kernels_are_refused(build, points, options, message):
    with pytest.raises(ValueError, match=message):
        build(**{"x": points, **options})


@each_builder
def test_a_kernels_name_is_refused(build, points):
    with pytest.raises(TypeError, match=r"kernel is 'rbf'.*gaussian_kernel"):
        build(points, kernel="rbf")


@each_builder
def test_a_traced_bandwidth_that_is_not_positive_gives_nan_weights(build, points):
    traced = jax.jit(lambda bandwidth: build(points, bandwidth=bandwidth))
    for graph in map(traced, (0.0, -1.0)):
        assert np.isnan(graph.weights)[np.asarray(graph.edge_mask)].all()


@each_builder
def test_float64_points_far_from_the_origin_give_the_same_graph(build, points):
    np.testing.assert_allclose(build(points.astype(float) + 1.7e9).weights, build(points).weights, atol=1e-4)
