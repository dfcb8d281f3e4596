"""Planetoid and the graph neural networks, as methods of `classify`."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.base import checks
from graphssl_jax._src.gnn.features import Features, identity_features, sparse_features
from graphssl_jax._src.gnn.masks import require_rate
from graphssl_jax._src.graph.components import component_roots
from graphssl_jax._src.methods import gnn_training
from graphssl_jax._src.methods.planetoid import planetoid
from graphssl_jax._src.propagation.targets import reached_nodes

_MAX_SPARSE_DENSITY = 0.25
_MIN_SPARSE_COLUMNS = 32


def by_gcn(key: Array, problem: Problem, **options: Any) -> Array:
    return _by_network(key, problem, "GCN", {"num_steps": 200, "hidden": 32}, options)


def by_sage(key: Array, problem: Problem, **options: Any) -> Array:
    return _by_network(key, problem, "GraphSAGE", {"num_steps": 200, "hidden": 32}, options)


def by_gat(key: Array, problem: Problem, **options: Any) -> Array:
    return _by_network(key, problem, "GAT", {"num_steps": 1000, "learning_rate": 0.005}, options)


def by_appnp(key: Array, problem: Problem, **options: Any) -> Array:
    return _by_network(key, problem, "APPNP", {"num_steps": 300}, options)


def by_grand(key: Array, problem: Problem, **options: Any) -> Array:
    defaults = {"num_steps": 1000, "patience": 200, "consistency_weight": 1.0, "num_draws": 4}
    return _by_network(key, problem, "GRAND", defaults, options)


def by_planetoid(key: Array, problem: Problem, **options: Any) -> Array:
    given = {"features": problem.features, "validation_labels": problem.validation_labels}
    result = planetoid(key, problem.undirected_graph(), problem.labels, **given, **options)
    return jnp.where(result.labels[:, None] >= 0, result.probabilities, 0)


def scaled_features(features: Any, node_mask: np.ndarray | None = None) -> Features:
    """Brings features to the scale that the default learning rates and weight decays suit.

    It goes by the values and not by how they are stored. Wide features of mostly zeros stay sparse,
    and are taken for counts if none is negative: each row then sums to one. Others are scaled column
    by column, and centred if they are dense, so that a row's mean squared length is one.
    Only the rows in `node_mask` set the scales.
    """
    is_sparse, dtype = scipy.sparse.issparse(features), checks.as_float("features", np.zeros(0, features.dtype)).dtype

    def real(rows: Any) -> Any:
        return rows if node_mask is None or node_mask.all() else rows[np.flatnonzero(node_mask)]

    count = real(features).count_nonzero() if is_sparse else np.count_nonzero(real(features))
    num_nodes, width = real(features).shape
    if width < _MIN_SPARSE_COLUMNS or count > _MAX_SPARSE_DENSITY * num_nodes * width:
        values = np.asarray(features.toarray() if is_sparse else features, np.float64)
        values = values - real(values)[0]  # so that a constant column becomes exactly zero
        values -= real(values).mean(axis=0)
        return jnp.asarray((values * _column_scales((real(values) ** 2).mean(axis=0))).astype(dtype))
    # SciPy has no half precision.
    features = features.astype(np.promote_types(features.dtype, np.float32), copy=False)
    matrix = scipy.sparse.csr_array(features, dtype=np.float64)
    if (real(matrix).data >= 0).all():
        matrix = scipy.sparse.diags_array(_inverse(matrix.sum(axis=1))) @ matrix
    else:
        matrix = matrix @ scipy.sparse.diags_array(_column_scales(real(matrix).power(2).mean(axis=0)))
    return sparse_features(matrix.astype(dtype))


def _column_scales(mean_squares: np.ndarray) -> np.ndarray:
    return _inverse(np.sqrt(mean_squares * np.count_nonzero(mean_squares)))


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _by_network(key: Array, problem: Problem, model: str, defaults: dict[str, Any], options: dict[str, Any]) -> Array:
    # Imported here, so that Flax loads only for those who use it.
    from graphssl_jax._src.gnn import models

    make = getattr(models, model)
    model_names = {field.name for field in dataclasses.fields(make)} - {"features", "name", "parent"}
    training_names = set(inspect.getfullargspec(gnn_training.train).kwonlyargs)
    if unknown := set(options) - (known := model_names | training_names | {"scale_features"}):
        raise TypeError(f"{model} has no option {min(unknown)!r}. Its options are {', '.join(sorted(known))}.")
    for name in ("patience", "validation_score"):
        if problem.validation_labels is None and options.get(name) is not None:
            raise ValueError(f"{name} picks a step by validation labels. Pass validation_labels=, or leave it out.")
    options = defaults | options
    options = {name: v.tolist() if isinstance(v, np.ndarray | np.generic | Array) else v for name, v in options.items()}
    settings = {name: options[name] for name in sorted(model_names & set(options))}
    # Once they are traced, these can no longer be checked.
    for name in (name for name in settings if name.endswith("dropout")):
        require_rate(name, settings[name])
    checks.require("teleport", settings.get("teleport", 1), lambda t: 0 < t <= 1, "it must be above 0 and at most 1")

    graph, features = problem.undirected_graph(), _features(problem, options.get("scale_features", True))
    network = gnn_training.network(make, graph, features, features=problem.num_classes, **settings)
    training = {name: options[name] for name in training_names & set(options)}
    result = gnn_training.train(key, network, problem.labels, problem.validation_labels, **training)
    return _scores(network, result.params, problem.labels >= 0 if problem.features is None else None)


def _features(problem: Problem, scale: bool) -> Features:
    if problem.features is None:
        return identity_features(len(problem.labels))
    if not problem.features.shape[1]:
        raise ValueError("features has no columns. For a graph without features, leave it out.")
    if scale:
        graph = problem.given_graph
        return scaled_features(problem.features, None if graph is None else np.asarray(graph.node_mask))
    is_sparse = scipy.sparse.issparse(problem.features)
    return sparse_features(problem.features) if is_sparse else jnp.asarray(problem.features)


@jax.jit
def _scores(network: gnn_training.Network, params: Any, labelled: Array | None) -> Array:
    # Without features, only a path to a label says anything about a node.
    graph = network.graph
    known = graph.node_mask if labelled is None else reached_nodes(component_roots(graph), labelled)
    return jnp.where(known[:, None], jax.nn.softmax(network(params)), 0)
