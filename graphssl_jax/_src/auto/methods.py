"""The methods of `classify`: ours by name, and any rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.auto import linear, networks
from graphssl_jax._src.auto.linear import by_embedding
from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.embedding.dngr import dngr
from graphssl_jax._src.embedding.eigenmaps import laplacian_eigenmaps
from graphssl_jax._src.embedding.hope import hope
from graphssl_jax._src.embedding.line import line
from graphssl_jax._src.embedding.lle import lle
from graphssl_jax._src.embedding.netmf import netmf
from graphssl_jax._src.embedding.sdne import sdne
from graphssl_jax._src.embedding.skip_gram import deepwalk, node2vec
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.linalg.solvers import warn_unless_converged
from graphssl_jax._src.propagation.harmonic import harmonic
from graphssl_jax._src.propagation.mbo import poisson_mbo
from graphssl_jax._src.propagation.poisson import poisson
from graphssl_jax._src.propagation.rules import Rule, run_rule
from graphssl_jax._src.propagation.scores import class_mass_normalize, predict, probabilities
from graphssl_jax._src.propagation.spreading import label_spreading
from graphssl_jax._src.propagation.targets import one_hot

# `method(key, problem, **options)` returns scores that are not negative, with zeros for no answer.
Method = Callable[..., Array]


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


def _by_rule(rule: RuleName, key: Array, problem: Problem, /, **options: Any) -> Array:
    result = run_rule("method", rule, *_graph_and_targets(problem), **options)
    warn_unless_converged(f"The rule {rule}", result, "Its labels may be wrong", stacklevel=2)
    return _as_probabilities(result.scores)


def _graph_and_targets(problem: Problem) -> tuple[Graph, Array]:
    return problem.undirected_graph(), one_hot(problem.labels, problem.num_classes)


def _as_probabilities(scores: Array) -> Array:
    return jnp.where(predict(scores)[:, None] >= 0, probabilities(scores), 0)


def _by_propagation(rule: Rule, key: Array, problem: Problem, /, **options: Any) -> Array:
    return rule(*_graph_and_targets(problem), **options).scores


METHODS: dict[str, Method] = {
    "harmonic": lambda key, problem, **options: class_mass_normalize(
        _by_propagation(harmonic, key, problem, **options), problem.labels >= 0
    ),
    "label_spreading": partial(_by_propagation, label_spreading),
    "poisson": lambda key, problem, **options: _as_probabilities(_by_propagation(poisson, key, problem, **options)),
    "poisson_mbo": partial(_by_propagation, poisson_mbo),
    **{embed.__name__: partial(by_embedding, embed, False) for embed in (deepwalk, node2vec, line)},
    **{embed.__name__: partial(by_embedding, embed, True) for embed in (laplacian_eigenmaps, lle)},
    **{embed.__name__: partial(by_embedding, embed, False) for embed in (hope, netmf, sdne, dngr)},
    "logistic_regression": linear.by_logistic_regression,
    "planetoid": networks.by_planetoid,
    "gcn": networks.by_gcn,
    "sage": networks.by_sage,
    "gat": networks.by_gat,
    "appnp": networks.by_appnp,
    "grand": networks.by_grand,
}
