"""Numbers that look random and are the same with every version of every library, for tests with an accuracy floor."""

import hashlib
import math
import statistics

import numpy as np


def uniform(name, *shape):
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * math.prod(shape)), "<u4")
    return ((words + 0.5) / 2**32).reshape(shape)


def normal(name, *shape):
    return np.vectorize(statistics.NormalDist().inv_cdf)(uniform(name, *shape)).astype(np.float32)
