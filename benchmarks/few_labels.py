"""One label a class on MNIST: PoissonMBO beside GraphLearning, and the best pipeline from raw pixels."""

import functools

import jax
import numpy as np
import scipy.sparse
from common import CACHE, keep_only, load, main, mnist_graph, report, report_race, timed
from digit_images import stroke_features

import graphssl_jax as gs

SETS = range(10)
TIMED_SETS = range(3)


def given_labels(index: int) -> np.ndarray:
    return keep_only(load("mnist")["labels"], load("mnist")["labelled_1"][index])


def true_priors() -> np.ndarray:
    return np.bincount(load("mnist")["labels"]) / len(load("mnist")["labels"])


def accuracies(predictions: list) -> np.ndarray:
    """Scores one prediction for each of the first sets, on its unlabelled nodes."""
    right = [np.asarray(predicted) == load("mnist")["labels"] for predicted in predictions]
    return 100 * np.array([hits[given_labels(index) < 0].mean() for index, hits in enumerate(right)])


def report_accuracy(name: str, predictions: list) -> None:
    scores = accuracies(predictions)
    report(name, f"{scores.mean():.2f} ± {scores.std():.1f}", " ".join(f"{score:.1f}" for score in scores))


def ours(graph: gs.Graph, index: int, **options) -> jax.Array:
    return gs.predict(gs.poisson_mbo(graph, gs.one_hot(given_labels(index), 10), **options).scores)


def run_peer(index: int) -> tuple[float, np.ndarray]:
    """Returns GraphLearning's time and labels. It is slow, so the labels are kept for `accuracy`."""
    import graphlearning

    matrix, labels = scipy.sparse.csr_matrix(gs.to_scipy(mnist_graph()), dtype=float), given_labels(index)
    given = np.flatnonzero(labels >= 0), labels[labels >= 0]
    seconds, predicted = timed(lambda: graphlearning.ssl.poisson_mbo(matrix, true_priors()).fit_predict(*given))
    np.save(CACHE / f"graphlearning_mbo_{index}.npy", predicted.astype(np.int8))
    return seconds, predicted


def peer_labels(index: int) -> np.ndarray:
    path = CACHE / f"graphlearning_mbo_{index}.npy"
    return np.load(path) if path.exists() else run_peer(index)[1]


def first_mbo() -> float:
    graph = jax.block_until_ready(mnist_graph())
    return timed(lambda: ours(graph, 0, class_priors=true_priors()))[0]


def speed() -> None:
    report("PoissonMBO, first call", f"{first_mbo():.3g} s")
    for index in TIMED_SETS:
        seconds, predicted = timed(functools.partial(ours, mnist_graph(), index, class_priors=true_priors()))
        peer_seconds, theirs = run_peer(index)
        note = f"{np.mean(np.asarray(predicted) == theirs):.2%} of the labels are the same"
        report_race(f"PoissonMBO, set {index}", seconds, "GraphLearning", peer_seconds, note)


def accuracy() -> None:
    report_accuracy("PoissonMBO, true priors", [ours(mnist_graph(), i, class_priors=true_priors()) for i in SETS])
    report_accuracy("GraphLearning, true priors", [peer_labels(index) for index in SETS])


def pipeline() -> None:
    graph = gs.knn_graph(stroke_features(load("mnist")["images"]))
    report_accuracy("strokes, true priors", [ours(graph, i, class_priors=true_priors()) for i in SETS])
    report_accuracy("strokes, default priors", [ours(graph, index) for index in SETS])


if __name__ == "__main__":
    main(speed, accuracy, pipeline)
