"""The peak memory of solving classes in blocks, beside solving them all at once."""

import numpy as np
from common import CACHE, in_fresh_process, main, peak_gigabytes, report
from scipy.spatial import KDTree

import graphssl_jax as gs

NUM_POINTS = 50_000


def problem(num_points: int, num_classes: int, num_labels: int) -> tuple[gs.Graph, np.ndarray]:
    """Returns the 10-NN graph of uniform points in a four-dimensional cube, and labels that take turns."""
    x = np.random.default_rng(0).uniform(size=(num_points, 4)).astype(np.float32)
    labels = np.where(np.arange(num_points) < num_labels, np.arange(num_points) % num_classes, -1)
    return gs.knn_graph(x, k=10, neighbors=KDTree(x).query(x, 11)[1]), labels


def peak_of(way: str, num_classes: int) -> float:
    """Spreads the labels, saves the predictions for comparison, and returns the process's peak memory."""
    graph, labels = problem(NUM_POINTS, num_classes, num_classes)
    if way == "blocks":
        best = gs.propagate_in_blocks(graph, labels, num_classes=num_classes)
        predicted, converged = best.classes[:, 0], best.converged
    else:
        whole = gs.label_spreading(graph, gs.one_hot(labels, num_classes))
        predicted, converged = gs.predict(whole.scores), whole.converged
    assert converged
    np.save(CACHE / f"many_classes_{way}.npy", predicted)
    return peak_gigabytes()


def memory() -> None:
    CACHE.mkdir(exist_ok=True)
    report("classes", "in blocks", "all at once", "predictions that differ")
    for num_classes in (100, 1000):
        peaks = [f"{in_fresh_process(peak_of, way, num_classes):.2f} GB" for way in ("blocks", "whole")]
        blocks, whole = (np.load(CACHE / f"many_classes_{way}.npy") for way in ("blocks", "whole"))
        report(num_classes, *peaks, f"{(blocks != whole).sum()} of {NUM_POINTS:,}")


def peak_of_million(block_size: int) -> float:
    best = gs.propagate_in_blocks(*problem(1_000_000, 60, 1000), num_classes=60, block_size=block_size)
    assert best.converged and ((best.classes[:, 0] >= 0) == best.reached).all()
    return peak_gigabytes()


def million() -> None:
    """A few blocks show the peak, since `memory` shows that more of them do not raise it."""
    report("block_size", "1,000,000 nodes, 60 classes")
    for block_size in (32, 8):
        report(block_size, f"{in_fresh_process(peak_of_million, block_size):.2f} GB")


if __name__ == "__main__":
    main(memory, million)
