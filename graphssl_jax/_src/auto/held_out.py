"""Probabilities from a blend, and what its held-out labels say about them."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.methods.inputs import host_components
from graphssl_jax._src.uncertainty.blending import Blend, softmax

# With fewer held-out labels, an accuracy or a calibration would be mostly noise.
MIN_HELD_OUT = 12
_NUM_FOLDS, _MAX_HELD_OUT = 5, 50_000

# `fit(evidence[K, m, C], labels[m])`
Fit = Callable[[np.ndarray, np.ndarray], Blend]


class HeldOut(NamedTuple):
    """Labelled nodes whose own labels did not reach their evidence, in a random order."""

    nodes: np.ndarray
    labels: np.ndarray
    is_judge: np.ndarray  # the validation nodes, or all if there are none
    has_answer: np.ndarray  # whether the node would have one if it had no label


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method gives `classify`. Only a blend gives more than scores."""

    method: str
    scores: np.ndarray
    candidates: dict[str, float] = dataclasses.field(default_factory=dict)
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    held: HeldOut | None = None
    held_shares: np.ndarray | None = None  # each from a blend that was fitted on the other held-out labels
    hits_without_graph: np.ndarray | None = None
    note: str = ""


def held_out(problem: Problem, *, validation_only: bool = False) -> HeldOut:
    validation = np.full_like(problem.labels, -1) if problem.validation_labels is None else problem.validation_labels
    is_validation = validation >= 0
    nodes = np.flatnonzero(is_validation | (problem.can_hold_out() & ~(validation_only and is_validation.any())))
    nodes = np.random.default_rng(0).permutation(nodes)[:_MAX_HELD_OUT]
    is_judge = is_validation[nodes] | ~is_validation[nodes].any()
    return HeldOut(nodes, np.maximum(problem.labels, validation)[nodes], is_judge, has_other_evidence(problem)[nodes])


def has_other_evidence(problem: Problem) -> np.ndarray:
    """Returns which nodes have features, or a path to a label other than their own."""
    if problem.features is not None:
        return np.ones(len(problem.labels), bool)
    components = host_components(problem.graph())
    return np.bincount(components, problem.labels >= 0)[components] > (problem.labels >= 0)


def cross_fitted(fit: Fit, evidence: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns probabilities for the held-out rows, in which a row's label has not even helped to set the weights."""
    shares, folds = np.empty(evidence.shape[1:], np.float32), np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _NUM_FOLDS
    for fold in np.unique(folds):
        rest = folds != fold
        shares[~rest] = softmax(fit(evidence[:, rest], labels[rest]).logits(evidence[:, ~rest]))
    return shares


def hits(held: HeldOut, scores: np.ndarray) -> np.ndarray:
    """Returns whether each judge's row of `scores` is right."""
    return ((scores.argmax(axis=1) == held.labels) & scores.any(axis=1) & held.has_answer)[held.is_judge]
