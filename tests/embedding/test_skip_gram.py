import jax
import networkx
import numpy as np
import pytest
import sklearn.metrics

import graphssl_jax as gs

KEY = jax.random.key(0)
METHODS = [gs.deepwalk, gs.node2vec, gs.line]
CLUB = networkx.karate_club_graph()


def neighbor_agreement(vectors, labels):
    similarity = sklearn.metrics.pairwise.cosine_similarity(vectors)
    np.fill_diagonal(similarity, -np.inf)
    return (labels[similarity.argmax(axis=1)] == labels).mean()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_karate_clubs_factions_separate_and_a_key_repeats(method):
    graph, factions = gs.from_networkx(CLUB), np.array([club for _, club in CLUB.nodes(data="club")])
    result = method(KEY, graph)
    assert result.vectors.shape == (34, 128)
    assert neighbor_agreement(result.vectors, factions) >= 0.88
    assert result.losses[-1] < 0.95 * result.losses[0]
    assert (method(KEY, graph).vectors == result.vectors).all()


@pytest.mark.large
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_hubs_stay_finite_and_lone_nodes_get_zeros(method):
    """Two stars of 500 leaves, a node with no edge, and padding."""
    leaves = np.arange(2, 1002)
    graph = gs.pad(gs.from_edges(leaves % 2, leaves, num_nodes=1003), num_nodes=1004, num_edges=1010)
    vectors = np.asarray(method(KEY, graph, dim=8).vectors)
    assert np.abs(vectors).max() < 10
    assert neighbor_agreement(vectors[leaves], leaves % 2) == 1
    assert not vectors[1002:].any()


def test_dead_ends_train_nothing_but_their_own_nodes():
    graph = gs.from_edges([1], [2], num_nodes=4, directed=True)
    vectors = gs.node2vec(KEY, graph, dim=4, walk_length=4, q=0.5).vectors
    assert np.isfinite(vectors).all() and vectors.any(axis=1).tolist() == [False, True, True, False]


@pytest.mark.parametrize("method", [gs.deepwalk, gs.node2vec])
@pytest.mark.slow
def test_blogcatalogs_hubs_train_well(method, load):
    data = load("blogcatalog")
    vectors = method(KEY, gs.from_edges(*data["edges"].T, num_nodes=10_312), dim=32, walks_per_node=4).vectors
    train = np.arange(len(vectors)) % 2 == 0
    logits = gs.logistic_regression(vectors, data["labels"], mask=train).logits(vectors)
    hits = data["labels"][np.arange(len(vectors)), logits.argmax(axis=1)]
    # Always naming the largest group is right for 16% of the bloggers.
    assert hits[~train].mean() > 0.3


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (gs.node2vec, {"p": 0}, "p is 0"),
        (gs.node2vec, {"q": -1.0}, "q is -1"),
        (gs.node2vec, {"dim": 0}, "dim is 0"),
        (gs.deepwalk, {"walk_length": 1}, "walk_length is 1"),
        (gs.deepwalk, {"learning_rate": -1}, "learning_rate is -1"),
        (gs.line, {"order": 3}, "order is 3"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(KEY, gs.from_networkx(CLUB), **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_graph_without_edges_is_refused(method):
    with pytest.raises(ValueError, match="no edge"):
        method(KEY, gs.from_edges([], [], num_nodes=3))
