"""The Flax modules."""

import functools
import subprocess
import sys

import flax.traverse_util
import jax
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import graphssl_jax as gs
from graphssl_jax import linen
from tests import quick
from tests.gnn import reference
from tests.gnn.reference import X

GRAPH, KEY = reference.graph(), jax.random.key(0)
DENSE = {"layers_0/kernel": (3, 4), "layers_0/bias": (4,), "layers_1/kernel": (4, 2), "layers_1/bias": (2,)}


def random_params(model):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(model.init, KEY, GRAPH, X)
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (linen.GCN(2, hidden=4), DENSE),
        (linen.APPNP(2, hidden=4), DENSE),
        (linen.GRAND(2, hidden=4), DENSE),
        (linen.GRAND(2, hidden=4, standardize=True), DENSE | {"layers_0/scale": (3,), "layers_1/scale": (4,)}),
        (linen.GCNLayer(2, use_bias=False), {"kernel": (3, 2)}),
        (
            linen.SAGELayer(2, pool_features=5),
            {"self_kernel": (3, 2), "neighbor_kernel": (5, 2), "bias": (2,), "pool_kernel": (3, 5), "pool_bias": (5,)},
        ),
        (
            linen.GraphSAGE(2, hidden=()),
            {"layers_0/self_kernel": (3, 2), "layers_0/neighbor_kernel": (3, 2), "layers_0/bias": (2,)},
        ),
        (
            linen.GAT(2, hidden=(), num_output_heads=4),
            {f"layers_0/{name}": (4, 2) for name in ("sender_attention", "receiver_attention", "bias")}
            | {"layers_0/kernel": (3, 4, 2)},
        ),
    ],
)
def test_parameter_names_stay_as_checkpoints_hold_them(model, shapes):
    params = flax.traverse_util.flatten_dict(random_params(model)["params"], sep="/")
    assert {name: value.shape for name, value in params.items()} == shapes


def test_models_match_their_formulas():
    models = (
        linen.GCN(2, 4),
        linen.APPNP(2, 4, teleport=0.2),
        linen.GRAND(2, 4, order=1),
        linen.GRAND(2, 4, 1, standardize=True),
    )
    params = random_params(models[-1])
    (b0, w0, s0), (b1, w1, s1) = (jax.tree.leaves(layer) for layer in params["params"].values())
    smooth = reference.smoothing(reference.matrix())
    mixed = (X + smooth @ X) / 2
    hidden = np.maximum((mixed - mixed.mean(axis=0)) * s0 @ w0 + b0, 0)
    wanted = [
        smooth @ np.maximum(smooth @ X @ w0 + b0, 0) @ w1 + b1,
        reference.ten_steps(reference.matrix(), np.maximum(X @ w0 + b0, 0) @ w1 + b1),
        np.maximum(mixed @ w0 + b0, 0) @ w1 + b1,
        (hidden - hidden.mean(axis=0)) / np.sqrt(hidden.var(axis=0) + 1e-5) * s1 @ w1 + b1,
    ]
    padded = gs.pad(GRAPH, num_nodes=10, num_edges=12), np.pad(X, [(0, 1), (0, 0)], constant_values=9)
    results = quick.jit(lambda *inputs: [model.apply(params, *inputs)[:9] for model in models])(*padded)
    assert_allclose(results, wanted, rtol=1e-4, atol=1e-4)


def test_graphs_padded_alike_share_one_trace_and_keep_their_outputs():
    model, traces = linen.GCN(2, 4), []
    params = random_params(model)

    @quick.jit
    def padded_apply(graph, x):
        traces.append(graph)
        return model.apply(params, graph, x)

    for size in (3, 4, 5):
        path = gs.from_edges(np.arange(size - 1), np.arange(1, size), num_nodes=size)
        padded = padded_apply(gs.pad(path, num_nodes=8, num_edges=16), X[:8] * (np.arange(8) < size)[:, None])
        assert_allclose(padded[:size], quick.jit(model.apply)(params, path, X[:size]), rtol=1e-6, atol=1e-6)
    assert len(traces) == 1


def communities(seed, size):
    """Two classes that link within themselves, and whose features say little node by node."""
    rng = np.random.default_rng(seed)
    senders, labels = np.repeat(np.arange(size), 8), np.arange(size) % 2
    graph = gs.from_edges(senders, 2 * rng.integers(size // 2, size=len(senders)) + senders % 2, num_nodes=size)
    return graph, (labels[:, None] - 0.5 + 1.2 * rng.normal(size=(size, 3))).astype(np.float32), labels


def test_sampled_training_compiles_once_and_carries_over_to_another_graph():
    model, traces = linen.GraphSAGE(2, 8, dropout=0.1, normalize=True), []
    graph, x, labels = communities(0, 200)

    def loss(sampler, x, labels, params, model_state, key, batch):
        traces.append(key)
        targets = jax.random.randint(key, (32,), 0, len(x))
        hood = sampler.sample(key, targets, fan_outs=(4, 4))
        logits = model.apply(params, hood.blocks, x[hood.nodes], train=True, rngs={"dropout": key})
        return gs.masked_cross_entropy(logits, labels[targets])

    step = gs.optax_step(Partial(loss, gs.neighbor_sampler(graph), x, labels), optax.adam(0.05))
    params = gs.fit(KEY, step, step.init(random_params(model)), num_steps=100, chunk_size=25).params
    assert len(traces) == 1

    graph, x, labels = communities(1, 150)
    layers = [functools.partial(model.apply, params, method="layer", index=index) for index in range(2)]
    logits = gs.layerwise_inference(graph, x, layers, batch_size=64)
    assert_allclose(logits, quick.jit(model.apply)(params, graph, x), rtol=1e-4, atol=1e-4)
    assert (logits.argmax(axis=1) == labels).mean() > 0.92  # the features alone allow 0.76


def test_blocks_must_fit_the_model():
    hood = jax.eval_shape(lambda: gs.neighbor_sampler(GRAPH).sample(KEY, [0], fan_outs=[8]))
    with pytest.raises(ValueError, match="Sample with 2 fan-outs"):
        linen.GCN(2).init(KEY, hood.blocks, X)
    with pytest.raises(TypeError, match="Pass the whole graph"):
        gs.grand_propagation(hood.blocks[0], X)
    with pytest.raises(TypeError, match="Pass its blocks"):
        linen.GCN(2).init(KEY, hood, X)
    with pytest.raises(TypeError, match="APPNP and GRAND take the whole graph"):
        linen.APPNP(2).init(KEY, hood.blocks, X)


def test_errors_in_training_name_what_the_user_passed():
    with pytest.raises(TypeError, match="nodes is None"):
        linen.GCN(2).init(KEY, GRAPH, None, train=True)
    with pytest.raises(ValueError, match="a dropout rate is 2"):
        linen.GCN(2, dropout=2).init(KEY, GRAPH, X, train=True)


def test_the_package_loads_flax_only_with_linen():
    subprocess.run([sys.executable, "-c", "import sys, graphssl_jax; assert 'flax' not in sys.modules"], check=True)
