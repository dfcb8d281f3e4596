import functools

import numpy as np

import graphssl_jax as gs
from tests.transforms.cases import GRAPH, KEY, WEIGHTS, row

# The solvers have rows of their own, and this one compiles fastest.
SPREAD = functools.partial(gs.label_spreading, solver=gs.Iteration(3))
LABELS = np.array([0, 0, -1, 1, 1, -1], np.int32)


def learned_weights(key, weights, labels):
    targets = gs.one_hot(labels, 2)
    return gs.learn_graph(key, GRAPH.with_weights, weights, targets, propagate=SPREAD, num_steps=2).params


def loss_on_odd_nodes(graph, labels):
    return gs.held_out_loss(graph, gs.one_hot(labels, 2), np.arange(6) % 2 == 1, propagate=SPREAD)


TABLE = [
    row(gs.held_out_loss, GRAPH, LABELS, via=loss_on_odd_nodes),
    row(gs.learn_graph, KEY, WEIGHTS, LABELS, via=learned_weights),
]
