"""Poisson learning on raw MNIST, against the accuracy of GraphLearning."""

import numpy as np
import pytest

import graphssl_jax as gs


@pytest.fixture(scope="module")
def mnist(load):
    data = load("mnist")
    return gs.knn_graph(data["images"], k=10), data


@pytest.mark.parametrize(("label_sets", "expected"), [("labelled_1", 82.3), ("labelled_5", 92.7)])
@pytest.mark.slow
def test_poisson_reaches_the_reference_accuracy(mnist, label_sets, expected):
    graph, data = mnist
    truth, accuracies = data["labels"].astype(int), []
    for labelled in data[label_sets][:10]:
        labels = np.full(len(truth), -1)
        labels[labelled] = truth[labelled]
        predicted = np.asarray(gs.predict(gs.poisson(graph, gs.one_hot(labels, 10)).scores))
        accuracies.append(100 * np.mean((predicted == truth)[labels < 0]))
    assert np.mean(accuracies) == pytest.approx(expected, abs=0.3)
