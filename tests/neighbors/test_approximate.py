import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from scipy.spatial import KDTree

import graphssl_jax as gs
from graphssl_jax._src.neighbors import approximate, descent, plan

pytestmark = pytest.mark.large

KEY = jax.random.key(0)
# One shape, large enough for cells, so that the tests share compilations.
SIZE, WIDTH, K = 6000, 8, 10
ONE_CELL = 0.1  # an effort
NOISE = np.random.default_rng(0).normal(size=(SIZE, WIDTH)).astype(np.float32)


def recall(found, x, queries=None):
    """Checks what every result promises, and counts by float64 distances, so that ties may fall either way."""
    indices, askers = np.asarray(found.indices), np.asarray(x if queries is None else queries, float)
    assert np.diff(np.sort(indices)).all()
    assert (np.diff(found.distances) >= 0).all()
    assert queries is not None or (indices != np.arange(len(x))[:, None]).all()
    actual = np.linalg.norm(askers[:, None] - np.asarray(x, float)[indices], axis=-1)
    np.testing.assert_allclose(found.distances, actual, rtol=1e-5)
    kth = KDTree(x).query(askers, k=[indices.shape[1] + (queries is None)])[0]
    return np.mean(actual <= kth * (1 + 1e-6))


def test_the_shared_shape_is_not_searched_exactly():
    assert plan.plan_search(SIZE, None, K, 1.0) is not None


def test_effort_buys_recall_and_the_estimate_follows_it():
    results = [gs.approximate_neighbors(KEY, NOISE, k=K, effort=effort) for effort in (ONE_CELL, 1.0)]
    low, high = (recall(found, NOISE) for found in results)
    assert 0.3 < low < 0.8
    assert high > 0.93
    estimates = [gs.estimate_recall(KEY, NOISE, found) for found in results]
    np.testing.assert_allclose(estimates, [low, high], atol=0.03)


def test_a_point_takes_a_nearer_one_that_found_it_or_that_its_neighbour_found():
    x, indices = np.float32([[0], [1], [3], [10], [12.5], [12]]), np.int32([[1], [2], [1], [4], [5], [4]])
    # Point 1 misses 0, which found it, and point 3 misses 5, which its neighbour found.
    found = descent.descend(
        np.arange(6), x, indices, descent.linked(indices), plan.plan_search(SIZE, None, 1, 1.0), None
    )
    assert found.ravel().tolist() == [1, 0, 1, 5, 5, 4]


def test_the_gradient_is_that_of_the_listed_distances():
    indices = gs.approximate_neighbors(KEY, NOISE, k=K, effort=ONE_CELL).indices
    ours = jax.grad(lambda x: gs.approximate_neighbors(KEY, x, k=K, effort=ONE_CELL).distances.sum())(NOISE)
    direct = jax.grad(lambda x: jax.numpy.linalg.norm(x[:, None] - x[indices], axis=-1).sum())(NOISE)
    np.testing.assert_allclose(ours, direct, atol=1e-4)


def unbalanced():
    sizes = [5400, 400, 100, 50, 25, 12, 8, 3, 1, 1]
    centres = np.repeat(30 * NOISE[:10], sizes, axis=0)
    return centres + NOISE * np.repeat([0.01, *[1] * 9], sizes)[:, None]


HARD = {
    "unbalanced clusters": unbalanced(),
    "tight clusters far apart": 0.1 * NOISE + np.repeat([1000, -1000], SIZE // 2)[:, None],
    "a pile of twins": NOISE * (np.arange(SIZE) % 3 == 0)[:, None],
    "every point four times": np.tile(NOISE[: SIZE // 4], (4, 1)),
    "thirty distinct points": np.tile(NOISE[:30], (SIZE // 30, 1)),
    "one point": np.ones_like(NOISE),
    "a huge outlier": np.vstack([np.full(WIDTH, 1e20), NOISE[1:]]),
    "a sorted line": np.outer(np.arange(SIZE), np.eye(WIDTH)[0]),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_data_keeps_its_recall(name):
    x = HARD[name].astype(np.float32)
    assert recall(gs.approximate_neighbors(KEY, x, k=K), x) > 0.9


@hypothesis.settings(max_examples=6)
@hypothesis.given(
    seed=st.integers(0, 1000),
    levels=st.sampled_from([0.3, 1, 100]),
    offset=st.sampled_from([0, 1e4]),
    scale=st.sampled_from([1e-30, 1, 1e30]),
)
def test_ties_offsets_and_extreme_scales_keep_their_recall(seed, levels, offset, scale):
    x = ((np.round(levels * NOISE) + offset) * scale).astype(np.float32)
    assert recall(gs.approximate_neighbors(jax.random.key(seed), x, k=K), x) > 0.9


def test_separate_queries_by_cosine():
    rng = np.random.default_rng(1)
    queries = rng.normal(size=(700, WIDTH))
    found = gs.approximate_neighbors(KEY, NOISE * rng.lognormal(size=(SIZE, 1)), k=K, queries=queries, metric="cosine")
    units = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (NOISE, queries))
    assert recall(gs.Neighbors(found.indices, np.sqrt(2 * found.distances)), *units) > 0.95


def test_a_query_whose_cells_hold_too_few_points_is_searched_exactly(monkeypatch):
    x = NOISE.copy()
    x[:600] = np.repeat(100 * NOISE[:300], 2, axis=0)
    completed, missing = approximate._completed, []

    def counting(indices, *rest):
        missing.extend(
            [np.asarray(indices).max(axis=1) == SIZE, np.asarray(rest[0] * abs(x).max() / abs(rest[0]).max())]
        )
        return completed(indices, *rest)

    monkeypatch.setattr(approximate, "_completed", counting)
    found = gs.approximate_neighbors(KEY, x, k=K, effort=ONE_CELL)
    assert missing[0].any()
    recall(found, x)
    # The search has the points in another order.
    rows = KDTree(x).query(missing[1][missing[0]])[1]
    np.testing.assert_allclose(np.asarray(found.distances)[rows], KDTree(x).query(x[rows], K + 1)[0][:, 1:], rtol=1e-5)


def test_a_few_points_are_searched_exactly(points):
    assert recall(gs.approximate_neighbors(KEY, points, k=4), points) == 1


def test_mnist_reaches_its_recall_at_the_default_effort(load):
    images = load("mnist")["images"][:10_000]
    assert gs.estimate_recall(KEY, images, gs.approximate_neighbors(KEY, images, k=10)) > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"effort": 0}, "effort is 0"),
        ({"effort": np.nan}, "effort is nan"),
        ({"effort": "high"}, "effort is 'high'"),
        ({"k": 3}, "only 2 neighbours"),
        ({"queries": np.eye(2)}, "as many features as x"),
        ({"x": [[0], [np.nan]]}, r"x\[1, 0\] is nan"),
    ],
)
def test_bad_searches_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        gs.approximate_neighbors(KEY, **{"x": np.eye(3), "k": 1, **change})


def test_a_seed_is_not_a_key():
    with pytest.raises(TypeError, match="must be a PRNG key"):
        gs.approximate_neighbors(0, np.eye(3), k=1)
