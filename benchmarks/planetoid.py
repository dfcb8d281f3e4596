"""Planetoid's accuracy on the citation graphs, with its defaults. Each section prints rows of a table."""

import jax
import numpy as np
from common import keep_only, load, main, report, timed

import graphssl_jax as gs

SEEDS = range(5)
PUBLISHED = {
    "cora": {"G": 69.1, "T": 75.7, "I": 61.2},
    "citeseer": {"G": 49.3, "T": 62.9, "I": 64.7},
    "pubmed": {"G": 66.4, "T": 75.7, "I": 77.2},
}


def predict_test_nodes(name: str, variant: str, seed: int) -> jax.Array:
    data, key = load(name), jax.random.key(seed)
    graph, features, test = data["graph"], data["features"], data["test"]
    labels, validation = (keep_only(data["labels"], data[part]) for part in ("train", "val"))
    if variant == "I":
        seen = np.setdiff1d(np.arange(graph.num_nodes), test)
        options = {"features": features[seen], "validation_labels": validation[seen], "inductive": True}
        return gs.planetoid(key, gs.subgraph(graph, seen), labels[seen], **options).predict(features[test])
    features = features if variant == "T" else None
    return gs.planetoid(key, graph, labels, features=features, validation_labels=validation).labels[test]


def measure(name: str, variant: str) -> None:
    runs = [timed(lambda seed=seed: predict_test_nodes(name, variant, seed)) for seed in SEEDS]
    seconds, predictions = map(np.array, zip(*runs, strict=True))
    accuracies = 100 * (predictions == load(name)["labels"][load(name)["test"]]).mean(axis=1)
    unreached = f"{(predictions < 0).mean():.1%} out of reach, counted wrong" if (predictions < 0).any() else ""
    report(
        f"Planetoid-{variant}, {name}",
        f"{accuracies.mean():.1f} ± {accuracies.std():.1f}%",
        f"published {PUBLISHED[name][variant]}%",
        f"{seconds[1:].min():.1f} s, first call {seconds[0]:.1f} s",
        unreached,
    )


def graph_only() -> None:
    for name in PUBLISHED:
        measure(name, "G")


def transductive() -> None:
    for name in PUBLISHED:
        measure(name, "T")


def inductive() -> None:
    for name in PUBLISHED:
        measure(name, "I")


if __name__ == "__main__":
    main(graph_only, transductive, inductive)
