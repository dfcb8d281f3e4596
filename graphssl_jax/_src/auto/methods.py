"""The methods of `classify`: ours by name, and any rule."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from graphssl_jax._src.auto import names
from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.linalg.solvers import warn_unless_converged
from graphssl_jax._src.propagation.harmonic import harmonic
from graphssl_jax._src.propagation.many_classes import scores_in_blocks
from graphssl_jax._src.propagation.mbo import poisson_mbo
from graphssl_jax._src.propagation.poisson import poisson
from graphssl_jax._src.propagation.rules import Rule, run_rule
from graphssl_jax._src.propagation.scores import class_mass_normalize, predict, probabilities
from graphssl_jax._src.propagation.spreading import label_spreading
from graphssl_jax._src.propagation.targets import one_hot

# `method(key, problem, **options)` returns scores that are not negative, with zeros for no answer.
Method = Callable[..., Any]

# A solve holds ten times its scores, so more are solved for a block of classes at a time.
_MAX_SCORES_AT_ONCE, _MAX_CLASSES_AT_ONCE = 2**24, 32


class RuleName(str):
    """The name of a user's rule. It calls the rule too, so that `result.method` can be passed back as `method=`."""

    rule: Rule

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.rule(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def by_name(methods: Any) -> dict[str, Method]:
    """Returns a list of names and rules as methods, each under a name of its own."""
    named: dict[str, Method] = {}
    for method in methods:
        if callable(method):
            stem = method if isinstance(method, str) else getattr(getattr(method, "func", method), "__name__", "rule")
            taken = {*named, *(other for other in methods if not callable(other) and isinstance(other, str))}
            name = RuleName(
                next(n for n in (stem, *(f"{stem} ({i})" for i in range(2, len(methods) + 2))) if n not in taken)
            )
            name.rule, named[name] = method, partial(_by_rule, name)
        elif isinstance(method, str) and method in METHODS:
            named[method] = METHODS[method]
        else:
            choices = f"one of: auto, {', '.join(METHODS)}; a rule; or a list"
            raise ValueError(f"method is {method!r}, but it must be {choices}. A list cannot hold auto.")
    if not named:
        raise ValueError("method is an empty list, but must hold a name or a rule.")
    return named


def _by_rule(rule: RuleName, key: Array, problem: Problem, /, **options: Any) -> Any:
    result = run_rule("method", rule, *_graph_and_targets(problem), **options)
    warn_unless_converged(f"The rule {rule}", result, "Its labels may be wrong", stacklevel=2)
    return _as_probabilities(result.scores)


def _graph_and_targets(problem: Problem) -> tuple[Graph, Array]:
    return problem.undirected_graph(), one_hot(problem.labels, problem.num_classes)


def _as_probabilities(scores: Array) -> np.ndarray:
    return np.where(np.asarray(predict(scores))[:, None] >= 0, probabilities(scores), 0)


def _by_linear_rule(rule: Rule, key: Array, problem: Problem, /, **options: Any) -> Array:
    is_wide = problem.num_classes > _MAX_CLASSES_AT_ONCE and options.get("init") is None
    if not is_wide or len(problem.labels) * problem.num_classes <= _MAX_SCORES_AT_ONCE:
        return rule(*_graph_and_targets(problem), **options).scores
    return scores_in_blocks(partial(rule, **options), problem.undirected_graph(), problem.labels, problem.num_classes)


def _on_first_use(module: str, name: str, *arguments: Any) -> Method:
    """These bring in optax and much else, which a propagation should not wait for."""

    def method(key: Array, problem: Problem, /, **options: Any) -> Any:
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)(*arguments, key, problem, **options)

    return method


METHODS: dict[str, Method] = {
    "harmonic": lambda key, problem, **options: class_mass_normalize(
        _by_linear_rule(harmonic, key, problem, **options), problem.labels >= 0
    ),
    "label_spreading": partial(_by_linear_rule, label_spreading),
    "poisson": lambda key, problem, **options: _as_probabilities(_by_linear_rule(poisson, key, problem, **options)),
    "poisson_mbo": lambda key, problem, **options: poisson_mbo(*_graph_and_targets(problem), **options).scores,
    **{name: _on_first_use("embeddings", "by_embedding", name) for name in names.EMBEDDINGS},
    "logistic_regression": _on_first_use("linear", "by_logistic_regression"),
    **{name: _on_first_use("networks", f"by_{name}") for name in names.NETWORKS},
}
