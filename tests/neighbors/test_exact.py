import hypothesis
import hypothesis.extra.numpy as hnp
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import graphssl_jax as gs

pytestmark = pytest.mark.large


@pytest.fixture
def _compile_quickly():
    """Exactness depends on how the compiler rounds, so these tests keep its optimisations."""


def assert_exact(found, x, queries=None, metric="euclidean"):
    """Compares distances rather than indices, so that ties may fall either way."""
    exact = cdist(np.asarray(x if queries is None else queries, float), np.asarray(x, float), metric)
    if queries is None:
        np.fill_diagonal(exact, np.inf)
    indices = np.asarray(found.indices)
    nearest = np.sort(exact, axis=1)[:, : indices.shape[1]]
    np.testing.assert_allclose(np.take_along_axis(exact, indices, axis=1), nearest, rtol=1e-6)
    np.testing.assert_allclose(found.distances, nearest, rtol=1e-4)
    assert np.diff(np.sort(indices)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_of_points_and_of_queries_match_scipy(points, metric):
    assert_exact(gs.nearest_neighbors(points, k=4, metric=metric), points, metric=metric)
    queries = np.random.default_rng(1).normal(size=(300, 3)).astype(np.float32)
    assert_exact(gs.nearest_neighbors(points, k=4, queries=queries, metric=metric), points, queries, metric)


@hypothesis.given(
    grid=hnp.arrays(int, (50, 3), elements=st.integers(-4, 4)),
    offset=st.sampled_from([0, 1e3, 1e6]),
    scale=st.sampled_from([1e-30, 1, 1e30]),
)
def test_ties_twins_offsets_and_extreme_scales_stay_exact(grid, offset, scale):
    x = ((grid + offset * (-1) ** np.arange(50)[:, None]) * scale).astype(np.float32)
    assert_exact(gs.nearest_neighbors(x, k=4), x)


@pytest.mark.parametrize(
    ("x", "width", "indices", "distances"),
    [
        ([10000, 10001, 10003], 1, [1, 0, 1], [1, 1, 2]),
        ([-1000.25, -1000, 1000, 1000.125, 1000.375], 1, [1, 0, 3, 2, 3], [0.25, 0.25, 0.125, 0.125, 0.25]),
        ([-2000, 2048, 2049, 2051], 64, [1, 2, 1, 2], [4048, 1, 1, 2]),
    ],
)
def test_close_points_far_from_the_origin(x, width, indices, distances):
    found = gs.nearest_neighbors(np.outer(x, np.eye(width)[0]), k=1)
    assert (np.ravel(found.indices).tolist(), np.ravel(found.distances).tolist()) == (indices, distances)


def test_tight_clusters_far_apart_and_one_loose_cloud_match_float64():
    noise = np.random.default_rng(0).normal(size=(1000, 8))
    for x in (0.1 * noise + np.repeat([1000, -1000], 500)[:, None], noise):
        assert_exact(gs.nearest_neighbors(x.astype(np.float32), k=10), x.astype(np.float32))


def test_one_huge_outlier_does_not_make_twins_of_the_other_points(points):
    points[0] = 1e20  # a common stand-in for a missing value
    assert_exact(gs.nearest_neighbors(points, k=4), points)


@pytest.mark.parametrize("dtype", [np.uint8, jnp.bfloat16])
def test_narrow_features_are_searched_in_float32(points, dtype):
    x = (60 * np.abs(points)).astype(dtype)
    found = gs.nearest_neighbors(x, k=4)
    assert (found.indices.dtype, found.distances.dtype) == (np.int32, np.float32)
    assert_exact(found, x)


def test_float64_points_keep_their_precision(points, float64):
    x = 1 + 1e-10 * points.astype(float)
    assert_exact(gs.nearest_neighbors(x, k=4), x)


def test_a_zero_vector_is_at_right_angles_to_every_other(points):
    points[0] = 0
    np.testing.assert_allclose(gs.nearest_neighbors(points, k=4, metric="cosine").distances[0], 1, rtol=1e-6)


def test_distances_have_finite_gradients_at_a_twin():
    def total(x, queries):
        return gs.nearest_neighbors(x, k=2, queries=queries).distances.sum()

    by_x, by_query = jax.jit(jax.grad(total, (0, 1)))(np.array([[0.0, 0], [3, 4]]), np.zeros((1, 2)))
    np.testing.assert_allclose(by_x, [[0, 0], [0.6, 0.8]], rtol=1e-6)
    np.testing.assert_allclose(by_query, [[-0.6, -0.8]], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 3}, "only 2 neighbours"),
        ({"k": 4, "queries": np.eye(3)}, "only 3 neighbours"),
        ({"k": 0}, "at least 1"),
        ({"x": np.ones((1, 3))}, "only 0 neighbours"),
        ({"x": np.ones(3)}, r"x\[:, None\]"),
        ({"x": np.ones((3, 0))}, "number of features"),
        ({"x": [[0], [np.nan]]}, r"x\[1, 0\] is nan"),
        ({"queries": [[0, 0, np.inf]]}, r"queries\[0, 2\] is inf"),
        ({"queries": np.eye(2)}, "as many features as x"),
        ({"metric": "manhattan"}, "metric is 'manhattan'"),
    ],
)
def test_bad_searches_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        gs.nearest_neighbors(**{"x": np.eye(3), "k": 1, **change})


@pytest.mark.parametrize("start", [1.7e9 + 0.5, -1.7e9, 1_700_000_000_000_000_001])
def test_64_bit_points_and_queries_are_shifted_before_they_are_narrowed(start):
    x = start + 10 * np.arange(6)[:, None]
    np.testing.assert_array_equal(gs.nearest_neighbors(x, k=1).distances, 10)
    found = gs.nearest_neighbors(x, k=1, queries=x - 3)
    np.testing.assert_array_equal(np.hstack([found.indices, found.distances]), [[i, 3] for i in range(6)])


def test_traced_points_share_the_shift_of_concrete_ones():
    wide, narrow = 1.7e9 + np.array([[3.0], [20.0]]), np.float32([[1.7e9]])
    assert jax.jit(lambda q: gs.nearest_neighbors(wide, k=2, queries=q).distances)(narrow).tolist() == [[3, 20]]
    assert jax.jit(lambda x: gs.nearest_neighbors(x, k=1, queries=wide).distances)(narrow).tolist() == [[3], [20]]


def test_float64_points_that_float32_holds_exactly_are_not_shifted(points):
    x = np.exp(3 * points)
    wide, narrow = (gs.nearest_neighbors(x.astype(dtype), k=4).distances for dtype in (float, np.float32))
    np.testing.assert_array_equal(wide, narrow)
