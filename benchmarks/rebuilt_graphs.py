"""Five labels a class on MNIST: graphs rebuilt from a small network's embeddings, beside the raw-pixel graph."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
from common import keep_only, load, main, mnist_graph, report, timed
from digit_images import distort

import graphssl_jax as gs

SETS = range(3)
NUM_ROUNDS, STEPS_PER_ROUND = 10, 1000
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(3e-3, NUM_ROUNDS * STEPS_PER_ROUND))


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        embeddings = nn.Dense(32)(nn.relu(nn.Dense(256)(images.reshape(len(images), -1))))
        return embeddings, nn.Dense(10)(nn.relu(embeddings))


def on_plain_images(params, key: jax.Array | None, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    return Perceptron().apply(params, images / 255)


def on_distorted_images(params, key: jax.Array | None, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    return Perceptron().apply(params, images / 255 if key is None else distort(key, images / 255))


def approximate_graph(key: jax.Array, embeddings: jax.Array) -> gs.Graph:
    neighbors = gs.approximate_neighbors(key, embeddings, k=10, metric="cosine")
    return gs.knn_graph(embeddings, neighbors=neighbors, metric="cosine")


def run(network, index: int) -> tuple[float, float]:
    """Returns the accuracy on the unlabelled images, of Poisson learning on the raw pixels and after rebuilding."""
    data = load("mnist")
    labels, images = keep_only(data["labels"], data["labelled_5"][index]), data["images"].reshape(-1, 28, 28)
    start = gs.poisson(mnist_graph(), gs.one_hot(labels, 10)).scores
    params_key, key = jax.random.split(jax.random.key(index))
    rounds = []

    def accuracy(predicted: jax.Array) -> float:
        return 100 * np.mean((np.asarray(predicted) == data["labels"])[labels < 0])

    gs.deep_label_propagation(
        key,
        images,
        labels,
        network=network,
        params=Perceptron().init(params_key, images[:1] / 255),
        optimizer=OPTIMIZER,
        num_rounds=NUM_ROUNDS,
        steps_per_round=STEPS_PER_ROUND,
        build_graph=approximate_graph,
        init=start,
        callback=lambda result: rounds.append(accuracy(result.pseudo_labels.labels)),
    )
    before = accuracy(gs.predict(start))
    report(f"set {index}", f"raw pixels {before:.2f}", "by round " + " ".join(f"{score:.2f}" for score in rounds))
    return before, rounds[-1]


def compare(name: str, network) -> None:
    seconds, scores = zip(*(timed(functools.partial(run, network, index)) for index in SETS), strict=True)
    before, after = np.mean(scores, axis=0)
    times = f"first run {seconds[0]:.0f} s, last {seconds[-1]:.0f} s"
    report(name, f"{after:.2f}", f"Poisson on raw pixels {before:.2f}", f"{after - before:+.2f}", times)


def distorted() -> None:
    compare("rebuilt graphs, with distortions", on_distorted_images)


def plain() -> None:
    compare("rebuilt graphs, without distortions", on_plain_images)


if __name__ == "__main__":
    main(distorted, plain)
