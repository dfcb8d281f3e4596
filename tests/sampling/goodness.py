"""The chi-squared test that the samplers' tests share."""

import numpy as np
import scipy.stats


def assert_follows(outcomes, probabilities):
    """Checks draws, given as one index array for each axis of `probabilities`."""
    probabilities = np.asarray(probabilities, np.float64)
    flat = np.ravel_multi_index(tuple(np.asarray(part).ravel() for part in outcomes), probabilities.shape)
    counts = np.bincount(flat, minlength=probabilities.size)
    expected = len(flat) * probabilities.ravel() / probabilities.sum()
    assert counts[expected == 0].sum() == 0
    common = expected >= 5
    assert counts[~common].sum() <= scipy.stats.poisson.isf(1e-6, expected[~common].sum() + 1e-9)
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert scipy.stats.chi2.sf(statistic, common.sum() - 1) > 1e-4
