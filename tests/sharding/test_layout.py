"""Sharded products against SciPy, and what the devices hold and send."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import graphssl_jax as gs
from tests.sharding.graphs import assert_close, labels, make, normal


@pytest.mark.parametrize(
    ("kind", "num_nodes", "directed", "imports_few", "has_hubs"),
    [
        ("near", 203, False, True, False),
        ("random", 200, True, False, False),
        ("skewed", 203, False, False, True),
    ],
)
def test_products_and_their_gradients_are_those_of_the_matrix(mesh, kind, num_nodes, directed, imports_few, has_hubs):
    graph = make(kind, num_nodes, directed=directed)
    sharded = gs.shard(graph, mesh)
    layout = sharded._layouts[0]
    assert (layout.exports is not None, layout.hubs is not None) == (imports_few, has_hubs)
    x, y = normal(2, num_nodes, 3)

    @jax.jit
    def run(graph, weights, x):
        value, pull_back = jax.vjp(lambda w, x: gs.laplacian(graph.with_weights(w)) @ x, weights, x)
        return value, *pull_back(y)

    matrix = gs.to_scipy(graph).toarray().astype(float)
    matrix = np.diag(matrix.sum(axis=1)) - matrix
    i, j = np.asarray(graph.senders), np.asarray(graph.receivers)
    by_weights = ((y[i] - (0 if directed else y[j])) * (x[i] - x[j])).sum(axis=1)
    assert_close(run(sharded, graph.weights, x), (matrix @ x, by_weights, matrix.T @ y), 1e-5)


@settings(max_examples=8)
@given(st.integers(1, 40), st.integers(0, 60), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_any_graph_on_any_devices_keeps_its_edges_and_products(num_nodes, num_edges, num_devices, directed, seed):
    rng = np.random.default_rng(seed)
    ends = (num_nodes * rng.random((2, num_edges)) ** [[1], [4]]).astype(int)
    graph = gs.from_edges(*ends, rng.random(num_edges), num_nodes=num_nodes, directed=directed)
    sharded = gs.shard(graph, Mesh(rng.permutation(jax.devices())[:num_devices], ("any",)))
    np.testing.assert_array_equal(np.asarray(sharded.receivers)[: graph.num_edges], graph.receivers)
    x = normal(num_nodes)
    product = jax.jit(lambda graph: gs.adjacency(graph).T @ x)(sharded)
    np.testing.assert_allclose(product, gs.to_scipy(graph).T @ x, atol=1e-5)


def test_a_hub_among_near_edges_and_a_bad_row_reach_only_their_neighbours(mesh):
    nodes = np.arange(1, 203)
    graph = gs.from_edges([*nodes[:-1], *[7] * 50], [*nodes[1:], *nodes[::4][:50]], num_nodes=203)
    sharded = gs.shard(graph, mesh)
    assert sharded._layouts[0].exports is not None and sharded._layouts[0].hubs is not None
    x = normal(203)
    x[[0, 51]] = np.nan
    operator = gs.adjacency(sharded)
    product = jax.jit(lambda x: operator @ x)(x)  # a closure hides the mesh from jit
    others = ~np.isnan(x)  # as on one device, an empty slot reads its own row
    np.testing.assert_allclose(np.asarray(product)[others], (gs.to_scipy(graph) @ x)[others], atol=1e-5)


def test_the_laplacian_loss_of_a_directed_graph_skips_bad_rows_without_edges_and_keeps_its_gradient_split(mesh):
    graph = gs.pad(make("near", 197, directed=True), num_nodes=200, num_edges=1200)
    x = 1000 + normal(200, 3)  # far from zero, where xᵀLx would cancel
    x[197:] = np.nan
    loss, gradient = jax.jit(jax.value_and_grad(gs.laplacian_loss, 1))(gs.shard(graph, mesh), x)
    matrix = gs.to_scipy(graph).toarray()
    gaps = np.nan_to_num(x[:, None] - x).astype(float)
    assert_close(
        (loss, gradient),
        (np.einsum("ij,ijc", matrix, gaps**2).sum(), 2 * np.einsum("ij,ijc->ic", matrix + matrix.T, gaps)),
    )
    assert [part.data.shape for part in gradient.addressable_shards] == [(50, 3)] * 4


def test_arrays_on_the_explicit_mesh_are_taken_and_results_stay_split(mesh):
    graph, x = make("near", 200), normal(200, 3)
    operator, placed = (
        gs.adjacency(gs.shard(graph, mesh)),
        jax.device_put(x, NamedSharding(mesh, PartitionSpec("nodes"))),
    )
    for product in operator @ x, operator @ placed, jax.jit(gs.Operator.__call__)(operator, placed):
        assert [part.data.shape for part in product.addressable_shards] == [(50, 3)] * 4
        assert_close(product, gs.to_scipy(graph) @ x)


def bytes_by_device(graph):
    parts = [part for leaf in jax.tree.leaves(graph) for part in leaf.addressable_shards]
    return np.bincount([part.device.id for part in parts], [part.data.nbytes for part in parts])


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("per_node", [1, 8])
@pytest.mark.parametrize("kind", ["near", "random", "skewed", "crowded"])
def test_each_device_holds_under_half_of_the_unsharded_bytes(mesh, kind, per_node, directed):
    graph = make(kind, 10_001, per_node, directed=directed)
    held = bytes_by_device(gs.shard(graph, mesh))
    assert len(held) == 4 and held.max() < 0.5 * bytes_by_device(graph).sum()


def test_a_star_is_shared_out_too(mesh):
    graph = gs.from_edges(np.zeros(9999, int), np.arange(1, 10_000), num_nodes=10_000)
    assert bytes_by_device(gs.shard(graph, mesh)).max() < 0.3 * bytes_by_device(graph).sum()


def step_traffic(program):
    """Returns the sizes of the collectives' results in each innermost loop that moves rows of three columns."""
    steps = []
    for body in program.split("\n}\n"):
        results = re.findall(r" = (.*?) (?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(", body)
        shapes = [re.findall(r"\[([\d,]*)\]", result) for result in results]
        is_step = "ENTRY" not in body and " while(" not in body and any(s[0].endswith(",3") for s in shapes)
        if is_step:
            steps.append([sum(int(np.prod([int(n) for n in s.split(",") if n])) for s in parts) for parts in shapes])
    return steps


