"""Every traceable public function under jit, vmap, jvp and vjp, and lowered for CUDA and TPU.

To cover a new function, add `row(function, *args, **kwargs)` to `TABLE`. Arrays among the arguments,
those inside graphs too, are traced and batched, and everything else is static. Derivatives are taken
of the float outputs by the float inputs, so a function without either needs nothing special.
"""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphssl_jax as gs
from tests import quick

UNTRACEABLE = {
    "classify",
    "from_networkx",
    "from_scipy",
    "huffman_tree",
    "layerwise_inference",
    "planetoid",
    "sparse_features",
    "to_networkx",
    "to_scipy",
}

RNG = np.random.default_rng(0)
EDGES = np.array([[0, 1, 2, 3, 0, 2], [1, 2, 3, 4, 2, 2]], np.int32)
WEIGHTS = RNG.uniform(0.5, 2, 6).astype(np.float32)
GRAPH = gs.from_edges(*EDGES, WEIGHTS, num_nodes=6)  # with a self-loop and an isolated node
DIRECTED = gs.from_edges(*EDGES, WEIGHTS, num_nodes=6, directed=True)
POINTS = RNG.normal(size=(6, 2)).astype(np.float32)
SCORES = RNG.uniform(0.1, 1, (6, 2)).astype(np.float32)
LABELS = np.array([0, -1, -1, -1, 1, -1], np.int32)
TARGETS, MASK = gs.one_hot(LABELS, 2), LABELS >= 0
SCALAR = np.array(0.8, np.float32)
KEY = jax.random.key(0)
IDENTITY = gs.identity_features(6)
DENSE_STEP = gs.optax_step(lambda x, *_: jnp.sin(x).sum(), optax.sgd(0.1))
TABLE_STEP = gs.table_step(lambda x, *_: jnp.sin(x).sum(), lambda ids: ids, learning_rate=0.1, max_norm=1.0)


def row(function, *args, via=None, **kwargs):
    """`via(*args, **kwargs)` stands in for a call that needs more than arguments, such as a closure."""
    name = "-".join([function.__name__, *([type(kwargs["solver"]).__name__] if "solver" in kwargs else [])])
    return pytest.param(function, via or function, (args, kwargs), id=name)


def frozen(function):
    """Stands in for a function that refuses derivatives."""
    return lambda *args, **kwargs: function(*jax.lax.stop_gradient(args), **kwargs)


def sampled_sums(graph, x):
    sample = gs.neighbor_sampler(graph).sample(KEY, [0, 2], fan_outs=[2])
    return gs.aggregate_sum(sample.blocks[0], jnp.asarray(x)[sample.nodes])


