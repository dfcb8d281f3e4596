import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import graphssl_jax as gs
from graphssl_jax._src.methods.deep_propagation import _Batches
from tests import fixed

KEY = jax.random.key(0)
# More rows than a block, and not a multiple of one.
CLASSES = (np.arange(600) % 3 == 0).astype(int)
X = fixed.normal("points", 600, 4) + np.float32([4, 0, 0, 0]) * (CLASSES[:, None] - np.float32(0.5))
LABELS = np.where(np.arange(600) < 30, CLASSES, -1)
PARAMS = fixed.normal("params", 4, 2)


def linear(matrix, key, x):
    return jnp.hstack([x @ matrix, x]), x @ matrix


def five_nearest(key, embeddings):
    return gs.knn_graph(embeddings, neighbors=gs.approximate_neighbors(key, embeddings, k=5))


def spread(graph, targets):
    """Far quicker to compile than a solve."""
    targets /= targets.sum(axis=0)
    scores = jax.lax.fori_loop(0, 30, lambda _, scores: gs.transition(graph) @ scores + targets, targets)
    return gs.Propagation(scores, scores.any(axis=1), jnp.array(True), jnp.int32(30), jnp.float32(0))


SETTINGS = {
    "network": linear,
    "params": PARAMS,
    "optimizer": optax.adam(0.05),
    "num_rounds": 3,
    "steps_per_round": 20,
    "build_graph": five_nearest,
    "propagate": spread,
}


def run(x=X, labels=LABELS, **options):
    return gs.deep_label_propagation(KEY, x, labels, **SETTINGS | options)


@pytest.fixture
def compilations():
    events = []

    def listen(event, seconds, **_):
        if event.startswith("/jax/core/compile/"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("init", [None, fixed.uniform("init", 600, 2)], ids=["embedded", "given"])
def test_only_the_first_round_compiles(compilations, init):
    seen = []
    # A new function is compiled whichever tests ran before.
    run(network=lambda *args: linear(*args), init=init, callback=lambda result: seen.append(len(compilations)))
    assert 0 < seen[0] == seen[1] == seen[2]


def test_the_result_is_that_of_the_trained_network():
    rounds = []
    result = run(callback=rounds.append)
    np.testing.assert_allclose(result.vectors[:, :2], X @ np.asarray(result.params), atol=1e-4)
    assert np.mean(result.pseudo_labels.labels == CLASSES) > 0.93
    before, after = (np.mean((X @ matrix).argmax(axis=1) == CLASSES) for matrix in (PARAMS, result.params))
    assert before < 0.93 < after
    np.testing.assert_array_equal(result.pseudo_labels.labels[:30], LABELS[:30])
    labels = np.array([each.pseudo_labels.labels for each in rounds])
    np.testing.assert_allclose(result.history["changed"][1:], np.mean(labels[1:] != labels[:-1], axis=1))
    assert result.history["loss"][-1] < result.history["loss"][0]
    np.testing.assert_array_equal(run().params, result.params)


def test_the_loss_is_the_weighted_cross_entropy_of_the_first_scores():
    scores = np.random.default_rng(1).lognormal(size=(600, 2)) * [3, 1]
    pseudo = gs.pseudo_labels(scores, LABELS)
    losses = -scipy.special.log_softmax(X @ PARAMS, axis=1)[np.arange(600), pseudo.labels]
    expected = np.average(losses, weights=pseudo.weights)
    result = run(init=scores, optimizer=optax.set_to_zero(), num_rounds=1, batch_size=10_000, labeled_per_batch=0)
    assert result.history["loss"][0] == pytest.approx(expected, rel=0.02)
    assert losses.mean() != pytest.approx(expected, rel=0.05)


def test_a_batch_keeps_places_for_labelled_rows():
    ids = jnp.arange(50)
    rows, labels, weights = jax.device_get(jax.jit(_Batches(ids, ids, ids, ids[7:10], 1000, 100))(KEY))
    assert set(rows[:100]) == {7, 8, 9}
    assert set(rows[100:]) == set(range(50))
    assert rows.tolist() == labels.tolist() == weights.tolist()


def test_a_failed_propagation_is_reported():
    def only_targets(graph, targets):
        return gs.Propagation(targets, targets.any(axis=1), jnp.array(False), jnp.int32(0), jnp.float32(1))

    def spoiled(graph, targets):
        return dataclasses.replace(only_targets(graph, targets), scores=targets * jnp.nan)

    with pytest.warns(gs.ConvergenceWarning, match="propagation after [01] rounds did not converge"):
        run(propagate=only_targets, num_rounds=1)
    with pytest.raises(FloatingPointError, match="After 0 rounds the scores are not finite"):
        run(propagate=spoiled)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"labels": LABELS[1:]}, ValueError, "one for each row of x"),
        ({"labels": np.full(600, -1)}, ValueError, "at least one row must have a label"),
        ({"labels": 2 * CLASSES}, ValueError, "logits for 2 classes"),
        ({"x": X * np.nan}, ValueError, r"x\[0, 0\] is nan"),
        ({"params": PARAMS * np.nan}, ValueError, "embeddings.* must be finite"),
        ({"init": X}, ValueError, "a column for each logit"),
        ({"num_rounds": 0}, ValueError, "num_rounds is 0"),
        ({"labeled_per_batch": 129}, ValueError, "at most 128"),
        ({"network": lambda matrix, key, x: x @ matrix}, TypeError, r"\(embeddings, logits\)"),
        ({"network": lambda matrix, key, x: (x[0], x)}, ValueError, "a vector for each row"),
        ({"build_graph": lambda key, x: x}, TypeError, "must return a Graph"),
        ({"propagate": lambda graph, targets: (targets,)}, TypeError, "scores or a Propagation"),
        ({"propagate": "poisson"}, TypeError, "must be a function"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


def test_tracing_is_refused():
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(run)(X)
