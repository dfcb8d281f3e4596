"""How `classify` chooses a method."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.propagation.scores import predict

_PROPAGATIONS = ["poisson", "label_spreading"]
_NETWORKS = ["appnp", "gcn"]
_LINEAR = "logistic_regression"

_NUM_FOLDS = 3
_MIN_HELD_OUT = 12
_ENOUGH_HELD_OUT = 500  # as many as a usual validation set, after which further folds are skipped
_MIN_AGREEMENT = 0.05


class Choice(NamedTuple):
    method: str
    scores: Array
    candidates: dict[str, float]


def choose(key: Array, problem: Problem, run: Callable[[str, Problem], Array], methods: list[str] | None) -> Choice:
    """Takes the first of `methods`, or of those that suit the problem, within one standard error of the best."""
    has_graph = problem.given_graph is not None
    problem = dataclasses.replace(problem, given_graph=problem.undirected_graph())
    finished: dict[str, Array] = {}

    def on_all_labels(method: str) -> Array:
        if method not in finished:
            finished[method] = run(method, problem)
        return finished[method]

    methods = methods or _by_preference(problem, has_graph, on_all_labels)
    if problem.validation_labels is not None:
        hits = {method: _hits(on_all_labels(method), problem.validation_labels) for method in methods}
    elif folds := list(_folds(key, problem)):
        hits = {
            method: np.concatenate([_hits(run(method, part), held_out) for part, held_out in folds])
            for method in methods
        }
    else:
        return Choice(methods[0], on_all_labels(methods[0]), {})
    method = first_near_best(hits)
    return Choice(method, on_all_labels(method), {name: float(hit.mean()) for name, hit in hits.items()})


def first_near_best(hits: dict[str, np.ndarray]) -> str:
    """Few held-out labels make the bare maximum a matter of luck, so a later method must win clearly."""
    best = max(hits.values(), key=np.mean)
    shortfalls = {method: best - hit for method, hit in hits.items()}
    return next(method for method, gap in shortfalls.items() if gap.mean() <= gap.std() / np.sqrt(len(gap)))


def _by_preference(problem: Problem, has_graph: bool, scores_of: Callable[[str], Array]) -> list[str]:
    if problem.features is None:
        return _PROPAGATIONS
    from graphssl_jax._src.auto import linear  # loads optax

    if not linear.can_fit(problem):
        return _NETWORKS + _PROPAGATIONS if has_graph else _PROPAGATIONS
    if not has_graph:
        return [*_PROPAGATIONS, _LINEAR]
    # The edges far outnumber the labels, so they show more surely whether the two sources tell one story.
    if _agreement(problem.graph(), np.asarray(predict(scores_of(_LINEAR)))) >= _MIN_AGREEMENT:
        return [*_NETWORKS, *_PROPAGATIONS, _LINEAR]
    return [_LINEAR, *_PROPAGATIONS, *_NETWORKS]


def _agreement(graph: Graph, classes: np.ndarray) -> float:
    """Returns Newman's assortativity: 1 if edges join equal classes alone, and 0 if they join them by chance."""
    ends, weights = np.stack([graph.senders, graph.receivers]), np.asarray(graph.weights, np.float64)
    kept = (ends[0] != ends[1]) & (weights > 0)
    if not kept.any():
        return 0.0
    ends, weights = classes[ends[:, kept]] + 1, weights[kept] / weights[kept].sum()
    chance = (np.bincount(ends.ravel(), np.tile(weights, 2) / 2) ** 2).sum()
    return float((weights[ends[0] == ends[1]].sum() - chance) / max(1 - chance, 1e-9))


def _folds(key: Array, problem: Problem) -> Iterator[tuple[Problem, np.ndarray]]:
    """Yields the problem without some of its labels, and those labels. Every class keeps at least one."""
    labels = problem.labels
    nodes = np.flatnonzero(labels >= 0)
    nodes = nodes[np.bincount(labels[nodes])[labels[nodes]] > 1]
    if len(nodes) < _MIN_HELD_OUT:
        return
    nodes = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(nodes)
    nodes = nodes[np.argsort(labels[nodes], kind="stable")]
    num_folds = min(_NUM_FOLDS, -(-_ENOUGH_HELD_OUT * _NUM_FOLDS // len(nodes)))
    for fold in range(num_folds):
        is_held_out = np.isin(np.arange(len(labels)), nodes[fold::_NUM_FOLDS])
        yield dataclasses.replace(problem, labels=np.where(is_held_out, -1, labels)), np.where(is_held_out, labels, -1)


def _hits(scores: Array, truth: np.ndarray) -> np.ndarray:
    return (np.asarray(predict(scores)) == truth)[truth >= 0].astype(float)
