import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import graphssl_jax as gs
from tests import quick

MASK = np.array([True, True, False, True])
value_and_gradient = quick.jit(jax.value_and_grad(lambda x, t: gs.consistency_loss(x, temperature=t, mask=MASK)))


@hypothesis.given(st.integers(0, 99), st.floats(0.1, 2), st.sampled_from([1, 300]))
def test_value_and_gradient_hold_the_sharpened_target_fixed(seed, temperature, scale):
    logits = scale * np.random.default_rng(seed).normal(size=(2, 4, 3))
    p = scipy.special.softmax(logits, axis=2)
    target = p.mean(axis=0) ** (1 / temperature)
    gaps = (p - target / target.sum(axis=1, keepdims=True)) * MASK[:, None]
    logits[:, ~MASK] = np.nan
    value, gradient = value_and_gradient(logits, temperature)
    assert value == pytest.approx((gaps**2).sum() / 6, abs=1e-5)
    assert_allclose(gradient, p * (gaps - (p * gaps).sum(axis=2, keepdims=True)) / 3, atol=1e-5)


def test_bad_input():
    with pytest.raises(ValueError, match="stack the draws"):
        gs.consistency_loss(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="temperature is 0"):
        gs.consistency_loss(np.zeros((2, 4, 3)), temperature=0)
