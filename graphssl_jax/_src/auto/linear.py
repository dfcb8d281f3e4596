"""Logistic regression as a method of `classify`, on the features alone."""

from typing import Any

import jax
import numpy as np
from jax import Array

from graphssl_jax._src.auto.problem import Problem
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
