import numpy as np

import graphssl_jax as gs
from tests.transforms.cases import KEY, POINTS, row

# The fewest points that are searched by cells rather than exactly.
CLOUD = np.random.default_rng(0).normal(size=(120, 2)).astype(np.float32)

TABLE = [
    row(gs.approximate_neighbors, KEY, CLOUD, k=2, effort=0.2),
    row(gs.estimate_recall, KEY, POINTS, np.roll(np.arange(6, dtype=np.int32), 1)[:, None], num_samples=4),
]
