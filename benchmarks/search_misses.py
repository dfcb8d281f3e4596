"""Why two searches of equal recall can label differently: where their misses lie."""

from unittest import mock

import numpy as np
from common import main, report
from scale import KEY, K, nn_descent
from shifted_mnist import few_labels, shifted_mnist

import graphssl_jax as gs
from graphssl_jax._src.neighbors import approximate


def misses() -> None:
    x, classes = shifted_mnist(140_000)
    exact = np.asarray(gs.nearest_neighbors(x, k=K).indices)
    with mock.patch.object(approximate, "descend", lambda rows, x, indices, *_: indices[rows]):
        cells_alone = gs.approximate_neighbors(KEY, x, k=K, effort=1.0).indices
    searches = {
        "exact": exact,
        "cells alone": cells_alone,
        "ours": gs.approximate_neighbors(KEY, x, k=K, effort=0.5).indices,
    }
    for name, found in (searches | {"pynndescent": nn_descent(x, 12)[0][:, 1:]}).items():
        found, graph = np.asarray(found), gs.knn_graph(x, neighbors=found)
        is_right, is_found = ((a[:, :, None] == b[:, None]).any(axis=2) for a, b in ((found, exact), (exact, found)))
        runs = (gs.poisson(graph, gs.one_hot(few_labels(classes, seed), 10)).scores for seed in range(10))
        accuracy = np.mean([gs.predict(scores) == classes for scores in runs])
        lost, gained = (
            (classes[ids] != classes[:, None])[~kept].sum() for ids, kept in ((exact, is_found), (found, is_right))
        )
        report(
            name,
            f"recall {is_right.mean():.3f}",
            f"accuracy {accuracy:.2%}",
            f"edges between classes: {lost} missed, {gained} in their place",
        )


if __name__ == "__main__":
    main(misses)
