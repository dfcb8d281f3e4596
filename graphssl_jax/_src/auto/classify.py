"""One call for a whole method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.auto import choice as auto
from graphssl_jax._src.auto import linear, propagated
from graphssl_jax._src.auto import networks as gnn
from graphssl_jax._src.auto.embedded import by_embedding
from graphssl_jax._src.auto.problem import as_problem
from graphssl_jax._src.auto.result import Classification
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.embedding.dngr import dngr
from graphssl_jax._src.embedding.eigenmaps import laplacian_eigenmaps
from graphssl_jax._src.embedding.hope import hope
from graphssl_jax._src.embedding.line import line
from graphssl_jax._src.embedding.lle import lle
from graphssl_jax._src.embedding.netmf import netmf
from graphssl_jax._src.embedding.sdne import sdne
from graphssl_jax._src.embedding.skip_gram import deepwalk, node2vec
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.methods.planetoid import by_planetoid
from graphssl_jax._src.propagation.scores import predict, probabilities
from graphssl_jax._src.propagation.targets import one_hot

_EMBEDDINGS: tuple[Callable[..., Any], ...] = (
    deepwalk,
    node2vec,
    line,
    laplacian_eigenmaps,
    lle,
    hope,
    netmf,
    sdne,
    dngr,
)

# Each is `method(key, problem, **options)`, and returns scores that are not negative, with zeros for no answer.
METHODS: dict[str, Callable[..., Array]] = {
    "harmonic": propagated.by_harmonic,
    "label_spreading": propagated.by_spreading,
    "poisson": propagated.by_poisson,
    "poisson_mbo": propagated.by_poisson_mbo,
    **{embed.__name__: partial(by_embedding, embed) for embed in _EMBEDDINGS},
    "logistic_regression": linear.by_logistic_regression,
    "planetoid": by_planetoid,
    "gcn": gnn.by_gcn,
    "sage": gnn.by_sage,
    "gat": gnn.by_gat,
    "appnp": gnn.by_appnp,
    "grand": gnn.by_grand,
}


def classify(
    key: Array,
    labels: ArrayLike,
    *,
    graph: Graph | None = None,
    features: Any = None,
    validation_labels: ArrayLike | None = None,
    method: str = "auto",
    **options: Any,
) -> Classification:
    """Gives every node a class, by a whole method with general defaults. Cannot be traced.

    Args:
        key: A PRNG key.
        labels: `int[n]`, classes from 0, and -1 for none.
        graph: Left out, the 10-nearest-neighbour graph of `features`, approximate past 30,000 points.
            A directed one is symmetrised.
        features: `[n, d]`, dense or SciPy sparse.
        validation_labels: Like `labels`, for other nodes. "auto" picks its method by them, and Planetoid and
            the GNNs their best step.
        method: The name of a propagation or an embedding, "logistic_regression", "planetoid", "gcn", "sage",
            "gat", "appnp" or "grand". "auto" tries a few on held-out labels, and the result has their scores.
        **options: The method's own, such as `alpha` or `dim`.

    >>> points = [[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]]
    >>> gs.classify(jax.random.key(0), [0, -1, -1, -1, -1, 1], features=points).labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """
    if method not in ("auto", *METHODS):
        raise ValueError(f"method is {method!r}, but it must be one of: auto, {', '.join(METHODS)}.")
    if method == "auto" and options:
        raise ValueError(f"The options {list(options)} belong to one method. Name it with method=.")
    problem = as_problem(labels, graph, features, validation_labels)
    if method == "auto":
        method, scores, candidates = auto.choose(key, problem, lambda name, part: METHODS[name](key, part))
    else:
        scores, candidates = METHODS[method](key, problem, **options), {}
    scores = jnp.where(problem.labels[:, None] >= 0, one_hot(problem.labels, problem.num_classes), scores)
    return Classification(predict(scores), probabilities(scores), candidates, method)
