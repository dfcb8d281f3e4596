import graphssl_jax as gs
from tests.transforms.cases import GRAPH, LABELS, MASK, SCORES, TARGETS, frozen, row

UNTRACEABLE = {"deep_label_propagation"}

TABLE = [
    row(gs.poisson_mbo, GRAPH, TARGETS, mask=MASK, via=frozen(gs.poisson_mbo)),
    row(gs.pseudo_labels, SCORES, LABELS),
]
