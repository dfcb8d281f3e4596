import functools

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits

import graphssl_jax as gs

# Five classes, with one label and eleven queries each, so that a point's ten neighbours can all be of its class.
TARGETS, ANSWERS = np.eye(5, dtype=np.float32), np.tile(np.arange(5), 11)
PIXELS, CLASSES = load_digits(return_X_y=True)


def draw(seed, first_digit):
    rng = np.random.default_rng(seed)
    ids = [[rng.choice(np.flatnonzero(first_digit + c == CLASSES), 12, False) for c in range(5)] for _ in range(10)]
    return np.float32(PIXELS / 16)[np.swapaxes(ids, 1, 2).reshape(10, 60)]


def prototype_logits(support, _, queries):
    return -((queries[:, None] - support) ** 2).sum(axis=2)


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.value_and_grad, argnums=1, has_aux=True)
def run(head, scales, episodes):
    logits = jax.vmap(lambda points: head(points[:5], TARGETS, points[5:]))(episodes * scales)
    return -jax.nn.log_softmax(logits)[:, np.arange(55), ANSWERS].mean(), logits


def direct_logits(points):
    squared = cdist(points, points, "sqeuclidean")
    weights = np.exp(-4 * squared / np.sort(squared)[:, [10]]) + 0.01 / 60
    degrees = (weights + weights.T).sum(axis=1) / 2
    laplacian = np.diag(degrees) - (weights + weights.T) / 2
    scores = np.linalg.pinv(laplacian)[:, :5] @ (TARGETS - 0.2)
    scores -= np.average(scores, axis=0, weights=degrees - np.diag(weights))
    return np.log(0.9999 * softmax(scores / np.sqrt(np.mean(scores**2)), axis=1) + 0.00002)[5:]


ONES = np.ones(64, np.float32)


@hypothesis.given(st.integers(0, 99), st.sampled_from([0, 0.5, 1, 2, 100]))
def test_logits_are_those_of_a_direct_solve_however_far_apart_the_classes(seed, gap):
    episodes = draw(seed, 0) + np.float32(gap * (np.arange(60) % 5))[:, None]
    (_, logits), slopes = run(gs.episode_logits, ONES, episodes)
    np.testing.assert_allclose(logits, [direct_logits(points) for points in episodes], atol=2e-3)
    assert np.isfinite(slopes).all()


def test_the_gradient_is_that_of_a_direct_solve():
    rng = np.random.default_rng(0)
    # Whole-numbered pixels tie for the tenth neighbour, where the loss has a kink.
    episodes, step = draw(0, 0) + rng.random((10, 60, 64), np.float32) / 16, 1e-6 * rng.normal(size=64)

    def loss(scales):
        return -np.mean([direct_logits(points * scales)[np.arange(55), ANSWERS] for points in episodes])

    _, slopes = run(gs.episode_logits, ONES, episodes)
    assert np.asarray(slopes) @ step == pytest.approx((loss(1 + step) - loss(1 - step)) / 2, rel=1e-3)


def test_trained_on_some_digits_it_beats_prototypes_on_the_others_and_compiles_once():
    def accuracy(head):
        optimizer, scales = optax.adam(0.02), ONES
        state, first_loss = optimizer.init(scales), run(head, scales, draw(0, 0))[0][0]
        compiled = run._cache_size()
        for seed in range(1, 21):
            updates, state = optimizer.update(run(head, scales, draw(seed, 0))[1], state)
            scales = np.asarray(scales + updates)
        assert run(head, scales, draw(0, 0))[0][0] < first_loss
        assert run._cache_size() == compiled
        return np.mean([np.argmax(run(head, scales, draw(seed, 5))[0][1], axis=2) == ANSWERS for seed in range(5)])

    assert accuracy(gs.episode_logits) > accuracy(prototype_logits) + 0.03


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"queries": np.ones((3, 2))}, ValueError, "as wide as those of support"),
        ({"queries": np.ones((0, 5))}, ValueError, "rows in queries is 0"),
        ({"support": np.ones((2, 5, 5))}, ValueError, "jax.vmap"),
        ({"support": np.nan * TARGETS}, ValueError, "must be finite"),
        ({"targets": np.arange(5)}, ValueError, "one_hot"),
        ({"targets": 0 * TARGETS}, ValueError, "no label"),
        ({"build_graph": np.asarray}, TypeError, "must return a Graph"),
    ],
)
def test_bad_episodes_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        gs.episode_logits(**{"support": TARGETS, "targets": TARGETS, "queries": TARGETS, **changes})
