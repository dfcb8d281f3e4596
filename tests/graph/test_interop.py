import functools

import jax
import jraph
import networkx
import numpy as np
import pytest

import graphssl_jax as gs

EDGES = {(0, 1): 2, (1, 2): 3, (2, 2): 5}


def example(directed=False):
    return gs.from_edges(*zip(*EDGES, strict=True), list(EDGES.values()), num_nodes=4, directed=directed)


@pytest.mark.parametrize(("directed", "count"), [(False, 5), (True, 3)])
def test_jraph_round_trip_lists_undirected_edges_both_ways_and_loops_once(edges_of, directed, count):
    graphs = gs.to_jraph(gs.pad(example(directed), num_nodes=4, num_edges=6))
    assert (graphs.n_node.tolist(), graphs.n_edge.tolist()) == ([4], [count])
    graph = gs.from_jraph(graphs)
    assert (edges_of(graph), graph.directed, graph.num_nodes) == (EDGES, directed, 4)


def test_a_padded_jraph_batch_keeps_its_padding_eagerly_and_under_jit(edges_of):
    batch = jax.device_get(gs.to_jraph(example(), np.ones((4, 2))))
    batch = jraph.pad_with_graphs(jraph.batch_np([batch, batch]), n_node=10, n_edge=13, n_graph=4)
    convert = functools.partial(gs.from_jraph, directed=False, padded=True)
    for graph in (convert(batch), jax.jit(convert)(batch)):
        assert edges_of(graph) == EDGES | {(i + 4, j + 4): weight for (i, j), weight in EDGES.items()}
        assert graph.node_mask.tolist() == [True] * 8 + [False] * 2


def test_a_traced_graph_becomes_a_padded_jraph_graph(edges_of):
    graphs = jax.jit(gs.to_jraph)(example(), {"feature": np.ones((4, 2))})
    assert (graphs.n_node.tolist(), graphs.n_edge.tolist()) == ([4, 1], [5, 1])
    assert graphs.nodes["feature"].shape == (5, 2)
    assert edges_of(gs.from_jraph(graphs, padded=True)) == EDGES


def test_jraph_weights_come_from_the_argument_or_scalar_edges_or_are_one():
    graphs = gs.to_jraph(example(directed=True))
    assert gs.from_jraph(graphs, [7, 8, 9]).weights.tolist() == [7, 8, 9]
    assert gs.from_jraph(graphs._replace(edges=np.full((3, 1), 4))).weights.tolist() == [4] * 3
    assert gs.from_jraph(graphs._replace(edges=np.full((3, 2), 4))).weights.tolist() == [1] * 3


def test_a_jraph_edge_repeated_one_way_does_not_make_the_graph_directed(edges_of):
    graphs = gs.to_jraph(example())._replace(senders=np.array([0, 0, 1]), receivers=np.array([1, 1, 0]), edges=None)
    assert edges_of(gs.from_jraph(graphs)) == {(0, 1): 1}


def test_graphs_without_edges_make_both_round_trips():
    graph = gs.from_edges([], [], num_nodes=2)
    for copy in (gs.from_jraph(gs.to_jraph(graph)), gs.from_networkx(gs.to_networkx(graph))):
        assert (copy.num_nodes, copy.num_edges) == (2, 0)


def test_jraph_conversions_refuse_an_unknown_or_wrong_size():
    with pytest.raises(ValueError, match="no node features"):
        jax.jit(gs.from_jraph)(gs.to_jraph(example()))
    with pytest.raises(ValueError, match="one row for each node"):
        gs.to_jraph(example(), np.ones(3))


@pytest.mark.parametrize("weight", ["weight", None])
def test_from_networkx_matches_its_adjacency_matrix_in_node_order(weight):
    source = networkx.les_miserables_graph()
    found = gs.to_scipy(gs.from_networkx(source, weight=weight)).toarray()
    np.testing.assert_array_equal(found, networkx.to_numpy_array(source, weight=weight))


def test_parallel_networkx_edges_merge(edges_of):
    source = networkx.MultiDiGraph([("b", "a", {"weight": 3}), ("b", "a", {}), ("a", "b", {})])
    assert edges_of(gs.from_networkx(source, merge="sum")) == {(0, 1): 4, (1, 0): 1}


@pytest.mark.parametrize("directed", [False, True])
def test_to_networkx_drops_padding_and_keeps_isolated_nodes(directed):
    result = gs.to_networkx(gs.pad(example(directed), num_nodes=6, num_edges=6))
    assert (list(result), result.is_directed()) == ([0, 1, 2, 3], directed)
    assert networkx.get_edge_attributes(result, "weight") == EDGES


@pytest.mark.parametrize(("merge", "weight"), [("mean", 2), ("sum", 4), ("max", 3)])
def test_jraph_merges_parallel_edges_but_not_the_two_directions(edges_of, merge, weight):
    senders, weights = np.array([0, 0, 1, 1]), np.float32([1, 3, 3, 1])
    graphs = jraph.GraphsTuple(np.zeros(2), weights, 1 - senders, senders, None, np.array([2]), np.array([4]))
    assert edges_of(gs.from_jraph(graphs, merge=merge)) == {(0, 1): weight}
    assert edges_of(jax.jit(functools.partial(gs.from_jraph, merge=merge))(graphs)) == {(0, 1): weight, (1, 0): weight}
