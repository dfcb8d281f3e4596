"""p-Laplace learning, filters, imputation and explanations, against dense float64 formulas and an optimiser."""

import functools

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests.propagation.test_graph_kinds import KEY, KNOWN, SIZE, Y, drawn, harmonic, inverse, reach, seeds, spreading

GRAPH, A = drawn(3)


@pytest.mark.parametrize("p", [1.5, 2.0, 3.0, 6.0])
@hypothesis.settings(max_examples=4)
@seeds
def test_p_laplace_agrees_with_a_general_optimiser(p, seed):
    graph, a = drawn(seed)
    scores = harmonic(a)
    free = scores.any(axis=1) & ~KNOWN

    def energy(unknowns):
        scores[free] = unknowns.reshape(-1, 3)
        gaps = scores[:, None] - scores
        squares = (gaps**2).sum(axis=2) + 1e-14
        slopes = 2 * p * np.einsum("ij,ijc->ic", a * squares ** (p / 2 - 1), gaps)
        return (a * squares ** (p / 2)).sum(), slopes[free].ravel()

    best = scipy.optimize.minimize(energy, scores[free].ravel(), jac=True, options={"gtol": 1e-13}).x
    result, least = gs.p_laplace(graph, Y, p=p), energy(best)[0]
    assert result.converged
    # At a large p, float64 does not resolve the optimiser's flattest directions.
    assert_allclose(result.scores, scores, atol=1e-3 if p < 6 else 1e-2)
    assert energy(np.asarray(result.scores, float)[free])[0] <= least * (1 + 1e-4) + 1e-6


def test_p_laplace_refuses_a_small_p_and_says_when_it_stops_early():
    with pytest.raises(ValueError, match="above 1"):
        gs.p_laplace(GRAPH, Y, p=1.0)
    with pytest.warns(gs.ConvergenceWarning, match="max_steps"):
        assert not gs.p_laplace(GRAPH, Y, p=4.0, max_steps=2).converged


def test_reweighted_laplace_is_harmonic_with_heavier_edges_at_the_labels():
    assert_allclose(
        gs.reweighted_laplace(GRAPH, Y).scores, harmonic(A * np.where(KNOWN | KNOWN[:, None], 3, 1)), atol=1e-5
    )


@pytest.mark.parametrize("function", [lambda v: np.e ** (-5 * v), lambda v: (0.05 + v) ** -1.5, lambda v: 2.0])
def test_filters_agree_with_the_eigendecomposition(function):
    scale = np.sqrt(inverse(A.sum(axis=1)))
    values, vectors = np.linalg.eigh(np.eye(SIZE) - scale[:, None] * A * scale)
    wanted = vectors * function(values) @ vectors.T @ Y
    for run in gs.graph_filter, jax.jit(gs.graph_filter, static_argnums=2):
        assert_allclose(run(GRAPH, Y, function), wanted, atol=1e-4 * abs(wanted).max())


def test_a_filter_that_is_too_steep_is_never_silently_wrong():
    with pytest.warns(gs.ConvergenceWarning, match="too steep"):
        gs.graph_filter(GRAPH, Y, lambda v: 1 / v)
    assert np.isnan(jax.jit(lambda shift: gs.graph_filter(GRAPH, Y, lambda v: 1 / (shift + v)))(1e-4)).all()


@seeds
def test_imputation_is_harmonic_in_each_column(seed):
    (graph, a), rng = drawn(seed), np.random.default_rng(seed)
    x = np.where(rng.random((SIZE, 3)) < 0.5, np.nan, rng.normal(100, 1, (SIZE, 3)))
    x[0], x[1, 0], x[1, 1] = 100, np.nan, 101
    wanted = x.copy()
    for column in wanted.T:
        known = ~np.isnan(column)
        free = reach(a)[:, known].any(axis=1) & ~known
        column[~known & ~free] = column[known].mean()
        column[free] = np.linalg.solve((np.diag(a.sum(axis=1)) - a)[free][:, free], a[free][:, known] @ column[known])
    assert_allclose(gs.impute(graph, x), wanted, atol=1e-3)
    with pytest.raises(ValueError, match="Column 1 of features is all NaN"):
        gs.impute(graph, x * [1, np.nan, 1])


@seeds
def test_leave_one_out_is_a_solve_without_each_label(seed):
    graph, a = drawn(seed)
    wanted = [spreading(a, y=Y * (np.arange(SIZE) != node)[:, None])[node] for node in range(SIZE)]
    assert_allclose(found := gs.leave_one_out(graph, Y), wanted, atol=1e-5)
    assert (found.any(axis=1) == (reach(a) & ~np.eye(SIZE, dtype=bool))[:, KNOWN].any(axis=1)).all()
    assert_allclose(gs.leave_one_out(graph, Y, rule=gs.label_spreading), wanted, atol=1e-5)


