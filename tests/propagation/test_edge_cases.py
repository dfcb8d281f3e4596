"""Small problems whose answers are worked out on paper, and properties of random ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests import quick
from tests.propagation import reference
from tests.propagation.reference import padded

each_method = pytest.mark.parametrize("method", reference.METHODS)


def path(size):
    graph = gs.from_edges(np.arange(size - 1), np.arange(1, size), num_nodes=size)
    return graph, gs.one_hot([0, *[-1] * (size - 2), 1], 2)


def test_poisson_gives_a_component_with_one_class_that_class():
    assert_array_equal(gs.predict(gs.poisson(*padded([(0, 1), (2, 3)], [0, -1, 1, -1])).scores)[:4], [0, 0, 1, 1])


@each_method
def test_component_without_labels_is_unreached_and_uniform(method):
    result = method(*padded([(0, 1), (2, 3)], [1, -1, -1, -1, 0]))
    assert_array_equal(gs.predict(result.scores)[:5], [1, 1, -1, -1, 0])
    assert_array_equal(result.reached[:5], [True, True, False, False, True])
    assert_array_equal(gs.probabilities(result.scores)[2:4], 0.5)


@each_method
def test_edge_of_weight_zero_carries_no_label(method):
    result = method(*padded([(0, 1), (1, 2)], [1, -1, -1], [1.0, 0.0]))
    assert_array_equal(gs.predict(result.scores)[:3], [1, 1, -1])


@each_method
def test_node_midway_between_two_labels_gets_a_class(method):
    assert gs.predict(method(*padded([(0, 1), (1, 2)], [0, -1, 1])).scores)[1] >= 0


def test_harmonic_is_linear_along_a_long_path():
    assert_allclose(quick.jit(gs.harmonic)(*path(101)).scores[:, 1], np.arange(101) / 100, atol=1e-5)


def test_run_stopped_before_labels_arrive_says_so():
    with pytest.warns(gs.ConvergenceWarning, match="30 steps"):
        result = gs.harmonic(*path(101), solver=gs.Iteration(30, tol=1e-6))
    assert not result.converged
    assert_array_equal(gs.predict(result.scores), [0] * 31 + [-1] * 39 + [1] * 31)


@pytest.mark.parametrize("solver", [gs.ConjugateGradient(), gs.ClosedForm()], ids=reference.type_name)
def test_spreading_labels_nodes_whose_true_scores_underflow(solver):
    (graph, targets), spread = path(101), quick.jit(gs.label_spreading)
    scores = spread(graph, targets * np.float32([1, 0]), alpha=0.1, solver=solver).scores
    assert_array_equal(gs.predict(scores), 0)
    scores = spread(graph, targets, alpha=0.1, solver=solver).scores
    assert_array_equal(np.delete(np.asarray(gs.predict(scores)), 50), [0] * 50 + [1] * 50)


def test_harmonic_holds_given_labels_exactly():
    scores = gs.harmonic(*padded([(0, 1), (1, 2), (1, 3), (2, 3)], [0, 1, 0, -1], [10, 10, 1, 3])).scores
    assert_array_equal(scores[:3], [[1, 0], [0, 1], [1, 0]])
    assert_allclose(scores[3], [0.75, 0.25], atol=1e-6)


def test_spreading_mixes_every_node():
    scores = gs.label_spreading(*padded([(0, 1), (1, 2)], [0, -1, 1]), alpha=0.5).scores
    assert_allclose(scores[:3], [[0.583333, 0.083333], [0.235702, 0.235702], [0.083333, 0.583333]], atol=2e-6)
    assert_allclose(gs.probabilities(scores)[0], [0.875, 0.125], atol=1e-6)


def test_spreading_with_alpha_zero_returns_the_targets():
    graph, targets = reference.mixed()
    assert_allclose(gs.label_spreading(graph, targets, alpha=0.0).scores, targets, atol=1e-6)


def test_spreading_on_a_knn_graph_has_no_self_loops():
    graph = gs.pad(gs.knn_graph([[0.0], [1.0]], k=1, kernel=gs.binary_kernel), num_nodes=14, num_edges=16)
    scores = gs.label_spreading(graph, gs.one_hot([0, 1] + [-1] * 12, 2), alpha=0.5).scores
    assert_allclose(scores[0], [2 / 3, 1 / 3], atol=1e-6)


@each_method
@pytest.mark.parametrize("labels", [[1], [1, -1, 0]], ids=["one node", "no edges"])
def test_without_edges_only_labelled_nodes_get_a_class(method, labels):
    result = quick.jit(method)(gs.from_edges([], [], num_nodes=len(labels)), gs.one_hot(labels, 2))
    assert result.converged
    assert_array_equal(gs.predict(result.scores), labels)


@each_method
def test_without_labels_nothing_is_reached(method):
    result = method(*padded([(0, 1), (1, 2)], [-1, -1, -1]))
    assert result.converged
    assert not result.reached.any()
    assert_array_equal(result.scores, 0)


@each_method
def test_class_without_a_label_scores_zero(method):
    scores = method(*padded([(0, 1), (1, 2)], [1, -1, -1])).scores
    assert_array_equal(scores[:, 0], 0)
    assert_array_equal(gs.predict(scores)[:3], 1)


@each_method
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_scale_of_the_weights_changes_no_probability(method, scale):
    graph, targets = padded([(0, 1), (1, 2), (2, 3)], [0, -1, -1, 1], [1.0, 2.0, 3.0])
    plain, scaled = (method(g, targets).scores for g in (graph, graph.with_weights(scale * graph.weights)))
    for temperature in (None, 1.0):
        expected = gs.probabilities(plain, temperature=temperature)
        assert_allclose(gs.probabilities(scaled, temperature=temperature), expected, atol=1e-5)


NODE = st.integers(0, 9)
PROBLEMS = st.tuples(
    st.lists(st.tuples(NODE, NODE, st.floats(0.1, 10)), min_size=6, max_size=16),
    st.lists(st.sampled_from([-1, -1, 0, 1]), min_size=10, max_size=10),
).map(lambda drawn: padded([edge[:2] for edge in drawn[0]], drawn[1], [edge[2] for edge in drawn[0]]))


@each_method
@given(PROBLEMS)
def test_random_problems_match_a_direct_solve_and_label_exactly_the_reached_nodes(method, problem):
    graph, targets = problem
    result, reached = method(graph, targets), reference.reached(graph, np.asarray(targets).any(axis=1))
    assert_allclose(result.scores, reference.DIRECT[method](graph, targets), rtol=1e-4, atol=1e-4)
    assert_array_equal(result.reached, reached)
    assert_array_equal(gs.predict(result.scores) >= 0, reached)


@given(PROBLEMS)
def test_harmonic_scores_of_reached_nodes_are_distributions(problem):
    result = gs.harmonic(*problem)
    assert result.scores.min() >= -1e-5
    assert_allclose(result.scores.sum(axis=1), result.reached, atol=1e-4)
