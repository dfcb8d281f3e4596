"""One call for a whole method."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax import Array

from graphssl_jax._src.auto.choice import choose
from graphssl_jax._src.auto.inputs import Origin, as_inputs
from graphssl_jax._src.auto.methods import METHODS, by_name
from graphssl_jax._src.auto.problem import Problem, as_problem
from graphssl_jax._src.base import checks, frames
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.progress import bars_shown
from graphssl_jax._src.base.pytree import pytree_dataclass, static
from graphssl_jax._src.base.sizes import aligned_empty, to_device
from graphssl_jax._src.base.stored import public
from graphssl_jax._src.frames.preparation import Preparation
from graphssl_jax._src.graph.components import connected_components
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.propagation.rules import Rule
from graphssl_jax._src.propagation.scores import best_classes, confidence


@public
@pytree_dataclass
class Classification:
    """A class for each node.

    Attributes:
        labels: `int32[n]`, places in `classes`. Given labels are kept, and a node that no label reaches gets -1.
        probabilities: `float[n, C]`, rows that sum to one; uniform where the label is -1.
        candidates: The accuracy on held-out labels of each method that was tried, by name. Empty if one
            method was given, or if there were too few labels to hold any out.
        method: The name of the method that gave the labels. It can be passed back as `method=`, for a rule too.
        classes: The name of each class. For integer labels, it is 0, 1, 2 and so on.
        preparation: What was done with each column of a frame; print it. `None` for other features.
    """

    labels: Array
    probabilities: Array
    candidates: dict[str, float]
    method: str = static()
    classes: tuple[Any, ...] = static(default=())
    preparation: Preparation | None = static(default=None)
    _origin: Origin | None = static(default=None)

    def to_frame(self, library: str | None = None) -> Any:
        """Returns a row for each node: its `node` number, `label`, `confidence`, and each class's `p(name)`.

        Args:
            library: "pandas", "polars" or "pyarrow". Left out, that of the input, or the first that is installed.
                A pandas frame gets the input's index.
        """
        import pyarrow as pa

        labels, shares, origin = (
            np.asarray(self.labels),
            np.asarray(self.probabilities),
            self._origin or Origin(None, None),
        )
        classes = self.classes or tuple(range(shares.shape[1]))
        columns = {
            "node": np.arange(len(labels)),
            "label": frames.as_column(list(classes)).take(pa.array(labels, mask=labels < 0)),
            "confidence": np.where(labels >= 0, confidence(shares), 0),
            **{f"p({name})": column for name, column in zip(classes, shares.T, strict=True)},
        }
        return frames.make_frame(columns, library or origin.library, origin.index)


def classify(
    key: Array,
    labels: ArrayLike,
    *,
    graph: Graph | None = None,
    features: Any = None,
    has_features: ArrayLike | None = None,
    validation_labels: ArrayLike | None = None,
    method: str | Rule | Sequence[str | Rule] = "auto",
    progress: bool = True,
    **options: Any,
) -> Classification:
    """Gives every node a class, by a whole method with general defaults. Cannot be traced.

    Args:
        key: A PRNG key.
        labels: `int[n]`, classes from 0, and -1 for none. Or text, categories or other whole numbers, with `None`
            or NaN for none. A pandas series is lined up with the index of `features`.
        graph: Left out, the 10-nearest-neighbour graph of `features`, approximate past 30,000 points.
            A directed one is symmetrised.
        features: `[n, d]`, dense or SciPy sparse; or a data frame of any columns, which goes through `preparation`.
            Without a graph, a sparse row of zeros has no neighbours.
        has_features: `bool[n]`, false where a row of `features` is only a stand-in. Such a node is no point's
            neighbour, and gets -1 unless `graph` joins it to a label or to real features.
        validation_labels: Like `labels`, for other nodes. "auto" picks its method by them, and Planetoid and
            the GNNs their best step.
        method: The name of a propagation or an embedding, "logistic_regression", "planetoid", "gcn", "sage",
            "gat", "appnp" or "grand"; or any rule, which gets the graph and one-hot targets. A list of those is
            tried on held-out labels, and the first that is about as accurate as the best is used. "auto" makes
            such a list.
        progress: Whether long work shows a bar, on a terminal or in a notebook.
        **options: The method's own, such as `alpha` or `dim`.

    >>> points = [[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]]
    >>> gs.classify(jax.random.key(0), [0, -1, -1, -1, -1, 1], features=points).labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """
    is_auto = isinstance(method, str) and method == "auto"
    is_choice = is_auto or isinstance(method, list | tuple)
    if is_choice and options:
        raise ValueError(f"The options {list(options)} belong to one method. Name it with method=.")
    methods = METHODS if is_auto else by_name(method if is_choice else [method])
    given = as_inputs(labels, validation_labels, features)
    whole = as_problem(given.labels, graph, given.features, given.validation_labels)
    problem, rows, is_known = _without_stand_ins(whole, has_features)

    def run(name: str, part: Problem) -> Array:
        return methods[name](key, part, **options)

    with bars_shown(progress):
        if is_choice:
            name, scores, candidates = choose(key, problem, run, None if is_auto else list(methods))
        else:
            (name,), candidates = methods, {}
            scores = run(name, problem)
    predicted, shares = _finished(np.asarray(scores), whole.labels, rows, is_known)
    about = given.classes or tuple(range(whole.num_classes)), given.preparation, given.origin
    return Classification(to_device(predicted), jax.device_put(shares), candidates, name, *about)


def _finished(scores: np.ndarray, labels: np.ndarray, rows: Any, is_known: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns labels and probabilities. It works in one array on the host, and so compiles and copies nothing."""
    shares = aligned_empty((len(labels), scores.shape[1]), jax.dtypes.canonicalize_dtype(scores.dtype))
    shares[...] = 0
    shares[slice(None) if rows is None else rows] = scores
    given = np.flatnonzero(labels >= 0)
    shares[given if is_known is None else np.append(given, np.flatnonzero(~is_known))] = 0
    shares[given, labels[given]] = 1
    predicted = best_classes(shares)
    # A solve can leave a score below zero: slightly if it converged, and a whole row if it did not.
    empty = np.flatnonzero(np.maximum(shares, 0, out=shares).max(axis=1) == 0)
    shares[empty] = (predicted[empty, None] < 0) | (predicted[empty, None] == np.arange(shares.shape[1]))
    shares /= shares.sum(axis=1, keepdims=True)
    return predicted, shares


