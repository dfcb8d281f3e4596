import functools

import graphssl_jax as gs
from tests.transforms.cases import GRAPH, LABELS, POINTS, SCALAR, SCORES, row

# The cheapest solve to compile: the blocks are under test here, and the solvers have rows of their own.
SPREAD = functools.partial(gs.label_spreading, solver=gs.Iteration(4))

TABLE = [
    row(gs.extend_scores, POINTS, SCORES, POINTS[:2] + 0.3, k=3, bandwidth=SCALAR),
    row(gs.propagate_in_blocks, GRAPH, LABELS, num_classes=2, propagate=SPREAD, block_size=2),
]
