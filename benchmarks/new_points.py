"""MNIST's last 10,000 images as new points, beside solving with them in the graph."""

import functools

import numpy as np
from common import CACHE, keep_only, load, main, mnist_graph, report

import graphssl_jax as gs

NUM_OLD = 60_000
METHODS = {"Poisson": gs.poisson, "spreading, α = 0.99": functools.partial(gs.label_spreading, alpha=0.99)}


def old_neighbors() -> np.ndarray:
    """Returns each image's 11 nearest among the old ones. An old image finds itself too."""
    path = CACHE / "mnist_old_neighbors.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        images = load("mnist")["images"]
        np.save(path, gs.nearest_neighbors(images[:NUM_OLD], k=11, queries=images).indices)
    return np.load(path)


def draw_labels(seed: int) -> np.ndarray:
    """Returns five labels a class, all among the old images."""
    truth, rng = load("mnist")["labels"], np.random.default_rng(seed)
    chosen = [rng.choice(np.flatnonzero(truth[:NUM_OLD] == digit), 5, replace=False) for digit in range(10)]
    return keep_only(truth, np.concatenate(chosen))


def accuracy() -> None:
    old, new = np.split(load("mnist")["images"].astype(np.float32), [NUM_OLD])
    among_old, of_new = np.split(old_neighbors(), [NUM_OLD])
    graph, truth = gs.knn_graph(old, k=10, neighbors=among_old), load("mnist")["labels"][NUM_OLD:]
    report("method", "as new points", "in the graph", "mean loss", "largest loss")
    for name, method in METHODS.items():
        rows = []
        for seed in range(10):
            targets = gs.one_hot(draw_labels(seed), 10)
            later = gs.extend_scores(old, method(graph, targets[:NUM_OLD]).scores, new, k=10, neighbors=of_new)
            together = method(mnist_graph(), targets).scores[NUM_OLD:]
            rows.append([100 * np.mean(np.asarray(gs.predict(scores)) == truth) for scores in (later, together)])
        later, together = np.transpose(rows)
        loss = together - later
        report(name, f"{later.mean():.2f}%", f"{together.mean():.2f}%", f"{loss.mean():.2f}", f"{loss.max():.2f}")


if __name__ == "__main__":
    main(accuracy)
