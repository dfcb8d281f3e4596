import itertools

import hypothesis
import hypothesis.extra.numpy
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import graphssl_jax as gs


@hypothesis.given(hypothesis.extra.numpy.arrays(int, (3, 5), elements=st.integers(-1, 9)), st.sampled_from([1, 3, 9]))
def test_pairs_are_those_of_a_double_loop(walks, window):
    pairs = jax.device_get(gs.context_pairs(walks, window=window))
    expected = [
        (walk[i], walk[j])
        for walk in walks
        for i, j in itertools.permutations(range(5), 2)
        if abs(i - j) <= window and min(walk[i], walk[j]) >= 0
    ]
    assert list(zip(pairs.centers[pairs.mask], pairs.contexts[pairs.mask], strict=True)) == expected
    assert not (pairs.centers | pairs.contexts)[~pairs.mask].any()
    assert pairs.centers.dtype == pairs.contexts.dtype == np.int32


def test_walks_of_one_node_have_no_pairs():
    assert gs.context_pairs([[1], [2]], window=2).mask.shape == (0,)


@pytest.mark.parametrize(
    ("walks", "window", "message"),
    [([[0, 1]], 0, "window is 0"), ([[0, -2]], 1, "is -2"), ([[0.0]], 1, "integers"), (3, 1, "walks has shape")],
)
def test_bad_input_is_named(walks, window, message):
    with pytest.raises(ValueError, match=message):
        gs.context_pairs(walks, window=window)
