"""The networks' accuracy on the public splits of the citation graphs, beside the published figures."""

import dataclasses
import functools
import os
from typing import Any

import jax
import numpy as np
import optax
import scipy.sparse
from common import accuracies, benchmark, load, main, report
from jax import Array
from jax.tree_util import Partial

import graphssl_jax as gs
from graphssl_jax import linen

DATA_SETS = ("cora", "citeseer", "pubmed")
PUBLISHED = {
    "gcn": (81.5, 70.3, 79.0),
    "gat": (83.0, 72.5, 79.0),
    "appnp": (83.7, 71.5, 79.3),
    "grand": (85.4, 75.4, 82.7),
    "sage": (80.1, 66.2, 77.2),
    "unsupervised_sage": (78.2, 65.8, 78.2),
}


def lowest_loss(logits: Array, labels: Array) -> Array:
    return -gs.masked_cross_entropy(logits, labels)


def best_accuracy(logits: Array, labels: Array) -> Array:
    return (logits.argmax(axis=1) == labels).mean()


# What each paper sets, where that is not the default of `classify`. GAT has a mask for each head only on
# CiteSeer, and each run stops by one validation score, where GAT's and GRAND's authors watch two.
SHARED: dict[str, dict[str, Any]] = {
    "gcn": {"hidden": 16, "use_bias": False, "weight_decay": (5e-4, 0.0), "validation_score": lowest_loss},
    "appnp": {"num_steps": 200},
}
BY_DATA_SET: dict[tuple[str, str], dict[str, Any]] = {
    ("unsupervised_sage", "cora"): {"num_steps": 200},  # chosen on validation: the authors give no settings
    ("gat", "citeseer"): {"dropout_per_head": True, "validation_score": best_accuracy},
    ("gat", "pubmed"): {"num_output_heads": 8, "learning_rate": 0.01, "weight_decay": 1e-3},
    ("grand", "citeseer"): {
        "num_steps": 5000,
        "validation_score": lowest_loss,
        "order": 2,
        "num_draws": 2,
        "temperature": 0.3,
        "consistency_weight": 0.7,
        "input_dropout": 0.0,
        "dropout": 0.2,
    },
    ("grand", "pubmed"): {
        "order": 5,
        "temperature": 0.2,
        "input_dropout": 0.6,
        "dropout": 0.8,
        "standardize": True,
        "scale_features": False,
        # Chosen on validation. With the input's dropout before the propagation, the paper's learning rate
        # of 0.2 and weight decay of 5e-4 score lower there. Two draws in place of four halve the time.
        "learning_rate": 0.05,
        "weight_decay": 1.5e-2,
        "num_draws": 2,
        "num_steps": 500,
        "validation_score": best_accuracy,
    },
}
TERMS: dict[str, dict[str, Any]] = {
    "none": {},
    "Laplacian": {"laplacian_weight": 1.0},
    "walk": {"walk_weight": 0.1},
    "consistency": {"consistency_weight": 1.0},
}


def paper_settings(method: str, name: str) -> dict[str, Any]:
    return SHARED.get(method, {}) | BY_DATA_SET.get((method, name), {})


@functools.cache
def unit_rows(name: str) -> Any:
    features = load(name)["features"].astype(np.float32)
    return scipy.sparse.diags_array(1 / np.maximum(features.sum(axis=1), 1e-12)) @ features


@functools.cache
def unit_variance_once_propagated(name: str, order: int) -> Any:
    """Stands for the batch normalisation that GRAND puts on PubMed's propagated features."""
    spread = np.asarray(gs.grand_propagation(load(name)["graph"], unit_rows(name).toarray(), order=order)).std(axis=0)
    return unit_rows(name) @ scipy.sparse.diags_array(1 / spread)


def walk_loss(model: linen.GraphSAGE, data: Any, params: Any, model_state: None, key: Array, batch: None) -> Array:
    graph, features, walks, negatives = data
    dropout_key, walk_key = jax.random.split(key)
    vectors = model.apply(params, graph, features, train=True, rngs={"dropout": dropout_key})
    return gs.random_walk_loss(walk_key, vectors, walks, negatives)


@functools.cache
def unsupervised_step(name: str, width: int, dropout: float, learning_rate: float) -> tuple[Any, Any, Any]:
    graph, features = load(name)["graph"], gs.sparse_features(unit_rows(name))
    model = linen.GraphSAGE(width, hidden=width, dropout=dropout)
    data = graph, features, gs.walk_sampler(graph), gs.negative_sampler(graph)
    step = gs.optax_step(Partial(functools.partial(walk_loss, model), data), optax.adam(learning_rate))
    return (
        step,
        Partial(jax.jit(model.init), graph=graph, nodes=features),
        Partial(jax.jit(model.apply), graph=graph, nodes=features),
    )


def unsupervised_sage(
    key: Array,
    name: str,
    labels: Any,
    *,
    width: int = 64,
    dropout: float = 0.5,
    learning_rate: float = 0.01,
    num_steps: int = 100,
) -> Array:
    """Trains on random walks alone, then fits a classifier to the frozen vectors of the labelled nodes."""
    init_key, key = jax.random.split(key)
    step, init, embed = unsupervised_step(name, width, dropout, learning_rate)
    vectors = np.asarray(embed(gs.fit(key, step, step.init(init(init_key)), num_steps=num_steps).params))
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return gs.logistic_regression(vectors, labels).predict_probabilities(vectors)


def accuracy(method: str, name: str, num_seeds: int = 10, **options: Any) -> str:
    data, runner = benchmark(name), {"method": method, **options}
    if method == "unsupervised_sage":
        runner = gs.WholeMethod(lambda key, labels, **_: unsupervised_sage(key, name, labels, **options))
    elif options.get("standardize"):
        data = dataclasses.replace(data, features=unit_variance_once_propagated(name, options["order"]))
    return accuracies(data, {method: runner}, 3 if name == "pubmed" and method != "gcn" else num_seeds)[0]


def published() -> None:
    """The whole table takes about an hour. `METHODS` and `DATA_SETS` in the environment choose a part of it."""
    for method in os.environ.get("METHODS", " ".join(PUBLISHED)).split():
        for name in os.environ.get("DATA_SETS", " ".join(DATA_SETS)).split():
            figure = PUBLISHED[method][DATA_SETS.index(name)]
            report(name, accuracy(method, name, **paper_settings(method, name)), f"published {figure}")


def defaults() -> None:
    for method in ("gcn", "gat", "appnp", "grand", "sage"):
        report("cora", accuracy(method, "cora", 3), f"published {PUBLISHED[method][0]}")


def terms() -> None:
    for term, options in TERMS.items():
        report("cora", term, accuracy("gcn", "cora", 5, **options))


if __name__ == "__main__":
    main(published, defaults, terms)
