"""Planetoid's accuracy on the citation graphs, with its defaults."""

import functools
from typing import Any

import numpy as np
from common import accuracies, benchmark, main, report

import graphssl_jax as gs

PUBLISHED = {"cora": (69.1, 75.7, 61.2), "citeseer": (49.3, 62.9, 64.7), "pubmed": (66.4, 75.7, 77.2)}


def graph_only(key: Any, labels: np.ndarray, *, features: Any, **inputs: Any) -> gs.Classification:
    return gs.classify(key, labels, **inputs, method="planetoid")


def inductive(
    test: np.ndarray, key: Any, labels: np.ndarray, *, graph: Any, features: Any, validation_labels: Any
) -> Any:
    seen = np.setdiff1d(np.arange(graph.num_nodes), test)
    options = {"features": features[seen], "validation_labels": validation_labels[seen], "inductive": True}
    model = gs.planetoid(key, gs.subgraph(graph, seen), labels[seen], **options)
    return gs.one_hot(model.predict(features), labels.max() + 1)


def variants() -> None:
    for name, figures in PUBLISHED.items():
        on_new_nodes = functools.partial(inductive, benchmark(name).splits[0].test)
        methods = {
            "graph only": gs.WholeMethod(graph_only),
            "transductive": "planetoid",
            "inductive": gs.WholeMethod(on_new_nodes),
        }
        report(name, *accuracies(benchmark(name), methods, 5), f"published {figures}")


if __name__ == "__main__":
    main(variants)
