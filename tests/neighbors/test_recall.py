import jax
import numpy as np
import pytest

import graphssl_jax as gs

KEY = jax.random.key(0)
LINE = np.array([[0.0], [1.0], [2.0], [4.0]])


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([[0, 1, 2], [1, 0, 2], [2, 1, 3], [3, 2, 1]], 1),  # each point first, as faiss lists them
        ([[0, 1, 2], [1, 0, 2], [2, 1, 0], [3, 2, 1]], 1),  # 0 and 3 tie for point 2
        ([[0, 1, 3], [1, 0, 0], [2, -1, -1], [3, 2, 1]], 4 / 8),  # too far, repeated, missing
    ],
)
def test_recall_counts_ties_but_no_repeated_missing_or_own_entry(listed, expected):
    assert gs.estimate_recall(KEY, LINE, listed, k=2) == expected


def test_queries_may_find_the_row_of_their_own_number_and_follow_the_metric():
    x, queries = [[10.0, 0], [0.5, 0.5]], [[1.0, 0], [0, 1]]
    assert gs.estimate_recall(KEY, x, [[0], [1]], queries=queries) == 0.5
    assert gs.estimate_recall(KEY, x, [[0], [1]], queries=queries, metric="cosine") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"neighbors": [[1], [0]]}, "neighbors has shape"),
        ({"neighbors": [[1], [0], [1], [4]]}, r"neighbors\[3, 0\] is 4"),
        ({"k": 2}, "k is 2"),
        ({"num_samples": 0}, "num_samples is 0"),
    ],
)
def test_bad_estimates_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        gs.estimate_recall(KEY, LINE, **{"neighbors": [[1], [0], [1], [2]], **change})
