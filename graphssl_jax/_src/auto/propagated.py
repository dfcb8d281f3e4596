"""The propagations, as methods of `classify`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.auto.problem import Problem
from graphssl_jax._src.propagation.harmonic import harmonic
from graphssl_jax._src.propagation.mbo import poisson_mbo
from graphssl_jax._src.propagation.poisson import poisson
from graphssl_jax._src.propagation.scores import class_mass_normalize, probabilities
from graphssl_jax._src.propagation.spreading import label_spreading
from graphssl_jax._src.propagation.targets import one_hot


def by_harmonic(key: Array, problem: Problem, **options: Any) -> Array:
    result = harmonic(problem.undirected_graph(), one_hot(problem.labels, problem.num_classes), **options)
    return class_mass_normalize(result.scores, problem.labels >= 0)


def by_spreading(key: Array, problem: Problem, **options: Any) -> Array:
    return label_spreading(problem.undirected_graph(), one_hot(problem.labels, problem.num_classes), **options).scores


def by_poisson(key: Array, problem: Problem, **options: Any) -> Array:
    result = poisson(problem.undirected_graph(), one_hot(problem.labels, problem.num_classes), **options)
    return jnp.where(result.reached[:, None], probabilities(result.scores), 0)


def by_poisson_mbo(key: Array, problem: Problem, **options: Any) -> Array:
    return poisson_mbo(problem.undirected_graph(), one_hot(problem.labels, problem.num_classes), **options).scores
