"""Sums, multiples and products of operators, against dense matrices."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import graphssl_jax as gs

RNG = np.random.default_rng(0)
DIRECTED = gs.from_edges([0, 1, 2, 3], [1, 2, 0, 1], RNG.uniform(1, 2, 4), num_nodes=4, directed=True)
A, VALUES = np.asarray(gs.to_dense(DIRECTED), float), RNG.normal(size=4)
LEAVES = [(gs.adjacency(DIRECTED), A), (gs.diagonal(VALUES), np.diag(VALUES))]
STEPS = [lambda a, b: a + b, lambda a, b: a - b.T, lambda a, b: a @ b, lambda a, b: -a / 4 + np.float32(2) * b]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.sampled_from(LEAVES)), min_size=1, max_size=3))
def test_any_expression_and_its_transpose_match_dense_matrices(steps):
    operator, matrix = LEAVES[0]
    for step, (other, dense) in steps:
        operator, matrix = step(operator, other), step(matrix, dense)
    assert_allclose([operator @ np.eye(4), operator.T @ np.eye(4)], [matrix, matrix.T], atol=1e-4)


def test_a_sum_is_solved_and_differentiated_by_its_factor():
    graph = gs.symmetrize(DIRECTED)
    laplacian = np.asarray(gs.laplacian(graph) @ np.eye(4), float)

    def first(strength):
        return gs.solve(sum([gs.diagonal(np.ones(4)), strength * gs.laplacian(graph)]), VALUES).value[0]

    inverse = np.linalg.inv(np.eye(4) + 2 * laplacian)
    expected = (inverse @ VALUES)[0], -(inverse @ laplacian @ inverse @ VALUES)[0]
    assert_allclose(jax.value_and_grad(first)(2.0), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (lambda a: 1 + a, TypeError, "adds only to another"),
        (lambda a: a * a, TypeError, "compose with @"),
        (lambda a: VALUES * a, ValueError, r"diagonal\(values\) @ operator"),
        (lambda a: a @ gs.diagonal([1.0]), ValueError, "must have the same"),
    ],
)
def test_what_has_no_meaning_is_refused(expression, error, message):
    with pytest.raises(error, match=message):
        expression(LEAVES[0][0])
