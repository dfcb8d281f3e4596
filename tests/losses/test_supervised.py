import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import graphssl_jax as gs

RNG = np.random.default_rng(0)
LOGITS, SOFT = RNG.normal(size=(5, 3)), RNG.dirichlet(np.ones(3), 5)
MASK, LABELS = np.array([1, 1, 0, 1, 0], bool), np.array([2, -1, 0, 1, 1])
LOGS = scipy.special.log_softmax(LOGITS, axis=1)


def test_a_mask_and_one_hot_targets_say_what_labels_do():
    for labels in (LABELS, gs.one_hot(LABELS, 3)):
        assert_allclose(gs.masked_cross_entropy(LOGITS, labels, mask=MASK), -(LOGS[0, 2] + LOGS[3, 1]) / 2, rtol=1e-6)


def test_soft_targets_give_a_weighted_mean():
    expected = np.average(-(SOFT * LOGS).sum(axis=1), weights=MASK * np.arange(5))
    assert_allclose(gs.masked_cross_entropy(LOGITS, SOFT, mask=MASK, weights=np.arange(5)), expected, rtol=1e-6)


def test_a_multi_label_row_without_a_class_counts_only_under_a_mask():
    targets, chances = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1, 0], [0, 0, 0]]), scipy.special.expit(LOGITS)
    losses = -np.log(np.where(targets, chances, 1 - chances)).sum(axis=1)
    assert_allclose(gs.masked_cross_entropy(LOGITS, targets, multi_label=True), losses[[0, 2, 3]].mean(), rtol=1e-6)
    assert_allclose(gs.masked_cross_entropy(LOGITS, targets, mask=MASK, multi_label=True), losses[MASK].mean(), 1e-6)


@pytest.mark.parametrize("multi_label", [False, True])
def test_rows_that_do_not_count_may_hold_anything(multi_label):
    logits, targets = (np.where(MASK[:, None], x, np.nan) for x in (LOGITS, SOFT))
    gradient = jax.grad(gs.masked_cross_entropy)(logits, targets, mask=MASK, multi_label=multi_label)
    chances = scipy.special.expit(LOGITS) if multi_label else np.exp(LOGS)
    assert_allclose(gradient, MASK[:, None] * (chances - SOFT) / 3, atol=1e-6)


def test_targets_out_of_range_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        gs.masked_cross_entropy(LOGITS, LOGITS)
