"""Propagation on Cora, CiteSeer and PubMed, against float64 direct solves."""

import numpy as np
import pytest

import graphssl_jax as gs
from tests.propagation import reference

# On the public split, with unreached nodes counted wrong.
ACCURACY = {
    "cora": {"harmonic": 71.5, "normalized": 73.2, "spreading": 71.1},
    "citeseer": {"harmonic": 48.6, "normalized": 49.2, "spreading": 46.7},
    "pubmed": {"harmonic": 21.9, "normalized": 72.0, "spreading": 71.2},
}


@pytest.fixture(scope="module", params=list(ACCURACY))
def citations(request, load):
    data = load(request.param)
    truth = data["labels"].astype(int)
    labels = np.full(len(truth), -1)
    labels[data["train"]] = truth[data["train"]]
    graph = gs.from_edges(*data["edges"].T, num_nodes=len(truth))

    def accuracy(scores):
        return 100 * np.mean((np.asarray(gs.predict(scores)) == truth)[data["test"]])

    return graph, gs.one_hot(labels, truth.max() + 1), accuracy, ACCURACY[request.param]


@pytest.mark.parametrize(
    ("method", "options"),
    [(gs.harmonic, {}), (gs.label_spreading, {"alpha": 0.9}), (gs.label_spreading, {"alpha": 0.99})],
    ids=["harmonic", "spreading-0.9", "spreading-0.99"],
)
@pytest.mark.slow
def test_labels_agree_with_a_direct_solve(citations, method, options):
    graph, targets, _, _ = citations
    expected = reference.predict(reference.DIRECT[method](graph, targets, **options))
    agreement = np.mean(np.asarray(gs.predict(method(graph, targets, **options).scores)) == expected)
    assert agreement >= 0.998


def test_accuracy_is_that_of_the_reference(citations):
    graph, targets, accuracy, expected = citations
    harmonic = gs.harmonic(graph, targets).scores
    measured = {
        "harmonic": accuracy(harmonic),
        "normalized": accuracy(gs.class_mass_normalize(harmonic, targets.any(axis=1))),
        "spreading": accuracy(gs.label_spreading(graph, targets, alpha=0.9).scores),
    }
    assert measured == pytest.approx(expected, abs=0.25)
