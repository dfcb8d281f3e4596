import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import graphssl_jax as gs
from graphssl_jax import linen
from tests import quick
from tests.gnn import reference
from tests.gnn.reference import SIZE, X

KEY, GRAPH, SMOOTH = jax.random.key(0), reference.graph(), reference.smoothing(reference.matrix())


def random_params(model, **context):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(lambda: model.init(KEY, GRAPH, X, **context))
    return jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)


def linear(params, x):
    return x @ params["kernel"] + params["bias"]


@pytest.mark.parametrize(
    ("norm", "residual", "jumps"), [("batch", True, False), ("layer", False, True), (None, True, True)]
)
def test_the_deep_model_is_its_formula_on_a_padded_graph(norm, residual, jumps):
    model = linen.DeepGNN(2, hidden=4, depth=3, norm=norm, residual=residual, jumping_knowledge=jumps, remat=jumps)
    params = random_params(model)
    first, blocks, last = params["params"].values()
    states = [np.maximum(linear(first, X.astype(float)), 0)]
    for index in range(3):
        own, h = jax.tree.map(lambda leaf, index=index: leaf[index], blocks), states[-1]
        z = SMOOTH @ h @ own["GCNLayer_0"]["kernel"] + own["GCNLayer_0"]["bias"] + h @ own["own"]["kernel"]
        if norm:
            over = {"axis": int(norm == "layer"), "keepdims": True}
            z = (z - z.mean(**over)) / np.sqrt(z.var(**over) + 1e-5) * own["norm"]["scale"] + own["norm"]["bias"]
        states.append(residual * h + np.maximum(z, 0))
    padded = gs.pad(GRAPH, num_nodes=12, num_edges=16), np.pad(X, ((0, 3), (0, 0)), constant_values=50)
    wanted = linear(last, np.hstack(states) if jumps else states[-1])
    assert_allclose(quick.jit(model.apply)(params, *padded)[:SIZE], wanted, rtol=1e-3, atol=1e-4)


def test_gcnii_is_the_published_recurrence():
    model = linen.GCNII(2, hidden=4, depth=5)
    params = random_params(model)
    first, blocks, last = params["params"].values()
    h = initial = np.maximum(linear(first, X), 0)
    for number, kernel in enumerate(*jax.tree.leaves(blocks), start=1):
        beta = np.log(0.5 / number + 1)
        h = np.maximum((0.9 * SMOOTH @ h + 0.1 * initial) @ ((1 - beta) * np.eye(4) + beta * kernel), 0)
    assert_allclose(quick.jit(model.apply)(params, GRAPH, X), linear(last, h), rtol=1e-4, atol=1e-5)


def test_the_batch_norm_has_the_right_derivatives(float64):
    model = linen.DeepGNN(2, hidden=3, depth=2, norm="batch")
    params = jax.tree.map(lambda leaf: leaf.astype(float), random_params(model))
    check_grads(jax.jit(lambda p: model.apply(p, GRAPH, X.astype(float))), (params,), order=1, eps=1e-6)


class Own(nn.Module):
    features: int

    @nn.compact
    def __call__(self, graph, nodes):
        return nn.Dense(self.features)(gs.aggregate_max(graph, nodes))


@pytest.mark.parametrize(
    ("layer", "context"),
    [
        (Own, {}),
        (linen.GINLayer, {}),
        (linen.GPRLayer, {}),
        (functools.partial(linen.ImplicitLayer, solver=gs.ClosedForm()), {"edge_features": np.ones((11, 2), "f")}),
        (functools.partial(linen.RelationalLayer, num_types=2), {"edge_types": np.arange(11) % 2}),
        (
            functools.partial(linen.DirectedLayer, layer=lambda d: linen.GATv2Layer(d // 2, 2, dropout=0.1)),
            {"edge_features": np.eye(11, 2, dtype="f")},
        ),
    ],
    ids=["own", "gin", "gpr", "implicit", "relational", "directed gatv2"],
)
def test_any_layer_fits_and_every_parameter_gets_a_gradient(layer, context):
    model = linen.DeepGNN(2, layer, hidden=4, depth=2)

    def loss(params):
        return jnp.sin(model.apply(params, GRAPH, X, train=True, rngs={"dropout": KEY}, **context)).sum()

    gradients = jax.device_get(quick.jit(jax.grad(loss))(random_params(model, **context)))
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradients))


def test_the_program_does_not_grow_with_depth():
    def length(depth):
        model = linen.DeepGNN(2, hidden=4, depth=depth)
        return jax.jit(model.apply).lower(random_params(model), GRAPH, X).as_text().count("\n")

    assert length(2) == length(12)


def test_class_weights_give_a_weighted_mean():
    labels, weights = np.array([0, 2, -1, 2]), np.array([1.0, 5.0, 3.0])
    losses = np.log(np.exp(X[:4]).sum(axis=1)) - X[np.arange(4), labels]
    found = gs.masked_cross_entropy(X[:4], labels, class_weights=weights)
    assert found == pytest.approx(np.average(losses, weights=[1, 3, 0, 3]), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"norm": "group"}, ValueError, "norm is 'group'"),
        ({"depth": 0}, ValueError, "depth is 0"),
        ({"layer": linen.GCNLayer(4)}, TypeError, "Pass the class"),
        ({"layer": lambda d: linen.GATLayer(d, 2)}, ValueError, "with any heads together"),
    ],
)
def test_bad_settings(options, error, message):
    with pytest.raises(error, match=message):
        random_params(linen.DeepGNN(2, **options))
