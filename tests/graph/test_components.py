import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
import scipy.sparse.csgraph

import graphssl_jax as gs


@pytest.mark.parametrize("directed", [False, True])
@hypothesis.given(edges=st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=24))
def test_components_match_scipy_and_padding_nodes_get_none(directed, edges):
    senders, receivers = np.array(edges, int).reshape(-1, 2).T
    graph = gs.pad(gs.from_edges(senders, receivers, num_nodes=20, directed=directed), num_nodes=22, num_edges=24)
    matrix = scipy.sparse.csr_array((np.ones(len(edges)), (senders, receivers)), shape=(20, 20))
    _, expected = scipy.sparse.csgraph.connected_components(matrix, directed=False)
    assert gs.connected_components(graph).tolist() == [*expected, -1, -1]


def test_a_long_shuffled_path_with_one_weightless_edge_has_two_components():
    order = np.random.default_rng(0).permutation(20_000)
    graph = gs.from_edges(order[:-1], order[1:], np.arange(19_999) != 4_999, num_nodes=20_000)
    is_early = np.argsort(order) < 5_000
    np.testing.assert_array_equal(gs.connected_components(graph), is_early != is_early[0])


def test_components_of_a_batch_of_dense_graphs():
    matrices = np.zeros((2, 4, 4), np.float32)
    matrices[0, 3, 0] = matrices[1, 1, 2] = matrices[1, 3, 2] = 1
    found = jax.jit(jax.vmap(lambda matrix: gs.connected_components(gs.from_dense(matrix, directed=True))))(matrices)
    assert found.tolist() == [[0, 1, 2, 0], [0, 1, 1, 1]]


@pytest.mark.parametrize("size", [1, 3])
def test_without_edges_every_node_is_its_own_component(size):
    assert gs.connected_components(gs.from_edges([], [], num_nodes=size)).tolist() == list(range(size))
