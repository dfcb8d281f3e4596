import numpy as np
import pytest


@pytest.fixture
def points():
    """Enough points for the search to rank by a matrix product. One shape, so that tests share compilations."""
    return np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


@pytest.fixture
def edges_of():
    """Lists a graph's real edges, as `{(sender, receiver): weight}`."""

    def edges_of(graph):
        rows = zip(graph.senders.tolist(), graph.receivers.tolist(), graph.weights.tolist(), strict=True)
        real = [((i, j), weight) for i, j, weight in rows if i < graph.num_nodes]
        assert len(dict(real)) == len(real)
        return dict(real)

    return edges_of
