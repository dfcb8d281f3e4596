"""Eigenpairs of a graph's matrix, apart from the trivial one that each component has."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base.numerics import safe_rsqrt
from graphssl_jax._src.graph.components import component_sums
from graphssl_jax._src.linalg.eigen import Eigenpairs, Subspace, eigenpairs
from graphssl_jax._src.linalg.solvers import LinearMap


def nontrivial_eigenpairs(
    key: Array,
    matvec: LinearMap,
    trivial: Array,
    roots: Array,
    *,
    k: int,
    tol: float | Array | None,
    max_steps: int | Array,
) -> tuple[Eigenpairs, Array]:
    """Returns the top eigenpairs that are orthogonal to each component's part of the positive vector `trivial`.

    There are as many as nodes less components. Also returns `bool[k]`, false for the zero columns past that.
    """
    size = len(roots)
    shared = component_sums(roots, jnp.ones(size, jnp.int32)) > 1
    unit = (trivial * safe_rsqrt(component_sums(roots, trivial**2)))[:, None]

    def project(x: Array) -> Array:
        return jnp.where(shared[:, None], x - unit * component_sums(roots, unit * x), 0)

    within = Subspace(project, (roots != jnp.arange(size)).sum())
    pairs = eigenpairs(key, matvec, k=k, size=size, dtype=trivial.dtype, tol=tol, max_steps=max_steps, within=within)
    # A component without an eigenvector holds only the solver's error, which unit-length rows would magnify.
    mass = component_sums(roots, (pairs.vectors**2).sum(axis=1))
    vectors = jnp.where((mass > jnp.finfo(mass.dtype).eps * mass.max())[:, None], pairs.vectors, 0)
    return dataclasses.replace(pairs, vectors=vectors), jnp.arange(k) < within.dimension
