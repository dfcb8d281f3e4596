import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits

import graphssl_jax as gs

PAIR = np.array([[0.0], [1.0]], np.float32)


def problem(seed):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape).astype(np.float32) for shape in [(12, 3), (12, 2), (4, 3)])


def reference(x, scores, queries, bandwidth=None, metric="euclidean", k=5):
    nearest = cdist(queries, x, metric).argsort(axis=1)[:, :k]
    if np.ndim(bandwidth):
        x, queries, bandwidth = x / bandwidth, queries / bandwidth, 1
    d = np.take_along_axis(cdist(queries, x, metric), nearest, axis=1)
    logits = -4 * (d / d[:, -1:]) ** 2 if bandwidth is None else -((d / bandwidth) ** 2) / 2
    return np.einsum("mk,mkc->mc", softmax(logits, axis=1), scores[nearest])


@pytest.mark.parametrize(
    ("bandwidth", "metric"),
    [(None, "euclidean"), (0.7, "euclidean"), (np.array([0.5, 1, 2]), "euclidean"), (None, "cosine"), (0.3, "cosine")],
)
@hypothesis.given(seed=st.integers(0, 2**31))
def test_signed_scores_get_the_float64_kernel_mean(bandwidth, metric, seed):
    x, scores, queries = problem(seed)
    actual = gs.extend_scores(x, scores, queries, k=5, bandwidth=bandwidth, metric=metric)
    np.testing.assert_allclose(actual, reference(x, scores, queries, bandwidth, metric), atol=2e-5)


def test_an_earlier_search_is_reused_and_its_gaps_are_skipped():
    x, scores, queries = problem(0)
    found = gs.nearest_neighbors(x, k=5, queries=queries)
    np.testing.assert_allclose(
        gs.extend_scores(x, scores, queries, neighbors=found), reference(x, scores, queries), atol=1e-5
    )
    gaps = np.array(found.indices)
    gaps[:, 3:], gaps[0] = -1, -1
    actual = gs.extend_scores(x, scores, queries, neighbors=gaps)
    np.testing.assert_allclose(actual[1:], reference(x, scores, queries, k=3)[1:], atol=1e-5)
    assert not actual[0].any()


def test_other_kernels():
    x, scores, queries = problem(0)
    plain_mean = reference(x, scores, queries, bandwidth=1e9)
    np.testing.assert_allclose(
        gs.extend_scores(x, scores, queries, k=5, kernel=gs.binary_kernel), plain_mean, atol=1e-6
    )
    assert not gs.extend_scores(x, scores, queries, k=5, kernel=jnp.zeros_like).any()


