import functools

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.sparse
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

import graphssl_jax as gs
from tests.propagation import reference

GRAPH, TARGETS = reference.mixed()
REAL = np.asarray(GRAPH.node_mask)[:, None]
SHARES = np.random.default_rng(0).dirichlet([1, 1], 14)


def direct(shares, scale=None, correct=reference.label_spreading, alpha=0.9):
    targets = np.asarray(TARGETS, float)
    labelled = targets.any(axis=1)
    spread = correct(GRAPH, targets - shares, labelled)
    if scale is None:
        error = np.abs(targets - shares)[labelled].sum(axis=1).mean()
        scale = np.minimum(error / (np.abs(spread).sum(axis=1, keepdims=True) + 1e-30), 1000)
    guess = np.where(labelled[:, None], targets, np.clip(shares + scale * spread, 0, 1))
    return reference.label_spreading(GRAPH, guess * REAL, alpha=alpha)


@hypothesis.given(st.integers(0, 99), st.none() | st.floats(0, 3), st.floats(0, 0.95))
def test_scores_are_those_of_direct_solves(seed, scale, alpha):
    shares = np.random.default_rng(seed).dirichlet([1, 1], 14)
    smooth = functools.partial(gs.label_spreading, alpha=alpha)
    result = gs.correct_and_smooth(GRAPH, shares, TARGETS, smooth=smooth, scale=scale)
    assert result.converged
    np.testing.assert_allclose(result.scores, direct(shares, scale, alpha=alpha), atol=1e-4)
    # The model also speaks for nodes that no label reaches, though not for padding.
    assert (result.reached == GRAPH.node_mask).all()


def test_harmonic_gives_the_fixed_diffusion():
    result = gs.correct_and_smooth(GRAPH, SHARES, TARGETS, correct=gs.harmonic, scale=1.0)
    assert result.converged
    np.testing.assert_allclose(result.scores, direct(SHARES, 1.0, reference.harmonic), atol=1e-4)


def test_a_model_without_errors_is_only_smoothed():
    memorised = np.where(TARGETS.any(axis=1, keepdims=True), TARGETS, SHARES)
    scores = gs.correct_and_smooth(GRAPH, memorised, TARGETS).scores
    np.testing.assert_allclose(scores, reference.label_spreading(GRAPH, memorised * REAL), atol=1e-4)


def test_a_failed_correction_is_not_hidden_by_the_smoothing():
    hurried = functools.partial(gs.label_spreading, solver=gs.ConjugateGradient(max_steps=1))
    with pytest.warns(gs.ConvergenceWarning):
        result = gs.correct_and_smooth(GRAPH, SHARES, TARGETS, correct=hurried)
    assert not result.converged
    assert result.residual > 0.01


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"probabilities": np.log(SHARES)}, ValueError, "logits through softmax"),
        ({"probabilities": np.nan * SHARES}, ValueError, r"probabilities\[0\]"),
        ({"probabilities": SHARES[:5]}, ValueError, "probabilities has shape"),
        ({"probabilities": np.full((14, 4), 0.25)}, ValueError, "as many classes"),
        ({"targets": np.zeros(14, int)}, ValueError, "one_hot"),
        ({"scale": -1.0}, ValueError, "scale is -1"),
        ({"smooth": 0.8}, TypeError, "smooth is 0.8, but must be a function"),
        ({"graph": np.eye(14)}, TypeError, "must be a Graph"),
    ],
)
def test_bad_input_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        gs.correct_and_smooth(**{"graph": GRAPH, "probabilities": SHARES, "targets": TARGETS, **changes})


def test_an_mlp_on_cora_gains_twelve_points(load):
    data = load("cora")
    truth, train, test = data["labels"].astype(int), data["train"], data["test"]
    parts = data["features_data"], data["features_indices"], data["features_indptr"]
    features = normalize(scipy.sparse.csr_array(parts, shape=tuple(data["features_shape"])), "l1")
    model = MLPClassifier(64, alpha=0.07, learning_rate_init=0.01, max_iter=500, random_state=0)
    base = model.fit(features[train], truth[train]).predict_proba(features)
    targets = gs.one_hot(np.where(np.isin(np.arange(len(truth)), train), truth, -1), 7)
    scores = gs.correct_and_smooth(gs.from_edges(*data["edges"].T, num_nodes=len(truth)), base, targets).scores
    before, after = (np.mean((np.argmax(s, axis=1) == truth)[test]) for s in (base, np.asarray(scores)))
    assert after - 0.12 > before > 0.55


@pytest.mark.parametrize("smooth", [gs.harmonic, lambda *args: gs.harmonic(*args)], ids=["plain", "wrapped"])
def test_a_smoother_that_clamps_its_input_is_named(smooth):
    pair = gs.from_edges([0], [1], num_nodes=2)
    with pytest.warns(UserWarning, match="smooth gets a guess for every node"):
        gs.correct_and_smooth(pair, np.eye(2), np.eye(2), smooth=smooth)
    with pytest.raises(ValueError, match="smooth gets a guess for every node"):
        gs.correct_and_smooth(pair, [[0, 0, 1], [0.5, 0.5, 0]], gs.one_hot([0, -1], 3), smooth=smooth)