TABLE = [
    row(gs.add_self_loops, GRAPH, weight=SCALAR),
    row(gs.adjacency, DIRECTED),
    row(gs.batch_laplacian_loss, gs.edge_batch(KEY, GRAPH, batch_size=6), POINTS, SCORES, normalized=True),
    row(gs.binary_kernel, SCORES),
    row(gs.class_mass_normalize, SCORES, MASK),
    row(gs.complete_graph, POINTS, bandwidth=SCALAR),
    row(gs.confidence, SCORES),
    row(gs.connected_components, GRAPH),
    row(gs.degrees, GRAPH),
    row(gs.edge_batch, KEY, GRAPH, batch_size=6),
    row(gs.find_edges, GRAPH, *EDGES[::-1]),
    row(gs.fixed_point, GRAPH, POINTS, via=lambda g, b: gs.fixed_point(lambda x: b + gs.transition(g) @ x / 2, b)),
    row(gs.from_dense, gs.to_dense(GRAPH), directed=False),
    row(gs.from_edges, *EDGES, WEIGHTS, num_nodes=6),
    row(gs.from_jraph, gs.to_jraph(GRAPH, POINTS), directed=False),
    row(gs.gaussian_kernel, SCORES),
    row(gs.harmonic, GRAPH, TARGETS, mask=MASK),
    row(gs.knn_graph, POINTS, k=2),
    row(gs.label_spreading, GRAPH, TARGETS, alpha=SCALAR),
    row(gs.label_spreading, GRAPH, TARGETS, alpha=SCALAR, solver=gs.ClosedForm()),
    row(gs.label_spreading, GRAPH, TARGETS, alpha=SCALAR, solver=gs.Iteration(5, trajectory=True)),
    row(gs.laplacian, GRAPH, normalized=True),
    row(gs.laplacian_loss, GRAPH, POINTS, normalized=True),
    row(gs.laplacian_loss_per_edge, DIRECTED, POINTS),
    row(gs.nearest_neighbors, POINTS, k=2),
    row(gs.normalized_adjacency, GRAPH),
    row(gs.one_hot, LABELS, 2),
    row(gs.pad, GRAPH, num_nodes=8, num_edges=8),
    row(gs.poisson, GRAPH, TARGETS, mask=MASK),
    row(gs.predict, SCORES),
    row(gs.probabilities, POINTS, temperature=SCALAR),
    row(gs.radius_graph, POINTS, radius=2 * np.ones((), np.float32), bandwidth=SCALAR, max_neighbors=5),
    row(gs.random_walk_laplacian, DIRECTED),
    row(gs.remove_self_loops, GRAPH),
    row(gs.solve, GRAPH, POINTS, via=lambda graph, b: gs.solve(lambda x: x + gs.laplacian(graph) @ x, b)),
    row(gs.spreading_loss, GRAPH, SCORES, TARGETS, alpha=SCALAR),
    row(gs.stack, [GRAPH, gs.from_edges([0], [1], num_nodes=2)], via=lambda g: jax.vmap(gs.to_dense)(gs.stack(g))),
    row(gs.subgraph, GRAPH, np.array([2, 0, 3], np.int32)),
    row(gs.symmetrize, DIRECTED),
    row(gs.to_dense, GRAPH),
    row(gs.to_jraph, GRAPH, POINTS, via=lambda graph, x: gs.to_jraph(graph, x).edges.sum()),
    row(gs.transition, DIRECTED),
    # Sampling and skip-gram.
    row(gs.context_pairs, LABELS, window=2),
    row(gs.edge_sampler, KEY, DIRECTED, via=lambda key, graph: gs.edge_sampler(graph).sample(key, 8)),
    row(gs.negative_sampler, KEY, GRAPH, via=lambda key, graph: gs.negative_sampler(graph).sample(key, 8)),
    row(gs.random_walks, KEY, DIRECTED, EDGES[0], length=4, p=SCALAR),
    row(gs.walk_sampler, KEY, GRAPH, via=lambda key, graph: gs.walk_sampler(graph).sample(key, [0, 5], length=4)),
    row(gs.hierarchical_softmax_loss, POINTS, SCORES[:5], EDGES[0], gs.huffman_tree(WEIGHTS), mask=MASK),
    row(gs.joint_loss, {"a": SCALAR, "b": SCALAR}, {"a": SCALAR, "b": 2.0}),
    row(gs.line_loss, POINTS, *EDGES, EDGES.T, context_table=SCORES),
    row(gs.masked_cross_entropy, POINTS, LABELS, weights=WEIGHTS),
    row(gs.negative_sampling_loss, POINTS, SCORES, SCORES[:3], mask=MASK),
    row(gs.softmax_loss, POINTS, SCORES, EDGES[0]),
    row(gs.line, KEY, GRAPH, dim=2, order=2, num_samples=64),
    row(gs.node2vec, KEY, GRAPH, dim=2, walks_per_node=1, walk_length=4),
    row(gs.deepwalk, KEY, via=lambda key: gs.deepwalk(key, GRAPH, dim=2, walks_per_node=1, walk_length=4)),
    # Training.
    row(gs.fit, KEY, POINTS, via=lambda key, x: gs.fit(key, DENSE_STEP, DENSE_STEP.init(x), num_steps=3)),
    row(gs.optax_step, KEY, POINTS, via=lambda key, x: DENSE_STEP(DENSE_STEP.init(x), key, None)),
    row(gs.table_step, KEY, POINTS, via=lambda key, x: TABLE_STEP(TABLE_STEP.init(x), key, EDGES[0])),
    row(gs.train_state, POINTS),
    row(gs.logistic_regression, POINTS, LABELS, num_classes=2, c=SCALAR),
    # Spectral and autoencoder embeddings.
    *[row(f, KEY, GRAPH, dim=2, via=frozen(f)) for f in (gs.laplacian_eigenmaps, gs.lle, gs.hope, gs.netmf)],
    *[row(f, KEY, GRAPH, dim=2, num_steps=2, via=frozen(f)) for f in (gs.sdne, gs.dngr)],
    row(gs.lle_points, POINTS, k=3, dim=1, via=frozen(gs.lle_points)),
    row(gs.top_eigenpairs, KEY, POINTS @ POINTS.T, k=2, via=frozen(gs.top_eigenpairs)),
    row(gs.randomized_svd, KEY, POINTS, k=2, via=frozen(gs.randomized_svd)),
    row(gs.surfing_ppmi, GRAPH, via=frozen(lambda graph: gs.surfing_ppmi(graph).rows(np.arange(6)))),
    row(gs.sdne_loss, SCORES @ SCORES.T, POINTS @ POINTS.T, POINTS, np.arange(6, dtype=np.int32), alpha=SCALAR),
    row(gs.dngr_loss, SCORES, POINTS),
    # Message passing.
    row(gs.aggregate_attention, GRAPH, POINTS, score=lambda a, b: (a * b).sum(1)),
    row(gs.aggregate_max, GRAPH, POINTS),
    row(gs.aggregate_mean, DIRECTED, POINTS),
    row(gs.aggregate_messages, GRAPH, POINTS, message=lambda a, b, w: w[:, None] * a * b),
    row(gs.aggregate_sum, GRAPH, POINTS),
    row(gs.appnp_propagation, GRAPH, POINTS, teleport=SCALAR),
    row(gs.consistency_loss, POINTS[None], temperature=SCALAR),
    row(gs.degree_features, GRAPH),
    row(gs.dropout, KEY, POINTS, 0.5),
    row(
        gs.gat_layer,
        GRAPH,
        POINTS,
        kernel=SCORES[:4].reshape(2, 2, 2),
        sender_attention=POINTS[:2],
        receiver_attention=POINTS[2:4],
    ),
    row(gs.gcn_layer, GRAPH, POINTS, kernel=SCORES[:2]),
    row(gs.grand_propagation, GRAPH, POINTS, order=2),
    row(gs.identity_features, POINTS, via=lambda x: IDENTITY @ x),
    row(gs.message_passing, GRAPH, POINTS, combine=jnp.add),
    row(gs.neighbor_sampler, GRAPH, POINTS, via=sampled_sums),
    row(gs.sage_layer, GRAPH, POINTS, self_kernel=SCORES[:2], neighbor_kernel=SCORES[2:4]),
]