def test_a_point_far_from_all_data_gets_finite_probabilities_and_gradients():
    def extend(query, bandwidth):
        return gs.extend_scores(PAIR, np.eye(2), query, bandwidth=bandwidth)

    far = np.array([[100.0]], np.float32)
    assert gs.predict(extend(far, 1.0)).tolist() == [1]
    np.testing.assert_allclose(gs.probabilities(extend(far, 1.0)), [[0, 1]], atol=1e-30)
    assert np.isfinite(extend(1e30 * far, 1.0)).all()
    slopes = jax.jit(jax.grad(lambda *inputs: extend(*inputs)[0, 1], (0, 1)))
    assert all(np.isfinite(slope).all() for slope in slopes(far, 1.0))
    # The log-odds are (q - 1/2)/σ², and the slope of the logistic function at one is 0.19661.
    by_query, by_bandwidth = slopes(np.array([[1.5]], np.float32), 1.0)
    assert (by_query.item(), by_bandwidth.item()) == pytest.approx((0.19661, -2 * 0.19661), abs=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_wrapped_gaussian_agrees_at_any_distance_and_a_compact_kernel_keeps_its_zeros(transform):
    queries = np.array([[0.5], [12.3], [13.5], [100.0]], np.float32)

    def extend(kernel):
        return transform(lambda q: gs.extend_scores(PAIR, np.eye(2), q, bandwidth=1.0, kernel=kernel))(queries)

    plain = extend(gs.gaussian_kernel)
    np.testing.assert_allclose(plain, reference(PAIR, np.eye(2), queries, 1.0), rtol=1e-4, atol=1e-37)
    np.testing.assert_array_equal(extend(lambda s: gs.gaussian_kernel(s)), plain)
    assert gs.predict(extend(lambda s: jnp.maximum(1 - s, 0))).tolist() == [0, -1, -1, -1]
    truncated = extend(lambda s: jnp.where(s < 140, gs.gaussian_kernel(s), 0))
    assert truncated.tolist() == [[0.5, 0.5], [0, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize("height", [0.0, 10.0, 11.43, 20.0], ids=["near", "faint", "straddling", "underflowing"])
def test_derivatives_by_what_a_kernel_closes_over_are_those_by_the_bandwidth(height):
    def share(scale, bandwidth):
        def kernel(scaled):
            return scale[0] * jnp.exp(-scaled / (2 * scale[1] ** 2))

        x = [[0.0, 0.0], [1.0, 0.0]]
        return gs.extend_scores(x, np.eye(2), [[1.0, height]], bandwidth=bandwidth, kernel=kernel)[0, 1]

    # The log-odds are 1/2σ² at any height, as a difference of two numbers that grow with its square.
    by_scale, by_bandwidth = jax.grad(share, (0, 1))(jnp.ones(2), 1.0)
    np.testing.assert_allclose([*by_scale, by_bandwidth], [0, -0.23500, -0.23500], atol=1e-3)
    assert jax.hessian(share, 1)(jnp.ones(2), 1.0) == pytest.approx(0.64745, abs=0.01 + 1e-4 * height**2)


@pytest.mark.parametrize(
    ("scores", "query", "expected"),
    [([[0, 1e-19], [0, 0]], 100.0, 1), ([[-1, 1], [1, -1]], 0.5, 1), ([[0, 0], [0, 0]], 0.5, -1)],
    ids=["underflow", "tie", "unreached"],
)
def test_only_points_among_unreached_ones_get_no_class(scores, query, expected):
    assert gs.predict(gs.extend_scores(PAIR, scores, [[query]], bandwidth=1.0)).tolist() == [expected]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queries": [[0.0, 1.0]]}, r"queries has shape \(1, 2\).*as many features as x"),
        ({"queries": [[np.nan]]}, "queries.* must be finite"),
        ({"scores": np.eye(3)}, "a row for each row of x"),
        ({"k": 3}, "k is 3, but it must be at most 2"),
        ({"bandwidth": 0.0}, "bandwidth is 0.0"),
        ({"neighbors": [[2]]}, "neighbors.* must be from -1 to 1"),
        ({"neighbors": [[0], [1]]}, "for each row of queries"),
        ({"kernel": jnp.negative}, "the kernel's weights"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        gs.extend_scores(**{"x": PAIR, "scores": np.eye(2), "queries": [[0.5]], "bandwidth": 1.0, **changes})


@pytest.mark.slow
def test_new_digits_are_labelled_nearly_as_well_as_those_in_the_graph():
    x, truth = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, truth, old = x[order], truth[order], 1500
    whole = gs.knn_graph(x)
    # Padded alike, the two graphs share one compiled solve.
    graphs = [gs.pad(graph, num_nodes=len(x), num_edges=whole.num_edges) for graph in (gs.knn_graph(x[:old]), whole)]
    accuracies = []
    for draw in range(10):
        labels = np.full(len(x), -1)
        for digit in range(10):
            labels[np.flatnonzero(truth[:old] == digit)[5 * draw : 5 * draw + 5]] = digit
        before, together = (np.asarray(gs.poisson(graph, gs.one_hot(labels, 10)).scores) for graph in graphs)
        later = np.asarray(gs.extend_scores(x[:old], before[:old], x[old:]))
        accuracies.append([np.mean(scores.argmax(axis=1) == truth[old:]) for scores in (later, together[old:])])
    as_new, in_graph = 100 * np.mean(accuracies, axis=0)
    assert as_new >= max(90, in_graph - 1.5)
