"""The checked input of `classify`, which each of its methods takes."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np
import scipy.sparse

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.gnn.features import SparseFeatures
from graphssl_jax._src.graph.components import connected_components
from graphssl_jax._src.graph.editing import symmetrize
from graphssl_jax._src.graph.graph import Graph, require_concrete_graph
from graphssl_jax._src.neighbors.approximate import approximate_neighbors
from graphssl_jax._src.neighbors.distances import Metric
from graphssl_jax._src.neighbors.knn import knn_graph

_NUM_NEIGHBORS = 10
_MAX_EXACT_POINTS = 30_000
_SEARCH_EFFORT = 2.0
_MAX_DENSE_ENTRIES = 10**9
_SAMPLE_ROWS = 5000
_MAX_SPREAD = 30
_MAX_SCORES = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Problem:
    """Labels are `int32[n]` with -1 for none, and features a dense array or a SciPy CSR array."""

    labels: np.ndarray
    validation_labels: np.ndarray | None
    num_classes: int
    given_graph: Graph | None
    features: Any

    def graph(self) -> Graph:
        """Returns the given graph, or else the kNN graph of the features."""
        return self._neighbor_graph if self.given_graph is None else self.given_graph

    @functools.cached_property
    def _neighbor_graph(self) -> Graph:
        is_sparse = scipy.sparse.issparse(self.features)
        if is_sparse and np.prod(self.features.shape) > _MAX_DENSE_ENTRIES:
            raise ValueError(
                f"features has shape {self.features.shape}, and a neighbour search would make it dense, which is "
                f"limited to {_MAX_DENSE_ENTRIES:,} entries. Reduce its dimension first, or pass graph=."
            )
        x = self.features.toarray() if is_sparse else self.features
        # Sparse rows are counts as a rule, whose lengths say little.
        metric: Metric = "cosine" if is_sparse else "euclidean"
        if not is_sparse:
            _warn_of_mixed_units(x)
        if len(x) <= _MAX_EXACT_POINTS:
            return knn_graph(x, k=min(_NUM_NEIGHBORS, len(x) - 1), metric=metric)
        # A fixed key, so that every seed and method sees the same graph.
        found = approximate_neighbors(jax.random.key(0), x, k=_NUM_NEIGHBORS, metric=metric, effort=_SEARCH_EFFORT)
        return knn_graph(x, neighbors=found, metric=metric)

    def undirected_graph(self) -> Graph:
        return symmetrize(self.graph())

    def reached(self) -> np.ndarray:
        """Returns whether each node has a path to a label, whatever the edges' directions."""
        components = np.asarray(connected_components(self.graph()))
        return np.isin(components, components[self.labels >= 0])


def _warn_of_mixed_units(x: np.ndarray) -> None:
    spreads = x[:: -(-len(x) // _SAMPLE_ROWS)].std(axis=0, dtype=np.float64)
    if (
        spreads.any()
        and (ratio := spreads.max() / np.quantile(spreads[spreads > 0], 0.5, method="lower")) > _MAX_SPREAD
    ):
        warnings.warn(
            f"Feature {spreads.argmax()} varies {ratio:,.0f} times as much as a typical one, so it all but decides "
            "which points are neighbours. If the columns have different units, divide each by its standard deviation.",
            stacklevel=2,
        )


def as_problem(labels: ArrayLike, graph: Graph | None, features: Any, validation_labels: ArrayLike | None) -> Problem:
    if not checks.is_concrete(labels, features, validation_labels):
        raise TypeError("classify cannot be traced. Call it outside jit and vmap.")
    if graph is None and features is None:
        raise ValueError("classify needs graph=, features=, or both.")
    labels = _as_labels("labels", labels, None)
    if not (labels >= 0).any():
        raise ValueError("labels holds only -1, but at least one node must have a label.")
    if validation_labels is not None:
        validation_labels = _as_labels("validation_labels", validation_labels, len(labels))
        if not (validation_labels >= 0).any():
            raise ValueError("validation_labels holds only -1. Give some, or leave it out.")
        is_new = labels < 0
        checks.require("validation_labels", validation_labels, lambda v: (v < 0) | is_new, "that node is in labels too")
    if graph is not None:
        require_concrete_graph(graph, "classify")
        checks.require_shape("labels", labels, (graph.num_nodes,), "one for each node, with -1 for none")
    if features is not None:
        features = as_host_features(features, len(labels))
    num_classes = 1 + int(max(labels.max(), 0 if validation_labels is None else validation_labels.max()))
    if num_classes > len(labels):
        raise ValueError(
            f"The largest label is {num_classes - 1}, which is too many classes for {len(labels)} nodes. "
            "Number the classes from 0, as np.unique(..., return_inverse=True) does."
        )
    if (size := num_classes * len(labels)) > _MAX_SCORES:
        raise ValueError(
            f"{len(labels):,} nodes and {num_classes:,} classes need {4 * size / 1e9:,.0f} GB of scores, "
            f"and classify takes at most {_MAX_SCORES:,} entries. Use propagate_in_blocks."
        )
    return Problem(labels, validation_labels, num_classes, graph, features)


def as_host_features(features: Any, num_nodes: int) -> Any:
    """Returns checked features as a NumPy array or a SciPy CSR array."""
    meaning = "a row of features for each node"
    if isinstance(features, SparseFeatures):
        raise TypeError("features is a SparseFeatures, but here it must be an array or a SciPy sparse matrix.")
    if not scipy.sparse.issparse(features):
        # The dtype stays, so that a neighbour search can centre 64-bit points before it narrows them.
        checks.as_finite("features", features)
        features = np.asarray(features)
        checks.require_shape("features", features, (num_nodes, None), meaning)
        return features
    features = scipy.sparse.csr_array(features, dtype=np.float32, copy=True)
    features.sum_duplicates()
    checks.require_shape("features", features, (num_nodes, None), meaning)
    checks.require("features.data", features.data, np.isfinite, "it must be finite")
    return features


def _as_labels(name: str, labels: ArrayLike, size: int | None) -> np.ndarray:
    labels = checks.as_ids(name, labels, (size,), "one for each node, with -1 for none", start=-1, stop=2**31 - 1)
    return labels
