"""Seeded graphs that between them take every route through a sharded product."""

import jax
import numpy as np

import graphssl_jax as gs


def edges(kind, num_nodes, per_node=6):
    """Edges join nearby ids, any ids, favour the first few ids, or crowd among the first quarter."""
    rng = np.random.default_rng(0)
    senders = np.repeat(np.arange(num_nodes), per_node)
    uniform = rng.random(len(senders))
    if kind == "crowded":
        senders = rng.integers(num_nodes // 4, size=len(senders))
    receivers = {
        "near": (senders + 8 * uniform) % num_nodes,
        "random": num_nodes * uniform,
        "skewed": num_nodes * uniform**8,
        "crowded": num_nodes // 4 * uniform,
    }[kind]
    return senders, receivers.astype(int), rng.uniform(0.5, 2, len(senders)).astype(np.float32)


def make(kind, num_nodes, per_node=6, **options):
    return gs.from_edges(*edges(kind, num_nodes, per_node), num_nodes=num_nodes, **options)


def labels(num_nodes):
    """Twelve labels of three classes."""
    result = np.full(num_nodes, -1)
    result[np.linspace(3, num_nodes - 5, 12).astype(int)] = np.arange(12) % 3
    return result


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    """Compares pytrees, each array to within a share of its largest entry."""
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        left, right = np.asarray(left, float), np.asarray(right, float)
        assert left.shape == right.shape and right.any()
        np.testing.assert_allclose(left, right, rtol=0, atol=tolerance * np.abs(right).max(), equal_nan=False)
