"""Learned bandwidths, Correct & Smooth, and choosing what to label."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import keep_only, load, main, report
from jax import Array
from jax.tree_util import Partial
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

import graphssl_jax as gs

PIXELS, CLASSES = load_digits(return_X_y=True)


def spread(values: Any) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.1f} (least {np.min(values):.1f})"


def digits_accuracy(scores: Array, labels: np.ndarray) -> float:
    return 100 * np.mean((np.asarray(gs.predict(scores)) == CLASSES)[labels < 0])


def scaled_graph(x: Array, log_bandwidths: Array) -> gs.Graph:
    return gs.knn_graph(x / jnp.exp(log_bandwidths))


@jax.jit
def spread_on(x: Array, targets: Array, bandwidth: float | None = None) -> Array:
    return gs.label_spreading(gs.knn_graph(x, bandwidth=bandwidth), targets).scores


def noisy_digits() -> None:
    """Ten labels a class. The single bandwidth is chosen on the scored nodes, which favours it."""
    runs = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        noise = rng.normal(0, 8, PIXELS.shape)
        x, clean = (np.hstack([PIXELS, extra]).astype(np.float32) for extra in (noise, 0 * noise))
        nodes = [rng.choice(np.flatnonzero(c == CLASSES), 10, replace=False) for c in range(10)]
        labels = keep_only(CLASSES, np.concatenate(nodes))
        targets, start = gs.one_hot(labels, 10), np.zeros(128, np.float32)
        fit = gs.learn_graph(jax.random.key(seed), Partial(scaled_graph, x), start, targets)
        widths = None, 12.0, 16.0, 24.0, 32.0, 64.0
        single = max(digits_accuracy(spread_on(x, targets, width), labels) for width in widths)
        learned, best = (digits_accuracy(spread_on(p, targets), labels) for p in (x / np.exp(fit.params), clean))
        runs.append((single, learned, best))
    for name, values in zip(
        ("best single bandwidth", "learned bandwidths", "clean digits"), np.transpose(runs), strict=True
    ):
        report("noisy digits", name, spread(values))


def correct_and_smooth() -> None:
    """The MLP is scikit-learn's, with a GCN's usual rate and weight decay. The GCN is `classify`'s."""
    data, runs = load("cora"), []
    graph, truth, train = data["graph"], data["labels"], data["train"]
    labels, validation_labels = (keep_only(truth, data[part]) for part in ("train", "val"))
    targets, features = gs.one_hot(labels, 7), normalize(data["features"], "l1")

    def accuracy(scores: Array, part: str = "test") -> float:
        return 100 * np.mean((np.asarray(scores).argmax(axis=1) == truth)[data[part]])

    def corrected(base: np.ndarray, *alphas: float, scale: float | None) -> Array:
        correct, smooth = (functools.partial(gs.label_spreading, alpha=alpha) for alpha in alphas)
        return gs.correct_and_smooth(graph, base, targets, correct=correct, smooth=smooth, scale=scale).scores

    for seed in range(5):
        model = MLPClassifier(64, alpha=5e-4 * len(train), learning_rate_init=0.01, max_iter=500, random_state=seed)
        base = model.fit(features[train], truth[train]).predict_proba(features)
        settings = itertools.product((0.5, 0.9), (0.8, 0.9, 0.95), (None, 1.0))
        tuned = max((corrected(base, a, b, scale=s) for a, b, s in settings), key=lambda f: accuracy(f, "val"))
        inputs = {"graph": graph, "features": data["features"], "validation_labels": validation_labels}
        gcn = gs.classify(jax.random.key(seed), labels, method="gcn", **inputs).probabilities
        default, smoothed = (gs.correct_and_smooth(graph, base, targets, scale=s).scores for s in (None, 0.0))
        runs.append([accuracy(scores) for scores in (base, default, smoothed, tuned, gcn)])
    names = "MLP", "defaults", "smoothing alone", "α and scale chosen on validation", "GCN"
    for name, values in zip(names, np.transpose(runs), strict=True):
        report("Correct & Smooth, Cora", name, spread(values))


def active_digits() -> None:
    """Every rule is scored by `label_spreading`, on the nodes that it left unlabelled."""
    graph, size = gs.knn_graph(PIXELS), len(CLASSES)

    def scores(nodes: np.ndarray) -> Array:
        return gs.label_spreading(graph, gs.one_hot(keep_only(CLASSES, nodes), 10)).scores

    def at_random(seed: int, count: int) -> np.ndarray:
        return np.random.default_rng(seed).choice(size, count, replace=False)

    def then_uncertain(nodes: np.ndarray, batch_size: int) -> np.ndarray:
        while len(nodes) < 30:
            mask = np.isin(np.arange(size), nodes)
            nodes = np.append(nodes, gs.select_by_uncertainty(scores(nodes), mask, count=batch_size))
        return nodes

    runs: dict[str, list[float]] = {}
    for seed in range(20):
        by_variance = np.asarray(gs.select_by_variance(jax.random.key(seed), graph, np.zeros(size, bool), count=30))
        choices = {
            "30 at random": at_random(seed, 30),
            "100 at random": at_random(seed, 100),
            "30 by variance, in one batch": by_variance,
            "10 at random, 20 by uncertainty, two at a time": then_uncertain(at_random(seed, 10), 2),
            "20 by variance, 10 by uncertainty, two at a time": then_uncertain(by_variance[:20], 2),
        }
        for name, nodes in choices.items():
            runs.setdefault(name, []).append(digits_accuracy(scores(nodes), keep_only(CLASSES, nodes)))
    for name, values in runs.items():
        report("active digits", name, spread(values))


if __name__ == "__main__":
    main(noisy_digits, correct_and_smooth, active_digits)
