"""How `classify` chooses from a list of methods."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from jax import Array

from graphssl_jax._src.auto.held_out import MIN_HELD_OUT, Outcome
from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.candidates.folds import dealt, without
from graphssl_jax._src.propagation.scores import predict

_NUM_FOLDS = 3
_ENOUGH_HELD_OUT = 500  # as many as a usual validation set, after which further folds are skipped


def choose(key: Array, problem: Problem, methods: Mapping[str, Callable[[Problem], Any]]) -> Outcome:
    """Takes the first of `methods` that is within one standard error of the best."""
    problem = dataclasses.replace(problem, given_graph=problem.graph())
    finished, hits = {}, {}
    if problem.validation_labels is not None:
        finished = {name: run(problem) for name, run in methods.items()}
        hits = {name: _hits(scores, problem.validation_labels) for name, scores in finished.items()}
    elif folds := list(_folds(key, problem)):
        hits = {name: np.concatenate([_hits(run(part), held) for part, held in folds]) for name, run in methods.items()}
    name = first_near_best(hits) if hits else next(iter(methods))
    scores = finished[name] if finished else methods[name](problem)
    return Outcome(name, np.asarray(scores), {name: float(hit.mean()) for name, hit in hits.items()})


def first_near_best(hits: dict[str, np.ndarray]) -> str:
    """Few held-out labels make the bare maximum a matter of luck, so a later method must win clearly."""
    best = max(hits.values(), key=np.mean)
    shortfalls = {method: best - hit for method, hit in hits.items()}
    return next(method for method, gap in shortfalls.items() if gap.mean() <= gap.std() / np.sqrt(len(gap)))


def _folds(key: Array, problem: Problem) -> Iterator[tuple[Problem, np.ndarray]]:
    """Yields the problem without some of its labels, and those labels. Every class keeps at least one."""
    spare = np.where(problem.can_hold_out(), problem.labels, -1)
    if (count := int((spare >= 0).sum())) >= MIN_HELD_OUT:
        for fold in dealt(key, spare, _NUM_FOLDS)[: -(-_ENOUGH_HELD_OUT * _NUM_FOLDS // count)]:
            rest = without(problem.labels, fold)
            yield problem.with_labels(rest), np.where(rest < 0, problem.labels, -1)


def _hits(scores: Array, truth: np.ndarray) -> np.ndarray:
    return (np.asarray(predict(scores)) == truth)[truth >= 0].astype(float)
