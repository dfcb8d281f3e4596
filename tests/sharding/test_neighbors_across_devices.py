import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import graphssl_jax as gs

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
POINTS, QUERIES = (RNG.normal(size=(count, 4)).astype(np.float32) for count in (1001, 203))


def assert_same(found, expected):
    assert len(found.indices.sharding.device_set) == 4
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-6)


def test_exact_search_of_points_that_the_user_has_sharded(mesh):
    sharded = jax.device_put(POINTS[:1000], NamedSharding(mesh, PartitionSpec("nodes")))
    expected = gs.nearest_neighbors(POINTS[:1000], k=3, queries=QUERIES)
    assert_same(gs.nearest_neighbors(sharded, k=3, queries=QUERIES, mesh=mesh), expected)


def test_exact_search_and_its_gradient_on_an_automatic_mesh(mesh):
    def total(x, mesh):
        found = gs.nearest_neighbors(x, k=3, mesh=mesh)
        return found.distances.sum(), found

    gradient = jax.jit(jax.grad(total, has_aux=True), static_argnums=1)
    actual, expected = gradient(QUERIES, Mesh(mesh.devices, mesh.axis_names)), gradient(QUERIES, None)
    assert_same(actual[1], expected[1])
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-5)


def test_approximate_search_makes_the_same_choices(mesh):
    expected = gs.approximate_neighbors(KEY, POINTS, k=3, effort=0.2)
    assert gs.estimate_recall(KEY, POINTS, expected) < 0.99
    assert_same(gs.approximate_neighbors(KEY, POINTS, k=3, effort=0.2, mesh=mesh), expected)


def test_a_mesh_with_two_axes_is_refused():
    with pytest.raises(ValueError, match="must have one"):
        gs.nearest_neighbors(POINTS, k=3, mesh=jax.make_mesh((2, 2), ("a", "b")))
