import functools

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

import graphssl_jax as gs
from graphssl_jax._src.methods.learned_graph import half_of_each_class
from tests.propagation import reference

KEY = jax.random.key(0)
PATH, PATH_TARGETS = gs.from_edges([0, 1, 2], [1, 2, 3], num_nodes=4), gs.one_hot([0, 0, 1, 1], 2)


def reweighted(log_weights):
    return PATH.with_weights(jnp.exp(log_weights))


@pytest.mark.large
@pytest.mark.slow
def test_bandwidths_shut_out_columns_of_noise():
    pixels, classes = (part[:500] for part in load_digits(return_X_y=True))
    x = np.hstack([pixels, np.random.default_rng(0).normal(0, 8, pixels.shape)]).astype(np.float32)
    targets = gs.one_hot(np.where(np.arange(500) < 100, classes, -1), 10)

    def build_graph(log_bandwidths):
        return gs.knn_graph(x / jnp.exp(log_bandwidths))

    def accuracy(log_bandwidths):
        return np.mean((reference.label_spreading(build_graph(log_bandwidths), targets).argmax(1) == classes)[100:])

    fit = gs.learn_graph(KEY, build_graph, np.zeros(128, np.float32), targets)
    assert accuracy(fit.params) > max(0.85, accuracy(0 * fit.params) + 0.15)
    assert fit.history["converged"].all()
    assert fit.history["accuracy"][-5:].mean() > fit.history["accuracy"][0] + 0.15


def test_a_network_on_a_complete_graph_learns_to_ignore_a_loud_feature():
    classes, rng = np.arange(40) % 2, np.random.default_rng(0)
    x = np.stack([classes + rng.normal(0, 0.1, 40), rng.normal(0, 10, 40)], axis=1).astype(np.float32)
    fit = gs.learn_graph(
        KEY,
        lambda matrix: gs.complete_graph(x @ matrix),
        jnp.eye(2),
        gs.one_hot(np.where(np.arange(40) < 20, classes, -1), 2),
        propagate=functools.partial(gs.label_spreading, solver=gs.Iteration(10)),
        optimizer=optax.adam(0.05),
        num_steps=100,
    )
    assert fit.history["accuracy"][:3].mean() < 0.75 < 0.95 < fit.history["accuracy"][-10:].mean()


def test_the_loss_and_its_gradient_are_those_of_a_direct_solve():
    graph, targets = reference.mixed()
    held_out = np.isin(np.arange(14), [1, 3, 10])  # unlabelled; beside another label of its class; isolated

    def expected(weights):
        scores = reference.label_spreading(graph.with_weights(weights), np.where(held_out[:, None], 0, targets))
        return -(np.log(0.9999 * scores[3, 0] / scores[3].sum() + 0.00005) + np.log(0.5)) / 2

    weights = np.asarray(graph.weights)
    loss, slopes = jax.jit(jax.value_and_grad(lambda w: gs.held_out_loss(graph.with_weights(w), targets, held_out)))(
        weights
    )
    steps = 0.01 * np.diag(graph.edge_mask)
    assert loss == pytest.approx(expected(weights), rel=1e-4)
    np.testing.assert_allclose(
        slopes, [(expected(weights + s) - expected(weights - s)) / 0.02 for s in steps], atol=1e-4
    )


draw = jax.jit(jax.vmap(half_of_each_class, (0, None)))


@hypothesis.given(st.lists(st.integers(-1, 2), min_size=12, max_size=12))
def test_half_of_each_class_is_hidden_and_every_label_has_its_turn(labels):
    targets = np.asarray(gs.one_hot(labels, 3))
    hidden, counts = np.asarray(draw(jax.random.split(KEY, 64), targets)), targets.sum(axis=0)
    assert (hidden @ targets == counts // 2).all()
    assert (hidden.any(axis=0) == (targets @ counts >= 2)).all()


@pytest.mark.parametrize(
    ("build_graph", "targets", "error", "message"),
    [
        (reweighted, gs.one_hot([0, -1, -1, 1], 2), ValueError, r"\[1, 1\] labels by class"),
        (reweighted, gs.one_hot([0, 0, -1, -1], 2), ValueError, "two classes"),
        (reweighted, [0, 0, 1, 1], ValueError, "one_hot"),
        (reweighted, 2 * PATH_TARGETS, ValueError, "must be probabilities"),
        (reweighted, PATH_TARGETS[:3], ValueError, "a row for each node"),
        (PATH, PATH_TARGETS, TypeError, "must be a function"),
        (jnp.exp, PATH_TARGETS, TypeError, "must return a Graph"),
    ],
)
def test_bad_problems_are_refused(build_graph, targets, error, message):
    with pytest.raises(error, match=message):
        gs.learn_graph(KEY, build_graph, jnp.zeros(3), targets)


@pytest.mark.parametrize("held_out", [[False] * 4, [True] * 4])
def test_some_labels_must_be_hidden_and_some_shown(held_out):
    with pytest.raises(ValueError, match="some and not all"):
        gs.held_out_loss(PATH, PATH_TARGETS, held_out)


def test_a_propagation_must_return_scores():
    with pytest.raises(TypeError, match="scores or a Propagation"):
        gs.held_out_loss(PATH, PATH_TARGETS, [True, False, False, False], propagate=lambda graph, targets: None)


def test_labels_that_reach_nothing_are_reported():
    path = gs.from_edges([0, 1, 2], [1, 2, 3], num_nodes=4)
    with pytest.warns(RuntimeWarning, match="no label reaches"):
        gs.learn_graph(
            jax.random.key(0), lambda p: path.with_weights(p**2), np.zeros(3), gs.one_hot([0, 0, 1, 1], 2), num_steps=2
        )
