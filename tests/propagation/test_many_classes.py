import functools
import re

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import graphssl_jax as gs
from tests import quick
from tests.propagation import reference

SIZE, NUM_CLASSES = 200, 7
# Three blocks, the last of them with one class.
in_blocks = functools.partial(gs.propagate_in_blocks, num_classes=NUM_CLASSES, block_size=4)


def padded(senders, receivers, weights, given):
    labels = np.full(SIZE, -1)
    labels[list(given)] = list(given.values())
    graph = gs.from_edges(senders, receivers, weights, num_nodes=SIZE)
    return gs.pad(graph, num_nodes=SIZE, num_edges=3 * SIZE), labels


def one_hot(labels):
    return (labels[:, None] == np.arange(NUM_CLASSES)).astype(float)


def mixed(seed):
    """Has components with every class, two of one block, two of different blocks, one class, and none."""
    rng = np.random.default_rng(seed)
    paths = np.array([node for node in range(45) if node not in (29, 33, 37, 41)])
    senders, receivers = np.concatenate([[paths, paths + 1], rng.integers(0, 30, (2, 40))], axis=1)
    given = dict(zip(rng.permutation(30)[:12].tolist(), np.arange(12) % NUM_CLASSES, strict=True))
    given |= {30: 3, 33: 4, 34: 0, 37: 6, 38: 5, 40: 5, 50: 6}
    return padded(senders, receivers, rng.uniform(0.5, 2, len(senders)), given)


@pytest.mark.parametrize("method", reference.METHODS)
@hypothesis.given(seed=st.integers(0, 2**31))
def test_blocks_equal_the_whole_float64_solve(method, seed):
    graph, labels = mixed(seed)
    whole = reference.DIRECT[method](graph, one_hot(labels))
    best = jax.device_get(in_blocks(graph, labels, propagate=method))
    assert best.converged
    np.testing.assert_array_equal(best.reached, reference.reached(graph, labels >= 0))
    np.testing.assert_allclose(best.scores, -np.sort(-whole)[:, :3], atol=1e-4)
    named = np.where(best.classes >= 0, np.take_along_axis(whole, best.classes, axis=1), 0)
    np.testing.assert_allclose(best.scores, named, atol=1e-4)
    np.testing.assert_array_equal(best.classes[:, 0] >= 0, best.reached)
    assert best.classes[38:42].tolist() == [[5, -1, -1]] * 4


def test_rows_too_faint_for_float32_keep_their_order_across_blocks():
    # Four leaves at one end of a long path. Compared as the blocks store them, class 4 would outrank class 0.
    leaves = np.arange(SIZE - 4, SIZE)
    senders, receivers = np.r_[: SIZE - 5, leaves], np.r_[1 : SIZE - 4, [0] * 4]
    weights = np.r_[np.ones(SIZE - 5), 2.0, 4.0, 1.0, 3.0]
    graph, labels = padded(senders, receivers, weights, dict(zip(leaves, [0, 3, 4, 6], strict=True)))
    whole = reference.label_spreading(graph, one_hot(labels), alpha=0.5)[: SIZE - 4]
    assert whole[-1].max() < 1e-100
    best = jax.device_get(in_blocks(graph, labels, propagate=functools.partial(gs.label_spreading, alpha=0.5)))
    assert best.converged
    assert best.classes[: SIZE - 4].tolist() == [[3, 6, 0]] * (SIZE - 4)
    scores, expected = best.scores[: SIZE - 4], whole[:, [3, 6, 0]]
    np.testing.assert_allclose(scores / scores[:, :1], expected / expected[:, :1], rtol=0.02)


def test_the_default_is_spreading_and_keeps_no_more_classes_than_there_are():
    graph, labels = padded([0, 1, 2], [1, 2, 3], None, {0: 1, 3: 0})
    best = jax.device_get(gs.propagate_in_blocks(graph, labels, num_classes=2))
    assert best.classes[:5].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1], [-1, -1]]
    np.testing.assert_allclose(
        best.scores[:, 0], reference.label_spreading(graph, one_hot(labels)).max(axis=1), atol=1e-5
    )


def test_a_block_that_fails_is_reported():
    graph, labels = mixed(0)
    with pytest.warns(gs.ConvergenceWarning):
        best = in_blocks(
            graph, labels, propagate=functools.partial(gs.harmonic, solver=gs.ConjugateGradient(max_steps=2))
        )
    assert not best.converged


def test_scores_that_are_nan_get_no_class():
    def spoilt(graph, targets):
        return gs.Propagation(np.full(targets.shape, -np.nan, np.float32), graph.node_mask, False, 0, np.nan)

    best = in_blocks(*mixed(0), propagate=spoilt)
    assert np.isnan(best.scores).all() and (best.classes == -1).all()


def test_gradients_equal_those_of_the_whole_solve():
    graph, labels = mixed(0)
    spread = functools.partial(gs.label_spreading, solver=gs.Iteration(5))

    def blocked(weights):
        return (in_blocks(graph.with_weights(weights), labels, propagate=spread).scores ** 2).sum()

    def whole(weights):
        return (jax.lax.top_k(spread(graph.with_weights(weights), one_hot(labels)).scores, 3)[0] ** 2).sum()

    actual, expected = (quick.jit(jax.grad(loss))(graph.weights) for loss in (blocked, whole))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_traced_call_holds_one_solve_and_no_array_of_all_classes_even_for_gradients():
    graph, labels = mixed(0)
    calls = []

    def propagate(graph, targets):
        calls.append(targets.shape)
        return gs.label_spreading(graph, targets)

    def total(weights):
        best = gs.propagate_in_blocks(graph.with_weights(weights), labels, num_classes=1000, propagate=propagate)
        return best.scores.sum()

    shapes = re.findall(r"\b(?:f32|i32|bool)\[([\d,]+)\]", str(jax.make_jaxpr(jax.grad(total))(graph.weights)))
    assert calls == [(SIZE, 32)]
    assert max(np.prod([int(size) for size in shape.split(",")]) for shape in set(shapes)) < SIZE * 1000 / 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"labels": np.full(SIZE, NUM_CLASSES)}, ValueError, "labels.* must be from -1 to 6"),
        ({"labels": np.zeros((SIZE, NUM_CLASSES), int)}, ValueError, "not one-hot"),
        ({"num_best": 8}, ValueError, "num_best is 8, but it must be at most 7"),
        ({"block_size": 1}, ValueError, "block_size is 1"),
        ({"propagate": "poisson"}, TypeError, "must be a function"),
        ({"propagate": lambda graph, targets: (targets,)}, TypeError, "must return scores or a Propagation"),
        ({"propagate": functools.partial(gs.poisson_mbo)}, ValueError, "classes compete"),
        ({"propagate": functools.partial(gs.label_spreading, alpha=1.5)}, ValueError, "alpha is 1.5"),
    ],
)
def test_bad_input_is_refused(changes, error, message):
    graph, labels = mixed(0)
    with pytest.raises(error, match=message):
        in_blocks(**{"propagate": gs.harmonic, "graph": graph, "labels": labels, **changes})
