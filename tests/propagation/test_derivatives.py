"""Derivatives through the propagations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests import quick
from tests.propagation import reference

each_method = pytest.mark.parametrize("method", reference.METHODS)
GRAPH, TARGETS = reference.mixed()


@each_method
def test_first_and_second_derivatives_match_finite_differences(method, float64):
    rng = np.random.default_rng(0)
    point = {
        "points": rng.normal(size=(8, 2)),
        "bandwidth": np.array([1.0, 1.5]),
        "weights": rng.uniform(0.5, 2, 24),
        "targets": rng.normal(size=(8, 2)),
        **({"alpha": np.array(0.8)} if method is gs.label_spreading else {}),
    }
    neighbors = np.argsort(np.linalg.norm(point["points"][:, None] - point["points"], axis=-1))[:, 1:4]

    def loss(given):
        graph = gs.knn_graph(given["points"], bandwidth=given["bandwidth"], neighbors=neighbors)
        graph = graph.with_weights(graph.weights * given["weights"][: graph.num_edges])
        options = {"alpha": given["alpha"]} if "alpha" in given else {}
        return jnp.sin(method(graph, given["targets"], mask=np.arange(8) < 3, **options).scores).sum()

    derivatives = quick.jit(lambda at, along: jax.jvp(jax.value_and_grad(loss), (at,), (along,)))
    for name in point:
        along = {other: rng.normal(size=value.shape) * (other == name) for other, value in point.items()}
        (_, gradient), (slope, curvature) = jax.device_get(derivatives(point, along))
        up, down = (
            jax.device_get(derivatives({key: point[key] + h * along[key] for key in point}, along)[0])
            for h in (1e-5, -1e-5)
        )
        expected = (up[0] - down[0]) / 2e-5
        assert abs(expected) > 1e-4, name
        assert_allclose([slope, np.vdot(gradient[name], along[name])], expected, rtol=1e-6, err_msg=name)
        for other in point:
            expected = (up[1][other] - down[1][other]) / 2e-5
            assert_allclose(curvature[other], expected, rtol=1e-5, atol=1e-6, err_msg=f"{name}, {other}")


@each_method
@pytest.mark.parametrize(
    "solver", [gs.ConjugateGradient(), gs.ClosedForm(), gs.Iteration(300)], ids=reference.type_name
)
def test_every_solver_has_the_gradient_of_a_direct_solve(method, solver):
    cotangent = np.random.default_rng(0).normal(size=TARGETS.shape)
    gradient = quick.jit(
        jax.grad(lambda w: (method(GRAPH.with_weights(w), TARGETS, solver=solver).scores * cotangent).sum())
    )
    weights = np.asarray(GRAPH.weights, float)

    def direct(weights):
        return np.vdot(reference.DIRECT[method](GRAPH.with_weights(weights), TARGETS), cotangent)

    actual = np.asarray(gradient(GRAPH.weights))
    with jax.enable_x64():
        expected = [(direct(weights + step) - direct(weights - step)) / 2e-5 for step in 1e-5 * np.eye(16)[:10]]
    assert_allclose(actual[:10], expected, atol=2e-5)
    assert_array_equal(actual[10:], 0)


@quick.jit
@jax.grad
def gradient_at_node_one(weights, graph, targets, solver, scale):
    return scale * gs.probabilities(gs.harmonic(graph.with_weights(weights), targets, solver=solver).scores)[1, 1]


@pytest.mark.parametrize("scale", [1.0, 1e-25], ids=["plain", "tiny cotangent"])
def test_unlabelled_component_leaves_the_gradient_intact(scale):
    graph, targets = reference.padded([(0, 1), (1, 2), (3, 4)], [0, -1, 1, -1, -1], [1, 3, 1])
    gradient = gradient_at_node_one(graph.weights, graph, targets, gs.ConjugateGradient(), scale)
    assert_allclose(gradient[:3] / scale, [-0.1875, 0.0625, 0], atol=1e-6)


def test_real_edge_of_weight_zero_gets_a_gradient():
    graph, targets = reference.padded([(0, 1), (1, 2)], [0, -1, 1], [2, 0])
    gradient = gradient_at_node_one(graph.weights, graph, targets, gs.ConjugateGradient(), 1.0)
    assert_allclose(gradient[:2], [0, 0.5], atol=1e-6)


def test_derivative_solve_at_its_step_limit_gives_nan_unless_opted_out():
    checked, unchecked = (
        gradient_at_node_one(
            GRAPH.weights, GRAPH, TARGETS, gs.ConjugateGradient(max_steps=1, check_derivatives=check), 1.0
        )
        for check in (True, False)
    )
    assert np.isnan(checked[:7]).all()
    assert np.isfinite(unchecked).all()
    assert unchecked.any()


def test_gradient_memory_grows_with_steps_only_when_unrolled():
    def stored(solver):
        def pull_back(weights):
            return jax.vjp(lambda w: gs.harmonic(GRAPH.with_weights(w), TARGETS, solver=solver).scores, weights)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pull_back, GRAPH.weights)))

    assert stored(gs.ConjugateGradient(max_steps=10)) == stored(gs.ConjugateGradient(max_steps=10**6))
    assert stored(gs.ConjugateGradient()) < stored(gs.Iteration(1000)) / 10
