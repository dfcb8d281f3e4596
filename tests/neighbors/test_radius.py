import functools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import graphssl_jax as gs
from graphssl_jax._src.neighbors import radius as radius_module

LINE = np.arange(40)[:, None] / 100


@pytest.mark.parametrize(
    ("metric", "radius", "room"), [("euclidean", 1.0, None), ("euclidean", 1.0, 20), ("cosine", 0.1, None)]
)
def test_edges_and_default_weights_match_scipy(points, metric, radius, room):
    distance = cdist(points, points, metric) + np.diag(np.full(len(points), np.inf))
    graph = gs.radius_graph(points, radius=radius, metric=metric, max_neighbors=room)
    expected = (distance <= radius) * np.exp(-4 * (distance / radius) ** 2)
    np.testing.assert_allclose(gs.to_scipy(graph).toarray(), expected, rtol=1e-4)


def test_tight_clusters_far_apart_over_several_blocks_match_float64(edges_of):
    x = np.random.default_rng(0).integers(0, 100, (3_000, 2)) / 8 + np.repeat([1e4, -1e4], 1_500)[:, None]
    expected = np.argwhere(np.triu(cdist(x, x) <= 0.25, 1))  # some pairs lie exactly on the radius
    assert sorted(edges_of(gs.radius_graph(x, radius=0.25))) == list(map(tuple, expected))


def test_twin_points_are_joined(edges_of):
    graph = gs.radius_graph([[0], [0], [3]], radius=1, bandwidth=1)
    assert edges_of(graph) == {(0, 1): 1}
    assert gs.connected_components(graph).tolist() == [0, 0, 1]


@pytest.mark.parametrize("room", [None, 39])
def test_no_neighbor_is_dropped(room):
    graph = gs.radius_graph(LINE, radius=1, max_neighbors=room)
    assert (graph.num_edges, bool(graph.overflow)) == (780, False)
    assert gs.degrees(graph, weighted=False).tolist() == [39] * 40


def test_too_little_room_is_an_error_or_under_jit_a_flag_that_edits_keep():
    build = functools.partial(gs.radius_graph, LINE, max_neighbors=32)
    with pytest.raises(ValueError, match="max_neighbors is 32"):
        build(radius=1.0)
    traced = jax.jit(build)
    assert not traced(radius=0.165).overflow  # exactly 32 neighbours
    assert traced(radius=0.175).overflow
    assert gs.pad(gs.remove_self_loops(traced(radius=1.0)), num_nodes=41, num_edges=800).overflow


def test_one_point_or_a_small_radius_gives_no_edges():
    assert gs.radius_graph([[0], [2], [4]], radius=1).num_edges == 0
    assert jax.jit(functools.partial(gs.radius_graph, radius=1, max_neighbors=2))(np.ones((1, 2))).num_edges == 0


def test_bad_radii_and_unbounded_sizes_are_refused(points, monkeypatch):
    for radius in (0, -1, np.nan, [1, 2]):
        with pytest.raises(ValueError, match=r"^radius"):
            gs.radius_graph(points, radius=radius)
    with pytest.raises(ValueError, match="needs max_neighbors"):
        jax.jit(functools.partial(gs.radius_graph, radius=1.0))(points)
    monkeypatch.setattr(radius_module, "MAX_UNCAPPED_EDGES", 10)
    with pytest.raises(ValueError, match="over 10 pairs"):
        gs.radius_graph(points, radius=1.0)
