import jax.numpy as jnp
import numpy as np
import optax

import graphssl_jax as gs
from tests.transforms.cases import GRAPH, KEY, MASK, POINTS, SCALAR, SCORES, WEIGHTS, row

LABELS = np.array([0, 0, -1, 1, 1, -1], np.int32)


def one_step(graph, targets, mask=None):
    """Stands in for the propagations, which have rows of their own and are slow to compile."""
    scores = targets + gs.to_dense(graph) @ targets
    return gs.Propagation(scores, graph.node_mask, jnp.array(True), jnp.array(1), jnp.array(0.0))


# Adam has no derivative where a gradient is zero.
OPTIONS = {"propagate": one_step, "optimizer": optax.sgd(0.01), "num_steps": 2}


def learned_weights(key, weights):
    return gs.learn_graph(key, GRAPH.with_weights, weights, gs.one_hot(LABELS, 2), **OPTIONS).params


def loss_on_odd_nodes(graph, labels):
    return gs.held_out_loss(graph, gs.one_hot(labels, 2), np.arange(6) % 2 == 1, propagate=one_step)


def episode(points, labels):
    return gs.episode_logits(points[:4], gs.one_hot(labels, 2), points[4:], propagate=one_step)


def corrected(graph, scores, labels):
    shares = scores / scores.sum(axis=1, keepdims=True)
    return gs.correct_and_smooth(graph, shares, gs.one_hot(labels, 2), correct=one_step, smooth=one_step)


TABLE = [
    row(gs.held_out_loss, GRAPH, LABELS, via=loss_on_odd_nodes),
    row(gs.learn_graph, KEY, WEIGHTS, via=learned_weights),
    row(gs.episode_logits, POINTS, LABELS[:4], via=episode),
    row(gs.correct_and_smooth, GRAPH, SCORES, LABELS, via=corrected),
    row(gs.select_by_uncertainty, SCORES, MASK, count=2),
    row(gs.select_by_variance, KEY, GRAPH, MASK, count=2, alpha=SCALAR),
]