@pytest.mark.parametrize(
    ("method", "kind", "num_nodes", "most_rows"),
    # An edge spans at most 7 ids, and rows are imported in equal batches from all four devices.
    [(gs.poisson, "near", 9000, 4 * 7), (gs.label_spreading, "random", 9001, 9004)],
)
def test_a_solver_step_moves_the_imported_rows_once_and_no_device_holds_all_edges(
    mesh, method, kind, num_nodes, most_rows
):
    graph = gs.shard(make(kind, num_nodes), mesh)
    program = jax.jit(method).lower(graph, gs.one_hot(labels(num_nodes), 3)).compile().as_text()
    (step,) = step_traffic(program)
    # Besides the rows: the coarse level's 256 sums, and two inner products.
    assert 3 * 256 < sum(step) <= 3 * (most_rows + 256 + 2)
    assert f"[{graph.num_edges // 4}]" in program and f"[{graph.num_edges}" not in program
    assert (re.search(r"\[(900\d,3|3,900\d)\]", program) is None) == (kind == "near"), "all scores on one device"


def test_an_edited_graph_is_on_one_device_again(mesh):
    graph = make("near", 200, directed=True)
    sharded = gs.shard(graph, mesh)
    for edit in gs.symmetrize, gs.add_self_loops, gs.remove_self_loops, lambda graph: gs.subgraph(graph, [5, 3, 4]):
        edited = edit(sharded)
        assert edited.mesh is None and len(bytes_by_device(edited)) == 1
        assert_close(gs.to_scipy(edited).toarray(), gs.to_scipy(edit(graph)).toarray())


def test_bad_calls_are_refused(mesh):
    graph = make("near", 200)
    with pytest.raises(TypeError, match="shard cannot be traced"):
        jax.jit(lambda: gs.shard(graph, mesh))()
    with pytest.raises(ValueError, match="merge is 'min'"):
        gs.shard(graph, mesh, merge="min")
    sharded = gs.shard(graph, mesh)
    with pytest.raises(ValueError, match="one for each of graph"):
        sharded.with_weights(jnp.ones(graph.num_edges - 1))
    with pytest.raises(ValueError, match=r"weights\[0\] is -1"):
        sharded.with_weights(-np.ones(graph.num_edges))
    with jax.set_mesh(mesh), pytest.raises(ValueError, match="outside set_mesh"):
        gs.degrees(sharded)
