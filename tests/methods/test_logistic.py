import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import graphssl_jax as gs
from tests import quick


def blobs(seed=0, num_classes=4):
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % num_classes
    return (rng.normal(size=(num_classes, 5))[labels] + rng.normal(size=(60, 5))).astype(np.float32), labels


def peer(vectors, labels, c=1.0):
    return LogisticRegression(C=c, solver="newton-cg", tol=1e-10, max_iter=1000).fit(vectors.astype(float), labels)


@hypothesis.given(st.integers(0, 99), st.sampled_from([0.01, 1.0, 100.0]), st.sampled_from([0.01, 1, 30]))
def test_softmax_matches_scikit_learn_on_shifted_and_scaled_columns(seed, c, scale):
    vectors, labels = blobs(seed)
    vectors = (vectors + 20) * np.float32([scale, 1, 1, scale, 1])
    classifier = gs.logistic_regression(vectors, labels, c=c)
    assert classifier.converged
    expected = peer(vectors, labels, c).predict_proba(vectors)
    np.testing.assert_allclose(classifier.predict_probabilities(vectors), expected, atol=5e-3)


@pytest.mark.parametrize("present", [[0, 1, 3], [1, 2]])
def test_unlabelled_rows_and_classes_without_an_example_change_nothing(present):
    vectors, labels = blobs()
    kept, mask = np.isin(labels, present), np.arange(60) < 50
    classifier = gs.logistic_regression(vectors, np.where(kept, labels, -1), mask=mask, num_classes=4)
    expected, reference = np.zeros((60, 4)), peer(vectors[kept & mask], labels[kept & mask])
    expected[:, present] = reference.predict_proba(vectors)
    np.testing.assert_allclose(classifier.predict_probabilities(vectors), expected, atol=1e-3)
    np.testing.assert_array_equal(classifier.predict(1e4 * vectors), reference.predict(1e4 * vectors))


def test_a_single_class_is_certain():
    vectors, _ = blobs()
    classifier = gs.logistic_regression(vectors, np.full(60, 2), num_classes=4)
    np.testing.assert_array_equal(classifier.predict_probabilities(vectors), np.tile([0, 0, 1, 0], (60, 1)))


def test_multi_label_is_one_against_the_rest_even_when_traced():
    vectors, labels = blobs()
    table, mask = np.stack([labels < 2, labels % 3 == 0, labels < 0, labels >= 0], axis=1), np.arange(60) < 45
    classifier = quick.jit(gs.logistic_regression)(np.where(mask[:, None], vectors, np.nan), table, mask=mask, c=0.5)
    columns = [peer(vectors[mask], table[mask, k], 0.5).predict_proba(vectors)[:, 1] for k in range(2)]
    expected = np.stack([*columns, np.zeros(60), np.ones(60)], axis=1)
    np.testing.assert_allclose(classifier.predict_probabilities(vectors), expected, atol=1e-3)
    np.testing.assert_array_equal(classifier.predict(vectors), expected > 0.5)


def test_an_unfinished_fit_warns():
    with pytest.warns(gs.ConvergenceWarning, match="max_steps"):
        assert not gs.logistic_regression(*blobs(), max_steps=1).converged


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([-1, -1], {}, "No row is labelled"),
        ([0, 1], {"mask": [False, False]}, "No row is labelled"),
        ([0, 2], {"num_classes": 2}, r"labels\[1\] is 2"),
        ([0.0, 1.0], {}, "must hold integers"),
        ([0, 1, 1], {}, "labels has shape"),
        ([[0, 2], [1, 0]], {}, "True or False"),
        ([0, 1], {"c": 0}, "c is 0"),
    ],
)
def test_bad_input(labels, options, message):
    with pytest.raises(ValueError, match=message):
        gs.logistic_regression([[0.0], [1.0]], labels, **options)


def test_traced_labels_need_the_number_of_classes():
    with pytest.raises(ValueError, match="num_classes"):
        jax.jit(gs.logistic_regression)(*blobs())
