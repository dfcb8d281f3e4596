"""What the spectral, factorised and autoencoder embeddings have in common."""

import contextlib
import functools
import math

import jax
import numpy as np
import pytest

import graphssl_jax as gs
from tests import quick

KEY = jax.random.key(0)
METHODS = [gs.laplacian_eigenmaps, gs.lle, gs.hope, gs.netmf, gs.sdne, gs.dngr]
GRAPH = gs.from_edges([1], [2], num_nodes=4)
DIRECTED = gs.from_edges([1], [2], num_nodes=4, directed=True)
BRIEF = {gs.netmf: {"window": 1}, gs.sdne: {"num_steps": 2}, gs.dngr: {"num_steps": 2}}


@pytest.mark.parametrize("method", METHODS)
def test_isolated_nodes_get_finite_rows_and_derivatives_are_finite_or_refused(method):
    def vectors(weights):
        return method(KEY, GRAPH.with_weights(weights), dim=2, **BRIEF.get(method, {})).vectors

    found = np.asarray(quick.jit(vectors)(GRAPH.weights))
    assert found.shape == (4, 2) and np.isfinite(found).all()
    assert (found[0] == found[3]).all() and (found[0] != found[1]).any()
    is_smooth = method is gs.laplacian_eigenmaps
    with contextlib.nullcontext() if is_smooth else pytest.raises(TypeError, match="cannot be differentiated"):
        assert np.isfinite(jax.jacrev(vectors)(GRAPH.weights)).all()


@pytest.mark.parametrize("method", METHODS)
def test_dim_must_fit_the_real_nodes(method):
    with pytest.raises(ValueError, match=rf"dim is 10, but on 4 nodes {method.__name__} has at most"):
        method(KEY, gs.pad(GRAPH, num_nodes=20, num_edges=1), dim=10)
    with pytest.raises(TypeError, match="must be a Graph"):
        method(KEY, np.eye(4), dim=2)


@pytest.mark.parametrize(
    ("method", "graph", "options", "message"),
    [
        (gs.laplacian_eigenmaps, GRAPH, {"dim": 4}, "at most 3"),
        (gs.laplacian_eigenmaps, DIRECTED, {}, "symmetrize"),
        (gs.lle, DIRECTED, {}, "symmetrize"),
        (gs.netmf, DIRECTED, {}, "symmetrize"),
        (gs.hope, GRAPH, {"dim": 3}, "must be even"),
        (gs.hope, GRAPH, {"decay": -0.1}, "decay is -0.1"),
        (gs.hope, DIRECTED, {"tol": None}, "tol is None"),
        (gs.netmf, GRAPH, {"tol": None}, "tol is None"),
        (gs.netmf, GRAPH, {"window": 0}, "window is 0"),
        (gs.sdne, GRAPH, {"hidden": 8}, "sequence of layer widths"),
        (gs.sdne, GRAPH, {"learning_rate": 0.0}, "learning_rate is 0"),
        (gs.dngr, GRAPH, {"noise": 1.0}, "noise is 1"),
        (gs.dngr, GRAPH, {"alpha": 1.5}, "alpha is 1.5"),
    ],
)
def test_bad_options(method, graph, options, message):
    with pytest.raises(ValueError, match=message):
        method(KEY, graph, **{"dim": 2, **options})


@pytest.mark.parametrize("method", [gs.laplacian_eigenmaps, gs.lle, gs.hope, gs.netmf, gs.dngr])
def test_a_seed_is_no_key_even_on_a_small_graph(method):
    with pytest.raises(TypeError, match="key has type int, but must be a PRNG key"):
        method(0, GRAPH, dim=2)


def test_raw_and_mapped_keys_are_taken():
    keys = jax.random.split(jax.random.PRNGKey(0), 3)
    assert jax.eval_shape(jax.vmap(lambda key: gs.lle(key, GRAPH, dim=2).vectors), keys).shape == (3, 4, 2)


def largest_array(jaxpr):
    sizes = [math.prod(getattr(out.aval, "shape", ())) for equation in jaxpr.eqns for out in equation.outvars]
    return max([0, *sizes, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))])


@pytest.mark.parametrize("method", METHODS)
def test_no_array_is_n_by_n(method):
    nodes = np.arange(50_000)
    ring = gs.from_edges(nodes, np.roll(nodes, 1), num_nodes=len(nodes), directed=method is gs.hope)
    program = jax.make_jaxpr(functools.partial(method, dim=32))(KEY, ring)
    assert 32 * len(nodes) <= largest_array(program.jaxpr) <= 512 * len(nodes)
