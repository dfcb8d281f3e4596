"""The general layer."""

from collections.abc import Callable
from typing import Any

import jax

from graphssl_jax._src.gnn import inputs
from graphssl_jax._src.gnn.aggregators import aggregate_mean
from graphssl_jax._src.gnn.inputs import AnyGraph


def message_passing(
    graph: AnyGraph,
    nodes: Any,
    *,
    aggregate: Callable[[AnyGraph, Any], Any] = aggregate_mean,
    combine: Callable[[Any, Any], Any] | None = None,
    activation: Callable[[Any], Any] | None = None,
    normalize: Callable[[Any], Any] | None = None,
) -> Any:
    """Returns `normalize(activation(combine(nodes, aggregate(graph, nodes))))`.

    Args:
        graph: A `Graph`; a `jraph.GraphsTuple`, batched and padded ones too; or a `Block`.
        nodes: `float[n, ...]`, or a pytree of such arrays if `aggregate` takes one.
        aggregate: `aggregate_sum`, `aggregate_mean` or `aggregate_max`; `aggregate_attention` or
            `aggregate_messages` with its functions bound; or any other `aggregate(graph, nodes)`.
        combine: `combine(own, aggregated)`. Left out, the aggregate stands alone.
        activation: Left out, none.
        normalize: Left out, none.

    >>> graph = gs.from_edges([0], [1], num_nodes=3)
    >>> gs.message_passing(graph, jnp.array([1.0, 3.0, 5.0]), combine=jnp.subtract, activation=jax.nn.relu).tolist()
    [0.0, 2.0, 5.0]
    """
    steps = {"aggregate": aggregate, "combine": combine, "activation": activation, "normalize": normalize}
    for name, step in steps.items():
        if not callable(step) and (step is not None or name == "aggregate"):
            example = ", such as aggregate_sum" if name == "aggregate" else " or None"
            raise TypeError(f"{name} is {step!r}, but must be a function{example}.")
    is_numbers = isinstance(nodes, list) and not any(isinstance(leaf, jax.Array) for leaf in nodes)
    nodes = jax.tree.map(
        lambda leaf: inputs.as_nodes(graph, leaf), nodes, is_leaf=lambda x: is_numbers or hasattr(x, "shape")
    )
    result = aggregate(graph, nodes)
    if combine is not None:
        result = combine(jax.tree.map(lambda x: inputs.targets_of(graph, x), nodes), result)
    for function in (activation, normalize):
        result = result if function is None else function(result)
    return result
