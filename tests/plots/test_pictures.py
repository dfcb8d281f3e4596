import jax
import networkx
import numpy as np
import pytest
import scipy.spatial
from matplotlib.figure import Figure

import graphssl_jax as gs

SHARES, LABELS = np.array([[0.9, 0.1]] * 4 + [[0.4, 0.6]] * 2 + [[0.5, 0.5]]), [0, 0, 0, 1, 1, 0, -1]


@pytest.fixture
def ax():
    return Figure().subplots()


def test_reliability(ax):
    np.testing.assert_allclose(
        gs.plot_reliability(SHARES, LABELS, ax=ax).lines[0].get_xydata(), [[0.6, 0.5], [0.9, 0.75]]
    )


def test_accuracy_kept(ax):
    np.testing.assert_allclose(
        gs.plot_accuracy_kept(SHARES, LABELS, ax=ax).lines[0].get_xydata(), [[4 / 6, 0.75], [1, 4 / 6]]
    )


def test_labels_are_drawn_where_they_are_and_names_stay_text(ax):
    points = np.array([[0.0, 1], [0, 2], [9, 1], [9, 2]])
    result = gs.classify(jax.random.key(0), ["$\\a$", None, "_b", None], features=points, method="features")
    gs.plot_labels(result, points, given=[True, False, True, False], ax=ax).figure.draw_without_rendering()
    np.testing.assert_allclose(ax.collections[0].get_offsets(), points[:2])
    assert [text.get_text().strip() for text in ax.get_legend().texts] == [r"\$\a\$", "_b", "given"]


def test_a_grid_is_laid_out_as_a_grid():
    grid = networkx.grid_2d_graph(12, 20)
    positions = gs.graph_layout(jax.random.key(0), gs.from_networkx(grid))
    assert scipy.spatial.procrustes(np.array(grid.nodes, float), positions)[2] < 0.05
