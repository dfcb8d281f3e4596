"""The rules on directed graphs, hypergraphs, several graphs and repelling edges, against dense float64 formulas."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphssl_jax as gs
from graphssl_jax import linen

SIZE, KEY = 12, jax.random.key(0)
LABELS = np.array([0, 1, 2, 0] + [-1] * 8)
Y, KNOWN = np.eye(4, 3)[LABELS], LABELS >= 0
seeds = hypothesis.given(st.integers(0, 10**6))


def drawn(seed, directed=False, count=18):
    """The last node is isolated. A directed graph has dead ends, and nodes that lead to no label."""
    rng = np.random.default_rng(seed)
    graph = gs.from_edges(
        *rng.integers(SIZE - 1, size=(2, count)), rng.uniform(0.5, 2, count), num_nodes=SIZE, directed=directed
    )
    return gs.pad(graph, num_nodes=SIZE, num_edges=18), gs.to_scipy(graph).toarray().astype(float)


def inverse(values):
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def reach(a):
    return np.linalg.matrix_power((a > 0) + np.eye(SIZE), SIZE) > 0


def harmonic(a):
    free, scores = reach(a)[:, KNOWN].any(axis=1) & ~KNOWN, Y.copy()
    scores[free] = np.linalg.solve((np.diag(a.sum(axis=1)) - a)[free][:, free], a[free] @ Y)
    return scores


def spreading(a, volumes=None, y=Y):
    scale = np.sqrt(inverse(a.sum(axis=1) if volumes is None else volumes))
    return 0.1 * np.linalg.solve(np.eye(SIZE) - 0.9 * scale[:, None] * a * scale, y)


def poisson(a):
    together, degree = reach(a), a.sum(axis=1)
    means = inverse(together @ KNOWN.astype(float))[:, None] * (together @ Y)
    potential = np.linalg.pinv(np.diag(degree) - a) @ (KNOWN[:, None] * (Y - means))
    potential -= inverse(together @ degree)[:, None] * (together @ (degree[:, None] * potential))
    return np.where(means.max(axis=1, keepdims=True) > 1 - 1e-9, means, potential)


def pagerank(a, alpha, start=None):
    start = None if start is None else dict(enumerate(start))
    found = nx.pagerank(nx.from_numpy_array(a, create_using=nx.DiGraph), alpha, start, tol=1e-13, max_iter=10**4)
    return np.array(list(found.values()))


def assert_scores(result, wanted):
    assert result.converged
    assert_allclose(result.scores, wanted, atol=3e-4 * max(abs(wanted).max(), 0.1))


@hypothesis.settings(max_examples=4)
@seeds
def test_directed_graphs(seed):
    graph, a = drawn(seed, directed=True)
    assert_scores(result := gs.harmonic(graph, Y), harmonic(a))
    assert ((gs.predict(result.scores) >= 0) == reach(a)[:, KNOWN].any(axis=1)).all()
    assert (result.reached == result.scores.any(axis=1)).all()
    shares = SIZE * pagerank(a, 0.99)
    flows = 0.99 * (shares * inverse(a.sum(axis=1)))[:, None] * a
    assert_scores(gs.label_spreading(graph, Y), spreading((flows + flows.T) / 2, shares))
    assert_scores(gs.poisson(graph, Y), poisson((flows + flows.T) / 2))


@pytest.mark.parametrize("directed", [False, True])
@seeds
def test_pagerank_agrees_with_networkx(directed, seed):
    graph, a = drawn(seed, directed)
    wanted = np.stack([pagerank(a, 0.85, start) for start in Y.T], axis=1)
    assert_allclose(gs.personalized_pagerank(graph, Y).scores, wanted, atol=3e-6)
    assert_allclose(
        gs.personalized_pagerank(graph, [1, 2, 11]).scores, np.c_[wanted[:, 1:], np.eye(SIZE)[11]], atol=3e-6
    )


def test_pagerank_says_when_it_stops_early():
    with pytest.warns(gs.ConvergenceWarning, match="max_steps"):
        assert not gs.personalized_pagerank(drawn(0)[0], Y, max_steps=4).converged


@hypothesis.settings(max_examples=4)
@seeds
def test_hypergraphs(seed):
    rng = np.random.default_rng(seed)
    nodes, sets, weights = rng.integers(SIZE - 1, size=20), rng.integers(5, size=20), rng.uniform(0.5, 2, 6)
    incidence = np.zeros((SIZE, 6))
    incidence[nodes, sets] = 1
    a = incidence * weights * inverse(incidence.sum(axis=0)) @ incidence.T
    groups = gs.from_hyperedges(nodes, sets, np.ones(6), num_nodes=SIZE).with_weights(weights)
    for rule, formula in (gs.harmonic, harmonic), (gs.label_spreading, spreading), (gs.poisson, poisson):
        assert_scores(rule(groups, Y), formula(a))
    scale = np.sqrt(inverse(a.sum(axis=1)))
    smooth, x = scale[:, None] * a * scale + np.diag(scale == 0), rng.normal(size=(SIZE, 2))
    assert_allclose(gs.gcn_layer(groups, x, kernel=np.eye(2)), smooth @ x, atol=1e-5)


def test_a_hypergraph_is_linear_in_its_memberships_and_fits_a_gcn():
    nodes = np.arange(50_000)
    group = gs.from_hyperedges(nodes, 0 * nodes, num_nodes=len(nodes))
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(group)) < 100 * len(nodes)
    small = gs.from_hyperedges([0, 1, 2], [0, 0, 0], num_nodes=SIZE)
    assert jax.eval_shape(lambda: linen.GCN(2).init_with_output(KEY, small, Y)[0]).shape == (SIZE, 2)


def test_spreading_on_co_citation_sets(load):
    data = load("cora-hypergraph")
    truth, groups = data["labels"], gs.from_hyperedges(*data["members"].T, num_nodes=2708)
    labels = np.where(np.random.default_rng(0).random(2708) < 0.5, truth, -1)
    judged = np.setdiff1d(data["members"][:, 0], np.flatnonzero(labels >= 0))
    assert (gs.predict(gs.label_spreading(groups, gs.one_hot(labels, 7)).scores) == truth)[judged].mean() > 0.78


@hypothesis.settings(max_examples=4)
@seeds
def test_repelling_edges(seed):
    (graph, a), (repel, r) = drawn(seed), drawn(seed + 1, count=6)
    means, volumes = Y.mean(axis=1, keepdims=True), (a + r).sum(axis=1)
    assert_scores(
        gs.label_spreading(graph, Y, repel=repel), spreading(a - r, volumes, Y - means) + spreading(a + r, y=means)
    )
    signs = Y[:, :1] - Y[:, 1:2]
    assert_scores(gs.label_spreading(graph, signs, repel=repel), spreading(a - r, volumes, signs))


def test_a_cannot_link_gives_the_other_class():
    graph, apart = gs.from_edges([0, 1], [1, 2], num_nodes=4), gs.from_edges([0], [2], [9.0], num_nodes=4)
    assert gs.predict(gs.label_spreading(graph, gs.one_hot([0, -1, -1, -1], 2), repel=apart).scores)[2:].tolist() == [
        1,
        -1,
    ]


@pytest.mark.parametrize("directed", [False, True])
def test_combined_graphs_add_up(directed):
    (first, a), (second, b) = drawn(0), drawn(1, directed)
    assert_allclose(gs.to_dense(gs.combine_graphs([first, second], [2.0, 0.5])), 2 * a + b / 2, rtol=1e-6)


def test_learn_graph_finds_the_relation_that_matters():
    rng, truth = np.random.default_rng(0), np.arange(60) % 2
    senders, receivers = rng.integers(60, size=(2, 200))
    graphs = [gs.from_edges(senders, ends, num_nodes=60) for ends in (receivers, receivers // 2 * 2 + truth[senders])]
    fit = gs.learn_graph(KEY, lambda logs: gs.combine_graphs(graphs, jnp.exp(logs)), jnp.zeros(2), gs.one_hot(truth, 2))
    assert fit.params[1] > fit.params[0] + 1


GROUPS, PAIR = gs.from_hyperedges([0, 1], [0, 0], num_nodes=SIZE), gs.from_edges([0], [1], num_nodes=2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gs.from_hyperedges([0, 5], [0, 0], num_nodes=3), ValueError, r"nodes\[1\] is 5"),
        (lambda: gs.from_hyperedges([0, 1], [0, 1], [1.0], num_nodes=3), ValueError, r"sets\[1\] is 1"),
        (lambda: gs.from_hyperedges([0], [0], [-1.0], num_nodes=3), ValueError, "not negative"),
        (lambda: gs.degrees(GROUPS), TypeError, "is a Hypergraph"),
        (lambda: gs.label_spreading(drawn(0)[0], Y, repel=PAIR), ValueError, "the same ones"),
        (lambda: gs.label_spreading(drawn(0, True)[0], Y, repel=drawn(0)[0]), ValueError, "undirected"),
        (lambda: gs.combine_graphs([PAIR, PAIR], [1.0]), ValueError, "one for each graph"),
        (lambda: gs.combine_graphs([PAIR], [-1.0]), ValueError, "not negative"),
        (lambda: gs.personalized_pagerank(PAIR, [1.0, -1.0]), ValueError, r"seeds\[1\] is -1"),
        (lambda: gs.personalized_pagerank(PAIR, [2]), ValueError, "from 0 to 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_padding_changes_no_directed_score():
    graph = drawn(0, directed=True)[0]
    padded = gs.poisson(gs.pad(graph, num_nodes=20, num_edges=18), np.pad(Y, ((0, 8), (0, 0))))
    assert_allclose(padded.scores[:SIZE], gs.poisson(graph, Y).scores, atol=1e-3)


def test_learn_graph_weighs_down_a_set_that_mixes_the_classes():
    groups = gs.from_hyperedges(np.tile(np.arange(8), 2), [0, 1] * 4 + [2] * 8, num_nodes=8)
    fit = gs.learn_graph(KEY, lambda logs: groups.with_weights(jnp.exp(logs)), jnp.zeros(3), gs.one_hot([0, 1] * 4, 2))
    assert fit.params.argmin() == 2
