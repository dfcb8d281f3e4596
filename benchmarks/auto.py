"""`classify(method="auto")` beside the best single method, and on graphs of random edges."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from common import accuracies, benchmark, main, report
from sklearn.linear_model import LogisticRegression

import graphssl_jax as gs


def protocols() -> Iterator[tuple[str, gs.Dataset]]:
    for name in "cora", "citeseer", "pubmed":
        data, (split,) = benchmark(name), benchmark(name).splits
        yield f"{name}, validation labels", data
        yield f"{name}, folds", dataclasses.replace(data, splits=(gs.datasets.Split(split.train, test=split.test),))


def logistic_regression(key: Any, labels: np.ndarray, *, features: Any, **_: Any) -> np.ndarray:
    return LogisticRegression(max_iter=1000).fit(features[labels >= 0], labels[labels >= 0]).predict_proba(features)


def citations() -> None:
    for name, data in protocols():
        report(name, *accuracies(data, {method: method for method in ("auto", "label_spreading", "gcn", "appnp")}, 2))


def random_edges() -> None:
    for name, data in protocols():
        size, count = data.graph.num_nodes, data.graph.num_edges
        graph = gs.from_edges(*np.random.default_rng(0).integers(size, size=(2, count)), num_nodes=size)
        methods = {"auto": "auto", "scikit-learn": gs.WholeMethod(logistic_regression)}
        report(name, *accuracies(dataclasses.replace(data, graph=graph), methods, 2))


if __name__ == "__main__":
    main(citations, random_edges)
