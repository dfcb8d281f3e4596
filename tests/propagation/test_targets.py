"""The kinds of targets, and the inputs that are refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests.propagation import reference

each_method = pytest.mark.parametrize("method", reference.METHODS)
GRAPH, TARGETS = reference.mixed()
MASK = np.asarray(TARGETS).any(axis=1)


def targets_of(rows, fill=0.0):
    targets = np.full(TARGETS.shape, fill, np.float32)
    targets[MASK] = rows
    return targets


def test_one_hot_gives_unlabelled_rows_zeros():
    assert_array_equal(gs.one_hot([2, -1, 0], 3), [[0, 0, 1], [0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("labels", [[3], [-2], [0.5], np.array([2**32 + 1])])
def test_one_hot_refuses_other_labels(labels):
    with pytest.raises(ValueError, match="labels"):
        gs.one_hot(labels, 3)


@each_method
@pytest.mark.parametrize(
    "rows",
    [[[0.7, 0.3], [0.5, 0.5], [0.1, 0.9], [0.2, 0.8], [1, 0]], [[1, 1], [1, 0], [0, 1], [1, 1], [0, 1]]],
    ids=["soft", "multi-label"],
)
def test_soft_and_multi_label_targets_need_no_mask(method, rows):
    targets = targets_of(rows)
    assert_allclose(method(GRAPH, targets).scores, reference.DIRECT[method](GRAPH, targets), atol=1e-5)


@each_method
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_real_targets_may_be_zero_and_unlabelled_rows_are_ignored(method, scale):
    targets = scale * targets_of([[0, 0], [-3, 2], [5, 0.5], [-1, -1], [2, 7]], fill=np.nan)
    expected = reference.DIRECT[method](GRAPH, targets, MASK)
    assert_allclose(method(GRAPH, targets, mask=MASK).scores, expected, atol=2e-5 * scale)


@each_method
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.int32])
def test_narrow_targets_are_solved_in_float32(method, dtype):
    scores = method(GRAPH, TARGETS.astype(dtype)).scores
    assert scores.dtype == jnp.float32
    assert_allclose(scores, reference.DIRECT[method](GRAPH, TARGETS), atol=1e-5)


@pytest.mark.parametrize("method", [gs.harmonic, gs.poisson])
def test_real_targets_without_a_mask_are_refused(method):
    with pytest.raises(ValueError, match="pass mask="):
        method(GRAPH, 3 * TARGETS)


@each_method
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": gs.stack([GRAPH, GRAPH])}, "vmap"),
        ({"targets": np.zeros((13, 2))}, r"targets has shape \(13, 2\)"),
        ({"targets": np.zeros(14, int)}, "one_hot"),
        ({"targets": np.zeros((14, 0))}, "number of columns"),
        ({"targets": targets_of(np.nan)}, r"targets\[0, 0\] is nan"),
        ({"targets": targets_of(np.inf), "mask": MASK}, "labelled rows must be finite"),
        ({"mask": MASK[1:]}, "mask has shape"),
        ({"mask": np.arange(14)}, "True or False"),
        ({"init": np.zeros((14, 3))}, "init has shape"),
        ({"init": targets_of(np.nan)}, "init.* is nan"),
        ({"solver": gs.ConjugateGradient(tol=-1.0)}, "tol is -1"),
        ({"solver": gs.Iteration(-1)}, "num_steps is -1"),
        ({"graph": gs.from_edges([0], [1], num_nodes=20_001), "solver": gs.ClosedForm()}, "limited to 20,000"),
    ],
)
def test_bad_input_is_refused_by_name(method, change, message):
    with pytest.raises(ValueError, match=message):
        method(**{"graph": GRAPH, "targets": TARGETS, **change})


@pytest.mark.parametrize("alpha", [-0.1, 1.0, np.nan, [0.5, 0.9]])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        gs.label_spreading(GRAPH, TARGETS, alpha=alpha)
