"""Whatever takes a rule takes any, and whatever takes a solver too."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests.propagation import reference

KEY, NODES = jax.random.key(0), np.arange(40)
TRUTH = NODES // 20
POINTS = np.float32(np.sin(NODES**2.0)[:, None] + 3 * TRUTH[:, None])
LABELS = np.where(NODES % 20 < 8, TRUTH, -1)
GRAPH, TARGETS = gs.knn_graph(POINTS, k=12), gs.one_hot(LABELS, 2)


def two_hops(graph, targets, *, mask=None):
    step = gs.transition(graph)
    return (step + step @ step) @ targets


def contrary(graph, targets, *, mask=None):
    return two_hops(graph, targets)[:, ::-1]


def as_propagation(*args, **options):
    return gs.Propagation(two_hops(*args, **options))


USES = {
    "classify": lambda rule: gs.classify(KEY, LABELS, graph=GRAPH, method=rule).probabilities,
    "episodes": lambda rule: gs.episode_logits(POINTS[::4], TARGETS[::4], POINTS[1::4], propagate=rule),
    "correct": lambda rule: (
        gs.correct_and_smooth(GRAPH, np.full((40, 2), 0.5), TARGETS, correct=rule, smooth=rule).scores
    ),
    "held out": lambda rule: gs.held_out_loss(GRAPH, TARGETS, NODES % 2 == 0, propagate=rule),
    "learn": lambda rule: gs.learn_graph(
        KEY, lambda logs: GRAPH.with_weights(jnp.exp(logs)), 0 * GRAPH.weights, TARGETS, propagate=rule, num_steps=2
    ).history["loss"],
    "blocks": lambda rule: gs.propagate_in_blocks(GRAPH, LABELS, num_classes=2, propagate=rule, block_size=2).scores,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_scores_and_a_propagation_of_them_give_the_same_result(use):
    result = use(two_hops)
    assert np.isfinite(result).all()
    assert_array_equal(result, use(as_propagation))
    with pytest.raises(ValueError, match="that of its targets"):
        use(lambda graph, targets, mask=None: targets[1:])


def test_a_propagation_fills_in_what_its_scores_tell():
    result = gs.Propagation([[0.0, 1.0], [0.0, 0.0]])
    assert (result.reached.tolist(), result.converged, result.num_steps) == ([True, False], True, 0)
    assert not gs.Propagation([[np.nan]]).converged
    assert jax.vmap(gs.Propagation)(jnp.ones((3, 2, 1))).converged.shape == (3,)


def test_classify_picks_from_a_list_and_its_choice_can_be_passed_back():
    result = gs.classify(KEY, LABELS, graph=GRAPH, method=[contrary, functools.partial(two_hops), two_hops, "poisson"])
    assert result.candidates == {"contrary": 0, "two_hops": 1, "two_hops (2)": 1, "poisson": 1}
    assert result.method == "two_hops" == pickle.loads(pickle.dumps(result)).method
    assert_array_equal(result.labels, TRUTH)
    assert_array_equal(gs.classify(KEY, LABELS, graph=GRAPH, method=result.method).probabilities, result.probabilities)


@pytest.mark.parametrize("rule", [gs.poisson, gs.label_spreading])
def test_a_built_in_rule_is_the_same_by_name_and_wrapped(rule):
    named, wrapped = (gs.classify(KEY, LABELS, graph=GRAPH, method=m) for m in (rule.__name__, lambda *a: rule(*a)))
    assert_allclose(named.probabilities, wrapped.probabilities, atol=1e-6)


def test_classify_passes_options_to_a_rule_and_warns_if_it_did_not_converge():
    def rule(graph, targets, *, converged):
        return gs.Propagation(two_hops(graph, targets), converged=converged)

    with pytest.warns(gs.ConvergenceWarning, match="rule rule did not converge"):
        gs.classify(KEY, LABELS, graph=GRAPH, method=rule, converged=False)


@pytest.mark.parametrize("method", [[], ["auto", "gnc"], [3], None])
def test_classify_refuses_what_is_no_method(method):
    with pytest.raises(ValueError, match="method is"):
        gs.classify(KEY, LABELS, graph=GRAPH, method=method)


def test_points_without_features_are_nobodys_neighbours():
    result = gs.classify(KEY, LABELS, features=POINTS, has_features=NODES % 20 > 0, method="poisson")
    assert_array_equal(result.labels, TRUTH)
    result = gs.classify(KEY, LABELS, features=POINTS, has_features=NODES != 15, method="poisson")
    assert_array_equal(result.labels, np.where(NODES == 15, -1, TRUTH))


def test_learn_graph_learns_a_rules_alpha():
    # A fifth of the labels are wrong, and only a long reach outvotes them.
    graph = gs.from_edges(NODES[:-1], NODES[1:], np.where(NODES[:-1] == 19, 0.01, 1), num_nodes=40)
    labels = np.where(NODES % 2 == 0, np.where(NODES % 10 == 4, 1 - TRUTH, TRUTH), -1)

    def build_rule(logit):
        return functools.partial(gs.label_spreading, alpha=jax.nn.sigmoid(logit))

    fit = gs.learn_graph(KEY, lambda _: graph, 0.0, gs.one_hot(labels, 2), build_rule=build_rule, num_steps=60)
    assert fit.params > 1
    assert fit.history["loss"][-20:].mean() < fit.history["loss"][:20].mean()


class Inverse(gs.Solver):
    def solve(self, matvec, b, *, preconditioner, init):
        # No derivative passes this way, so those that arrive are the library's.
        matrix, b = jax.lax.stop_gradient((matvec(jnp.eye(len(b))), b))
        return gs.Solution(jnp.linalg.solve(matrix, b), converged=True)


@pytest.mark.parametrize("method", reference.METHODS)
def test_a_users_solver_gives_values_and_derivatives(method):
    graph, targets = reference.mixed()

    def run(weights, **options):
        scores = method(graph.with_weights(weights), targets, **options).scores
        return jnp.sin(scores).sum(), scores

    gradient, scores = jax.grad(run, has_aux=True)(graph.weights, solver=Inverse())
    assert_allclose(scores, reference.DIRECT[method](graph, targets), atol=1e-5)
    assert_allclose(gradient, jax.grad(run, has_aux=True)(graph.weights, solver=gs.ClosedForm())[0], atol=1e-5)
