import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests.embedding import matrices

KEY = jax.random.key(0)
GROUPS = np.arange(60) // 20
OPTIONS = {"dim": 4, "hidden": (16,), "batch_size": 32, "num_steps": 200, "learning_rate": 0.02, "weight_decay": 0.1}


def communities(scale=1.0):
    """Three groups of 20 nodes, an isolated node, and padding."""
    linked = np.random.default_rng(0).random((60, 60)) < np.where(GROUPS[:, None] == GROUPS, 0.3, 0.01)
    senders, receivers = np.nonzero(linked)
    graph = gs.from_edges(senders, receivers, np.full(len(senders), scale), num_nodes=61)
    return gs.pad(graph, num_nodes=64, num_edges=400)


@pytest.mark.parametrize("method", [gs.sdne, gs.dngr])
def test_codes_separate_communities_at_any_scale_of_the_weights(method, caplog):
    found = method(KEY, communities(), **OPTIONS)
    vectors = np.asarray(found.vectors)
    centres = vectors[:60].reshape(3, 20, -1).mean(axis=1)
    assert np.mean(np.linalg.norm(vectors[:60, None] - centres, axis=2).argmin(axis=1) == GROUPS) >= 0.95
    assert found.losses.shape == (200,) and found.losses[-20:].mean() < found.losses[0] / 2
    assert np.isfinite(vectors).all() and not vectors[61:].any()

    tiny = communities(2.0**-80)
    with jax.log_compiles():
        assert_allclose(method(KEY, tiny, **OPTIONS).vectors, vectors, atol=1e-5)
        assert not np.allclose(method(KEY, tiny, **OPTIONS | {"alpha": 0.5, "weight_decay": 1.0}).vectors, vectors)
    assert "Compiling" not in caplog.text


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_sdne_loss_is_the_formula_and_batches_are_unbiased(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((4, 4)) * (rng.random((4, 4)) < 0.6)
    outputs, codes = rng.normal(size=(4, 4)), 100 + rng.normal(size=(4, 2))
    errors = ((outputs - weights) * np.where(weights > 0, 3, 1)) ** 2
    expected = (errors.sum() + 0.7 * (weights * ((codes[:, None] - codes) ** 2).sum(axis=2)).sum()) / 4

    def loss(nodes):
        return gs.sdne_loss(weights[nodes], outputs[nodes], codes[nodes], nodes, alpha=0.7, beta=3.0)

    assert loss([2, 0, 3, 1]) == pytest.approx(expected, rel=1e-4)
    assert np.mean([loss(list(pair)) for pair in itertools.combinations(range(4), 2)]) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("window", "alpha"), [(1, 1.0), (6, 0.7)])
def test_ppmi_rows_match_the_dense_recurrence(directed, window, alpha):
    graph, nodes = matrices.random_graph(directed=directed), np.arange(matrices.SIZE)[::-1]
    rows = gs.surfing_ppmi(graph, window=window, alpha=alpha).rows(nodes)
    assert_allclose(rows, matrices.ppmi(graph, window, alpha)[nodes], atol=1e-4)


def test_losses_check_their_shapes():
    rows = np.eye(3)
    with pytest.raises(ValueError, match="reconstructions has shape"):
        gs.dngr_loss(rows, rows[0])
    with pytest.raises(ValueError, match="codes has shape"):
        gs.sdne_loss(rows, rows, rows[:2], [0, 1, 2])
    with pytest.raises(ValueError, match=r"nodes\[2\] is 3"):
        gs.sdne_loss(rows, rows, rows, [0, 1, 3])
