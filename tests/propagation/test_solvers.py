"""The three solvers of each propagation, and what they report."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests import quick
from tests.propagation import reference

each_method = pytest.mark.parametrize("method", reference.METHODS)
GRAPH, TARGETS = reference.mixed()


@each_method
@pytest.mark.parametrize(
    "solver", [gs.ConjugateGradient(), gs.ClosedForm(), gs.Iteration(300)], ids=reference.type_name
)
def test_every_solver_matches_a_direct_solve(method, solver):
    result = quick.jit(method)(GRAPH, TARGETS, solver=solver)
    assert result.converged
    assert result.trajectory is None
    assert_allclose(result.scores, reference.DIRECT[method](GRAPH, TARGETS), atol=1e-5)
    assert_array_equal(result.reached, [1] * 8 + [0, 0, 1, 0, 0, 0])


@each_method
def test_trajectory_follows_the_documented_iteration(method):
    graph = gs.from_edges([0, 1, 2, 0], [1, 2, 3, 2], [1.0, 2.0, 3.0, 4.0], num_nodes=4)
    targets, matrix = np.asarray(gs.one_hot([0, -1, -1, 1], 2)), reference.matrix(graph).toarray()
    degree, labelled = matrix.sum(axis=1, keepdims=True), targets.any(axis=1, keepdims=True)
    scores, step = {
        gs.harmonic: (targets, lambda f: np.where(labelled, targets, matrix @ f / degree)),
        gs.label_spreading: (targets, lambda f: 0.9 * matrix @ (f / degree**0.5) / degree**0.5 + 0.1 * targets),
        gs.poisson: (0 * targets, lambda u: u + 0.9 * (targets - labelled / 2 - degree * u + matrix @ u) / degree),
    }[method]
    result = quick.jit(method)(graph, targets, solver=gs.Iteration(4, trajectory=True))
    assert_allclose(result.trajectory, [scores := step(scores) for _ in range(4)], atol=1e-6)
    assert_allclose(result.trajectory[-1], result.scores, atol=1e-6)
    assert (result.num_steps, result.converged) == (4, False)


@each_method
def test_warm_start_saves_steps_and_a_bad_one_changes_nothing(method):
    solver = gs.ConjugateGradient(tol=1e-5)
    exact = reference.DIRECT[method](GRAPH, TARGETS)
    noise = np.random.default_rng(0).normal(size=exact.shape)
    warm, bad = (quick.jit(method)(GRAPH, TARGETS, solver=solver, init=init) for init in (exact, noise))
    assert warm.num_steps == 0 < bad.num_steps
    assert_allclose([warm.scores, bad.scores], [exact, exact], atol=1e-4)
    assert not np.asarray(bad.scores)[~np.asarray(bad.reached)].any()


@each_method
def test_iteration_continues_from_a_warm_start(method):
    exact = reference.DIRECT[method](GRAPH, TARGETS)
    assert_allclose(quick.jit(method)(GRAPH, TARGETS, solver=gs.Iteration(1), init=exact).scores, exact, atol=1e-5)


@each_method
def test_missed_tolerance_warns_at_the_callers_line(method):
    with pytest.warns(gs.ConvergenceWarning, match=f"{method.__name__} did not converge in 1 steps") as caught:
        result = method(GRAPH, TARGETS, solver=gs.ConjugateGradient(max_steps=1))
    assert not result.converged
    assert result.residual > 1e-3
    assert caught[0].filename == __file__


def test_overflowed_graph_is_not_called_converged():
    build = quick.jit(lambda x: gs.radius_graph(x, radius=1.0, max_neighbors=1))
    result = quick.jit(gs.label_spreading)(build(np.arange(4.0)[:, None] / 10), np.eye(4), solver=gs.Iteration(300))
    assert result.residual < 1e-5
    assert not result.converged


def test_sweeping_alpha_and_the_limits_does_not_recompile(caplog):
    def run(alpha, tol, max_steps):
        return gs.label_spreading(GRAPH, TARGETS, alpha=alpha, solver=gs.ConjugateGradient(tol, max_steps=max_steps))

    run(0.9, 1e-3, 100)
    with jax.log_compiles(), warnings.catch_warnings(action="ignore", category=gs.ConvergenceWarning):
        swept, loose, cut = run(0.5, 1e-6, 50), run(0.5, 0.1, 50), run(0.99, 1e-6, 1)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
    assert_allclose(swept.scores, reference.label_spreading(GRAPH, TARGETS, alpha=0.5), atol=1e-5)
    assert swept.residual <= 1e-6 < loose.residual <= 0.1
    assert cut.num_steps == 1


@each_method
def test_vmap_over_stacked_graphs_matches_each_alone(method):
    graphs = [gs.from_edges(range(n - 1), range(1, n), np.arange(1.0, n), num_nodes=n) for n in (2, 4, 5)]
    # The last label falls on a padding node in all but the largest graph.
    targets = gs.one_hot([[0, 1, -1, -1, 0], [1, -1, -1, 0, 1], [0, -1, -1, -1, 1]], 2)
    result = quick.jit(jax.vmap(method))(gs.stack(graphs), targets)
    assert result.converged.all()
    for graph, given, scores in zip(graphs, np.asarray(targets), np.asarray(result.scores), strict=True):
        size = graph.num_nodes
        assert_allclose(scores[:size], reference.DIRECT[method](graph, given[:size]), atol=1e-5)
        assert not scores[size:].any()
