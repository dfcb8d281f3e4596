import functools

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import graphssl_jax as gs

NODE = st.integers(0, 3)
MERGES = {"mean": np.mean, "sum": sum, "max": max}
traced_from_edges = jax.jit(gs.from_edges, static_argnames=("num_nodes", "directed", "merge"))


@pytest.mark.parametrize(("merge", "directed"), [("mean", False), ("sum", True), ("max", False)])
@hypothesis.given(edges=st.lists(st.tuples(NODE, NODE, st.integers(0, 9)), min_size=8, max_size=8))
@hypothesis.settings(suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
def test_repeats_merge_in_order_of_first_appearance_eagerly_and_under_jit(edges_of, merge, directed, edges):
    groups = {}
    for i, j, weight in edges:
        groups.setdefault((i, j) if directed else (min(i, j), max(i, j)), []).append(weight)
    for build in (gs.from_edges, traced_from_edges):
        found = edges_of(build(*np.array(edges).T, num_nodes=4, directed=directed, merge=merge))
        assert list(found) == list(groups)
        assert list(found.values()) == pytest.approx([MERGES[merge](weights) for weights in groups.values()])


def test_repeated_unweighted_lines_do_not_double_a_weight():
    graph = gs.from_edges([0, 1, 0, 1], [1, 0, 1, 2], num_nodes=3)
    assert graph.weights.tolist() == [1, 1]
    assert gs.degrees(graph).tolist() == [1, 2, 1]


@pytest.mark.parametrize(("merge", "expected"), [("mean", [0.5, 0.5, 1]), ("sum", [1, 1, 1]), ("max", [0, 1, 1])])
def test_gradients_pass_through_merging_even_to_a_weight_of_zero(merge, expected):
    def total(weights):
        return gs.from_edges([0, 1, 1], [1, 0, 2], weights, num_nodes=3, merge=merge).weights.sum()

    assert jax.jit(jax.grad(total))(np.array([1.0, 2.0, 0.0])).tolist() == expected


@pytest.mark.parametrize("receiver", [3, -1, 4294967297])
def test_an_id_out_of_range_is_refused_rather_than_clamped_or_wrapped(receiver):
    with pytest.raises(ValueError, match=rf"receivers\[0\] is {receiver}, but it must be from 0 to 2"):
        gs.from_edges(np.array([0]), np.array([receiver], np.int64), num_nodes=3)


def test_a_traced_id_out_of_range_becomes_padding(float64):
    graph = traced_from_edges(np.zeros(4, int), np.array([3, -1, 4294967297, 2]), num_nodes=3)
    assert graph.edge_mask.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [1, np.nan]}, r"weights\[1\] is nan"),
        ({"weights": [1]}, "weights has shape"),
        ({"weights": ["a", "b"]}, "real numbers"),
        ({"receivers": [1]}, "receivers has shape"),
        ({"senders": [0.0, 1.5]}, "must hold integers"),
        ({"num_nodes": 0}, "at least 1"),
        ({"num_nodes": 2**31}, r"at most 1,073,741,823.* 8\.6 GB.* renumber"),
        ({"num_nodes": 3.0}, "must be an integer"),
        ({"merge": "min"}, "merge is 'min'"),
    ],
)
def test_bad_edges_are_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        gs.from_edges(**{"senders": [0, 1], "receivers": [1, 2], "num_nodes": 3, **change})


def test_edges_stay_apart_where_a_flat_int32_index_would_collide(edges_of):
    for build in (gs.from_edges, traced_from_edges):
        graph = build(np.array([0, 65_536]), np.array([7, 7]), num_nodes=65_537, directed=True)
        assert edges_of(graph) == {(0, 7): 1, (65_536, 7): 1}


@pytest.mark.parametrize("build", [gs.from_edges, traced_from_edges])
def test_a_single_node_without_edges(build):
    graph = build(np.zeros(0, int), np.zeros(0, int), num_nodes=1)
    assert graph.num_edges == 0
    assert gs.to_dense(graph).tolist() == [[0]]
    assert gs.find_edges(graph, [0], [0]).tolist() == [-1]


@pytest.mark.parametrize(("directed", "expected"), [(False, [0, 0, 1, 2, -1]), (True, [0, -1, -1, 2, -1])])
def test_find_edges_respects_direction_and_ignores_padding(directed, expected):
    graph = gs.from_edges([2, 0, 1], [1, 1, 1], num_nodes=3, directed=directed)
    find = functools.partial(gs.find_edges, senders=[2, 1, 1, 1, 0], receivers=[1, 2, 0, 1, 2])
    assert find(graph).tolist() == find(gs.pad(graph, num_nodes=4, num_edges=5)).tolist() == expected


def test_too_many_edges_are_refused_before_they_are_read():
    ids = np.broadcast_to(0, 2**30)
    with pytest.raises(ValueError, match=r"1,073,741,824, but 32-bit ids.* 12\.9 GB"):
        gs.from_edges(ids, ids, num_nodes=1)
    with pytest.raises(ValueError, match=r"19\.2 GB. Lower k"):
        gs.nearest_neighbors(np.zeros((40_001, 1)), k=40_000)
