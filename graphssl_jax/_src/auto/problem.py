"""The checked input of `classify`, which each of its methods takes."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np
import scipy.sparse

from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.graph.editing import symmetrize
from graphssl_jax._src.graph.graph import Graph, require_concrete_graph
from graphssl_jax._src.methods.inputs import as_host_features, as_host_labels, reached_by_labels
from graphssl_jax._src.neighbors.approximate import approximate_neighbors
from graphssl_jax._src.neighbors.distances import Metric
from graphssl_jax._src.neighbors.knn import knn_graph

_NUM_NEIGHBORS = 10
_MAX_EXACT_POINTS = 30_000
_SEARCH_EFFORT = 2.0
_MAX_DENSE_ENTRIES = 10**9
_SAMPLE_ROWS = 5000
_MAX_SPREAD = 30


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
        return reached_by_labels(self.graph(), self.labels)


def _warn_of_mixed_units(x: np.ndarray) -> None:
    spreads = x[:: -(-len(x) // _SAMPLE_ROWS)].std(axis=0, dtype=np.float64)
    ratio = spreads.max() / np.quantile(spreads[spreads > 0], 0.5, method="lower") if spreads.any() else 1
    if ratio > _MAX_SPREAD:
        warnings.warn(
            f"Feature {spreads.argmax()} varies {ratio:,.0f} times as much as a typical one, so it all but decides "
            "which points are neighbours. If the columns have different units, divide each by its standard deviation, "
            "or pass a data frame.",
            stacklevel=2,
        )


def as_problem(labels: ArrayLike, graph: Graph | None, features: Any, validation_labels: ArrayLike | None) -> Problem:
    if graph is None and features is None:
        raise ValueError("classify needs graph=, features=, or both.")
    if graph is not None:
        require_concrete_graph(graph, "classify")
    labels, validation_labels, num_classes = as_host_labels("classify", labels, validation_labels, graph)
    features = None if features is None else as_host_features(features, len(labels))
    return Problem(labels, validation_labels, num_classes, graph, features)
