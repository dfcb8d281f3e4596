import graphssl_jax as gs
from tests.transforms.cases import GRAPH, MASK, TARGETS, frozen, row

TABLE = [
    row(gs.poisson_mbo, GRAPH, TARGETS, mask=MASK, via=frozen(gs.poisson_mbo)),
]