def comparable(result):
    """Returns a result's arrays, without what depends on the layout or on rounding."""
    if isinstance(result, gs.Graph):
        result = gs.to_dense(result), result.node_mask, result.overflow
    elif isinstance(result, gs.Operator):
        result = result @ np.eye(result.shape[0], dtype=np.float32)
    elif isinstance(result, gs.Propagation | gs.Solution | gs.Embedding | gs.Eigenpairs | gs.SingularTriplets):
        result = [part for name, part in vars(result).items() if name not in ("num_steps", "residual", "residuals")]
    return jax.tree.leaves(result)


def is_array(leaf):
    return isinstance(leaf, jax.Array | np.ndarray)


def is_float(leaf):
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def replace(leaves, is_chosen, replacements):
    replacements = iter(replacements)
    return [next(replacements) if is_chosen(leaf) else leaf for leaf in leaves]


def random_like(arrays):
    rng = np.random.default_rng(1)
    return [rng.normal(size=array.shape).astype(array.dtype) for array in arrays if is_float(array)]


def assert_same(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        assert (left.shape, left.dtype) == (right.shape, right.dtype)
        np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("function", "call", "arguments"), TABLE)
def test_transforms_agree_with_the_plain_call_and_lower_for_accelerators(function, call, arguments):
    leaves, structure = jax.tree.flatten(arguments)

    def plain(arrays):
        args, kwargs = structure.unflatten(replace(leaves, is_array, arrays))
        return comparable(call(*args, **kwargs))

    # One program for all four transforms, since compiling takes nearly all the time.
    @quick.jit
    def transformed(arrays, others, tangents, cotangents):
        def smooth(floats):
            return list(filter(is_float, plain(replace(arrays, is_float, floats))))

        floats = list(filter(is_float, arrays))
        batch = [jnp.stack(pair) for pair in zip(arrays, others, strict=True)]
        jvp_value, pushed = jax.jvp(smooth, (floats,), (tangents,))
        vjp_value, pull_back = jax.vjp(smooth, floats)
        return plain(arrays), jax.vmap(plain)(batch), jvp_value, vjp_value, pushed, pull_back(cotangents)[0]

    arrays = list(filter(is_array, leaves))
    others = [np.asarray(np.float32(0.9) * np.asarray(array)) if is_float(array) else array for array in arrays]
    expected = plain(arrays)
    tangents, cotangents = random_like(arrays), random_like(expected)
    jitted, mapped, jvp_value, vjp_value, pushed, pulled = jax.device_get(
        transformed(arrays, others, tangents, cotangents)
    )

    assert_same(jitted, expected)
    assert_same([batch[0] for batch in mapped], expected)
    assert_same([batch[1] for batch in mapped], plain(others))
    assert_same(jvp_value, filter(is_float, expected))
    assert_same(vjp_value, filter(is_float, expected))
    forward, reverse = sum(map(np.vdot, pushed, cotangents)), sum(map(np.vdot, tangents, pulled))
    assert np.isfinite(forward)
    assert forward == pytest.approx(reverse, rel=1e-3, abs=1e-4)
    exported = jax.export.export(transformed, platforms=("cuda", "tpu"))(arrays, others, tangents, cotangents)
    assert exported.platforms == ("cuda", "tpu")


def test_every_public_function_is_in_the_table_or_untraceable():
    public = {name: getattr(gs, name) for name in gs.__all__}
    functions = {name for name, value in public.items() if callable(value) and not inspect.isclass(value)}
    assert functions - {case.values[0].__name__ for case in TABLE} == UNTRACEABLE


@pytest.mark.parametrize("name", sorted(UNTRACEABLE))
def test_untraceable_functions_say_so(name):
    assert "Cannot be traced" in inspect.getdoc(getattr(gs, name)).split("\n\n")[0]
