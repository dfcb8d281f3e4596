import jax
import numpy as np
import pytest

import graphssl_jax as gs


@pytest.fixture
def path():
    return gs.from_edges([2, 0], [1, 1], [3.0, 1.0], num_nodes=3)


def test_fields_hold_each_undirected_edge_once_with_the_smaller_id_first(path):
    assert (path.senders.tolist(), path.receivers.tolist(), path.weights.tolist()) == ([1, 0], [2, 1], [3, 1])
    assert (path.senders.dtype, path.weights.dtype) == (np.int32, np.float32)
    assert path.node_mask.tolist() == [True] * 3
    assert path.edge_mask.tolist() == [True] * 2
    assert not path.overflow
    assert repr(path) == "Graph(num_nodes=3, num_edges=2, directed=False)"


def test_a_graph_is_a_pytree_with_static_size_and_direction(path):
    copy = jax.jit(lambda graph: graph)(path)
    assert (copy.num_nodes, copy.directed) == (3, False)
    assert jax.tree.structure(copy) == jax.tree.structure(path)
    assert "num_nodes=3" in repr(jax.tree.map(lambda _: None, path))


def test_with_weights_follows_the_order_of_senders_and_leaves_the_original(path):
    assert (gs.adjacency(path.with_weights([5, 7])) @ np.eye(3)).tolist() == [[0, 7, 0], [7, 0, 5], [0, 5, 0]]
    assert path.weights.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1.0], r"shape \(1,\)"), ([1.0, -2.0], r"weights\[1\] is -2"), ([np.nan, 1], "nan"), ([np.inf, 1], "inf")],
)
def test_with_weights_refuses_bad_weights(path, weights, message):
    with pytest.raises(ValueError, match=message):
        path.with_weights(weights)


def test_no_weight_brings_a_padding_edge_alive(path):
    graph = gs.pad(path, num_nodes=4, num_edges=4).with_weights([3, 1, -5, np.nan])
    expected = [[0, 1, 0, 0], [1, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]]
    assert gs.to_dense(graph).tolist() == gs.to_scipy(graph).toarray().tolist() == expected
    assert (gs.adjacency(graph) @ np.eye(4)).tolist() == expected
    assert gs.degrees(graph).tolist() == [1, 4, 3, 0]


def test_a_matrix_or_a_stack_in_place_of_a_graph_is_refused_with_the_remedy(path):
    with pytest.raises(TypeError, match="from_dense"):
        gs.degrees(np.eye(3))
    with pytest.raises(ValueError, match="vmap"):
        gs.degrees(gs.stack([path, path]))
