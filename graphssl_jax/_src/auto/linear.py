"""Logistic regression as a method of `classify`: on the features alone, or on an embedding of the graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.base.numerics import safe_rsqrt
from graphssl_jax._src.embedding.result import Embedding
from graphssl_jax._src.graph.components import connected_components
from graphssl_jax._src.methods.logistic import logistic_regression
from graphssl_jax._src.methods.scaling import fit_scaling, to_dense

# Suits rows of about unit length.
INVERSE_PENALTY = 10.0
_MAX_ENTRIES = 250_000_000


def can_fit(problem: Problem) -> bool:
    return 0 < np.sum(problem.labels >= 0) * problem.features.shape[1] <= _MAX_ENTRIES


def by_logistic_regression(key: Array, problem: Problem, *, c: float = INVERSE_PENALTY, **options: Any) -> Array:
    if problem.features is None:
        raise ValueError("logistic_regression needs features=. For a graph alone, use a propagation or an embedding.")
    labelled = problem.labels >= 0
    if not can_fit(problem):
        raise ValueError(
            f"logistic_regression makes the {labelled.sum():,} x {problem.features.shape[1]:,} labelled features "
            f"dense, and takes from 1 to {_MAX_ENTRIES:,} entries. Reduce their dimension, or use a GNN."
        )
    real = np.ones(len(labelled), bool) if problem.given_graph is None else np.asarray(problem.given_graph.node_mask)
    features = fit_scaling(problem.features, real)(problem.features)
    rows, labels = to_dense(features[labelled]), problem.labels[labelled]
    classifier = logistic_regression(rows, labels, num_classes=problem.num_classes, c=c, **options)
    return real[:, None] * jax.nn.softmax(features @ np.asarray(classifier.kernel) + np.asarray(classifier.bias))


def by_embedding(
    embed: Callable[..., Embedding], is_spectral: bool, key: Array, problem: Problem, /, **options: Any
) -> Array:
    graph = problem.undirected_graph()
    problem = dataclasses.replace(problem, given_graph=graph)
    components = np.asarray(connected_components(graph))
    # A small graph has few dimensions to give. The number is even, since some methods have two halves.
    rank = np.sum(components >= 0) - (components.max() + 1)
    dim = 2 * int(np.clip(rank // 16, 1, 64))
    if is_spectral:
        # Their rough columns are as large as their smooth ones, so few labels can sort out only a few.
        dim = min(dim, max(problem.num_classes, int(np.sum(problem.labels >= 0)) // 3))
    vectors = embed(key, graph, **{"dim": dim, **options}).vectors
    vectors *= safe_rsqrt((vectors**2).sum(axis=1, keepdims=True))
    if is_spectral and components.max() > 0:
        # Their vectors do not say which component a node is in, and each class may have its own.
        vectors = jnp.hstack([vectors, _class_shares(components, problem)])
    classifier = logistic_regression(vectors, problem.labels, num_classes=problem.num_classes, c=INVERSE_PENALTY)
    return jnp.where(problem.reached()[:, None], classifier.predict_probabilities(vectors), 0)


def _class_shares(components: np.ndarray, problem: Problem) -> np.ndarray:
    """Returns `[n, C]`: each class's share of the labels in a node's component."""
    counts, given = np.zeros((components.max() + 1, problem.num_classes), np.float32), problem.labels >= 0
    np.add.at(counts, (components[given], problem.labels[given]), 1)
    return (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[components]
