import functools

import jax
import numpy as np
import pytest
import scipy.sparse

import graphssl_jax as gs

SYMMETRIC = np.array([[2.0, 1, 0, 0], [1, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]])
ONE_WAY = np.triu(SYMMETRIC)


@pytest.mark.parametrize(("matrix", "directed"), [(SYMMETRIC, False), (ONE_WAY, True)])
@pytest.mark.parametrize(
    "convert",
    [
        gs.from_dense,
        lambda matrix: gs.from_dense(matrix.tolist()),
        lambda matrix: gs.from_dense(jax.numpy.asarray(matrix, "bfloat16")),
        lambda matrix: gs.from_dense(scipy.sparse.csr_matrix(matrix).todense()),
        lambda matrix: gs.from_scipy(scipy.sparse.csr_matrix(matrix)),
        lambda matrix: gs.from_scipy(scipy.sparse.lil_array(matrix.astype(np.uint8))),
    ],
)
def test_round_trips_keep_direction_self_loops_and_isolated_nodes(convert, matrix, directed):
    graph = convert(matrix)
    assert (graph.directed, graph.num_edges) == (directed, 3)
    np.testing.assert_array_equal(gs.to_dense(graph), matrix)
    np.testing.assert_array_equal(gs.to_scipy(graph).toarray(), matrix)


def test_from_scipy_adds_repeated_entries_and_keeps_explicit_zeros(edges_of):
    matrix = scipy.sparse.coo_array(([1, 2, 3, 0], ([0, 0, 1, 1], [1, 1, 0, 2])), shape=(3, 3))
    assert edges_of(gs.from_scipy(matrix)) == {(0, 1): 3, (1, 2): 0}
    assert matrix.nnz == 4


def test_symmetry_up_to_rounding_is_undirected_unless_the_user_says_otherwise():
    assert not gs.from_dense(SYMMETRIC + 1e-6 * ONE_WAY).directed
    assert gs.from_dense(SYMMETRIC, directed=True).num_edges == 5


@pytest.mark.parametrize("size", [1, 4, 5])
def test_a_traced_matrix_has_every_pair_once(size, edges_of):
    matrix = np.arange(size * size, dtype=np.float32).reshape(size, size)
    graph = jax.jit(functools.partial(gs.from_dense, directed=False))(matrix)
    mean = (matrix + matrix.T) / 2
    assert edges_of(graph) == {(i, j): mean[i, j] for i in range(size) for j in range(i, size)}
    np.testing.assert_array_equal(gs.adjacency(graph) @ np.eye(size), mean)


def test_a_traced_asymmetric_matrix_is_not_silently_made_undirected():
    assert np.isnan(jax.jit(gs.from_dense)(ONE_WAY).weights).all()
    np.testing.assert_array_equal(gs.to_dense(jax.jit(gs.from_dense)(SYMMETRIC)), SYMMETRIC)


@pytest.mark.parametrize("convert", [gs.from_dense, lambda m, **kw: gs.from_scipy(scipy.sparse.csr_array(m), **kw)])
def test_empty_and_bad_matrices(convert):
    assert convert(np.zeros((2, 2))).num_edges == 0
    for matrix, message in [(ONE_WAY, "symmetrize"), (-SYMMETRIC, "is -2"), (np.ones((2, 3)), "must be square")]:
        with pytest.raises(ValueError, match=message):
            convert(matrix, directed=False)


def test_the_wrong_kind_of_matrix_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="from_dense"):
        gs.from_scipy(SYMMETRIC)
    with pytest.raises(ValueError, match="toarray"):
        gs.from_dense(scipy.sparse.csr_array(SYMMETRIC))


def test_dense_forms_of_large_graphs_are_refused():
    with pytest.raises(ValueError, match="to_scipy"):
        gs.to_dense(gs.from_edges([], [], num_nodes=20_001))
    with pytest.raises(ValueError, match="from_edges"):
        jax.eval_shape(gs.from_dense, jax.ShapeDtypeStruct((20_001, 20_001), np.float32))
