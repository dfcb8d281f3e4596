"""Few-shot episodes on scikit-learn's digits: five classes, one label and 15 queries a class."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import main, race, report, report_race, timed
from jax import Array
from sklearn.datasets import load_digits

import graphssl_jax as gs

WAYS, QUERIES = 5, 15
ANSWERS = np.tile(np.arange(WAYS), QUERIES)
# Added to the pixels, and zero at first: five digits are too few to learn a whole embedding from.
NETWORK = nn.Sequential([nn.Dense(128), nn.relu, nn.Dense(64, kernel_init=nn.initializers.zeros)])
Head = Callable[[Array, Array, Array], Array]


def draw_episodes(seed: int, first_digit: int, count: int, *, turns: int = 1) -> np.ndarray:
    """Returns `float[count, 80, 64]`. Row i has class i % 5, and the first five are the support.

    With `turns=4`, each quarter turn of a digit is a class of its own, as is usual on Omniglot.
    """
    digits, rng = load_digits(), np.random.default_rng(seed)
    size = np.bincount(digits.target).min()
    upright = [digits.images[digits.target == first_digit + way][:size] / 16 for way in range(WAYS)]
    pools = np.float32([np.rot90(images, turn, (1, 2)) for images in upright for turn in range(turns)])
    classes = rng.random((count, 1, len(pools))).argsort(axis=2)[..., :WAYS]
    members = rng.random((count, size, WAYS)).argsort(axis=1)[:, : 1 + QUERIES]
    return pools[classes, members].reshape(count, -1, 64)


def prototype_logits(support: Array, targets: Array, queries: Array) -> Array:
    prototypes = (targets / targets.sum(axis=0)).T @ support
    return -((queries[:, None] - prototypes) ** 2).sum(axis=2)


def logits(head: Head, params: Any, episode: Array) -> Array:
    points = episode + NETWORK.apply(params, episode)
    return head(points[:WAYS], jnp.eye(WAYS), points[WAYS:])


def episode_loss(head: Head, params: Any, episode: Array) -> Array:
    return gs.masked_cross_entropy(logits(head, params, episode), ANSWERS)


def mean_loss(head: Head, params: Any, episodes: Array) -> Array:
    return jax.vmap(functools.partial(episode_loss, head, params))(episodes).mean()


def first_params(seed: int) -> Any:
    return NETWORK.init(jax.random.key(seed), jnp.zeros(64))


def compare(head: Head) -> np.ndarray:
    """Returns each seed's accuracy on 300 test episodes, before and after 100 steps of four episodes."""
    step = gs.optax_step(lambda params, _, key, batch: mean_loss(head, params, batch), optax.adam(1e-3))
    classify = jax.jit(jax.vmap(functools.partial(logits, head), (None, 0)))
    runs = []
    for seed in range(5):
        batches = iter(draw_episodes(seed, 0, 400, turns=4).reshape(100, 4, -1, 64))
        start, tests = first_params(seed), draw_episodes(seed, 5, 300)
        trained = gs.fit(jax.random.key(seed), step, step.init(start), num_steps=100, batches=batches).params
        runs.append([100 * np.mean(np.argmax(classify(p, tests), axis=2) == ANSWERS) for p in (start, trained)])
    return np.array(runs)


def accuracy() -> None:
    """Trains on the digits 0-4 and tests on 5-9, with the same network, episodes and optimiser for each head."""
    for head in (prototype_logits, gs.episode_logits):
        before, after = compare(head).T
        report(head.__name__, f"{after.mean():.1f} ± {after.std(ddof=1):.1f}", f"untrained {before.mean():.1f}")


def speed() -> None:
    """The mean loss of 100 episodes and its gradient by the network's parameters."""
    params, episodes = first_params(0), jnp.asarray(draw_episodes(0, 0, 100))
    separate, compilations = list(episodes), []
    mapped, single = (
        jax.jit(jax.value_and_grad(functools.partial(loss, gs.episode_logits))) for loss in (mean_loss, episode_loss)
    )
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event.endswith("backend_compile_duration"))
    )
    first_call, together = timed(lambda: mapped(params, episodes))
    mapped(params, jax.device_put(draw_episodes(1, 0, 100)))
    note = f"first call {first_call:.1f} s; compilations in two calls: {sum(compilations)}"

    # The loop is not charged for averaging its results.
    def loop() -> list[Any]:
        return [single(params, episode) for episode in separate]

    averaged = jax.tree.map(lambda *parts: np.mean(parts, axis=0), *loop())
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), together, averaged)
    ours, theirs = race(lambda: mapped(params, episodes), loop, rounds=10)
    report_race("100 episodes with gradients, under vmap", ours, "a loop over the jitted episode", theirs, note)


if __name__ == "__main__":
    main(accuracy, speed)
