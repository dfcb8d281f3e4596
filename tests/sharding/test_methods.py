"""Every method gives on four devices what it gives on one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphssl_jax as gs
from graphssl_jax import linen
from tests.sharding.graphs import assert_close, labels, make, normal

NUM_NODES = 203  # four does not divide it


@pytest.fixture(scope="module")
def graphs(mesh):
    graph = make("skewed", NUM_NODES)
    assert graph.num_edges % 4
    return graph, gs.shard(graph, mesh)


def value_and_gradients(function, graph, weights, values):
    """Returns `function(graph, values)`, and the gradients of a random mixture of it by the weights and the values."""

    @jax.jit
    def run(graph, weights, values):
        result, pull_back = jax.vjp(lambda w, v: function(graph.with_weights(w), v), weights, values)
        return result, *pull_back(jnp.asarray(normal(*result.shape)))

    return run(graph, weights, values)


def assert_same_with_gradients(function, graphs, values, tolerance=1e-4):
    expected, actual = (value_and_gradients(function, graph, graphs[0].weights, values) for graph in graphs)
    assert len(actual[0].sharding.device_set) == 4
    assert_close(actual, expected, tolerance)


def scores_of(method, num_nodes, **options):
    return lambda graph, targets: method(graph, targets, mask=labels(num_nodes) >= 0, **options).scores


@pytest.mark.parametrize(
    ("method", "options"),
    [(gs.harmonic, {}), (gs.poisson, {}), (gs.label_spreading, {"solver": gs.Iteration(20)})],
)
def test_propagations(graphs, method, options):
    assert_same_with_gradients(scores_of(method, NUM_NODES, **options), graphs, gs.one_hot(labels(NUM_NODES), 3))


def test_a_graph_large_enough_for_the_coarse_level(mesh):
    graph = make("near", 9001)
    pair = graph, gs.shard(graph, mesh)
    assert_same_with_gradients(scores_of(gs.label_spreading, 9001, alpha=0.99), pair, gs.one_hot(labels(9001), 3))


def test_the_laplacian_loss(graphs):
    def losses(graph, values):
        return jnp.stack([gs.laplacian_loss(graph, values, normalized=flag) for flag in (False, True)])

    assert_same_with_gradients(losses, graphs, normal(NUM_NODES, 3))


def test_attention_which_weighs_the_two_directions_of_an_edge_apart(graphs):
    def attend(graph, nodes):
        return gs.aggregate_attention(graph, nodes, score=lambda sent, received: sent[..., 0] - received[..., 1] ** 2)

    assert_same_with_gradients(attend, graphs, normal(NUM_NODES, 2, 3))


def test_a_batch_of_weights_and_a_second_derivative(graphs):
    x = normal(NUM_NODES, 3)

    @jax.jit
    def curvatures(graph, batch):
        gradient = jax.grad(lambda w: jnp.sum((gs.adjacency(graph.with_weights(w)) @ x) ** 3))
        return jax.vmap(lambda w: jax.jvp(gradient, (w,), (w**2,)))(batch)

    batch = abs(normal(2, graphs[0].num_edges))
    assert_close(curvatures(graphs[1], batch), curvatures(graphs[0], batch))


def test_training_a_gcn(graphs):
    model, features, key = linen.GCN(features=3), normal(NUM_NODES, 8), jax.random.key(0)
    params = jax.jit(model.init)(key, graphs[0], features)

    def loss(graph, params, model_state, key, batch):
        logits = model.apply(params, graph, features, train=True, rngs={"dropout": key})
        return gs.masked_cross_entropy(logits, labels(NUM_NODES))

    def train(graph):
        step = gs.optax_step(jax.tree_util.Partial(loss, graph), optax.sgd(0.5))
        result = gs.fit(key, step, step.init(params), num_steps=20, progress=False)
        return result.params, result.history["loss"]

    expected, actual = map(train, graphs)
    assert expected[1][-5:].mean() < expected[1][0]
    assert_close(actual, expected)


@pytest.mark.parametrize("biases", [{}, {"p": 0.25, "q": 4.0}])
def test_walks_are_the_same_and_their_starts_are_shared_out(graphs, biases):
    samplers, key = [gs.walk_sampler(graph) for graph in graphs], jax.random.key(0)
    for count in (NUM_NODES, 8):
        expected, actual = (sampler.sample(key, np.arange(count), length=6, **biases) for sampler in samplers)
        np.testing.assert_array_equal(actual, expected)
    assert [part.data.shape for part in actual.addressable_shards] == [(2, 6)] * 4
