"""Every layer against its dense formula, on every kind of graph."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests import quick
from tests.gnn import reference
from tests.gnn.reference import KERNEL, RECEIVERS, SENDERS, SIZE, WEIGHTS, X, assert_match, expected, matrix

all_layers = quick.jit(reference.actual, static_argnums=2)
GRAPH, ONE = reference.graph(), np.ones((1, 1), np.float32)


def test_layers_match_their_formulas_on_a_directed_graph():
    assert_match(all_layers(reference.graph(True), X), expected(matrix(True)))


def test_a_dense_layout_gives_the_same():
    graph = gs.complete_graph(X)
    assert_match(all_layers(graph, X, ("gcn", "gat")), expected(np.asarray(gs.to_dense(graph), float)))


def test_jraph_s_route_gives_the_same_when_batched_and_padded():
    parts = [gs.to_jraph(GRAPH, X), gs.to_jraph(reference.graph(True), -X)]
    batch = jraph.pad_with_graphs(jraph.batch_np(jax.device_get(parts)), n_node=20, n_edge=40, n_graph=3)
    results = all_layers(batch, batch.nodes)
    assert_match(results, expected(matrix()), slice(SIZE))
    assert_match(results, expected(matrix(True), -X), slice(SIZE, 2 * SIZE))
    assert all(np.isfinite(result).all() for result in results.values())


@hypothesis.given(st.permutations(range(SIZE)))
def test_layers_match_their_formulas_however_the_nodes_are_numbered_and_whatever_the_padding_holds(order):
    order = np.array(order)
    graph = gs.pad(gs.from_edges(order[SENDERS], order[RECEIVERS], WEIGHTS, num_nodes=SIZE), num_nodes=12, num_edges=16)
    graph = graph.with_weights(np.where(graph.edge_mask, graph.weights, np.nan))
    x = np.full((12, 3), 1e3, np.float32)
    x[order] = X
    assert_match(all_layers(graph, x), expected(matrix()), order)


def test_sparse_features_give_what_dense_ones_do():
    x = np.where(X > 0, X, 0)
    assert_match(all_layers(GRAPH, gs.sparse_features(x), ("gcn", "sage", "pool", "gat")), expected(matrix(), x))


def test_layerwise_inference_is_exact_and_traces_each_layer_once():
    traces = []

    def side_by_side(block, x):
        traces.append(block)
        return jnp.hstack([layer(block, x).reshape(block.num_targets, -1) for layer in reference.ONE_HOP.values()])

    wanted = expected(matrix(True))
    wanted = np.hstack([wanted[name].reshape(SIZE, -1) for name in reference.ONE_HOP])
    result = gs.layerwise_inference(reference.graph(True), X, [side_by_side, gs.aggregate_sum], batch_size=4)
    assert_allclose(result, matrix(True).T @ wanted, rtol=1e-4, atol=1e-4)
    assert len(traces) == 1


def test_gradients_by_weights_and_features_match_differences_of_the_formulas():
    names = ("gcn", "sage", "gat", "gatv2", "gcnii", "gpr", "appnp", "attention")
    rng = np.random.default_rng(1)
    probes = {name: rng.normal(size=value.shape) for name, value in expected(matrix()).items()}
    graph = gs.pad(GRAPH, num_nodes=SIZE, num_edges=13)

    def loss(weights, x):
        results = reference.actual(graph.with_weights(weights), x, names)
        return sum((probes[name] * result).sum() for name, result in results.items())

    def exact(weights, x):
        results = expected(matrix(weights=weights), x)
        return sum((probes[name] * results[name]).sum() for name in names)

    by_weights, by_x = quick.jit(jax.grad(loss, (0, 1)))(graph.weights, X)
    weights, direction = WEIGHTS.astype(float), rng.normal(size=X.shape)
    differences = [(exact(weights + step, X) - exact(weights, X)) / 1e-7 for step in 1e-7 * np.eye(11)]
    assert_allclose(by_weights, [*differences, 0, 0], rtol=2e-3, atol=1e-3)
    along = (exact(weights, X + 1e-7 * direction) - exact(weights, X)) / 1e-7
    assert np.vdot(by_x, direction) == pytest.approx(along, rel=2e-3)


def test_solved_appnp_is_label_spreading_with_self_loops_and_never_silently_wrong():
    solve = quick.jit(lambda solver: gs.appnp_propagation(GRAPH, X, teleport=0.2, solver=solver))
    wanted = 0.2 * np.linalg.solve(np.eye(SIZE) - 0.8 * reference.smoothing(matrix()), X)
    assert_allclose(solve(gs.ConjugateGradient()), wanted, atol=1e-5)
    assert np.isnan(solve(gs.ConjugateGradient(max_steps=1))).all()


@quick.jit
def plain_layers(graph, x):
    gat = gs.gat_layer(graph, x, kernel=ONE[None], sender_attention=0 * ONE, receiver_attention=0 * ONE)
    return jnp.stack([gs.gcn_layer(graph, x, kernel=ONE).ravel(), gat.ravel(), gs.aggregate_mean(graph, x).ravel()])


@pytest.mark.parametrize(
    ("edges", "wanted"),
    [
        (([0], [1]), [[2, 2, 5], [2, 2, 5], [3, 1, 0]]),
        (([], []), [[1, 3, 5], [1, 3, 5], [0, 0, 0]]),
        (([0, 0], [1, 0]), [[2, 2, 5], [2, 2, 5], [2, 1, 0]]),
    ],
    ids=["an isolated node", "no edges", "a self-loop is not doubled"],
)
def test_small_graphs(edges, wanted):
    assert_allclose(plain_layers(gs.from_edges(*edges, num_nodes=3), np.float32([[1], [3], [5]])), wanted, rtol=1e-6)


def test_attention_does_not_overflow():
    star = gs.from_edges([0, 1], [2, 2], num_nodes=3, directed=True)

    @quick.jit
    def shares_and_gradient(scores):
        def shares(scores):
            return gs.aggregate_attention(star, jnp.eye(3), score=lambda sent, _: (sent[:, :2] * scores).sum(1))[2, :2]

        return shares(scores), jax.grad(lambda scores: shares(scores)[1])(scores)

    for scores in ([1000, 1001], [-1001, -1000]):
        shares, gradient = shares_and_gradient(np.float32(scores))
        assert_allclose(shares, [0.268941, 0.731059], atol=1e-6)
        assert_allclose(gradient, [-0.196612, 0.196612], atol=1e-5)


@pytest.mark.parametrize("per_head", [False, True])
def test_attention_dropout_is_unbiased_and_heads_share_the_input_s_mask_unless_asked(per_head):
    # With equal scores the layer is linear in each of its three masks. The lone node shows the input's.
    options = {"kernel": np.ones((2, 2, 1)), "sender_attention": np.zeros((2, 1)), "dropout_per_head": per_head}
    graph, x = gs.from_edges([0], [1], num_nodes=3), np.float32([[1, 0], [0, 3], [1, 2]])

    def draw(key):
        return gs.gat_layer(graph, x, receiver_attention=np.zeros((2, 1)), key=key, dropout=0.25, **options)[..., 0]

    draws = np.asarray(quick.jit(lambda: jax.lax.map(draw, jax.random.split(jax.random.key(0), 4000)))())
    assert_allclose(draws.mean(axis=0), [[2, 2], [2, 2], [3, 3]], rtol=0.08)
    first, second = draws[:, 2][(draws[:, 2] > 0).all(axis=1)].T
    assert np.allclose(first, second) != per_head


@pytest.mark.parametrize("name", reference.LAYERS)
@pytest.mark.parametrize("graph", [GRAPH, gs.to_jraph(GRAPH)], ids=["Graph", "GraphsTuple"])
def test_the_wrong_number_of_rows_is_an_error(graph, name):
    with pytest.raises(ValueError, match=r"nodes has shape \(8, 3\).*one row for each node"):
        reference.LAYERS[name](graph, X[:8])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gs.gcn_layer(GRAPH, X, kernel=KERNEL.T), ValueError, r"kernel has shape \(2, 3\)"),
        (lambda: gs.gcn_layer(GRAPH, X, kernel=KERNEL, bias=X[0]), ValueError, "bias has shape"),
        (lambda: gs.gcn_layer(GRAPH, X[:, 0], kernel=KERNEL), ValueError, "a matrix of features"),
        (lambda: gs.gcn_layer(GRAPH, scipy.sparse.csr_array(X), kernel=KERNEL), TypeError, "sparse_features"),
        (lambda: gs.gcn_layer(matrix(), X, kernel=KERNEL), TypeError, "must be a Graph"),
        (lambda: gs.gcn_layer(X, GRAPH, kernel=KERNEL), TypeError, "nodes is a Graph"),
        (lambda: gs.message_passing(GRAPH, X, aggregate="sum"), TypeError, "such as aggregate_sum"),
        (lambda: gs.message_passing(GRAPH, X, normalize=True), TypeError, "normalize is True"),
        (lambda: gs.layerwise_inference(GRAPH, X, gs.aggregate_sum), TypeError, "layers is one function"),
        (lambda: gs.aggregate_max(GRAPH, gs.sparse_features(X)), TypeError, "needs dense values"),
        (lambda: gs.aggregate_sum(gs.to_jraph(GRAPH)._replace(n_node=np.array([3])), X[:3]), ValueError, "senders"),
        (lambda: gs.aggregate_attention(GRAPH, X, score=lambda a, b: a.T), ValueError, "the result of score"),
        (lambda: reference.LAYERS["gat"](GRAPH, X, dropout=0.5), ValueError, "Pass key="),
        (lambda: reference.LAYERS["sage"](GRAPH, X, pool_bias=X[0]), ValueError, "without pool_kernel"),
        (lambda: gs.appnp_propagation(GRAPH, X, teleport=0.0), ValueError, "teleport is 0.0"),
        (
            lambda: gs.appnp_propagation(reference.graph(True), X, solver=gs.ConjugateGradient()),
            ValueError,
            "undirected",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
