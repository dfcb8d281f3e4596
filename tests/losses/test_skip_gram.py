import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import sklearn.metrics

import graphssl_jax as gs

RNG = np.random.default_rng(0)
TABLE, OTHER = RNG.normal(size=(2, 6, 3))
LEFT, RIGHT, NEGATIVES = RNG.integers(0, 6, 4), RNG.integers(0, 6, 4), RNG.integers(0, 6, (4, 2))
MASK = np.array([True, False, True, True])


def log_sigmoid(x):
    return -np.logaddexp(0, -x)


def test_cross_entropy_equals_scikit_learns_on_the_labelled_rows():
    labels, weights = np.array([2, -1, 0, 1, -1, 2]), np.arange(1.0, 7.0)
    kept = labels >= 0
    expected = sklearn.metrics.log_loss(
        labels[kept], scipy.special.softmax(TABLE[kept], 1), sample_weight=weights[kept]
    )
    logits = np.where(kept[:, None], TABLE, np.nan)
    value, gradient = jax.value_and_grad(gs.masked_cross_entropy)(logits, labels, weights=weights)
    assert value == pytest.approx(expected, rel=1e-5)
    assert (gradient[~kept] == 0).all() and np.isfinite(gradient).all()
    assert gs.masked_cross_entropy(TABLE, np.full(6, -1)) == 0


def test_softmax_loss_follows_its_formula():
    terms = -scipy.special.log_softmax(TABLE[LEFT] @ OTHER.T, axis=1)[np.arange(4), RIGHT]
    assert gs.softmax_loss(TABLE[LEFT], OTHER, RIGHT, mask=MASK) == pytest.approx(terms[MASK].mean(), rel=1e-5)


@pytest.mark.parametrize("contexts", [None, OTHER], ids=["first order", "second order"])
@pytest.mark.parametrize("negatives", [NEGATIVES, NEGATIVES[0]], ids=["own", "shared"])
def test_line_and_negative_sampling_follow_their_formula(contexts, negatives):
    other = TABLE if contexts is None else contexts
    terms = [
        -log_sigmoid(TABLE[i] @ other[j]) - sum(log_sigmoid(-TABLE[i] @ other[k]) for k in row)
        for i, j, row in zip(LEFT, RIGHT, np.broadcast_to(negatives, (4, 2)), strict=True)
    ]
    loss = gs.line_loss(TABLE, LEFT, RIGHT, negatives, context_table=contexts, mask=MASK)
    assert loss == pytest.approx(np.mean(terms, where=MASK), rel=1e-5)


@hypothesis.given(st.lists(st.integers(0, 50), min_size=6, max_size=6))
def test_hierarchical_softmax_sums_to_one_over_the_nodes(counts):
    tree = gs.huffman_tree(counts)
    losses = [gs.hierarchical_softmax_loss(TABLE[:1], OTHER[:5], [node], tree) for node in range(6)]
    assert np.exp(-np.array(losses)).sum() == pytest.approx(1, abs=1e-5)


def test_huffman_paths_have_the_optimal_lengths_and_stay_short_for_vanishing_counts():
    assert (gs.huffman_tree([45, 13, 12, 16, 9, 5]).signs != 0).sum(axis=1).tolist() == [1, 3, 3, 3, 4, 4]
    assert gs.huffman_tree(0.5 ** np.arange(1000)).paths.shape[1] < 30


TREE = gs.huffman_tree([1, 2, 3, 4, 5, 6])
BY_IDS = {
    "softmax": lambda ids, mask: gs.softmax_loss(TABLE[LEFT], OTHER, ids, mask=mask),
    "hierarchical": lambda ids, mask: gs.hierarchical_softmax_loss(TABLE[LEFT], OTHER[:5], ids, TREE, mask=mask),
    "senders": lambda ids, mask: gs.line_loss(TABLE, ids, LEFT, NEGATIVES, mask=mask),
    "receivers": lambda ids, mask: gs.line_loss(TABLE, LEFT, ids, NEGATIVES, mask=mask),
}


@pytest.mark.parametrize("loss", BY_IDS.values(), ids=BY_IDS)
def test_minus_one_is_skipped_and_a_traced_id_past_the_end_gives_nan_unless_masked(loss):
    expected, traced, everything = pytest.approx(float(loss(RIGHT, MASK)), rel=1e-5), jax.jit(loss), np.ones(4, bool)
    assert loss(np.where(MASK, RIGHT, -1), None) == expected
    assert traced(np.where(MASK, RIGHT, -1), everything) == expected
    assert traced(np.where(MASK, RIGHT, 6), MASK) == expected
    assert np.isnan(traced(np.where(MASK, RIGHT, 6), everything))


def test_line_loss_skips_a_negative_of_minus_one():
    loss = jax.jit(lambda *negatives: gs.line_loss(TABLE, LEFT, RIGHT, jnp.array(negatives)))
    assert loss(2, -1) == pytest.approx(float(loss(2)), rel=1e-5)
    assert np.isnan(loss(2, 6))


def test_huffman_tree_asks_for_the_degrees_of_a_graph():
    with pytest.raises(TypeError, match=r"degrees\(graph\)"):
        gs.huffman_tree(gs.from_edges([0], [1], num_nodes=2))


def test_joint_loss_weighs_and_reports_each_term():
    def total(x):
        return gs.joint_loss({"square": x**2, "cube": x**3}, {"cube": 0.5, "square": 2.0})

    (value, terms), gradient = jax.value_and_grad(total, has_aux=True)(2.0)
    assert (value, gradient, terms) == (12, 14, {"square": 4, "cube": 8})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.masked_cross_entropy(TABLE, [0, 1, 2, 3, 0, 0]), r"labels\[3\] is 3"),
        (lambda: gs.softmax_loss(TABLE, OTHER, [0]), "contexts has shape"),
        (lambda: gs.negative_sampling_loss(TABLE, OTHER, OTHER[:, :2]), "negative_vectors has shape"),
        (lambda: gs.line_loss(TABLE, [6], [0], [0]), r"senders\[0\] is 6"),
        (lambda: gs.huffman_tree([1, -1]), r"counts\[1\] is -1"),
        (lambda: gs.hierarchical_softmax_loss(TABLE, OTHER, LEFT, gs.huffman_tree([1] * 6)), "inner nodes"),
        (lambda: gs.joint_loss({"a": 1.0}, {"b": 1.0}), "must match"),
        (lambda: gs.joint_loss({"a": jnp.ones(2)}, {"a": 1.0}), "take its mean"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_random_walk_loss_has_the_expectation_worked_out_on_a_pair():
    # On one edge a walk stands on the other end after odd steps. The isolated node has no context.
    graph, vectors = gs.from_edges([0], [1], num_nodes=3), np.float32([[1.0], [2.0], [9.0]])
    samplers = gs.walk_sampler(graph), gs.negative_sampler(graph)
    keys = jax.random.split(jax.random.key(0), 4000)
    losses = jax.jit(jax.vmap(lambda key: gs.random_walk_loss(key, vectors, *samplers, window=3)))(keys)
    scores = np.array([[1.0, 2.0], [2.0, 4.0]])
    expected = (np.array([[1, 2], [2, 1]]) / 3 * np.logaddexp(0, -scores) + np.logaddexp(0, scores) / 2).sum() / 2
    assert losses.mean() == pytest.approx(expected, abs=5 * float(losses.std()) / np.sqrt(len(keys)))
