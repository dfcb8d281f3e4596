"""Sparse features, stand-in features and dropout."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests import quick

RNG = np.random.default_rng(0)
# With a full row, a full column and an empty row, so that both layouts have tails.
MATRIX = (RNG.normal(size=(300, 20)) * (RNG.random((300, 20)) < 0.1)).astype(np.float32)
MATRIX[0], MATRIX[:, 0], MATRIX[1] = 1, 2, 0
FEATURES, KEY = gs.sparse_features(scipy.sparse.coo_array(MATRIX)), jax.random.key(0)


@pytest.mark.parametrize("rows", [None, [0, 1, 7], np.arange(300)[::-2]], ids=["all", "row by row", "many rows"])
def test_the_product_and_its_gradient_drop_the_same_entries(rows):
    @quick.jit
    def both_ways(features, rate):
        features = gs.dropout(KEY, features if rows is None else features[rows], rate)
        matrix, pull_back = jax.vjp(lambda kernel: features @ kernel, np.eye(20, dtype=np.float32))
        return matrix, pull_back(np.eye(len(matrix), 20, dtype=np.float32))[0].T

    wanted = MATRIX if rows is None else MATRIX[rows]
    assert_allclose(both_ways(FEATURES, 0.0)[0], wanted)
    matrix, from_gradient = map(np.asarray, both_ways(FEATURES, 0.5))
    assert_allclose(matrix, 2 * wanted * (matrix != 0))
    assert 0.25 < np.count_nonzero(matrix) / np.count_nonzero(wanted) < 0.75
    assert_allclose(from_gradient[: len(matrix)], matrix[:20])


def test_a_batch_of_kernels_and_a_matrix_without_entries():
    kernels = RNG.normal(size=(2, 20, 3)).astype(np.float32)
    assert_allclose(quick.jit(jax.vmap(lambda kernel: FEATURES @ kernel))(kernels), MATRIX @ kernels, atol=1e-5)
    assert_array_equal(gs.sparse_features(np.zeros((2, 20))) @ kernels[0], np.zeros((2, 3)))


def test_identity_features_take_linear_memory():
    features = gs.identity_features(100_000)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(features)) < 100 * 100_000
    assert_array_equal(features @ np.arange(100_000.0), np.arange(100_000))


def test_degree_features_count_neighbours_in_doubling_bins():
    star = gs.pad(gs.from_edges([0] * 4, [1, 2, 3, 4], [9.0] * 4, num_nodes=6), num_nodes=7, num_edges=5)
    assert_array_equal(gs.degree_features(star, num_bins=5), np.eye(6)[[3, 1, 1, 1, 1, 0, 5], :5])


def test_dropout_keeps_entries_independently_at_the_right_rate():
    kept = np.array([gs.dropout(jax.random.key(seed), np.ones(100_000), 0.3) for seed in range(3)])
    assert_allclose(np.unique(kept), [0, 1 / 0.7], rtol=1e-6)
    assert_allclose((kept > 0).mean(axis=1), 0.7, atol=0.008)
    # Between keys, and between neighbouring entries: five standard errors.
    assert_allclose(np.corrcoef([*kept, np.roll(kept[0], 1), np.roll(kept[0], 64)]), np.eye(5), atol=0.016)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.sparse_features(scipy.sparse.csr_array([[np.nan]])), "must be finite"),
        (lambda: gs.sparse_features([1.0, 2.0]), "a row of features for each node"),
        (lambda: FEATURES @ np.ones(3), "a row for each feature"),
        (lambda: FEATURES[[300]], r"ids\[0\] is 300"),
        (lambda: gs.dropout(KEY, MATRIX, 1.0), "rate is 1.0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
