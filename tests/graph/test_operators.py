import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import graphssl_jax as gs

SIZE = 24
LAYOUTS = ["fitted", "padded", "traced", "dense", "directed", "directed traced", "directed dense"]


@pytest.fixture
def compile_quickly():
    """Optimising second derivatives takes far longer than running them."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def example(layout):
    """Returns a graph with a hub, self-loops, an edge of weight zero and an isolated node, and its A."""
    rng, directed = np.random.default_rng(0), "directed" in layout
    matrix = rng.uniform(0.5, 2, (SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < 0.1)
    matrix[0] = rng.uniform(0.5, 2, SIZE)
    matrix[-1] = matrix[:, -1] = 0
    senders, receivers = np.nonzero(matrix if directed else np.triu(matrix))
    matrix[0, 1] = 0
    weights = matrix[senders, receivers]
    matrix = matrix if directed else np.triu(matrix) + np.triu(matrix, 1).T
    if "dense" in layout:
        return jax.jit(functools.partial(gs.from_dense, directed=directed))(matrix), matrix
    build = functools.partial(gs.from_edges, num_nodes=SIZE, directed=directed)
    graph = (jax.jit(build) if "traced" in layout else build)(senders, receivers, weights)
    return gs.pad(graph, num_nodes=SIZE, num_edges=len(weights) + 5) if layout == "padded" else graph, matrix


def operators(graph):
    found = [gs.adjacency(graph), gs.transition(graph), gs.laplacian(graph), gs.random_walk_laplacian(graph)]
    return found if graph.directed else [*found, gs.normalized_adjacency(graph), gs.laplacian(graph, normalized=True)]


def dense_operators(matrix, directed):
    degree = matrix.sum(axis=1)
    inverse = np.divide(1, degree, out=np.zeros_like(degree), where=degree != 0)
    walk, laplacian = inverse[:, None] * matrix, np.diag(degree) - matrix
    root = np.sqrt(np.outer(inverse, inverse))
    found = [matrix, walk, laplacian, inverse[:, None] * laplacian]
    return found if directed else [*found, root * matrix, root * laplacian]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operators_their_transposes_and_degrees_match_dense_algebra(layout):
    graph, matrix = example(layout)
    x = np.random.default_rng(1).normal(size=(SIZE, 3))

    @jax.jit
    def evaluate(graph, x):
        degrees = gs.degrees(graph), gs.degrees(graph, incoming=True)
        return [(operator @ x, operator.T(x)) for operator in operators(graph)], degrees

    products, degrees = evaluate(graph, x)
    expected = [(dense @ x, dense.T @ x) for dense in dense_operators(matrix, graph.directed)]
    np.testing.assert_allclose(products, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(degrees, [matrix.sum(axis=1), matrix.sum(axis=0)], rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_first_and_second_derivatives_match_finite_differences_of_dense_algebra(layout, float64, compile_quickly):
    graph, _ = example(layout)
    real, rng = np.asarray(graph.edge_mask), np.random.default_rng(1)
    senders, receivers = np.asarray(graph.senders)[real], np.asarray(graph.receivers)[real]
    degree = np.append(gs.degrees(graph), 1)

    def direction():
        # The normalised operators jump where a node gets its first edge, so those weights stay at zero.
        is_smooth = (degree[np.asarray(graph.senders)] > 0) & (degree[np.asarray(graph.receivers)] > 0)
        return rng.normal(size=graph.num_edges) * is_smooth, rng.normal(size=(SIZE, 2))

    def chain(matrices, x):
        for index, matrix in enumerate(matrices):
            x = x + (matrix.T if index % 2 else matrix) @ x / 10
        return (x**2).sum()

    point, u, v = (np.asarray(graph.weights), rng.normal(size=(SIZE, 2))), direction(), direction()

    def reference(along_u, along_v):
        weights, x = (p + along_u * a + along_v * b for p, a, b in zip(point, u, v, strict=True))
        matrix = np.zeros((SIZE, SIZE))
        matrix[senders, receivers] = weights[real]
        return chain(dense_operators(matrix if graph.directed else matrix + np.triu(matrix, 1).T, graph.directed), x)

    @jax.jit
    def differentiate(graph, point, v):
        loss = jax.value_and_grad(lambda p: chain(operators(graph.with_weights(p[0])), p[1]))
        return jax.jvp(loss, (point,), (v,))

    def along_u(tree):
        return sum(np.vdot(a, b) for a, b in zip(tree, u, strict=True))

    (_, gradient), (slope, curvature) = differentiate(graph, point, v)
    h = 2e-5
    assert along_u(gradient) == pytest.approx((reference(h, 0) - reference(-h, 0)) / (2 * h), rel=1e-5)
    assert slope == pytest.approx((reference(0, h) - reference(0, -h)) / (2 * h), rel=1e-5)
    mixed = sum(a * b * reference(a * h, b * h) for a in (1, -1) for b in (1, -1)) / (4 * h * h)
    assert along_u(curvature) == pytest.approx(mixed, rel=1e-4)
    assert not np.asarray(gradient[0])[~real].any()


def test_reverse_mode_twice_gives_the_hessian_of_a_directed_product():
    graph, x = gs.from_edges([0, 0], [1, 2], num_nodes=3, directed=True), np.array([1.0, 2, 3])

    def loss(weights):
        return ((gs.adjacency(graph.with_weights(weights)) @ x) ** 2).sum()  # (2a + 3b)²

    assert jax.jit(jax.jacrev(jax.jacrev(loss)))(graph.weights).tolist() == [[8, 12], [12, 18]]


def test_graphs_with_large_hubs_and_several_tail_blocks_match_scipy_under_vmap():
    size, rng = 3_000, np.random.default_rng(0)
    pairs = [np.unique((size * rng.random((2, count)) ** 4).astype(int), axis=1) for count in (5_000, 70_000)]
    graphs = gs.stack([gs.from_edges(*ends, num_nodes=size, directed=True) for ends in pairs])
    assert 1 == graphs._layouts[0].used_blocks[0] < graphs._layouts[0].used_blocks[1]
    x, y = rng.integers(-3, 4, (2, size, 2)).astype(np.float32)

    def evaluate(graph):
        product, pull_back = jax.vjp(lambda w, x: gs.adjacency(graph.with_weights(w)) @ x, graph.weights, x)
        return product, *pull_back(y)

    for (rows, columns), product, by_weight, by_x in zip(pairs, *jax.jit(jax.vmap(evaluate))(graphs), strict=True):
        matrix = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        np.testing.assert_array_equal(product, matrix @ x)
        np.testing.assert_array_equal(by_x, matrix.T @ y)
        np.testing.assert_array_equal(np.asarray(by_weight)[: len(rows)], (y[rows] * x[columns]).sum(axis=1))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((SIZE,), np.int32), ((SIZE, 2, 3), jnp.bfloat16), ((SIZE, 0), np.float32)]
)
def test_any_trailing_shape_and_real_dtype_is_multiplied_in_float32(shape, dtype):
    graph, matrix = example("fitted")
    x = np.random.default_rng(0).integers(0, 5, shape)
    product = gs.adjacency(graph) @ x.astype(dtype)
    assert product.dtype == np.float32
    np.testing.assert_allclose(product, np.tensordot(matrix, x, 1), rtol=1e-5)


def test_vmap_over_the_last_axis_of_x_equals_one_wide_product():
    graph, matrix = example("fitted")
    x = np.random.default_rng(0).normal(size=(SIZE, 2, 3))
    product = jax.vmap(gs.adjacency(graph), in_axes=2, out_axes=2)(x)
    np.testing.assert_allclose(product, np.tensordot(matrix, x, 1), atol=1e-5)


@pytest.mark.parametrize("size", [1, 3])
def test_every_operator_of_a_graph_without_edges_is_zero(size):
    products = jax.jit(lambda g: [op @ jnp.ones(size) for op in operators(g)])(gs.from_edges([], [], num_nodes=size))
    np.testing.assert_array_equal(products, np.zeros((6, size)))


def test_degrees_count_a_self_loop_once():
    graph = gs.from_edges([0, 0, 1], [0, 1, 2], [5, 2, 0], num_nodes=4)
    assert gs.degrees(graph).tolist() == [7, 2, 0, 0]
    assert gs.degrees(graph, weighted=False).tolist() == [2, 2, 1, 0]


def test_a_wrong_length_or_a_directed_graph_is_refused_with_the_remedy():
    graph = gs.from_edges([0], [1], num_nodes=3, directed=True)
    with pytest.raises(ValueError, match="one row for each node"):
        gs.adjacency(graph) @ np.ones(4)
    for build in (gs.normalized_adjacency, functools.partial(gs.laplacian, normalized=True)):
        with pytest.raises(ValueError, match="symmetrize"):
            build(graph)


@pytest.mark.parametrize(
    "function",
    [gs.degrees, gs.adjacency, gs.transition, gs.normalized_adjacency, gs.laplacian, gs.random_walk_laplacian],
)
@pytest.mark.parametrize("matrix", [scipy.sparse.csr_array(np.eye(2)), np.eye(2)], ids=["sparse", "dense"])
def test_a_matrix_in_place_of_a_graph_is_refused_by_its_own_type(function, matrix):
    with pytest.raises(TypeError, match=f"graph has type {type(matrix).__name__}.*from_scipy"):
        function(matrix)