def _without_stand_ins(problem: Problem, has_features: ArrayLike | None) -> tuple[Problem, Any, Any]:
    """Returns the problem to solve, the rows that it keeps, and the nodes that may get a class. `None` is all."""
    if has_features is not None and problem.features is None:
        raise ValueError("has_features is given without features. Pass both, or neither.")
    size = len(problem.labels)
    is_real = (
        np.ones(size, bool) if has_features is None else np.asarray(checks.as_mask("has_features", has_features, size))
    )
    if problem.given_graph is None and scipy.sparse.issparse(problem.features):
        # An empty row is at right angles to all others, so its neighbours would be whichever come first.
        is_real = is_real & (abs(problem.features).sum(axis=1) > 0)
    if is_real.all():
        return problem, None, None
    if problem.given_graph is not None:
        components = np.asarray(connected_components(problem.given_graph))
        return problem, None, np.isin(components, components[is_real | (problem.labels >= 0)])
    rows, validation = np.flatnonzero(is_real), problem.validation_labels
    if not (problem.labels[rows] >= 0).any():
        raise ValueError("No labelled row has features, so there is nothing to learn from.")
    validation = validation[rows] if validation is not None and (validation[rows] >= 0).any() else None
    return Problem(problem.labels[rows], validation, problem.num_classes, None, problem.features[rows]), rows, None
