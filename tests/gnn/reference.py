"""The layers' formulas on dense float64 matrices, where `a[j, i]` is the weight of j → i, and their JAX twins."""

import functools

import jax.numpy as jnp
import numpy as np

import graphssl_jax as gs

RNG = np.random.default_rng(0)
SIZE = 9
# Node 0 is a hub, 2 has a self-loop, 1 - 3 weighs zero and 8 is isolated.
SENDERS, RECEIVERS = np.array([[0, 0, 0, 4, 5, 6, 7, 2, 1, 3, 5], [1, 2, 3, 0, 0, 0, 0, 2, 3, 4, 6]])
WEIGHTS = (RNG.uniform(0.5, 2, 11) * (np.arange(11) != 8)).astype(np.float32)
X, KERNEL, OTHER, BIAS, POOL, HEADS, SENT, RECEIVED = (
    RNG.normal(size=shape).astype(np.float32)
    for shape in [(SIZE, 3), (3, 2), (3, 2), (2,), (3, 3), (3, 2, 2), (2, 2), (2, 2)]
)


def graph(directed=False):
    return gs.from_edges(SENDERS, RECEIVERS, WEIGHTS, num_nodes=SIZE, directed=directed)


def matrix(directed=False, weights=WEIGHTS):
    a = np.zeros((SIZE, SIZE))
    a[SENDERS, RECEIVERS] = weights
    if not directed:
        a[RECEIVERS, SENDERS] = weights
    return a


def with_loops(a):
    return a + np.diag(np.diag(a) == 0)


def smoothing(a):
    scale = with_loops(a).sum(axis=0) ** -0.5
    return scale[:, None] * with_loops(a).T * scale


def mean(a, x):
    return a.T @ x / np.maximum(a.sum(axis=0), 1e-300)[:, None]


def maximum(a, x):
    return np.array([x[column > 0].max(axis=0) if (column > 0).any() else 0 * x[0] for column in a.T])


def gat(a, x):
    heads = []
    for head in range(2):
        z = x @ HEADS[:, head]
        scores = (z @ SENT[head])[:, None] + z @ RECEIVED[head]
        heads.append(mean(with_loops(a) * np.exp(np.maximum(scores, 0.2 * scores)), z))
    return np.stack(heads, axis=1) + SENT


def gatv2(a, x, on_edges=0):
    heads = []
    for head in range(2):
        z = x @ HEADS[:, head]
        sums = z[:, None] + x @ HEADS[::-1, head] + on_edges * RECEIVED[head]
        heads.append(mean(with_loops(a) * np.exp(np.maximum(sums, 0.2 * sums) @ SENT[head]), z))
    return np.stack(heads, axis=1)


def ten_steps(a, x):
    return functools.reduce(lambda z, _: 0.8 * smoothing(a) @ z + 0.2 * x, range(10), x)


def expected(a, x=X):
    x = x.astype(np.float64)
    general = np.tanh(x - mean(a, x))
    return {
        "sum": a.T @ x,
        "max": maximum(a, x),
        "attention": mean(a * np.exp(x[:, :1] * x[:, 1]), x),
        "messages": a.T @ x - a.sum(axis=0)[:, None] * x,
        "general": general / np.abs(general).sum(axis=1, keepdims=True).clip(1),
        "gcn": smoothing(a) @ x @ KERNEL + BIAS,
        "sage": x @ KERNEL + mean(a, x) @ OTHER + BIAS,
        "pool": x @ KERNEL + maximum(a, np.maximum(x @ POOL + 0.5, 0)) @ OTHER,
        "gat": gat(a, x),
        "gatv2": gatv2(a, x),
        "gin": np.maximum((1.3 * x + a.T @ x) @ POOL + 0.5, 0) @ KERNEL + BIAS,
        "gcnii": (0.8 * smoothing(a) @ x + 0.2 * x**2) @ (0.7 * np.eye(3) + 0.3 * POOL),
        "gpr": 0.5 * x - smoothing(a) @ x + 2 * smoothing(a) @ smoothing(a) @ x,
        "directed": 0.25 * mean(a, x) + 0.75 * a @ x,
        "appnp": ten_steps(a, x),
        "grand": sum(np.linalg.matrix_power(smoothing(a), k) for k in range(4)) @ x / 4,
    }


ONE_HOP = {
    "sum": gs.aggregate_sum,
    "max": gs.aggregate_max,
    "attention": functools.partial(gs.aggregate_attention, score=lambda sent, received: sent[:, 0] * received[:, 1]),
    "messages": functools.partial(gs.aggregate_messages, message=lambda sent, own, w: w[:, None] * (sent - own)),
    "general": functools.partial(
        gs.message_passing,
        aggregate=gs.aggregate_mean,
        combine=jnp.subtract,
        activation=jnp.tanh,
        normalize=lambda h: h / jnp.abs(h).sum(axis=1, keepdims=True).clip(1),
    ),
    "gcn": functools.partial(gs.gcn_layer, kernel=KERNEL, bias=BIAS),
    "sage": functools.partial(gs.sage_layer, self_kernel=KERNEL, neighbor_kernel=OTHER, bias=BIAS),
    "pool": functools.partial(
        gs.sage_layer, self_kernel=KERNEL, neighbor_kernel=OTHER, pool_kernel=POOL, pool_bias=np.full(3, 0.5, "f")
    ),
    "gat": functools.partial(gs.gat_layer, kernel=HEADS, sender_attention=SENT, receiver_attention=RECEIVED, bias=SENT),
    "gatv2": functools.partial(gs.gatv2_layer, sender_kernel=HEADS, receiver_kernel=HEADS[::-1], attention=SENT),
    "gin": functools.partial(
        gs.gin_layer, kernel=POOL, bias=np.full(3, 0.5, "f"), output_kernel=KERNEL, output_bias=BIAS, epsilon=0.3
    ),
}
LAYERS = ONE_HOP | {
    "gcnii": lambda graph, x: gs.gcnii_layer(graph, x, x**2, kernel=POOL, alpha=0.2, beta=0.3),
    "gpr": functools.partial(gs.gpr_propagation, coefficients=[0.5, -1.0, 2.0]),
    "directed": functools.partial(gs.directed_layer, along=gs.aggregate_mean, against=gs.aggregate_sum, alpha=0.25),
    "appnp": functools.partial(gs.appnp_propagation, teleport=0.2),
    "grand": functools.partial(gs.grand_propagation, order=3),
}


def actual(graph, x, names=tuple(LAYERS)):
    return {name: LAYERS[name](graph, x) for name in names}


def assert_match(results, wanted, rows=slice(None)):
    assert results
    for name, result in results.items():
        np.testing.assert_allclose(np.asarray(result)[rows], wanted[name], rtol=1e-4, atol=1e-5, err_msg=name)