def test_leave_one_out_takes_more_labels_than_a_block():
    rng = np.random.default_rng(0)
    graph, targets = gs.knn_graph(rng.normal(size=(90, 2))), gs.one_hot(rng.integers(-1, 4, 90), 4)
    kernel = 0.5 * np.linalg.inv(np.eye(90) - 0.5 * np.asarray(gs.normalized_adjacency(graph) @ np.eye(90)))
    assert_allclose(gs.leave_one_out(graph, targets, alpha=0.5), (kernel * (1 - np.eye(90))) @ targets, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        None,
        gs.harmonic,
        gs.poisson,
        functools.partial(gs.label_spreading, repel=drawn(4)[0]),
        functools.partial(gs.p_laplace, p=3.0),
    ],
)
def test_influences_add_up_to_the_scores(rule):
    shares = gs.influence(GRAPH, Y, 6, rule=rule)
    assert shares.any() and not shares[~KNOWN].any()
    assert_allclose(shares.sum(axis=0), (rule or gs.label_spreading)(GRAPH, Y).scores[6], atol=3e-4)


def test_an_influence_is_what_a_label_adds_and_an_edges_what_its_weight_does():
    assert_allclose(gs.influence(GRAPH, Y, 6), spreading(A, y=np.eye(SIZE))[6][:, None] * Y, atol=1e-6)

    def share(sender, receiver, factor):
        a = A.copy()
        a[[sender, receiver], [receiver, sender]] = factor * A[sender, receiver]
        return spreading(a)[6].max() / spreading(a)[6].sum()

    edges = [edge for edge in zip(GRAPH.senders.tolist(), GRAPH.receivers.tolist(), strict=True) if edge[0] < SIZE]
    wanted = [(share(*edge, 1 + 1e-6) - share(*edge, 1)) / 1e-6 for edge in edges]
    assert_allclose(gs.edge_influence(GRAPH, Y, 6)[: len(edges)], wanted, atol=1e-4)


@pytest.mark.parametrize("shift", [0.0, 0.3])
def test_posterior_variance_is_the_diagonal_of_the_inverse(shift):
    is_bound = reach(A)[:, KNOWN].any(axis=1) | (shift > 0)
    free, wanted = is_bound & ~KNOWN, np.where(is_bound, 0, np.inf)
    wanted[free] = np.diag(np.linalg.inv((np.diag(A.sum(axis=1) + shift) - A)[free][:, free]))
    assert_allclose(gs.posterior_variance(KEY, GRAPH, KNOWN, shift=shift, num_samples=4096), wanted, rtol=0.06)


def test_a_repeated_eigenvalue_leaves_the_subspace_its_derivative(float64):
    ring, probe = (
        gs.from_edges(range(9), np.arange(1, 10) % 9, num_nodes=9),
        np.random.default_rng(0).normal(size=(9, 9)),
    )

    def ours(weights, dim=2):
        vectors = gs.laplacian_eigenmaps(KEY, ring.with_weights(weights), dim=dim).vectors
        return (probe * (vectors @ vectors.T)).sum()

    def exact(weights):
        a = gs.to_scipy(ring.with_weights(weights)).toarray()
        vectors = scipy.linalg.eigh(np.diag(a.sum(axis=1)) - a, np.diag(a.sum(axis=1)))[1][:, 1:3]
        return (probe * (vectors @ vectors.T)).sum()

    wanted = [(exact(1 + step) - exact(1 - step)) / 2e-6 for step in 1e-6 * np.eye(9)]
    assert_allclose(jax.grad(ours)(jnp.ones(9)), wanted, atol=1e-6)
    assert np.isnan(jax.grad(ours)(jnp.ones(9), 1)).all()


@pytest.mark.parametrize("p", [8.0, 10.0])
def test_a_steep_place_does_not_flatten_p_laplace_elsewhere(p):
    weights = np.append(np.repeat([1.0, 8.0], 50), [1, 1])
    graph = gs.from_edges([*range(100), 101, 102], [*range(1, 101), 102, 103], weights, num_nodes=104)
    result = gs.p_laplace(graph, gs.one_hot([0, *[-1] * 99, 1, 0, -1, 1], 2), p=p)
    assert result.converged and result.scores[50, 1] == pytest.approx(1 / (1 + 8 ** (-1 / (p - 1))), abs=2e-3)


def test_a_rule_that_is_no_sum_over_the_labels_has_no_influences():
    with pytest.raises(ValueError, match="no sum over the labels"):
        gs.influence(GRAPH, Y, 6, rule=gs.personalized_pagerank)
