"""The layers that take a row for each edge, against dense formulas."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import graphssl_jax as gs
from tests import quick
from tests.gnn import reference
from tests.gnn.reference import HEADS, KERNEL, RECEIVED, RECEIVERS, SENDERS, SIZE, WEIGHTS, X, matrix, mean

ROWS = np.linspace(0.1, 2, len(SENDERS), dtype=np.float32)
TYPES = np.arange(len(SENDERS)) % 3 - 1


@quick.jit
def layers(graph, x, rows, types):
    given, zero = {"edge_features": rows[:, None]}, np.zeros((2, 2), np.float32)
    return {
        "gat": gs.gat_layer(
            graph,
            x,
            kernel=HEADS,
            sender_attention=zero,
            receiver_attention=zero,
            edge_attention=np.ones((1, 2), "f"),
            **given,
        ),
        "gatv2": reference.LAYERS["gatv2"](graph, x, edge_kernel=RECEIVED[None], **given),
        "attention": gs.aggregate_attention(graph, x, score=lambda sent, own, edge: edge[:, 0], **given),
        "messages": gs.aggregate_messages(graph, x, message=lambda sent, own, weight, edge: edge * sent, **given),
        "relational": gs.relational_layer(graph, x, types, kernel=HEADS, self_kernel=KERNEL),
        "implicit": gs.implicit_layer(graph, x, shift=0.5, gates=rows, solver=gs.ClosedForm()),
    }


def formulas(directed):
    a, rows, types = (matrix(directed, values) for values in (WEIGHTS, ROWS, TYPES))
    return {
        "gat": np.stack([mean(reference.with_loops(a) * np.exp(rows), X @ HEADS[:, h]) for h in range(2)], axis=1),
        "gatv2": reference.gatv2(a, X, rows[..., None]),
        "attention": mean(a * np.exp(rows), X),
        "messages": rows.T @ X,
        "relational": X @ KERNEL + sum(mean(a * (types == r), X) @ HEADS[:, r] for r in range(2)),
        "implicit": np.linalg.solve(np.diag((a * rows).sum(axis=0) + 0.5) - (a * rows).T, 0.5 * X),
    }


@pytest.mark.parametrize("directed", [False, True])
@hypothesis.given(st.permutations(range(SIZE)))
def test_they_match_their_formulas_whatever_the_numbering_and_the_padding(directed, order):
    order = np.array(order)
    graph = gs.from_edges(order[SENDERS], order[RECEIVERS], WEIGHTS, num_nodes=SIZE, directed=directed)
    x = np.full((12, 3), 7, np.float32)
    x[order] = X
    on_edges = np.pad(ROWS, (0, 3), constant_values=np.nan), np.pad(TYPES, (0, 3))
    reference.assert_match(layers(gs.pad(graph, num_nodes=12, num_edges=14), x, *on_edges), formulas(directed), order)


def test_rows_must_fit_the_edges_and_come_with_their_parameter():
    with pytest.raises(ValueError, match=r"one row for each of graph\.senders"):
        reference.LAYERS["gatv2"](reference.graph(), X, edge_features=X, edge_kernel=HEADS)
    with pytest.raises(ValueError, match="go together"):
        reference.LAYERS["gatv2"](reference.graph(), X, edge_features=ROWS[:, None])
    with pytest.raises(ValueError, match=r"edge_types\[2\] is 2"):
        gs.relational_layer(reference.graph(), X, TYPES + 1, kernel=HEADS, self_kernel=KERNEL)
